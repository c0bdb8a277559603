// The admin API and the commands, with 100,000 and with a million each of keys, messages and items.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { promisify } from "node:util";

import { startAdmin } from "./admin.mjs";
import { gap, reportWorst, timed } from "./gaps.mjs";
import { semelProgram, startUpstream } from "./rig.mjs";
import { day, filledLedger, finishedKeys, heldItem, items, messages, postgres, sqlite, start } from "./rows.mjs";

/**
 * A call, what its reply has to hold, and for a call whose job grows with the rows, "row". A call is a method and a
 * path, or a command. In it KEY is the id of another unknown key each time, MESSAGE is another message, and NEWEST is
 * the time from which the newest twentieth of the messages came.
 * @typedef {[string, (reply: any, rows: number) => boolean, string?]} Case
 */

/** @type {(count: number) => Case[1]} */
const lists = (count) => (reply) => (reply.items ?? reply).length === count;
/** @type {(name: string, value: unknown) => Case[1]} */
const has = (name, value) => (reply) => reply[name] === value;

/** @type {Case[]} */
const reads = [
  ["GET overview", (reply) => Array.isArray(reply.outbox)],
  ["GET keys", lists(100)],
  ["GET keys?state=unknown", lists(100)],
  ["GET keys?state=not_kept", lists(0)],
  ["GET keys?principal=none", lists(0)],
  ["GET keys/oldest", has("key", "oldest")],
  ["GET keys/KEY", has("state", "unknown")],
  ["GET outbox", lists(100)],
  ["GET outbox?state=pending", lists(100)],
  ["GET outbox?state=dead", lists(100)],
  ["GET outbox?state=delivered", lists(0)],
  ["GET outbox?destination=none", lists(0)],
  ["GET outbox?since=2200-01-01T00:00:00Z", lists(0)],
  ["GET outbox?until=2000-01-01T00:00:00Z", lists(0)],
  ["GET outbox?cursor=500", lists(100)],
  ["GET outbox/MESSAGE", has("state", "pending")],
  ["GET stock", lists(100)],
  ["GET stock?cursor=a", lists(0)],
  ["GET stock/audit", (reply, rows) => reply.items === rows && reply.faults.length === 0, "row"],
  ["semel keys list", lists(100)],
  ["semel keys show oldest", has("key", "oldest")],
  ["semel outbox list", lists(100)],
  ["semel outbox list --limit 0 --since NEWEST", (reply, rows) => reply.length === rows / 20, "row"],
  ["semel outbox show MESSAGE", has("state", "pending")],
  ["semel stock list", lists(1000)],
];

/** @type {Case[]} */
const changes = [
  ["POST keys/KEY/resolve?status=201", has("result", "resolved")],
  ["POST keys/KEY/release", has("result", "released")],
  ["POST outbox/retry?id=MESSAGE", has("changed", 1)],
  ["POST outbox/discard?id=MESSAGE", has("changed", 1)],
  ["POST outbox/retry?destination=none", has("changed", 0)],
  ["POST outbox/discard?destination=none&state=pending", has("changed", 0)],
  ["PUT stock/1000001?quantity=5", has("available", 5)],
  ["semel keys release KEY", has("result", "released")],
  ["semel stock set 1000001 5", has("available", 5)],
];

/** @type {Case[]} Each runs once. */
const bulk = [
  ["POST outbox/retry?state=dead", has("changed", 10_000)],
  ["POST outbox/discard?state=dead", has("changed", 10_000)],
  ["semel outbox retry --state pending --since NEWEST", (reply, rows) => reply.retried === rows / 20, "row"],
  ["semel outbox discard --state pending --since NEWEST", (reply, rows) => reply.discarded === rows / 20, "row"],
];

/** @type {Case[]} */
const besideHotItem = [
  ["GET stock", lists(100)],
  ["GET stock?cursor=a", lists(1)],
];

/**
 * The oldest keys are unknown, the oldest 20,000 messages are dead, and every tenth item has a hold.
 * @param {import("./rows.mjs").Dialect} dialect
 * @param {number} rows
 * @param {import("./rig.mjs").Service} upstream
 */
async function open(dialect, rows, upstream) {
  const { kind, prefix, numbers, time } = dialect;
  const ledger = await filledLedger(dialect, [
    `${finishedKeys[kind](rows, 0)}
     UPDATE ${prefix}keys SET state = 2, status = NULL, key = CASE attempt WHEN 1 THEN 'oldest' ELSE key END WHERE attempt <= 1000;`,
    `${messages(prefix, time(`n - ${rows}`), numbers(rows))}
     UPDATE ${prefix}outbox_queue SET dead = true, due_at = NULL WHERE number <= 20000;`,
    `${items(dialect, rows)}
     UPDATE ${prefix}stock SET held = 1 WHERE sku LIKE '%0';
     INSERT INTO ${prefix}holds SELECT sku, ${kind === "postgres" ? "1," : ""} sku, 1, ${time(day)}, 'held', true
     FROM ${prefix}stock WHERE held = 1;`,
  ]);
  const semel = await startAdmin(upstream, `ledger = "${ledger.url}"`);
  const unknown = JSON.parse(await semel.call("/v1/keys?state=unknown&limit=1000")).items;
  let message = 20_000;
  const newest = new Date((start + 1 - rows / 20) * 1000).toISOString().replace(".000", "");

  /** @type {(each: Case) => Promise<void>} */
  const make = async ([call, holds]) => {
    const [first, ...rest] = call
      .replace("KEY", () => unknown.pop().id)
      .replace("MESSAGE", () => `msg_${++message}`)
      .replace("NEWEST", newest)
      .split(" ");
    const command = () =>
      promisify(execFile)(semelProgram, [...rest, "--json", "--ledger", ledger.url], { maxBuffer: 1e9 });
    const reply = first === "semel" ? (await command()).stdout : await semel.call(`/v1/${rest[0]}`, first);
    assert(holds(JSON.parse(reply), rows), reply.slice(0, 500));
  };
  const moveHoldsToOneItem = () =>
    ledger.sql(`DELETE FROM ${prefix}holds; ${heldItem(dialect, "hot", rows / 10, day)}
                ${kind === "postgres" ? "VACUUM ANALYZE semel.holds;" : ""}`);
  return { make, moveHoldsToOneItem, stop: () => semel.stop().then(ledger.stop) };
}

export async function sweepAdmin() {
  const upstream = await startUpstream("1");
  for (const dialect of [sqlite, postgres]) {
    const ledgers = [await open(dialect, 1e5, upstream), await open(dialect, 1e6, upstream)];
    for (const each of [...reads, ...changes, ...bulk, ...besideHotItem]) {
      if (each === besideHotItem[0]) for (const ledger of ledgers) ledger.moveHoldsToOneItem();
      const [call, , unit] = each;
      const sides = ledgers.map(({ make }) => timed(() => make(each), { most: bulk.includes(each) ? 1 : 20 }));
      const name = `${dialect.kind}: ${call}${besideHotItem.includes(each) ? ", all holds on the last item" : ""}, 100000 to 1000000 rows`;
      await gap(name, sides, { unit, growth: unit ? 10 : 1 }, bulk.includes(each) ? 0 : 0.4);
    }
    await Promise.all(ledgers.map(({ stop }) => stop()));
  }
  await upstream.stop();
  reportWorst();
}
