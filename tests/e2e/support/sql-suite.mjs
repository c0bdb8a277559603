// The SQL functions, as a role that has only USAGE on the schema, at one isolation level.

import assert from "node:assert/strict";

import { tally, test, times, until } from "./basics.mjs";
import { connectTo } from "./postgres.mjs";

export const basket = (...skus) => JSON.stringify(skus.map((sku) => ({ sku, quantity: 1 })));

/** A new ledger. `connect` gives a client of the role `app`; `advance` moves the ledger's clock. */
export async function openLedger(scope, server, { level = "READ COMMITTED", via = (url) => url } = {}) {
  const url = await server.makeLedger();
  const owner = await connectTo(scope, url);
  await owner.query(`GRANT USAGE ON SCHEMA semel TO app; SET search_path = public;
    CREATE TABLE plans (id serial, revision integer NOT NULL); GRANT ALL ON plans, plans_id_seq TO app;
    CREATE TABLE orders AS SELECT 0 AS payments; GRANT ALL ON orders TO app`);

  async function connect() {
    const db = await connectTo(scope, via(url.replace("semel@", "app@")));
    db.begin = () => db.query(`BEGIN ISOLATION LEVEL ${level}`);
    /** Retries only what the isolation level may refuse, so a deadlock fails the test. */
    db.transact = async (work) => {
      for (;;) {
        try {
          await db.begin();
          const result = await work();
          await db.query("COMMIT");
          return result;
        } catch (error) {
          await db.query("ROLLBACK");
          if (error.code !== "40001" || level === "READ COMMITTED") throw error;
        }
      }
    };
    db.call = (text, ...values) => db.transact(() => db.one(`SELECT semel.${text}`, ...values));
    return db;
  }
  const advance = (interval) =>
    owner.query(`CREATE OR REPLACE FUNCTION semel.clock() RETURNS timestamptz LANGUAGE sql
                 AS $$SELECT pg_catalog.clock_timestamp() + interval '${interval}'$$`);
  const waiting = (count) =>
    until(() =>
      owner.one(
        `SELECT count(*) >= $1 FROM pg_locks
         WHERE NOT granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`,
        count,
      ),
    );
  return { url, owner, connect, advance, waiting, db: await connect() };
}

async function savePlan(db, key, request, wait = "30s") {
  const begin = "SELECT * FROM semel.once_begin('ann', $1, $2, tenant => NULL, wait => $3)";
  const [claim] = (await db.query(begin, [key, request, wait])).rows;
  if (claim.outcome !== "fresh") return claim;
  if ((await db.one("SELECT semel.revision_require('catalogue', $1)", request.revision)) === "stale") {
    await db.one("SELECT semel.once_abandon('ann', $1)", key);
    return { outcome: "stale" };
  }
  const receipt = await db.one("INSERT INTO plans (revision) VALUES ($1) RETURNING to_jsonb(plans)", request.revision);
  await db.one("SELECT semel.once_finish('ann', $1, $2)", key, receipt);
  return { outcome: "fresh", receipt };
}

