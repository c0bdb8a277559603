// What the sweeps share: each case is timed beside its usual one, and a ratio above 1 is a cost that outgrew its job.

import { median, rounds as allRounds } from "./rig.mjs";

/** The sweeps have many cases, and look only for gross gaps. */
export const rounds = Math.min(allRounds, 3);
/** A pattern for the names of the cases to run. */
export const only = process.env.BENCH_ONLY ?? "";

/** @typedef {() => number | Promise<number>} Side gives the seconds that one call takes */
/** @typedef {{ growth?: number, unit?: string }} Job how many times larger the other job is, and in what */

/** @type {{ ratio: number, line: string }[]} */
const gaps = [];

/** @type {(seconds: number) => string} */
function duration(seconds) {
  const step = [1, 1e-3, 1e-6, 0].findIndex((least) => seconds >= least);
  return `${Number((seconds * 1000 ** step).toPrecision(3))} ${["s", "ms", "us", "ns"][step]}`.padStart(8);
}

/**
 * @param {Job & { name: string, rounds: number[][] }} pair each round has the usual time and the other
 */
export function reportGap({ name, rounds, growth = 1, unit }) {
  const [usual, other] = [0, 1].map((side) => duration(median(rounds.map((times) => times[side]))));
  const ratio = median(rounds.map(([a, b]) => b / a / growth));
  const figure = `${Number(ratio.toPrecision(3))}x`.padStart(9);
  const line = `${name.padEnd(84)} ${usual} to ${other} ${figure} the time for each ${unit || "call"}`;
  gaps.push({ ratio, line });
  console.log(line);
}

/** Repeats the worst lines since the last call. */
export function reportWorst() {
  const worst = gaps.splice(0).sort((a, b) => b.ratio - a.ratio);
  console.log(["", "The worst:", ...worst.slice(0, 5).map(({ line }) => line), ""].join("\n"));
}

/**
 * Times both sides in turns. A slow case gets fewer rounds.
 * @param {string} name
 * @param {Side[]} sides the usual and the other
 * @param {Job} [job]
 * @param {number} [patience] the seconds after which no round begins
 */
export async function gap(name, [usual, other], job = {}, patience = 0.7) {
  if (!name.match(only)) return;
  const times = [];
  const end = performance.now() + patience * 1000;
  try {
    do times.push([await usual(), await other()]);
    while (times.length < rounds && performance.now() < end);
  } catch (cause) {
    throw new Error(`"${name}" failed`, { cause });
  }
  reportGap({ name, rounds: times, ...job });
}

/**
 * Repeats a call for a moment.
 * @param {(caller: number) => unknown} call throws unless it has succeeded
 * @param {{ callers?: number, most?: number }} [options] `most` bounds calls that use something up
 * @returns {Side}
 */
export function timed(call, { callers = 1, most = Infinity } = {}) {
  return async () => {
    const started = performance.now();
    let calls = 0;
    const repeat = async (/** @type {number} */ caller) => {
      do await call(caller);
      while (++calls < most && performance.now() - started < 40);
    };
    await Promise.all(Array.from({ length: callers }, (_, caller) => repeat(caller)));
    return (performance.now() - started) / 1000 / calls;
  };
}

/**
 * An array of about that many bytes. Its prices end in a zero, which a fingerprint has to take off.
 * @param {number} size
 * @returns {string}
 */
export function jsonOf(size) {
  const item = '{"sku":"sku-0001","price":19.90},';
  return `[${item.repeat(Math.round(size / item.length))}0]`;
}
