// A PostgreSQL primary and its synchronous standby, which can change places.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import pg from "pg";

import { freePort, makeFolder, until } from "../e2e/support/basics.mjs";
import { makeClock } from "../e2e/support/clock.mjs";
import { startPostgres } from "../e2e/support/postgres.mjs";
import { launch } from "../e2e/support/semel.mjs";

const settings = [
  // Only processes crash, never the machine, so flushes would add nothing but time.
  "fsync=off",
  "max_wal_size=64MB",
  // A new standby needs the log from while it was copied.
  "wal_keep_size=512MB",
  // Commits wait while the standby is away, so it has to come back at once and outlast a step of the clock.
  "wal_retrieve_retry_interval=50ms",
  "wal_sender_timeout=0",
  "wal_receiver_timeout=0",
];

/** Gives the first row. It asks until it is answered, since the server may be recovering from an earlier fault. */
function query(server, text) {
  const ask = async () => {
    const client = new pg.Client(server.url()).on("error", () => {});
    await client.connect();
    const { rows } = await client.query(text).finally(() => client.end());
    return rows[0] ?? {};
  };
  return until(() => ask().catch(() => false));
}

async function awaitStandbys(server, names) {
  await query(server, `ALTER SYSTEM SET synchronous_standby_names = '${names}'`);
  await query(server, "SELECT pg_reload_conf()");
}

class Database {
  /** For a wire that follows the primary. */
  get port() {
    return this.primary.port;
  }

  async restart(signal) {
    await this.primary.stop(signal);
    await this.primary.start();
  }

  /** Makes the standby anew, as a copy of the primary. */
  async copyPrimary() {
    const { primary, standby, owner } = this;
    fs.rmSync(standby.folder, { recursive: true });
    fs.mkdirSync(standby.folder, { mode: 0o700 });
    fs.chownSync(standby.folder, owner.uid, owner.gid);
    const program = path.join(path.dirname(primary.run.child.spawnfile), "pg_basebackup");
    const flags = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"];
    const copy = launch([program, "-d", primary.url(), "-D", standby.folder, ...flags], { ...owner, cwd: "/" });
    const { code, stderr } = await copy.ended;
    assert.equal(code, 0, stderr);
    await standby.start();
    await awaitStandbys(primary, "*");
    await this.synchronized();
  }

  /** Until then the standby may lack commits from before it was waited for, or from before a restart. */
  async synchronized() {
    const isSynchronous = "SELECT true AS holds FROM pg_stat_replication WHERE sync_state = 'sync'";
    await until(async () => (await query(this.primary, isSynchronous)).holds);
    const { place } = await query(this.primary, "SELECT pg_current_wal_flush_lsn() AS place");
    const hasAll = `${isSynchronous} AND flush_lsn >= '${place}'`;
    await until(async () => (await query(this.primary, hasAll)).holds);
  }

  /** The old primary comes back as the standby, so a gateway has to tell the two apart. */
  async failOver() {
    await this.synchronized();
    await this.primary.stop("SIGQUIT");
    const { promoted } = await query(this.standby, "SELECT pg_promote() AS promoted");
    assert.ok(promoted, this.standby.run.stderr);
    [this.primary, this.standby] = [this.standby, this.primary];
    await awaitStandbys(this.primary, "");
    await this.copyPrimary();
  }
}

export async function startDatabase(scope) {
  const clock = makeClock(scope);
  const primary = await startPostgres(scope, settings, clock);
  const place = { folder: makeFolder(scope), port: await freePort() };
  const standby = Object.assign(new primary.constructor(), place, { settings, clock });
  scope.defer(() => standby.run && standby.stop("SIGQUIT"));
  const { uid, gid } = fs.statSync(primary.folder);
  const database = Object.assign(new Database(), { primary, standby, clock, owner: { uid, gid } });
  await database.copyPrimary();
  return database;
}
