import { execFileSync } from "node:child_process";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { startPostgres } from "./postgres-server.mjs";
import { compare, freePort, load, median, report, scratch, semelProgram, startSemel, startUpstream } from "./rig.mjs";
import { finishedKeys, messages, postgres, sqlite } from "./rows.mjs";

const rows = 1e6;
const token = "a-token-for-the-benchmark";
const limit = 'threads = 1\nlimits = ["wide"]\nlimit.wide = { rate = "1000000/s" }\n';
const adminOn = (/** @type {number} */ port) => `admin = { listen = "127.0.0.1:${port}", token = "${token}" }`;

const pages = [
  "overview",
  "keys",
  "keys?state=unknown",
  "keys?state=finished",
  "keys?key=none",
  "outbox",
  "outbox?state=dead",
  "outbox?state=pending",
  "outbox?state=delivered",
  "outbox?destination=none",
  "outbox/msg_7",
  "stock",
];

/**
 * A gateway with an admin listener. `call` gives the body of a reply, and fails unless it was a success.
 * @param {import("./rig.mjs").Service} upstream
 * @param {string} settings
 */
export async function startAdmin(upstream, settings) {
  const port = await freePort();
  const semel = await startSemel("0,1", upstream, `${adminOn(port)}\n${settings}`);
  // The admin listener opens after the gateway's.
  while (!(await fetch(`http://127.0.0.1:${port}/healthz`).catch(() => false))) await sleep(20);
  const call = async (/** @type {string} */ target, method = "GET") => {
    const reply = await fetch(`http://127.0.0.1:${port}${target}`, {
      method,
      headers: { authorization: `Bearer ${token}` },
    });
    if (!reply.ok) throw new Error(`${target}: ${await reply.text()}`);
    return reply.text();
  };
  return { ...semel, call };
}

/** What metrics cost, and the console's calls with a million keys and a million pending messages. */
export async function admin() {
  const upstream = await startUpstream("1");
  const proxies = [
    await startSemel("0", upstream, limit + adminOn(await freePort())),
    await startSemel("0", upstream, limit),
  ];
  await compare(
    "Proxying with metrics / without, a CPU second",
    0.97,
    () => load(proxies[0], {}).perCpuSecond,
    () => load(proxies[1], {}).perCpuSecond,
  );
  await Promise.all(proxies.map((proxy) => proxy.stop()));

  const [file, server] = [path.join(scratch, "admin.db"), await startPostgres()];
  execFileSync(semelProgram, ["migrate", "--ledger", `sqlite:${file}`]);
  execFileSync("sqlite3", [
    file,
    finishedKeys.sqlite(rows, 0) + messages("semel_", "0", sqlite.numbers(rows)) + "ANALYZE;",
  ]);
  server.sql(finishedKeys.postgres(rows, 0) + messages("semel.", "now()", postgres.numbers(rows)) + "VACUUM ANALYZE;");
  for (const ledger of [`sqlite:${file}`, server.url]) {
    const semel = await startAdmin(upstream, `ledger = "${ledger}"`);
    /** @type {[number, string][]} */
    const times = [];
    for (const page of pages) {
      const took = [];
      for (let n = 0; n < 3; n++) {
        const started = performance.now();
        JSON.parse(await semel.call(`/v1/${page}`));
        took.push(performance.now() - started);
      }
      times.push([median(took), page]);
    }
    times.sort(([a], [b]) => b - a);
    const slowest = times.slice(0, 3).map(([took, page]) => `${page} ${took.toFixed(0)} ms`);
    report(`The console's slowest calls, on ${ledger.split(":")[0]}`, slowest.join(", "), "1 s", times[0][0] < 1000);
    await semel.stop();
  }
  await Promise.all([server.stop(), upstream.stop()]);
}
