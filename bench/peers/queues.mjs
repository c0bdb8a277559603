// node queues.mjs pg-boss|graphile DATABASE RECIPIENT COUNT KEYS: fills the queue, then prints signed deliveries a second.
// KEYS is the number of ordering keys, or 0. It needs Node 22.

import { run, runMigrations } from "graphile-worker";
import { createHmac } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { PgBoss } from "pg-boss";
import { Pool } from "undici";

const [peer, database, recipient] = process.argv.slice(2);
const [count, keys] = process.argv.slice(5).map(Number);
const connections = new Pool(recipient, { connections: 64 });
const pad = "x".repeat(200);
let delivered = 0;

/**
 * @param {string} id
 * @param {unknown} payload
 */
async function deliver(id, payload) {
  const body = JSON.stringify(payload);
  const headers = {
    "webhook-id": id,
    "webhook-signature": `v1,${createHmac("sha256", "k").update(`${id}.1.${body}`).digest("base64")}`,
  };
  const reply = await connections.request({ path: "/", method: "POST", body, headers });
  await reply.body.dump();
  if (reply.statusCode !== 200) throw new Error(`the recipient answered ${reply.statusCode}`);
}

/** @returns {Promise<() => Promise<unknown>>} what empties the queue */
async function fillPgBoss() {
  const boss = await new PgBoss(database).start();
  const queue = `queue${process.pid}`;
  await boss.createQueue(queue, keys ? { policy: "key_strict_fifo" } : {});
  for (let first = 0; first < count; first += 5000) {
    const job = (/** @type {number} */ n) => ({ data: { n, pad }, ...(keys && { singletonKey: `k${n % keys}` }) });
    await boss.insert(
      queue,
      Array.from({ length: 5000 }, (_, i) => job(first + i)),
    );
  }
  await boss.getDb().executeSql("VACUUM ANALYZE pgboss.job");
  const work = async () => {
    while (delivered < count) {
      const jobs = await boss.fetch(queue, { batchSize: 500 });
      await Promise.all(jobs.map(({ id, data }) => deliver(id, data)));
      await (jobs.length > 0
        ? boss.complete(
            queue,
            jobs.map(({ id }) => id),
          )
        : sleep(5));
      delivered += jobs.length;
    }
  };
  return () => Promise.all([work(), work()]);
}

/** @returns {Promise<() => Promise<unknown>>} what empties the queue */
async function fillGraphile() {
  const pgPool = new pg.Pool({ connectionString: database, max: 64 }).on("error", console.error);
  pgPool.on("connect", (client) => client.on("error", console.error));
  await runMigrations({ pgPool });
  await pgPool.query("TRUNCATE graphile_worker._private_jobs, graphile_worker._private_job_queues");
  await pgPool.query(
    `SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(
       SELECT ('deliver', json_build_object('n', n, 'pad', $3::text), 'k' || n % nullif($2::int, 0), NULL, NULL, NULL, NULL, NULL)::graphile_worker.job_spec
       FROM generate_series(1, $1::int) n))`,
    [count, keys, pad],
  );
  await pgPool.query("VACUUM ANALYZE graphile_worker._private_jobs");
  // Its batching does not keep a queue's order.
  const worker = keys ? {} : { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
  /** @type {import("graphile-worker").Task} */
  const task = (payload, { job }) => deliver(job.id, payload).then(() => void delivered++);
  return async () => {
    await run({ pgPool, concurrency: 64, noHandleSignals: true, taskList: { deliver: task }, preset: { worker } });
    for (const until = Date.now() + 4000; delivered < count && Date.now() < until;) await sleep(5);
  };
}

const empty = await (peer === "pg-boss" ? fillPgBoss() : fillGraphile());
const started = performance.now();
await empty();
console.log(`RESULT ${(delivered / (performance.now() - started)) * 1000}`);
process.exit(0);
