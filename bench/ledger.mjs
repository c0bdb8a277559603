import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";

import { startPostgres } from "./postgres-server.mjs";
import { build, compare, load, scratch, semelProgram, startSemel, startUpstream } from "./rig.mjs";
import { finishedKeys } from "./rows.mjs";

/** @typedef {import("./postgres-server.mjs").Postgres} Postgres */

const newKey = "\\set k random(1, 1000000000000000)\n";

/**
 * @param {Postgres} postgres
 * @param {string} script
 * @returns {number}
 */
const atItsBest = (postgres, script) =>
  Math.max(...[8, 64].map((clients) => postgres.pgbench(newKey + script, clients)));

/** Everything shares both cores. */
export async function postgres() {
  const [server, upstream] = [await startPostgres(), await startUpstream("0,1")];
  server.sql(`
    CREATE TABLE own_keys (tenant text NOT NULL DEFAULT '', principal text, key text, use_case text, fingerprint bytea,
      state smallint, reply bytea, expires_at timestamptz, PRIMARY KEY (tenant, principal, key, use_case));
    CREATE INDEX ON own_keys (expires_at);
    CREATE TABLE own_stock (sku int PRIMARY KEY, quantity bigint CHECK (quantity >= 0));
    CREATE TABLE own_holds (id bigint PRIMARY KEY, sku int, quantity int);
    INSERT INTO own_stock VALUES (1, 1e12);`);

  const semel = await startSemel("0,1", upstream, `threads = 1\nledger = "${server.url}"`);
  let answered = 0;
  const gateway = () => {
    const { requests, perSecond } = load(semel, { cpus: "0,1", script: ["fresh"], seconds: 2 });
    answered += requests;
    return perSecond;
  };
  const claimThenUpdate = `
    INSERT INTO own_keys VALUES ('', 'p1', :k::text, 'orders', sha256('x'), 0, NULL, now() + '1 day') ON CONFLICT DO NOTHING;
    UPDATE own_keys SET state = 1, reply = repeat('x', 200)::bytea
    WHERE tenant = '' AND principal = 'p1' AND key = :k::text AND use_case = 'orders';`;
  await compare("Keyed POSTs end to end / pgbench, claim then update", 2, gateway, () =>
    atItsBest(server, claimThenUpdate),
  );
  await Promise.all([semel.stop(), upstream.stop()]);
  if (Number(server.sql("SELECT count(*) FROM semel.keys WHERE state = 1")) < answered)
    throw new Error("keys are missing");

  const conditionalUpdate = `
    WITH taken AS (UPDATE own_stock SET quantity = quantity - 1 WHERE sku = 1 AND quantity > 0 RETURNING sku)
    INSERT INTO own_holds SELECT :k, sku, 1 FROM taken;`;
  for (const call of ["take", "hold"]) {
    const batcher = () => Number(execFileSync(path.join(build, "bench_hot_item"), [server.url, call]));
    await compare(`One hot item, 64 callers of stock_${call} / pgbench`, 10, batcher, () =>
      atItsBest(server, conditionalUpdate),
    );
  }
  await server.stop();
}

/** The keyed rate with 10 million stored keys, a tenth of them for the reaper, against an empty ledger. */
export async function full() {
  const upstream = await startUpstream("0,1");
  /** @type {(name: string, ledgers: string[]) => Promise<void>} */
  const measure = (name, [filled, empty]) => {
    const rate = async (/** @type {string} */ ledger) => {
      const semel = await startSemel("0,1", upstream, `threads = 1\nledger = "${ledger}"`);
      const { perSecond } = load(semel, { cpus: "0,1", script: ["fresh"], seconds: 3 });
      return semel.stop().then(() => perSecond);
    };
    return compare(
      `Keyed POSTs on ${name}, 10 million keys / empty`,
      0.7,
      () => rate(filled),
      () => rate(empty),
    );
  };

  const file = path.join(scratch, "full.db");
  execFileSync(semelProgram, ["migrate", "--ledger", `sqlite:${file}`]);
  execFileSync("sqlite3", [file, finishedKeys.sqlite(1e7, 1e6)]);
  execFileSync("sync", [file]);
  await measure("SQLite", [`sqlite:${file}`, "sqlite:semel.db"]);
  // Otherwise most new keys wait for the disk to give their page of the index.
  execFileSync("sqlite3", [file, "SELECT count(*) FROM semel_keys WHERE digest > x''"]);
  await measure("SQLite, its index just read", [`sqlite:${file}`, "sqlite:semel.db"]);
  fs.rmSync(file);

  const servers = [await startPostgres(), await startPostgres()];
  servers[0].sql(finishedKeys.postgres(1e7, 1e6));
  await measure(
    "PostgreSQL",
    servers.map(({ url }) => url),
  );
  await Promise.all([upstream, ...servers].map((service) => service.stop()));
}
