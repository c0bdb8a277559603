// A real PostgreSQL and PgBouncer on loopback.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { after } from "node:test";
import pg from "pg";

import { freePort, makeFolder, makeScope, until } from "./basics.mjs";
import { launch, launchIn, semel } from "./semel.mjs";

const programs = process.env.POSTGRES_BIN ?? "/usr/lib/postgresql/15/bin";

/** Neither server runs as root. */
function owner() {
  if (process.getuid() !== 0) return {};
  const id = (flag) => Number(execFileSync("id", [flag, "nobody"]));
  return { uid: id("-u"), gid: id("-g") };
}

function makeServerFolder(scope) {
  const folder = makeFolder(scope);
  const { uid, gid } = owner();
  if (uid) fs.chownSync(folder, uid, gid);
  return folder;
}

/** A client that ends with the scope. `one` gives the first column of the first row. */
export async function connectTo(scope, url) {
  const client = new pg.Client(url).on("error", () => {});
  await client.connect();
  scope.defer(() => client.end());
  client.one = async (text, ...values) => (await client.query({ text, values, rowMode: "array" })).rows[0]?.[0];
  return client;
}

async function queryOnce(url, text) {
  const client = new pg.Client(url).on("error", () => {});
  await client.connect();
  return client.query(text).finally(() => client.end());
}

function answering(url, run) {
  return until(() => {
    assert.equal(run.code, undefined, run.stderr);
    return queryOnce(url, "SELECT 1").catch(() => false);
  });
}

class Postgres {
  databases = 0;

  url(database = "postgres", user = "postgres", port = this.port) {
    return `postgres://${user}@127.0.0.1:${port}/${database}`;
  }

  async start() {
    const settings = [
      "listen_addresses=127.0.0.1",
      "unix_socket_directories=",
      "max_connections=200",
      ...this.settings,
    ];
    const flags = ["-D", this.folder, "-p", this.port, ...settings.flatMap((each) => ["-c", each])];
    this.run = launch([path.join(programs, "postgres"), ...flags], {
      ...owner(),
      cwd: this.folder,
      env: this.clock?.env,
    });
    await answering(this.url(), this.run);
    this.clock?.adopt(this.run.child.pid);
  }

  /** SIGINT is a clean stop, and SIGQUIT a crash. */
  async stop(signal = "SIGINT") {
    this.run.child.kill(signal);
    await this.run.ended;
  }

  /** The URL of an empty database, as its owner `semel`, who is no superuser. */
  async makeDatabase() {
    const name = `test_${++this.databases}`;
    await queryOnce(this.url(), `CREATE DATABASE ${name} OWNER semel`);
    return this.url(name, "semel");
  }

  /** The same, with the schema. */
  async makeLedger() {
    const url = await this.makeDatabase();
    const { code, stderr } = await semel(["migrate", "--ledger", url]);
    assert.equal(code, 0, stderr);
    return url;
  }
}

/** It has the roles `semel` and `app`, and trusts everyone. `clock` is from makeClock. */
export async function startPostgres(scope, settings = [], clock = undefined) {
  const place = { folder: makeServerFolder(scope), port: await freePort() };
  const server = Object.assign(new Postgres(), place, { settings, clock });
  const flags = ["-D", server.folder, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync"];
  execFileSync(path.join(programs, "initdb"), flags, { ...owner(), cwd: server.folder });
  scope.defer(() => server.run && server.stop("SIGQUIT"));
  await server.start();
  await queryOnce(server.url(), "CREATE ROLE semel LOGIN; CREATE ROLE app LOGIN");
  return server;
}

/** One server for all the tests of a file. */
export async function sharedPostgres() {
  const scope = makeScope();
  after(scope.end);
  return startPostgres(scope);
}

/** In transaction mode. Gives a function that turns a database's URL into the URL through PgBouncer. */
export async function startPgBouncer(scope, server, poolSize = 4) {
  const [folder, port] = [makeServerFolder(scope), await freePort()];
  fs.writeFileSync(path.join(folder, "users"), '"semel" ""\n"app" ""\n"postgres" ""\n');
  fs.writeFileSync(
    path.join(folder, "pgbouncer.ini"),
    `[databases]\n* = host=127.0.0.1 port=${server.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = ${port}
unix_socket_dir =\nauth_type = trust\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1
default_pool_size = ${poolSize}\nmax_client_conn = 500\nlog_stats = 0\n`,
  );
  const run = launchIn(scope, ["/usr/sbin/pgbouncer", "pgbouncer.ini"], { ...owner(), cwd: folder });
  await answering(server.url("postgres", "postgres", port), run);
  return (url) => url.replace(`:${server.port}/`, `:${port}/`);
}
