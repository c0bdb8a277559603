import { execFileSync } from "node:child_process";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { fillings } from "./ledger.mjs";
import { startPostgres } from "./postgres-server.mjs";
import { build, compare, freePort, load, median, report, scratch, startSemel, startUpstream } from "./rig.mjs";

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

/** @type {(prefix: string, time: string, numbers: string) => string} */
const messages = (prefix, time, numbers) => `
  INSERT INTO ${prefix}outbox (created_at, id, destination, payload) SELECT ${time}, 'msg_' || n, 'elsewhere', '${"x".repeat(200)}' FROM ${numbers};
  INSERT INTO ${prefix}outbox_queue (number, not_before, due_at, destination) SELECT number, created_at, created_at, destination FROM ${prefix}outbox;
  ANALYZE;`;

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
  execFileSync(path.join(build, "semel"), ["migrate", "--ledger", `sqlite:${file}`]);
  execFileSync("sqlite3", [
    file,
    fillings.sqlite(rows, 0) + messages("semel_", "0", `(SELECT value AS n FROM generate_series(1, ${rows}))`),
  ]);
  server.sql(fillings.postgres(rows, 0) + messages("semel.", "now()", `generate_series(1, ${rows}) n`) + "VACUUM;");
  for (const ledger of [`sqlite:${file}`, server.url]) {
    const port = await freePort();
    const semel = await startSemel("0,1", upstream, `ledger = "${ledger}"\n${adminOn(port)}`);
    // The admin listener opens after the gateway's.
    while (!(await fetch(`http://127.0.0.1:${port}/healthz`).catch(() => false))) await sleep(20);
    /** @type {[number, string][]} */
    const times = [];
    for (const page of pages) {
      const took = [];
      for (let n = 0; n < 3; n++) {
        const started = performance.now();
        const reply = await fetch(`http://127.0.0.1:${port}/v1/${page}`, {
          headers: { authorization: `Bearer ${token}` },
        });
        if (!reply.ok) throw new Error(`${page}: ${await reply.text()}`);
        await reply.json();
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
