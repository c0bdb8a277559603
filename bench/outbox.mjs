import { execFileSync, spawnSync } from "node:child_process";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

import { startPostgres } from "./postgres-server.mjs";
import {
  compare,
  cpuSeconds,
  freePort,
  load,
  median,
  report,
  root,
  scratch,
  semelProgram,
  startSemel,
  startUpstream,
} from "./rig.mjs";

/** @typedef {import("./postgres-server.mjs").Postgres} Postgres */
/** @typedef {import("./rig.mjs").Service} Service */

const count = 30_000;
const payload = `'{"n":' || n || ',"pad":"${"x".repeat(200)}"}'`;

/** @type {(name: string, port: number) => string} */
const destination = (name, port) =>
  `destination.${name} = { url = "http://127.0.0.1:${port}/", secrets = ["whsec_aw=="] }\n`;

/** @type {(upstream: Service, ledger: string, more?: string) => Promise<Service>} */
const startRelay = (upstream, ledger, more = "") =>
  startSemel("0,1", upstream, `threads = 1\nledger = "${ledger}"\n${destination("ready", upstream.port)}${more}`);

/**
 * Fills the outbox, starts a relay, and times it from its start to its last commit.
 * @param {Postgres} server
 * @param {Service} upstream
 * @param {number} keys
 * @param {string} [more] settings
 * @returns {Promise<number>} deliveries a second
 */
async function deliveries(server, upstream, keys, more) {
  const first = server.sql("SELECT coalesce(max(number), 0) + 1 FROM semel.outbox");
  server.sql(`SELECT count(semel.outbox_put('ready', ${payload}, 'k' || n % nullif(${keys}, 0))) FROM generate_series(1, ${count}) n;
              VACUUM ANALYZE semel.outbox_queue`);
  const client = new pg.Client(server.url);
  await client.connect();
  const started = Date.now();
  const relay = await startRelay(upstream, server.url, more);
  const waiting = `SELECT FROM semel.outbox_queue WHERE number >= ${first} ORDER BY number DESC LIMIT 1`;
  while ((await client.query(waiting)).rowCount) await sleep(200);
  const ended = `SELECT count(*)::int AS total, max(ended_at) AS last FROM semel.outbox_ends WHERE number >= ${first} AND status = 200`;
  const [{ total, last }] = (await client.query(ended)).rows;
  await Promise.all([relay.stop(), client.end()]);
  if (total !== count) throw new Error(`${total} of ${count} were delivered`);
  return (count / (last - started)) * 1000;
}

/** @returns {string | undefined} a Node that is new enough for the peers, from conda-forge */
function newerNode() {
  const prefix = path.join(root, "build", "node22");
  const create = ["create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", "nodejs>=22,<25"];
  const node = path.join(prefix, "bin", "node");
  return fs.existsSync(node) || spawnSync("micromamba", create).status === 0 ? node : undefined;
}

/** Everything shares both cores. */
export async function outbox() {
  const [server, upstream, node] = [await startPostgres(), await startUpstream("0,1"), newerNode()];
  if (!node)
    console.log("Skipped the comparisons with pg-boss and Graphile Worker: they need micromamba and conda-forge.");
  for (const keys of node ? [0, 1000] : []) {
    const rate = (/** @type {string} */ peer) => {
      const values = [
        path.join(root, "bench", "peers", "queues.mjs"),
        peer,
        server.url,
        `http://127.0.0.1:${upstream.port}`,
        `${count}`,
        `${keys}`,
      ];
      return Number(
        /RESULT (\S+)/.exec(execFileSync(`${node}`, values, { encoding: "utf8", env: { NO_LOG_SUCCESS: "1" } }))?.[1],
      );
    };
    const [boss, graphile] = [rate("pg-boss"), rate("graphile")];
    const faster = boss > graphile ? "pg-boss" : "graphile";
    report(
      `Peers, ${keys} ordering keys`,
      `pg-boss ${Math.round(boss)}, Graphile Worker ${Math.round(graphile)}`,
      "",
      true,
    );
    await compare(
      `Deliveries, ${keys} ordering keys / ${faster}`,
      2,
      () => deliveries(server, upstream, keys),
      () => rate(faster),
    );
  }
  await idle(server, upstream);
  await onSqlite(upstream);
  for (const ledger of [server.url, "sqlite:semel.db"]) await webhooks(upstream, ledger);
  await Promise.all([server.stop(), upstream.stop()]);
}

/**
 * @param {Postgres} server
 * @param {Service} upstream
 */
