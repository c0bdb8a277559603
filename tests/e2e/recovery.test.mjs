// A store or a log fails, and Semel comes through with no restart and no operator.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import path from "node:path";

import { startAdmin } from "./support/admin.mjs";
import { created, startApi } from "./support/api.mjs";
import { sanitized, tally, test, times, until } from "./support/basics.mjs";
import { assertProblem } from "./support/client.mjs";
import { hookRoute, sendHook } from "./support/hooks.mjs";
import { connectTo, sharedPostgres, startPostgres } from "./support/postgres.mjs";
import { launchIn, semel, startGateway, startPair } from "./support/semel.mjs";

const postgres = await sharedPostgres();

/** Changes a setting of a running server, also for the sessions that are open. */
async function configure(t, server, name, value) {
  const sql = await connectTo(t, server.url());
  await sql.query(`ALTER SYSTEM SET ${name} = '${value}'`);
  await sql.query("SELECT pg_reload_conf()");
  await until(async () => (await sql.one(`SHOW ${name}`)) === value);
}

const succeeds = (call, status = 201) => until(async () => (await call()).status === status);

test("semel_ledger_up is 0 while no write succeeds, also with no traffic", async (t) => {
  const { gateway, admin } = await startAdmin(t);
  const allowFileBytes = (size) => execFileSync("prlimit", [`--pid=${gateway.pid}`, `--fsize=${size}:`]);
  await admin.shows("semel_ledger_up 1");
  allowFileBytes(0);
  await admin.shows("semel_ledger_up 0");
  allowFileBytes("unlimited");
  await admin.shows("semel_ledger_up 1");
});

test("while SQLite is locked, claims fail by their deadline and their keys stay free", async (t) => {
  const { api, gateway } = await startPair(t);
  await gateway.keyed("before");
  const holder = launchIn(t, ["sqlite3", path.join(gateway.folder, "semel.db")]);
  holder.child.stdin.write(".timeout 10000\nBEGIN IMMEDIATE; SELECT 'locked';\n");
  await until(() => holder.stdout.includes("locked"));

  const deadlineMs = 3000;
  const slackMs = sanitized ? 7000 : 1900;
  await times(100, async (number) => {
    const began = performance.now();
    assertProblem(await gateway.keyed(`k${number}`), 503, "LEDGER_UNAVAILABLE");
    const waited = performance.now() - began;
    assert.ok(waited > deadlineMs - 100 && waited < deadlineMs + slackMs, `refused after ${waited} ms`);
  });
  assert.ok((await gateway.keyed("before")).replayed);
  assert.equal(api.calls.length, 1);

  holder.child.stdin.end();
  await holder.ended;
  const retries = await times(100, (number) => gateway.keyed(`k${number}`));
  assert.deepEqual(tally(retries.map(({ status, replayed }) => `${status} ${replayed}`)), { "201 false": 100 });
  assert.equal(api.calls.length, 101);
});

test("a stalled reader of standard error holds up no request", async (t) => {
  const { gateway } = await startPair(t, "", (request, response) =>
    request.url === "/" ? created(request, response) : request.socket.destroy(),
  );
  const { stderr } = gateway.run.child;
  stderr.pause();
  t.defer(() => stderr.resume());
  // Each unknown outcome is logged, and these lines are more than the pipe holds.
  for (let round = 0; round < 120; round++) await times(25, (index) => gateway.keyed(`${round}-${index}`));
  assert.equal((await gateway.send("/")).status, 201);
  const linesRead = () => gateway.run.stderr.split("has an unknown outcome").length - 1;
  assert.ok(linesRead() < 3000);
  stderr.resume();
  await until(() => linesRead() === 3000);
});

test("a gateway starts while PostgreSQL is down or read-only, and uses it when it is back", async (t) => {
  const server = await startPostgres(t);
  const ledger = await server.makeDatabase();
  await configure(t, server, "default_transaction_read_only", "on");
  const first = await startPair(t, "", undefined, { ledger });
  await server.stop();
  const second = await startPair(t, "", undefined, { ledger });
  for (const { gateway } of [first, second]) {
    assertProblem(await gateway.keyed("k"), 503, "LEDGER_UNAVAILABLE");
    assert.equal((await gateway.send("/")).status, 201);
  }
  await server.start();
  await configure(t, server, "default_transaction_read_only", "off");
  for (const { gateway } of [first, second]) await succeeds(() => gateway.keyed("k"));
});

