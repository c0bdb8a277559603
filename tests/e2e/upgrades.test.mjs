// Other versions share a ledger with this one, and a backup is a ledger too.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";

import { makeFolder, test, times } from "./support/basics.mjs";
import { hookRoute, sendHook } from "./support/hooks.mjs";
import { connectTo, sharedPostgres } from "./support/postgres.mjs";
import { semel, startGateway, startPair } from "./support/semel.mjs";

const postgres = await sharedPostgres();

/** Each gives a ledger, the version that 0.1 reads in it, and a way to mark it as a later release would. */
const ledgers = {
  async SQLite(t) {
    const file = path.join(makeFolder(t), "semel.db");
    await semel(["migrate", "--ledger", `sqlite:${file}`]);
    const run = (sql) => execFileSync("sqlite3", [file, sql], { encoding: "utf8" });
    return {
      ledger: `sqlite:${file}`,
      lowest: Number(run("SELECT version FROM semel_version")),
      mark: (schema, lowest) => run(`UPDATE semel_version SET schema_version = ${schema}, version = ${lowest}`),
    };
  },
  async PostgreSQL(t) {
    const ledger = await postgres.makeLedger();
    const sql = await connectTo(t, ledger);
    const define = (name, value) =>
      `CREATE OR REPLACE FUNCTION semel.${name}() RETURNS integer LANGUAGE sql AS 'SELECT ${value}';`;
    return {
      ledger,
      lowest: await sql.one("SELECT semel.version()"),
      mark: (schema, lowest) => sql.query(define("schema_version", schema) + define("version", lowest)),
    };
  },
};

for (const [kind, makeLedger] of Object.entries(ledgers)) {
  test(`${kind}: a later ledger can be used until it says otherwise`, async (t) => {
    const { ledger, lowest, mark } = await makeLedger(t);
    assert.equal(lowest, 2);
    await mark(99, 3);
    const { gateway } = await startPair(t, "", undefined, { ledger });
    assert.equal((await gateway.keyed("k")).status, 201);
    await gateway.stop();
    await mark(99, 98);
    const { code, stderr } = await gateway.command("check");
    assert.deepEqual([code, /needs ledger version 98/.test(stderr)], [1, true], stderr);
  });
}

test("the calls of a 0.1.1 gateway take neither a key nor an event that this one has", async (t) => {
  const ledger = await postgres.makeLedger();
  const { gateway } = await startPair(t, hookRoute, undefined, { ledger });
  await gateway.keyed("k");
  await sendHook(gateway, "e1");
  const sql = await connectTo(t, ledger);
  const claim = async (digest) => {
    const { rows } = await sql.query(
      `SELECT found_state, same_request, found_body FROM semel.claim_keys(ARRAY[${digest}], '{7}', '{"\\\\x01aa"}', '{10s}',
        '{1h}', '{false}', '{false}', '{""}', '{""}', '{""}', '{k}', '{POST}', '720h', 1000000)`,
    );
    return rows;
  };
  const running = { found_state: 0, same_request: true, found_body: null };
  assert.deepEqual(await claim("(SELECT digest FROM semel.keys)"), [running]);
  assert.deepEqual(await claim("gen_random_uuid()"), []);

  const accepted = (digest, id) =>
    sql.one(
      `SELECT count(*) FROM semel.accept_events(ARRAY[${digest}], '{${id}}', '{webhook:/hook}', '{h}', '{p}', '1h')`,
    );
  assert.equal(await accepted("(SELECT digest FROM semel.webhook_ids)", "e1"), "0");
  assert.equal(await accepted("gen_random_uuid()", "e2"), "1");
  assert.equal(await sql.one("SELECT semel.reap_keys(10)"), "0");
  assert.ok((await gateway.keyed("k")).replayed);
});

test("a backup ends under traffic, keeps the permissions, and replays what came before it", async (t) => {
  const { api, gateway } = await startPair(t);
  await times(50, (number) => gateway.keyed(`before-${number}`));
  const [ledger, copy] = ["semel.db", "copy.db"].map((name) => path.join(gateway.folder, name));
  fs.chmodSync(ledger, 0o640);
  let backup;
  const traffic = times(4, async (caller) => {
    for (let number = 0; !backup; number++) assert.equal((await gateway.keyed(`${caller}-${number}`)).status, 201);
  });
  backup = await gateway.command("backup", copy);
  await traffic;
  assert.equal(backup.code, 0, backup.stderr);
  assert.equal(fs.statSync(copy).mode & 0o777, 0o640);

  const again = await gateway.command("backup", copy);
  assert.deepEqual([again.code, /exists already/.test(again.stderr)], [1, true]);
  assert.match((await gateway.command("backup", `${ledger}-journal`)).stderr, /the ledger itself needs/);
  const restored = await startGateway(t, "", { upstream: api.url, ledger: `sqlite:${copy}` });
  for (const { replayed } of await times(50, (number) => restored.keyed(`before-${number}`))) assert.ok(replayed);
  assert.ok((await restored.json("keys", "list", "--limit", "0")).length >= 50);
});

test("a backup of a PostgreSQL ledger is left to pg_dump", async (t) => {
  const { code, stderr } = await semel(["backup", `${makeFolder(t)}/copy`, "--ledger", await postgres.makeLedger()]);
  assert.deepEqual([code, /pg_dump/.test(stderr)], [1, true]);
});
