// The SQL functions on inputs that they have not been tuned to.

import assert from "node:assert/strict";
import pg from "pg";

import { gap, jsonOf, reportWorst, timed } from "./gaps.mjs";
import { day, everything, expiring, filledLedger, heldItem, heldItems, postgres } from "./rows.mjs";

/** @typedef {{ rows: number, clients: pg.Client[], stop: () => Promise<void> }} Database */
/** @typedef {{ count?: number, k?: string, s?: string, p?: string }} Input */

/** @type {(lines: string, ending: string, outcome: string) => string} */
const hold = (lines, ending, outcome) =>
  `CASE WHEN semel.stock_hold(k, ${lines}, '1h') = 'held' THEN semel.${ending}(k) = '${outcome}' END`;
const line = "jsonb_build_array(jsonb_build_object('sku', s, 'quantity', 1))";

/**
 * Each is true if it has succeeded. In them k is a new name, s names a row that is there, and p is the payload.
 * @type {Record<string, string>}
 */
const calls = {
  once: "CASE WHEN (semel.once_begin('p', k, p)).outcome = 'fresh' THEN semel.once_finish('p', k, p)::text = '' END",
  "once, a replay": "(semel.once_begin('p', s, p)).outcome = 'replay'",
  commit_attempt: "semel.commit_attempt(new_attempt(k), 201, p)::text = ''",
  inbox_accept: "semel.inbox_accept('payments', k)",
  outbox_put: "semel.outbox_put('billing', p) <> ''",
  "outbox_put with a key": "semel.outbox_put('billing', p, s) <> ''",
  stock_available: "semel.stock_available(s) > 0",
  stock_set: "semel.stock_set(s, 1000000000) > 0",
  stock_add: "semel.stock_add(s, 1) > 0",
  stock_take: "semel.stock_take(s, 1)",
  "stock_hold, stock_confirm": hold(line, "stock_confirm", "confirmed"),
  "stock_hold, stock_release": hold(line, "stock_release", "released"),
  revision_publish: "semel.revision_publish(s, p) > 0",
  revision_read: "semel.revision_read(s, 1)::text <> ''",
  revision_require: "semel.revision_require(s, semel.revision_current(s)) = 'current'",
};
const matching = (/** @type {RegExp} */ pattern) => Object.entries(calls).filter(([name]) => pattern.test(name));

const newAttempt = `CREATE FUNCTION new_attempt(k text) RETURNS text LANGUAGE sql AS $$
  INSERT INTO semel.attempts VALUES (md5(k)::uuid, 1, '10s') RETURNING md5(k) || '0000000000000001' $$`;

/** @type {(rows: number, more?: string[]) => Promise<Database>} */
async function open(rows, more = []) {
  const server = await filledLedger(postgres, [...everything(postgres, rows), newAttempt, ...more]);
  const clients = [new pg.Client(server.url), new pg.Client(server.url)];
  await Promise.all(clients.map((client) => client.connect()));
  return { rows, clients, stop: () => Promise.all(clients.map((client) => client.end())).then(server.stop) };
}

/** @type {Map<string, string>} */
const statements = new Map();

/**
 * Makes a call `count` times in one statement.
 * @param {Database} database
 * @param {string} call
 * @param {Input} [input]
 * @param {number} [caller]
 */
async function run({ rows, clients }, call, { count = 1, k, s, p = "{}" } = {}, caller = 0) {
  const any = `(1000001 + floor(random() * ${rows}))::text`;
  const text = `SELECT count(*) FILTER (WHERE ${call}) AS good FROM (
    SELECT coalesce($2, ${any} || gen_random_uuid()) k, coalesce($3, ${any}) s, $4::jsonb p FROM generate_series(1, $1)) input`;
  if (!statements.has(text)) statements.set(text, `call${statements.size}`);
  const result = await clients[caller].query({ name: statements.get(text), text, values: [count, k, s, p] });
  assert.equal(Number(result.rows[0].good), count);
}

/** @type {(database: Database, call: string, input?: Input, callers?: number) => import("./gaps.mjs").Side} */
const side = (database, call, input, callers) => timed((caller) => run(database, call, input, caller), { callers });

/**
 * For a call that uses up what it finds: it runs once after its setting, and both are rolled back.
 * @type {(database: Database, setting: string, call: string) => import("./gaps.mjs").Side}
 */
const undone = (database, setting, call) => async () => {
  await database.clients[0].query(`BEGIN; ${setting}`);
  const seconds = await timed(() => run(database, call), { most: 1 })();
  await database.clients[0].query("ROLLBACK");
  return seconds;
};

