// The faults, and the order in which they strike.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { until } from "../e2e/support/basics.mjs";
import { harass } from "./hostility.mjs";
import { allowFileBytes, childrenOf } from "./processes.mjs";
import { leaseMs } from "./settings.mjs";

const intervalMs = 450;

// A fault has a name, its possible targets, and `strike(target, size)`, where the size is from 0 up to 1. That ends
// when the target is well again, and gives 0 if the fault found nothing to hit.
const fault = (name, targets, strike) => ({ name, targets, strike });

/** It is among the first that are dealt, so that a short run has it too. */
const early = (each) => ({ ...each, isEarly: true });

function assertAlive({ name, run }) {
  assert.equal(run.code, undefined, `${name} ended by itself with ${run.code}:\n${run.stderr.slice(-4000)}`);
}

async function pause({ run }, size) {
  run.child.kill("SIGSTOP");
  await sleep(leaseMs * (1.25 + 2 * size ** 2));
  run.child.kill("SIGCONT");
}

/** Keys are kept for a day and webhooks' ids for 30, so the larger step outlasts both. */
function clockFaults(owner, targets) {
  const step = (sign) => (target, size) => target.clock.stepFor(sign * (size < 0.5 ? 25 : 31 * 24), 1000 + size * 500);
  return [
    early(fault(`${owner} clock ahead`, targets, step(1))),
    early(fault(`${owner} clock behind`, targets, step(-1))),
  ];
}

/** Counters are lost at some moment within `step`. */
async function losingCounters(history, step) {
  const from = Date.now();
  await step();
  history.note("forgot", from, Date.now());
}

/** A gateway does not start while its Redis is away. */
function restart(gateway) {
  return until(() =>
    gateway.start().then(Boolean, (error) => {
      if (!/redis|counters/i.test(gateway.run.stderr) || gateway.run.code !== 1) throw error;
      return sleep(100);
    }),
  );
}

function gatewayFaults({ gateways, redis, history }, isLate) {
  let edition = 0;
  // The first gateway's resources are watched, so it is spared: always, or where it is alone, in the second half.
  const mortal = () => (gateways.length > 1 || isLate() ? gateways.slice(1) : gateways);
  return [
    fault("gateway killed", mortal, async (gateway) => {
      gateway.keepLog();
      await (redis ? gateway.kill() : losingCounters(history, () => gateway.kill()));
      await restart(gateway);
    }),
    fault("gateway paused", () => gateways, pause),
    fault(
      "gateway reloaded",
      () => gateways,
      async (gateway) => assert.match(await gateway.reload(gateway.settings(++edition)), /^reloaded/),
    ),
  ];
}

function serviceFaults({ services }) {
  return services.flatMap((service) => [
    fault(
      `${service.name} killed`,
      () => [service],
      () => service.kill().then(service.start),
    ),
    fault(`${service.name} paused`, () => [service], pause),
  ]);
}

function wireFaults({ wiresInUse, clients }) {
  const all = () => ["database", "counters", "http"].flatMap(wiresInUse);
  // A few outlast the 5 s after which a gateway gives up on a silent database.
  const halfOpen = (wire, size) => wire.halfOpen(size > 0.9 ? 5500 : 500 + size * 1000, Math.floor(size * 100) % 2);
  const loseReplies = (wire) => wire.loseReplies(200);
  return [
    fault(
      "client connections cut",
      () => clients.pools,
      (pool) => pool.cut(),
    ),
    fault("connections cut", all, (wire) => wire.cut()),
    fault("connections half-open", all, halfOpen),
    fault("replies lost", () => ["counters", "http"].flatMap(wiresInUse), loseReplies),
    fault("commit replies lost", () => wiresInUse("database"), loseReplies),
  ];
}

function hostileFault({ gateways }, interruption) {
  // Where there is a choice, it spares the gateway whose resources are watched.
  const victims = gateways.length > 1 ? gateways.slice(1) : gateways;
  // Its target is only the port, so that other faults can strike the gateway meanwhile.
  const ports = victims.map(({ port }) => ({ port }));
  const strike = (target, size) => harass(target, { seconds: 1 + size, strength: 0.1 }, interruption);
  return early(fault("hostile caller", () => ports, strike));
}

function sqliteFaults({ gateways, disk, history }) {
  const refusals = () => history.outcomes.refusals["guarded LEDGER_UNAVAILABLE"] ?? 0;
  async function fillDisk(gateway, size) {
    const before = refusals();
    await disk.fillDuring(gateway, async () => {
      // SQLite first uses up the room within its files.
      await until(() => refusals() > before, 3000).catch(() => {});
      await sleep(100 + size * 600);
    });
    return refusals() - before;
  }
  return [early(fault(disk.faultName, () => gateways, fillDisk))];
}