export function testSql(name, level, open) {
  async function openPlans(t) {
    const ledger = await open(t);
    await ledger.db.call("revision_publish('catalogue', '[1]')");
    const save = (key, request, db = ledger.db) => db.transact(() => savePlan(db, key, request));
    return { ...ledger, save, count: () => ledger.owner.one("SELECT count(*)::int FROM plans") };
  }

  test(`${name}: a key remembers only a success, for its content and until it expires`, async (t) => {
    const { db, save, count, advance } = await openPlans(t);
    const failing = async () => (await savePlan(db, "k", { revision: 1 })) && db.one("SELECT 1 / 0");
    await assert.rejects(db.transact(failing), /division by zero/);
    await assert.rejects(db.call("once_begin('ann', 'k', '{}')"), /call_once_finish_or_once_abandon_before_commit/);
    assert.equal(await db.call("revision_publish('catalogue', '[2]', expected => 1)"), "2");
    assert.equal(await db.call("revision_publish('catalogue', '[3]', expected => 1)"), null);
    assert.deepEqual(await db.call("revision_read('catalogue', 1)"), [1]);
    assert.deepEqual([await save("k", { revision: 1 }), await count()], [{ outcome: "stale" }, 0]);

    const { outcome, receipt } = await save("k", { revision: 2, title: "a" });
    assert.deepEqual([outcome, receipt.revision], ["fresh", 2]);
    assert.deepEqual(await save("k", { revision: 2, title: "b" }), { outcome: "mismatch", receipt: null });
    assert.deepEqual(await save("k", '{"title": "a", "revision": 2.0}'), { outcome: "replay", receipt });
    assert.equal(await count(), 1);
    await advance("25h");
    assert.equal((await save("k", { revision: 2, title: "b" })).outcome, "fresh");
  });

  test(`${name}: a duplicate waits for the first request, and its transaction stays usable`, async (t) => {
    const { db, connect, save, count, waiting } = await openPlans(t);
    const other = await connect();
    await db.begin();
    const { receipt } = await savePlan(db, "k", { revision: 1 });
    await other.begin();
    for (const wait of ["0", "20ms"]) {
      assert.equal((await savePlan(other, "k", { revision: 1 }, wait)).outcome, "in_flight");
    }
    const duplicate = savePlan(other, "k", { revision: 1 });
    await waiting(1);
    await db.query("COMMIT");
    assert.equal((await duplicate).outcome, level === "READ COMMITTED" ? "replay" : "in_flight");
    assert.equal((await other.query("COMMIT")).command, "COMMIT");
    assert.deepEqual([await save("k", { revision: 1 }, other), await count()], [{ outcome: "replay", receipt }, 1]);
  });

  test(`${name}: a publisher waits for earlier readers, and later ones wait for it`, async (t) => {
    const { db, connect, waiting } = await openPlans(t);
    const [publisher, late] = await times(2, connect);
    await db.begin();
    assert.equal(await db.one("SELECT semel.revision_require('catalogue', 1)"), "current");
    const published = publisher.call("revision_publish('catalogue', '[2]')");
    await waiting(1);
    const read = late.call("revision_require('catalogue', 1)");
    await waiting(2);
    await db.query("COMMIT");
    assert.deepEqual(await Promise.all([published, read]), ["2", "stale"]);
  });

  test(`${name}: events count once, stock is never oversold and baskets never deadlock`, async (t) => {
    const { db, owner, connect } = await open(t);
    const buyers = await times(64, connect);
    const deliver = (each) =>
      each.transact(async () => {
        if (await each.one("SELECT semel.inbox_accept('stripe', 'evt_1')"))
          await each.query("UPDATE orders SET payments = payments + 1");
      });
    await times(50, (n) => deliver(buyers[n]));
    assert.equal(await owner.one("SELECT payments FROM orders"), 1);

    for (const sku of ["hot", "a", "b"]) await db.call("stock_set($1, 100)", sku);
    const buy = (each) => each.call("stock_take('hot', 1)");
    const sales = await times(64, async (n) => [await buy(buyers[n]), await buy(buyers[n])]);
    assert.deepEqual([tally(sales.flat()), await db.call("stock_available('hot')")], [{ true: 100, false: 28 }, "0"]);

    const ends = await times(16, async (n) => {
      const lines = n % 2 ? basket("a", "b") : basket("b", "a");
      assert.equal(await buyers[n].call("stock_hold($1, $2, '1h')", `h${n}`, lines), "held");
      return Promise.all([
        buyers[n].call("stock_confirm($1)", `h${n}`),
        buyers[n + 16].call("stock_release($1)", `h${n}`),
      ]);
    });
    for (const [one, other] of ends) assert.equal(one, other);
    const left = String(100 - ends.filter(([end]) => end === "confirmed").length);
    for (const sku of ["a", "b"]) assert.equal(await db.call("stock_available($1)", sku), left);
  });

  test(`${name}: a hold is all or nothing, and an expired one frees its units`, async (t) => {
    const { db, advance } = await open(t);
    const hold = (id, ...skus) => db.call("stock_hold($1, $2, '1h')", id, basket(...skus));
    for (const sku of ["a", "b", "c"]) await db.call("stock_set($1, 1)", sku);
    assert.deepEqual([await hold("x", "b"), await hold("x", "b"), await hold("x", "a")], ["held", "held", "mismatch"]);
    assert.deepEqual([await hold("y", "a", "b"), await db.call("stock_available('a')")], ["insufficient", "1"]);
    assert.deepEqual([await hold("z", "c"), await db.call("stock_take('b', 1)")], ["held", false]);
    await advance("2h");
    assert.equal(await db.call("stock_take('b', 1)"), true);
    assert.equal(await db.call("stock_confirm('x')"), "expired");
    assert.equal(await db.call("stock_confirm('z')"), "confirmed");
    assert.equal(await db.call("stock_release('y')"), "not_found");
    assert.equal(await db.call("stock_add('c', 2)"), "2");
  });
}
