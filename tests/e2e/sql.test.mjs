import assert from "node:assert/strict";
import path from "node:path";

import { makeFolder, test } from "./support/basics.mjs";
import { connectTo, sharedPostgres, startPgBouncer } from "./support/postgres.mjs";
import { semel } from "./support/semel.mjs";
import { basket, openLedger, testSql } from "./support/sql-suite.mjs";

const server = await sharedPostgres();

for (const level of ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]) {
  testSql(level, level, (t) => openLedger(t, server, { level }));
}
testSql("PgBouncer", "READ COMMITTED", async (t) => openLedger(t, server, { via: await startPgBouncer(t, server) }));

test("bad input names its cause and changes nothing", async (t) => {
  const { db, owner } = await openLedger(t, server);
  await db.call("stock_set('a', 5)");
  const forged = "0".repeat(48);
  const refusals = [
    ["once_begin('ann', NULL, '{}')", /the key must be/],
    ["once_begin('ann', '', '{}')", /the key must be/],
    ["once_begin('ann', repeat('k', 513), '{}')", /the key must be/],
    ["once_begin(NULL, 'k', '{}')", /the principal must be/],
    ["once_begin('ann', 'k', NULL)", /the request must not be NULL/],
    ["once_begin('ann', 'k', '{}', retention => '0')", /the retention must be/],
    ["once_finish('ann', 'k', '{}')", /no fresh claim/],
    ["once_abandon('ann', 'k')", /no fresh claim/],
    ["inbox_accept('stripe', '')", /the event id must be/],
    ["inbox_accept(NULL, 'e')", /the source must be/],
    ...["0", "-1", "NULL", "9223372036854775807"].flatMap((quantity) => [
      [`stock_take('a', ${quantity})`, /a quantity must be/],
      [`stock_add('a', ${quantity})`, /a quantity must be/],
    ]),
    ["stock_set('a', -1)", /a quantity must be/],
    ["stock_add('a', 1000000000000000)", /more than 10\^15/],
    ...["stock_take('b', 1)", "stock_add('b', 1)", "stock_available('b')"].map((call) => [call, /no item "b"/]),
    [`stock_hold('h', '${basket("a", "b")}', '1h')`, /no item "b"/],
    [`stock_hold('h', '${basket("a")}', '-1h')`, /the ttl must be/],
    [`stock_hold('h', '[{"sku": "a", "quantity": 1.5}]', '1h')`, /a quantity must be/],
    ["stock_hold('h', '[]', '1h')", /1 to 1000 lines/],
    ["stock_confirm(NULL)", /the hold id must be/],
    ["revision_publish('', '{}')", /the name must be/],
    ["revision_publish('catalogue', NULL)", /the snapshot must not be NULL/],
    ["commit_attempt('mine', 201, '{}')", /not the value of a Semel-Attempt header/],
    [`commit_attempt('${forged}', 99, '{}')`, /the status must be/],
    [`commit_attempt('${forged}', 201, '{}')`, /has written nothing/],
    [`commit_attempt('${forged}', 201, '{}', no_effect => true)`, /never existed/],
    [`commit_attempt('${forged}', 201, '{}', '{"Set-Cookie": "a=b"}', true)`, /"Set-Cookie" cannot be stored/],
  ];
  for (const [call, cause] of refusals) await assert.rejects(db.call(call), cause, call);
  await db.call("commit_attempt(NULL, 201, '{}')");
  assert.equal(await db.call("stock_available('a')"), "5");
  for (const table of ["once", "inbox", "holds", "attempts", "revisions"]) {
    assert.equal(await owner.one(`SELECT count(*)::int FROM semel.${table}`), 0, table);
    await assert.rejects(db.query(`TABLE semel.${table}`), /permission denied/);
  }
});

test("a claim with a NULL fingerprint is refused, whether its key is new or finished", async (t) => {
  const { db, owner } = await openLedger(t, server);
  await db.query("SELECT semel.once_begin('ann', 'done', '{}'); SELECT semel.once_finish('ann', 'done', '7')");
  for (const key of ["new", "done"]) {
    await assert.rejects(
      db.call("once_claim('ann', $1, NULL, '', '', '0', '1h')", key),
      /fingerprint must not be NULL/,
    );
    await assert.rejects(db.call("once_begin('ann', $1, NULL)", key), /request must not be NULL/);
  }
  assert.deepEqual(await owner.one("SELECT array_agg(key) FROM semel.once"), ["done"]);
  assert.equal(await db.call("once_begin('ann', 'done', '{}')"), "(replay,7)");
});