function serverFaults({ postgres, redis, history }) {
  const stopRedis = (signal) => async () => {
    await losingCounters(history, () => redis.signal(signal) && redis.run.ended);
    await redis.start();
  };
  // A process that cannot write the log panics, and the server then recovers. Any of them may have ended meanwhile.
  const fillDisk = async (_, size) => {
    const processes = () => childrenOf(postgres.primary.run.child.pid);
    const allow = (bytes) => Promise.allSettled(processes().map((pid) => allowFileBytes(pid, bytes)));
    const results = await allow(0);
    await sleep(100 + size * 300);
    await allow("unlimited");
    return results.filter(({ status }) => status === "fulfilled").length;
  };
  return [
    fault(
      "database restarted",
      () => [postgres],
      () => postgres.restart("SIGINT"),
    ),
    fault(
      "database crashed",
      () => [postgres],
      () => postgres.restart("SIGQUIT"),
    ),
    fault("database cannot write", () => [postgres], fillDisk),
    early(
      fault(
        "database failed over",
        () => [postgres],
        () => postgres.failOver(),
      ),
    ),
    ...clockFaults("database", () => [postgres]),
    fault("Redis restarted", () => [redis], stopRedis("SIGTERM")),
    fault("Redis crashed", () => [redis], stopRedis("SIGKILL")),
    fault("Redis paused", () => [redis], pause),
  ];
}

function shuffled(values, random) {
  const ranked = values.map((value) => ({ value, rank: random() }));
  return ranked.sort((a, b) => a.rank - b.rank).map(({ value }) => value);
}

/** The early faults lie among as many others. A crash comes before them, while a lone gateway may still be killed. */
function firstHand(deck, random) {
  const crash = deck.find(({ name }) => name === "gateway killed");
  const earlyOnes = deck.filter(({ isEarly }) => isEarly);
  const others = shuffled(deck, random).filter(({ isEarly }) => !isEarly);
  const warmUp = others.splice(0, 2);
  const top = [...earlyOnes, ...others.splice(0, earlyOnes.length)];
  return [...warmUp, crash, ...shuffled(top, random), ...others];
}

/**
 * Deals faults from a shuffled deck, so that even a short run has most kinds. They overlap, but never on one target.
 * Ends when all is well again, and gives the counts by name.
 */
export async function injectFaults(setup, random, seconds, interruption) {
  const began = performance.now();
  const progress = () => (performance.now() - began) / (seconds * 1000);
  const [ofGateways, ofWires] = [gatewayFaults(setup, () => progress() > 0.5), wireFaults(setup)];
  const ofStores = setup.postgres ? [...serverFaults(setup), ...ofGateways] : sqliteFaults(setup);
  const ofOutside = [...clockFaults("gateway", () => setup.gateways), hostileFault(setup, interruption)];
  const deck = [...ofGateways, ...ofWires, ...ofWires, ...serviceFaults(setup), ...ofStores, ...ofOutside];
  const [counts, underWay, failures] = [{}, new Map(), []];
  const freeTargets = ({ targets }) => targets().filter((target) => !underWay.has(target));

  async function inject({ name, strike }, target, size) {
    const from = Date.now();
    if (target.name) assertAlive(target);
    if ((await strike(target, size)) === 0) return;
    counts[name] = (counts[name] ?? 0) + 1;
    setup.history.note("fault", from, Date.now(), target.name ?? "-", name);
  }

  let hand = firstHand(deck, random);
  for (let turn = 1; progress() < 1 && failures.length === 0 && !interruption.aborted; turn++) {
    await sleep(Math.max(50, began + turn * intervalMs - performance.now()));
    const isPlayable = (each) => freeTargets(each).length > 0;
    // An early fault whose target is busy stays on top.
    if (!hand.some(isPlayable)) hand = [...new Set(hand.filter(({ isEarly }) => isEarly)), ...shuffled(deck, random)];
    const next = hand.findIndex(isPlayable);
    if (next < 0) continue;
    const [chosen] = hand.splice(next, 1);
    const [target] = shuffled(freeTargets(chosen), random);
    const ended = inject(chosen, target, random()).catch((error) => failures.push(error));
    underWay.set(
      target,
      ended.then(() => underWay.delete(target)),
    );
  }
  await Promise.all(underWay.values());
  if (failures.length > 0) throw failures[0];
  [...setup.gateways, ...setup.services].forEach(assertAlive);
  return counts;
}
