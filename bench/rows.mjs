// Fills ledgers of either kind, far faster than their own calls could.

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import pg from "pg";

import { startPostgres } from "./postgres-server.mjs";
import { scratch, semelProgram } from "./rig.mjs";

/**
 * @typedef {object} Dialect
 * @property {"sqlite" | "postgres"} kind
 * @property {string} prefix of the tables' names
 * @property {(count: number) => string} numbers a table whose column n counts from 1
 * @property {(seconds: number | string) => string} time that long after `start`
 */

/** In seconds since the epoch. */
export const start = Math.floor(Date.now() / 1000);
export const day = 86_400;

/** @type {Dialect} */
export const sqlite = {
  kind: "sqlite",
  prefix: "semel_",
  numbers: (count) => `(SELECT value AS n FROM generate_series(1, ${count}))`,
  time: (seconds) => `(${start} + ${seconds}) * 1000000`,
};

/** @type {Dialect} */
export const postgres = {
  kind: "postgres",
  prefix: "semel.",
  numbers: (count) => `generate_series(1, ${count}) n`,
  time: (seconds) => `to_timestamp(${start} + ${seconds})`,
};

/** The nth row's name. These sort as their numbers do, which makes filling quick. */
const name = "CAST(1000000 + n AS text)";

/** The SQL that stores that many finished keys. */
export const finishedKeys = {
  /** @type {(rows: number, expired: number) => string} */
  sqlite: (rows, expired) => `PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000;
    INSERT INTO semel_keys SELECT NULL, randomblob(16), value, 1, 0, iif(value <= ${expired}, value, 4e15), 0, 0,
      randomblob(33), '', '', '', hex(randomblob(18)), 'POST /orders', 200, zeroblob(80), zeroblob(35)
    FROM generate_series(1, ${rows}); PRAGMA journal_mode = WAL;`,
  /** @type {(rows: number, expired: number) => string} */
  postgres: (rows, expired) => `SET maintenance_work_mem = '1GB'; ALTER TABLE semel.keys DROP CONSTRAINT keys_pkey;
    INSERT INTO semel.keys SELECT md5(n::text)::uuid, n, now(), now() + (n - ${expired}) / abs(n - ${expired} - 0.5) * interval '1 day',
      now(), '1 day', 1, 200, false, repeat('f', 33)::bytea, '', '', '', repeat('k', 36)::bytea, 'POST /orders',
      repeat('h', 80)::bytea, repeat('b', 35)::bytea FROM generate_series(1, ${rows}) n;
    ALTER TABLE semel.keys ADD PRIMARY KEY (digest) WITH (fillfactor = 70); ANALYZE; CHECKPOINT;`,
};

/** @type {(prefix: string, time: string, numbers: string) => string} */
export const messages = (prefix, time, numbers) => `
  INSERT INTO ${prefix}outbox (created_at, id, destination, payload) SELECT ${time}, 'msg_' || n, 'elsewhere', '${"x".repeat(200)}' FROM ${numbers};
  INSERT INTO ${prefix}outbox_queue (number, not_before, due_at, destination) SELECT number, created_at, created_at, destination FROM ${prefix}outbox;`;

/** @type {(dialect: Dialect, count: number) => string} */
export const items = ({ prefix, numbers }, count) =>
  `INSERT INTO ${prefix}stock SELECT ${name}, 1000000000, 0 FROM ${numbers(count)};`;

/** @type {(dialect: Dialect, sku: string, count: number, ttl: number, onHand?: number) => string} */
export const heldItem = ({ kind, prefix, numbers, time }, sku, count, ttl, onHand = 1e9) => `
  INSERT INTO ${prefix}stock VALUES ('${sku}', ${onHand}, ${count});
  INSERT INTO ${prefix}holds SELECT ${name} || '${sku}', ${kind === "postgres" ? "1," : ""} '${sku}', 1, ${time(ttl)}, 'held', true
  FROM ${numbers(count)};`;

/**
 * Keys, events and ended holds, a statement for each.
 * @param {Dialect} dialect
 * @param {number} count
 * @param {number} ttl in seconds
 * @param {string} [suffix] of their names
 * @returns {string[]}
 */
export function expiring({ kind, prefix, numbers, time }, count, ttl, suffix = "") {
  const [id, from] = [`${name} || '${suffix}'`, `FROM ${numbers(count)};`];
  const [fingerprint, line] = kind === "postgres" ? ["(SELECT semel.json_fingerprint('{}'))", "1,"] : ["'f'", ""];
  return [
    `INSERT INTO ${prefix}once (key, principal, use_case, tenant, expires_at, fingerprint, receipt, is_json)
     SELECT ${id}, 'p', '', '', ${time(ttl)}, ${fingerprint}, '{}', true ${from}`,
    `INSERT INTO ${prefix}inbox SELECT ${id}, 'payments', ${time(ttl)} ${from}`,
    `INSERT INTO ${prefix}holds SELECT ${id}, ${line} ${name}, 1, ${time(ttl)}, 'confirmed', false ${from}`,
  ];
}

/**
 * That many rows in each table that the library and the SQL functions use.
 * @param {Dialect} dialect
 * @param {number} count
 * @returns {string[]}
 */
export function everything(dialect, count) {
  const { kind, prefix, numbers, time } = dialect;
  return [
    messages(prefix, time(0), numbers(count)),
    ...expiring(dialect, count, day),
    items(dialect, count),
    `INSERT INTO ${prefix}revisions SELECT ${name}, 1, '{}' FROM ${numbers(count)};`,
    kind === "postgres" ? `INSERT INTO semel.revision_heads SELECT ${name}, 1 FROM ${numbers(count)};` : "",
  ];
}

/**
 * The items live10, live100000, expired10 and expired100000, with that many holds.
 * @param {Dialect} dialect
 * @returns {string[]}
 */
export const heldItems = (dialect) =>
  [10, 1e5].flatMap((count) => [
    heldItem(dialect, `live${count}`, count, day),
    heldItem(dialect, `expired${count}`, count, -day),
  ]);

/**
 * @param {Dialect} dialect
 * @param {string[]} fillings in any order, since PostgreSQL runs two at a time
 * @returns {Promise<{ url: string, sql: (text: string) => unknown, stop: () => Promise<void> }>}
 */
export async function filledLedger({ kind }, fillings) {
  if (kind === "sqlite") {
    const file = path.join(fs.mkdtempSync(path.join(scratch, "ledger-")), "semel.db");
    execFileSync(semelProgram, ["migrate", "--ledger", `sqlite:${file}`]);
    const quickly = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000;";
    execFileSync("sqlite3", [file, `${fillings.map((sql) => quickly + sql).join("")} PRAGMA journal_mode = WAL;`]);
    execFileSync("sync", [file]);
    const politely = "PRAGMA busy_timeout = 5000; PRAGMA wal_autocheckpoint = 0;";
    return {
      url: `sqlite:${file}`,
      sql: (text) => execFileSync("sqlite3", [file, politely + text]),
      stop: () => fs.promises.rm(path.dirname(file), { recursive: true }),
    };
  }
  const server = await startPostgres();
  const pool = new pg.Pool({ connectionString: server.url, max: 2 });
  await Promise.all(fillings.map((sql) => pool.query(sql)));
  await pool.end();
  server.sql("VACUUM ANALYZE; CHECKPOINT;");
  return server;
}