test("keys and the relay leave a primary that has become read-only", async (t) => {
  const [former, next] = [await startPostgres(t), await startPostgres(t)];
  const [formerUrl, nextUrl] = [await former.makeLedger(), await next.makeLedger()];
  const ledger = formerUrl.replace(`:${former.port}/`, `:${former.port},127.0.0.1:${next.port}/`);
  const api = await startApi(t);
  const gateway = await startGateway(t, `destination.d.url = "${api.url}/d"`, { upstream: api.url, ledger });
  const put = async (url, text) => (await connectTo(t, url)).one("SELECT semel.outbox_put('d', $1::text)", text);
  const arrives = (text) => until(() => api.calls.some(({ body }) => String(body) === text));
  await put(formerUrl, "before");
  await arrives("before");

  await configure(t, former, "default_transaction_read_only", "on");
  await put(nextUrl, "after");
  await arrives("after");
  await succeeds(() => gateway.keyed("k"));
});

test("a request whose claim outlasted its commit's wait runs at its retry, also with synchronous_commit off", async (t) => {
  const server = await startPostgres(t);
  const { api, gateway } = await startPair(t, 'idempotency.lease = "200ms"', undefined, {
    ledger: await server.makeLedger(),
  });
  assert.equal((await gateway.keyed("before")).status, 201);
  // Only a commit that is flushed waits for the standby, so the refusal also shows that the setting is overruled.
  await configure(t, server, "synchronous_commit", "off");
  await configure(t, server, "synchronous_standby_names", "away");
  assertProblem(await gateway.keyed("k"), 503, "LEDGER_UNAVAILABLE");
  await configure(t, server, "synchronous_standby_names", "");
  const retry = await until(async () => {
    const reply = await gateway.keyed("k");
    return reply.status !== 503 && reply;
  });
  assert.deepEqual([retry.status, retry.replayed, api.calls.length], [201, false, 2]);
});

test("a locked destination holds up no other", async (t) => {
  const [ledger, api] = [await postgres.makeLedger(), await startApi(t)];
  const [sql, holder] = [await connectTo(t, ledger), await connectTo(t, ledger)];
  await holder.query("BEGIN; SELECT semel.lock_destination('stuck')");
  const settings = `destination = { stuck.url = "${api.url}/stuck", free.url = "${api.url}/free" }`;
  await startGateway(t, settings, { upstream: api.url, ledger });
  await sql.query("SELECT semel.outbox_put('stuck', '1'::text), semel.outbox_put('free', '1'::text)");
  await until(() => api.calls.length === 1);
  assert.equal(api.calls[0].url, "/free");
  await holder.query("ROLLBACK");
  await until(() => api.calls.some(({ url }) => url === "/stuck"));
});

test("a locked table makes no sessions pile up", async (t) => {
  const ledger = await postgres.makeLedger();
  const [sql, holder] = [await connectTo(t, ledger), await connectTo(t, ledger)];
  const receiver = await startApi(t);
  const { gateway, admin } = await startAdmin(t, `destination.d.url = "${receiver.url}"`, { ledger });
  await sql.query("SELECT semel.outbox_put('d', '1'::text)");
  await until(() => sql.one("SELECT count(*) = 1 FROM semel.outbox_ends"));
  await holder.query("BEGIN; LOCK semel.outbox_queue; SELECT semel.outbox_put('d', '2'::text)");

  // The relay gives up many times while the listing gives up once.
  assert.equal((await admin.call("GET", "/v1/outbox")).status, 503);
  await gateway.logged(/relay: |keeps it locked/);
  assert.equal((await gateway.keyed("k")).status, 201);

  // A statement that was given up only by the gateway would wait for as long as the lock is held.
  const sessions = "FROM pg_stat_activity WHERE application_name = 'semel' AND datname = current_database()";
  const now = await sql.one("SELECT now()::text");
  await until(() => sql.one(`SELECT count(*) = 0 ${sessions} AND state = 'active' AND query_start < $1`, now));
  // One is for keys, one for the relay, and two are for the admin listener.
  await until(() => sql.one(`SELECT count(*) BETWEEN 2 AND 4 ${sessions}`));
  await holder.query("COMMIT");
  await until(() => receiver.calls.length === 2);
});