/** @type {(name: string, what: string, sizes: number[], make: (size: number) => import("./gaps.mjs").Side, unit?: string) => Promise<void>} */
const across = (name, what, [usual, other], make, unit) =>
  gap(`${name}, ${usual} to ${other} ${what}`, [usual, other].map(make), unit ? { unit, growth: other / usual } : {});

/** @param {Database} database */
async function payloads(database) {
  for (const size of [100, 1e5, 1e6]) {
    const input = { k: `size${size}`, s: `size${size}`, p: jsonOf(size) };
    for (const call of [calls.once, calls.revision_publish]) await run(database, call, input);
  }
  // The second step of each shows what the fixed cost of a commit hides in the first.
  for (const [name, call] of matching(/^once|commit|put$|publish|read/)) {
    const sized = (/** @type {number} */ size) =>
      side(database, call, { s: `size${size}`, p: name === "revision_read" ? "{}" : jsonOf(size) });
    await across(name, "bytes", [100, 1e5], sized, "byte");
    await across(name, "bytes", [1e5, 1e6], sized, "byte");
  }
  const holding = (/** @type {number} */ length) => {
    const lines = Array.from({ length }, (_, n) => ({ sku: `${1_000_001 + n}`, quantity: 1 }));
    return side(database, hold("p", "stock_confirm", "confirmed"), { p: JSON.stringify(lines) });
  };
  for (const few of [1, 100]) await across("stock_hold, stock_confirm", "lines", [few, 1000], holding, "line");
}

/** @param {Database} database */
async function backlogs(database) {
  const keyed = calls["outbox_put with a key"];
  for (const count of [10, 1e5]) {
    // Copies of one message's place in the queue, which is all that a lane is.
    await run(database, keyed, { s: `lane${count}` });
    await database.clients[0].query(`
      INSERT INTO semel.outbox_queue SELECT -${count} - n, not_before, NULL, lane, destination
      FROM (SELECT * FROM semel.outbox_queue ORDER BY number DESC LIMIT 1) last, generate_series(1, ${count}) n`);
  }
  await across("outbox_put", "behind its key", [10, 1e5], (count) => side(database, keyed, { s: `lane${count}` }));
  for (const [name, call] of matching(/^stock_(?!.*release)/)) {
    for (const state of ["live", "expired"])
      await across(name, `${state} holds`, [10, 1e5], (count) => side(database, call, { s: state + count }));
  }
  const soldOut = "NOT semel.stock_take(s, 1000000000000)";
  await across("stock_take, refused", "expired holds", [10, 1e5], (n) => side(database, soldOut, { s: `expired${n}` }));
}

/** @param {Database} database */
async function transactions(database) {
  for (const [name, call] of matching(/^(?!.*(release|set))/)) {
    // These keep an advisory lock for each name, and the server has room for a few thousand.
    const most = /^once|publish|require/.test(name) ? 3000 : 10_000;
    await across(name, "in a transaction", [100, most], (count) => side(database, call, { count }), "call");
  }
  for (const [n, [name, call]] of matching(/key|take|confirm|publish/).entries()) {
    const onOne = (/** @type {number} */ count) => side(database, call, { count, s: `${1_000_001 + count + n}` });
    await across(
      `${name}, on one name`,
      "in a transaction",
      [100, /confirm/.test(name) ? 3000 : 10_000],
      onOne,
      "call",
    );
  }
}

/** @param {Database} database with no expired holds */
async function reaping(database) {
  const old = (/** @type {number} */ count) => expiring(postgres, count, -40 * day, "old").join("");
  const reap = (/** @type {number} */ count) => undone(database, old(count), `semel.reap(${count}) = ${3 * count}`);
  await across("reap", "of each kind", [1000, 10_000], reap, "record");
  for (const [name, call] of [
    ["reap(100)", "semel.reap(100) = 100"],
    ["stock_take of a unit that was held", "semel.stock_take('all-held', 1)"],
  ]) {
    const after = (/** @type {number} */ n) => undone(database, heldItem(postgres, "all-held", n, -day, n), call);
    await across(name, "expired holds", [100, 1e5], after);
  }
}

export async function sweepSql() {
  const [small, large] = [await open(1000, heldItems(postgres)), await open(1e6)];
  const sized = (/** @type {number} */ rows) => (rows === small.rows ? small : large);
  for (const [name, call] of Object.entries(calls)) {
    await across(name, "rows", [small.rows, large.rows], (rows) => side(sized(rows), call));
    await across(name, "clients", [1, 2], (callers) => side(small, call, {}, callers));
  }
  await payloads(small);
  await backlogs(small);
  await run(small, "semel.reap(1000000) > 0");
  await across("reap, with nothing to do", "rows", [1000, 1e6], (rows) => side(sized(rows), "semel.reap() = 0"));
  await reaping(large);
  await transactions(large);
  await Promise.all([small.stop(), large.stop()]);
  reportWorst();
}