async function idle(server, upstream) {
  const recipient = http.createServer((_, response) => response.end()).listen(await freePort(), "127.0.0.1");
  await once(recipient, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (recipient.address());
  const relay = await startRelay(upstream, server.url, destination("watched", port));
  const client = new pg.Client(server.url);
  await client.connect();
  // The pauses are spread evenly over a poll's 40 ms.
  for (const [name, pause] of Object.entries({ "between messages": 40, "after a quiet second": 1100 })) {
    const delays = [];
    for (let n = 0; n < 21; n++) {
      await sleep(pause + (n * 40) / 21);
      const arrived = once(recipient, "request");
      await client.query("SELECT semel.outbox_put('watched', '{}')");
      const committed = performance.now();
      await arrived;
      delays.push(performance.now() - committed);
    }
    report(`Commit to delivery ${name}, median`, `${median(delays).toFixed(1)} ms`, "25 ms", median(delays) < 25);
  }

  await sleep(1100);
  const backends = (await client.query("SELECT pid FROM pg_stat_activity WHERE application_name = 'semel'")).rows;
  const used = () => [relay, ...backends].reduce((sum, { pid }) => sum + cpuSeconds(pid), 0);
  const before = used();
  await sleep(4000);
  const percent = (used() - before) * 25;
  report("An idle relay and its database sessions", `${percent.toFixed(2)}% of a core`, "2%", percent < 2);
  await Promise.all([relay.stop(), client.end(), recipient.close()]);
}

/** @param {Service} upstream */
async function onSqlite(upstream) {
  const file = path.join(fs.mkdtempSync(path.join(scratch, "outbox-")), "semel.db");
  const sql = (/** @type {string} */ text) =>
    execFileSync("sqlite3", ["-cmd", ".timeout 5000", file, text], { encoding: "utf8" }).trim();
  execFileSync(semelProgram, ["migrate", "--ledger", `sqlite:${file}`]);
  sql(`INSERT INTO semel_outbox SELECT n, 0, 'msg_' || n, 'ready', NULL, NULL, ${payload} FROM (SELECT value AS n FROM generate_series(1, ${count * 4}));
       INSERT INTO semel_outbox_queue (number, not_before, due_at, destination) SELECT number, 0, number, destination FROM semel_outbox`);
  const started = Date.now();
  const relay = await startRelay(upstream, `sqlite:${file}`);
  while (sql("SELECT 1 FROM semel_outbox_queue LIMIT 1")) await sleep(200);
  await relay.stop();
  const rate = sql(
    `SELECT count(*) * 1000 / (max(ended_at) / 1000 - ${started}) FROM semel_outbox_ends WHERE status = 200`,
  );
  report("Deliveries on SQLite", `${rate} a second`, "", true);
}

/**
 * They are delivered to the upstream meanwhile. GitHub signs no id, so wrk can send new events.
 * @param {Service} upstream
 * @param {string} ledger
 */
async function webhooks(upstream, ledger) {
  const semel = await startRelay(
    upstream,
    ledger,
    'route = [{ match = "/hook", webhook = { provider = "github", secrets = ["k"] } }]',
  );
  const body = JSON.stringify({ pad: "x".repeat(1000) });
  const { perSecond } = load(semel, {
    cpus: "0,1",
    seconds: 3,
    script: ["webhook", body, createHmac("sha256", "k").update(body).digest("hex")],
  });
  report(`Webhooks of 1 KB accepted, on ${ledger.split(":")[0]}`, `${Math.round(perSecond)} a second`, "", true);
  await semel.stop();
}

/** A million messages wait for a destination that is down, and another million behind a dead letter of their key. */
export async function stuck() {
  const [clogged, clear, upstream] = [await startPostgres(), await startPostgres(), await startUpstream("0,1")];
  const down = destination("down", await freePort());
  clogged.sql(`
    SELECT semel.outbox_put('ready', '{}', 'blocked'); UPDATE semel.outbox_queue SET dead = true, due_at = NULL;
    WITH added AS (INSERT INTO semel.outbox (created_at, id, destination, payload)
                   SELECT now(), 'msg_0' || n, CASE WHEN n <= 1e6 THEN 'down' ELSE 'ready' END, (${payload})::bytea
                   FROM generate_series(1, 2000000) n RETURNING number, destination)
    INSERT INTO semel.outbox_queue
    SELECT number, now(), now(), (SELECT lane FROM semel.outbox_queue WHERE number = 1 AND added.destination = 'ready'), destination FROM added;`);
  const started = Date.now();
  const relay = await startRelay(upstream, clogged.url, down);
  while (
    clogged.sql(
      "SELECT 1 FROM semel.outbox_queue WHERE destination = 'ready' AND due_at NOTNULL ORDER BY due_at DESC LIMIT 1",
    )
  )
    await sleep(500);
  report(
    "Setting aside a million that came at once behind one key",
    `${((Date.now() - started) / 1000).toFixed(1)} s`,
    "",
    true,
  );
  await relay.stop();
  clogged.sql("VACUUM ANALYZE; CHECKPOINT");
  await compare(
    "Deliveries with two million stuck / with none",
    0.8,
    () => deliveries(clogged, upstream, 0, down),
    () => deliveries(clear, upstream, 0),
  );
  await Promise.all([clogged, clear, upstream].map((service) => service.stop()));
}

/** Messages flow at full speed for three minutes, while a snapshot keeps every dead row. */
export async function snapshot() {
  const [server, upstream] = [await startPostgres(), await startUpstream("0,1")];
  const before = await deliveries(server, upstream, 0);
  const holder = new pg.Client(server.url);
  await holder.connect();
  await holder.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()");
  const rates = [];
  for (const until = Date.now() + 180_000; Date.now() < until;) rates.push(await deliveries(server, upstream, 0));
  const after = median(rates.slice(-3));
  const figure = `${Math.round(after)} a second against ${Math.round(before)}, after ${rates.length * count} messages`;
  report("Deliveries with a transaction open for 3 minutes", figure, "", true);
  await holder.end();
  await Promise.all([server.stop(), upstream.stop()]);
}