test("messages from a clock that was ahead go out in order, also after a lock, and one that was put off waits", async (t) => {
  const [ledger, api] = [await postgres.makeLedger(), await startApi(t)];
  const [sql, holder] = [await connectTo(t, ledger), await connectTo(t, ledger)];
  await sql.query(`
    SELECT semel.outbox_put('d', n::text, 'key') FROM generate_series(1, 5) n;
    SELECT semel.outbox_put('d', 'later'::text, deliver_at => now() + '1h');
    UPDATE semel.outbox SET created_at = created_at + '25h';
    UPDATE semel.outbox_queue SET not_before = not_before + '25h', due_at = due_at + '25h'`);
  await holder.query("BEGIN; SELECT FROM semel.outbox_queue WHERE number = 1 FOR UPDATE");
  await startGateway(t, `destination.d.url = "${api.url}"`, { upstream: api.url, ledger });
  await sql.query("SELECT semel.outbox_put('d', 'now'::text)");
  await until(() => api.calls.length === 1);
  await holder.query("ROLLBACK");
  await until(async () => (await sql.one("SELECT count(*) FROM semel.outbox_queue")) === "1");
  assert.deepEqual(
    api.calls.map(({ body }) => String(body)),
    ["now", "1", "2", "3", "4", "5"],
  );
});

test("a backlog of large replies is reaped, on a session that then ends", async (t) => {
  const ledger = await postgres.makeLedger();
  const { gateway } = await startPair(t, "", (_, response) => response.end(randomBytes(4 << 20)), { ledger });
  for (let number = 0; number < 10; number++) await gateway.keyed(`k${number}`);
  const sql = await connectTo(t, ledger);
  await sql.query("UPDATE semel.keys SET expires_at = now()");
  await until(async () => (await sql.one("SELECT count(*) FROM semel.keys")) === "0");
  const sessions =
    "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'semel' AND datname = current_database()";
  await until(async () => (await sql.one(sessions)) === "2");
});

test("after a move that left the outbox's sequence behind, messages and webhooks are still stored", async (t) => {
  const ledger = await postgres.makeLedger();
  const { api, gateway } = await startPair(t, hookRoute, undefined, { ledger });
  const sql = await connectTo(t, ledger);
  const setBack = () => sql.query("SELECT setval('semel.outbox_number_seq', 1, false)");
  const put = (id) => `SELECT semel.outbox_put('d', '{}'::text, id => '${id}')`;
  await sql.query(put("old"));
  for (const level of ["READ COMMITTED", "SERIALIZABLE"]) {
    await setBack();
    await sql.query(`BEGIN ISOLATION LEVEL ${level}; ${put(level.at(0))}; ${put("old")}; COMMIT`);
  }
  await setBack();
  assert.equal((await sendHook(gateway, "hook")).status, 200);
  await until(() => api.calls.length === 1);
  assert.equal(await sql.one("SELECT string_agg(id, ' ' ORDER BY number) FROM semel.outbox"), "old R S hook");
});

test("an unknown parameter in the ledger's URL is named, and the password is not", async () => {
  const { code, stderr } = await semel(["migrate", "--ledger", "postgres://a:hunter2@127.0.0.1:1/b?pgbouncer=true"]);
  assert.deepEqual([code, /pgbouncer/.test(stderr), /hunter2|password/.test(stderr)], [1, true, false], stderr);
});

test("a relay whose cursor is from a clock that was ahead does not put off a key's next message", async (t) => {
  const sql = await connectTo(t, await postgres.makeLedger());
  await sql.query("SELECT semel.outbox_put('d', n::text, 'key', n::text) FROM generate_series(1, 2) n");
  const round = (cursor, delivered) =>
    sql.one(
      `SELECT its_id FROM semel.relay_round('d', 7, '10s', 10, 1000, ${cursor}, $1, $2, $3, $4, $5, $6)`,
      ...[1, 7, 0, "0s", 200, ""].map((value) => (delivered ? [value] : [])),
    );
  assert.equal(await round("'epoch'", false), "1");
  await round("now() + '25h'", true);
  assert.equal(await round("'epoch'", false), "2");
});
