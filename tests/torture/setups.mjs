// Starts the two set-ups.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";

import { freePort, until } from "../e2e/support/basics.mjs";
import { connectTo, startPostgres } from "../e2e/support/postgres.mjs";
import { startRedis } from "../e2e/support/redis.mjs";
import { launch, startGateway } from "../e2e/support/semel.mjs";
import { commonSettings, limit, sharedSettings } from "./settings.mjs";
import { endsTransaction, startWire } from "./wire.mjs";

const local = (port) => `http://127.0.0.1:${port}`;

// No table has a unique key that would hide a second effect.
const schema = (items) => `
  SET search_path = public;
  CREATE TABLE supplies AS SELECT n::text AS sku, 10 AS units FROM generate_series(0, ${items - 1}) n;
  CREATE TABLE lanes AS SELECT lane, 0 AS last FROM generate_series(0, 31) lane;
  CREATE TABLE orders (id integer, effect text, sku text, sold integer, lane integer, place integer);
  CREATE TABLE events (id text, body text);
  CREATE TABLE deliveries (arrival serial, effect text, lane integer, place integer);
  GRANT ALL ON ALL TABLES IN SCHEMA public TO app;
  GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO app;
  GRANT USAGE ON SCHEMA semel TO app;
  SELECT count(semel.stock_set(sku, units)) FROM supplies`;

/** Runs services/NAME.mjs, which gets another seed in each life. */
async function startService(scope, name, { folder, seed }, env) {
  const file = fileURLToPath(new URL(`services/${name}.mjs`, import.meta.url));
  const service = {
    name,
    port: await freePort(),
    async start() {
      const run = launch([process.execPath, file], {
        env: { PORT: service.port, SEED: ++seed, FOLDER: folder, ...env },
      });
      service.run = run;
      await until(() => {
        assert.equal(run.code, undefined, run.stderr);
        return run.stdout;
      });
    },
    kill() {
      service.run.child.kill("SIGKILL");
      return service.run.ended;
    },
  };
  scope.defer(service.kill);
  await service.start();
  return service;
}

/** It keeps its port across restarts, and its logs in the run's folder. */
async function addGateway(scope, name, folder, settings, options) {
  const gateway = await startGateway(scope, settings(0), { ...options, port: await freePort() });
  const keepLog = () => fs.appendFileSync(path.join(folder, `${name}.log`), gateway.run?.stderr ?? "");
  scope.defer(keepLog);
  return Object.assign(gateway, { name, settings, keepLog });
}

export async function startShared(scope, options) {
  const { folder, seconds, history } = options;
  history.note("limit", limit.count, limit.windowMs);
  // Only processes crash, never the machine, so flushes would add nothing but time.
  const postgres = await startPostgres(scope, ["fsync=off", "max_wal_size=64MB"]);
  const redis = await startRedis(scope);
  const ledger = await postgres.makeLedger();
  const items = Math.ceil(seconds * 200);
  await (await connectTo(scope, ledger)).query(schema(items));

  const wires = { database: [], counters: [], http: [] };
  const through = async (kind, { port }) => {
    const wire = await startWire(scope, port, kind === "database" ? endsTransaction : undefined);
    wires[kind].push(wire);
    return wire.port;
  };
  const database = async (user) => postgres.url(path.basename(ledger), user, await through("database", postgres));
  const application = await startService(scope, "application", options, {
    DATABASE_URL: await database("app"),
    ITEMS: items,
  });
  const recipient = await startService(scope, "recipient", options, { DATABASE_URL: await database("app") });

  const gateways = [];
  for (const number of [1, 2, 3]) {
    const peers = {
      counters: `redis://127.0.0.1:${await through("counters", redis)}`,
      recipient: local(await through("http", recipient)),
    };
    const places = { upstream: local(await through("http", application)), ledger: await database("semel") };
    const settings = (edition) => sharedSettings(edition, peers);
    gateways.push(await addGateway(scope, `gateway-${number}`, folder, settings, places));
  }
  return { ledger, gateways, services: [application, recipient], wires, postgres, redis, takesOrders: true };
}

export async function startSingle(scope, options) {
  const { folder, history } = options;
  history.note("limit", limit.count, limit.windowMs);
  const ledger = `sqlite:${path.join(folder, "semel.db")}`;
  const application = await startService(scope, "application", options);
  const wire = await startWire(scope, application.port);
  const gateway = await addGateway(scope, "gateway", folder, commonSettings, { upstream: local(wire.port), ledger });
  return { ledger, gateways: [gateway], services: [application], wires: { http: [wire] } };
}