test("stock_batch refuses malformed orders and changes nothing", async (t) => {
  const { db } = await openLedger(t, server);
  await db.query("SELECT semel.stock_set('a', 5), semel.stock_set('b', 5)");
  const hold = {
    actions: ["hold", "hold"],
    ids: ["h", "h"],
    lines: [1, 2],
    skus: ["a", "b"],
    quantities: [1, 2],
    ttls: ["1h", "1h"],
  };
  const batch = (change) => db.call("stock_batch($1, $2, $3, $4, $5, $6)", ...Object.values({ ...hold, ...change }));
  const changes = [
    ...[0, -1, null].map((quantity) => ({ quantities: [1, quantity] })),
    ...["3661 days", null].map((ttl) => ({ ttls: [ttl, ttl] })),
    ...Object.keys(hold).map((name) => ({ [name]: null })),
    { lines: [] },
    { lines: [2, 3] },
    { lines: [1, 3] },
    { skus: ["b", "a"] },
    { skus: ["a", "a"] },
    { actions: ["take", "take"], lines: [1, 1], skus: ["a", null] },
    { ids: ["h", "other"] },
    { ttls: ["1h", "2h"] },
    { actions: ["hold", "take"] },
    ...["sell", null, "take"].map((action) => ({ actions: [action, action] })),
    ...["sell", null].map((action) => ({ actions: ["take", action], lines: [1, 1] })),
    ...["0", "-1h"].map((ttl) => ({ ttls: [ttl, ttl] })),
    ...["", "h".repeat(513)].map((id) => ({ ids: [id, id] })),
    { actions: ["hold"], ids: ["h"], lines: [1], ttls: ["1h"] },
  ];
  for (const change of changes)
    await assert.rejects(batch(change), /not the orders of a batch/, JSON.stringify(change));
  assert.equal(await batch({}), "held");
  assert.deepEqual([await db.call("stock_available('a')"), await db.call("stock_available('b')")], ["4", "3"]);
});

test("reap deletes what has expired, and only that", async (t) => {
  const { db, advance } = await openLedger(t, server);
  await db.query(`SELECT semel.once_begin('ann', 'k', '{}'); SELECT semel.once_finish('ann', 'k', '{}');
    SELECT semel.inbox_accept('stripe', 'e'); SELECT semel.stock_set('a', 1);
    SELECT semel.stock_hold('h', '${basket("a")}', '1h')`);
  assert.equal(await db.call("reap()"), "0");
  await advance("25h");
  assert.deepEqual([await db.call("reap()"), await db.call("inbox_accept('stripe', 'e')")], ["2", false]);
  await advance("32 days");
  assert.deepEqual([await db.call("reap()"), await db.call("reap()")], ["2", "0"]);
  assert.deepEqual([await db.call("stock_confirm('h')"), await db.call("stock_available('a')")], ["not_found", "1"]);
});

test("the printed migration can be applied twice, and a newer schema is refused", async (t) => {
  const url = await server.makeDatabase();
  const owner = await connectTo(t, url);
  const { stdout: migration } = await semel(["migrate", "--print"]);
  await owner.query(migration);
  await owner.one("SELECT semel.stock_set('a', 5)");
  await owner.query(migration);
  assert.equal(await owner.one("SELECT semel.stock_available('a')"), "5");

  await owner.query("CREATE OR REPLACE FUNCTION semel.version() RETURNS integer LANGUAGE sql AS 'SELECT 999'");
  await assert.rejects(owner.query(migration), /newer Semel/);
  for (const command of [["migrate"], ["stock", "list"], ["keys", "list"]]) {
    const { code, stderr } = await semel([...command, "--ledger", url]);
    assert.equal(code, 1);
    assert.match(stderr, /newer Semel/);
  }
  assert.equal(await owner.one("SELECT semel.version()"), 999);
});

const ledgers = {
  SQLite: (t) => `sqlite:${path.join(makeFolder(t), "semel.db")}`,
  PostgreSQL: () => server.makeDatabase(),
};
for (const [name, make] of Object.entries(ledgers)) {
  test(`semel stock sets, lists and audits on ${name}`, async (t) => {
    const ledger = await make(t);
    const stock = (...values) => semel(["stock", ...values, "--ledger", ledger]);
    const json = async (...values) => JSON.parse((await stock(...values, "--json")).stdout);
    assert.equal((await semel(["migrate", "--ledger", ledger])).code, 0);
    assert.equal((await stock("list")).stdout, "No items.\n");
    assert.equal((await stock("set", "b", "7")).stdout, "7 available.\n");
    assert.deepEqual(await json("set", "a", "0"), { sku: "a", available: 0 });
    for (const quantity of ["many", "1.5", "99999999999999999999"]) {
      assert.match((await stock("set", "b", quantity)).stderr, /quantity/);
    }
    assert.match((await stock("list")).stdout, /0 +0 +0 +a\n +7 +0 +7 +b\n$/);
    assert.deepEqual(await json("list", "--after", "a"), [{ sku: "b", on_hand: 7, held: 0, available: 7 }]);
    assert.deepEqual(await json("audit"), { items: 2, faults: [] });
  });
}

test("semel stock audit finds an item that is short and one that is wrong", async (t) => {
  const { url, owner } = await openLedger(t, server);
  await owner.query(`SELECT semel.stock_set(sku, 1) FROM unnest('{a,b,c}'::text[]) sku;
    SELECT semel.stock_hold('h', '${basket("a", "c")}', '1h'); SELECT semel.stock_set('a', 0);
    UPDATE semel.stock SET held = 1 WHERE sku = 'b'`);
  const { code, stdout } = await semel(["stock", "audit", "--ledger", url]);
  assert.equal(code, 1);
  assert.match(stdout, /^a: more is held than is on hand\nb: its total of holds is not the sum of their lines\n$/);
});
