// A PostgreSQL with its default settings, in which fsync and synchronous_commit are on.

import { execFileSync, spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";

import { freePort, launch, scratch, semelProgram } from "./rig.mjs";

const programs = process.env.POSTGRES_BIN ?? "/usr/lib/postgresql/15/bin";

/**
 * @typedef {object} Postgres
 * @property {string} url
 * @property {number} pid
 * @property {(text: string) => string} sql
 * @property {(script: string, clients: number, seconds?: number) => number} pgbench transactions a second
 * @property {() => Promise<void>} stop
 */

/** @returns {Promise<Postgres>} */
export async function startPostgres() {
  const folder = fs.mkdtempSync(path.join(scratch, "postgres-"));
  const id = (/** @type {string} */ flag) => Number(execFileSync("id", [flag, "nobody"]));
  const owner = process.getuid?.() === 0 ? { uid: id("-u"), gid: id("-g") } : undefined;
  if (owner) fs.chownSync(folder, owner.uid, owner.gid);
  const flags = ["-D", folder, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8"];
  execFileSync(path.join(programs, "initdb"), flags, { ...owner, cwd: folder });
  const port = await freePort();
  const command = [path.join(programs, "postgres"), "-D", folder, "-p", `${port}`, "-h", "127.0.0.1", "-k", ""];
  const { pid, stop } = await launch("0,1", command, port, { ...owner, cwd: folder });
  const url = `postgres://postgres@127.0.0.1:${port}/postgres`;
  while (spawnSync(path.join(programs, "pg_isready"), ["-d", url]).status !== 0);
  execFileSync(semelProgram, ["migrate", "--ledger", url]);

  return {
    url,
    pid,
    stop,
    sql: (input) =>
      execFileSync(path.join(programs, "psql"), ["-XqAt", "-v", "ON_ERROR_STOP=1", url], {
        input,
        encoding: "utf8",
      }).trim(),
    pgbench(input, clients, seconds = 1) {
      const options = ["-n", "-M", "prepared", "-f", "-", "-c", `${clients}`, "-j", "2", "-T", `${seconds}`, url];
      const output = execFileSync(path.join(programs, "pgbench"), options, { input, encoding: "utf8" });
      return Number(/tps = ([\d.]+)/.exec(output)?.[1]);
    },
  };
}
