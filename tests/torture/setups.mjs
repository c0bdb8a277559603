// Starts the three set-ups.

import assert from "node:assert/strict";
import path from "node:path";
import { fileURLToPath } from "node:url";

import { freePort, until } from "../e2e/support/basics.mjs";
import { makeClock } from "../e2e/support/clock.mjs";
import { connectTo } from "../e2e/support/postgres.mjs";
import { startRedis } from "../e2e/support/redis.mjs";
import { launch } from "../e2e/support/semel.mjs";
import { startDatabase } from "./database.mjs";
import { makeDisk } from "./disk.mjs";
import { injectFaults } from "./faults.mjs";
import { addGateway } from "./gateways.mjs";
import { injectHostility } from "./hostility.mjs";
import { startFullLoad, startSteadyLoad } from "./loads.mjs";
import { commonSettings, defaultSettings, limit, sharedSettings } from "./settings.mjs";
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

async function startShared(scope, options) {
  const { seconds, history } = options;
  history.note("limit", limit.count, limit.windowMs);
  const postgres = await startDatabase(scope);
  const redis = await startRedis(scope);
  const name = path.basename(await postgres.primary.makeLedger());
  const ledger = () => postgres.primary.url(name, "semel");
  const items = Math.ceil(seconds * 200);
  await (await connectTo(scope, ledger())).query(schema(items));

  const wires = { database: [], counters: [], http: [] };
  const through = async (kind, target) => {
    const wire = await startWire(scope, target, kind === "database" ? endsTransaction : undefined);
    wires[kind].push(wire);
    return wire.port;
  };
  // The services' driver knows only one host, so their wires follow the primary.
  const forService = async () => postgres.primary.url(name, "app", await through("database", postgres));
  const application = await startService(scope, "application", options, {
    DATABASE_URL: await forService(),
    ITEMS: items,
  });
  const recipient = await startService(scope, "recipient", options, { DATABASE_URL: await forService() });

  const gateways = [];
  for (const number of [1, 2, 3]) {
    const peers = {
      counters: `redis://127.0.0.1:${await through("counters", redis)}`,
      recipient: local(await through("http", recipient)),
    };
    const ports = [await through("database", postgres.primary), await through("database", postgres.standby)];
    const gateway = await addGateway(scope, options, {
      name: `gateway-${number}`,
      settings: (edition) => sharedSettings(edition, peers),
      upstream: local(await through("http", application)),
      ledger: `postgres://semel@${ports.map((port) => `127.0.0.1:${port}`).join(",")}/${name}`,
      clock: makeClock(scope),
    });
    gateways.push(gateway);
  }
  // A wire to the standby has no connection for a fault to strike.
  const isInUse = ({ target }) => target !== postgres.standby;
  const wiresInUse = (kind) => wires[kind].filter(isInUse);
  return { ledger, gateways, services: [application, recipient], wiresInUse, postgres, redis, takesOrders: true };
}

async function startSingle(scope, options) {
  options.history.note("limit", limit.count, limit.windowMs);
  const disk = await makeDisk(scope, options.folder);
  const ledger = `sqlite:${path.join(disk.folder, "semel.db")}`;
  const application = await startService(scope, "application", options);
  const wire = await startWire(scope, application);
  const gateway = await addGateway(scope, options, {
    settings: commonSettings,
    upstream: local(wire.port),
    ledger,
    clock: makeClock(scope),
    wrapper: disk.wrapper,
  });
  const wiresInUse = (kind) => (kind === "http" ? [wire] : []);
  return { ledger: () => ledger, gateways: [gateway], services: [application], wiresInUse, disk };
}

async function startHostile(scope, options) {
  options.history.note("hostile");
  const ledger = `sqlite:${path.join(options.folder, "semel.db")}`;
  const application = await startService(scope, "application", options, { FAULTLESS: "yes" });
  const gateway = await addGateway(scope, options, {
    settings: () => defaultSettings,
    upstream: local(application.port),
    ledger,
    wrapper: ["prlimit", "--data=536870912", "--nofile=1024:1024"],
  });
  return { ledger: () => ledger, gateways: [gateway] };
}

export const setups = {
  shared: {
    title: "Three gateways on PostgreSQL and Redis",
    start: startShared,
    startLoad: startFullLoad,
    inject: injectFaults,
  },
  single: {
    title: "One gateway on SQLite",
    start: startSingle,
    startLoad: startFullLoad,
    inject: injectFaults,
  },
  hostile: {
    title: "One gateway on default settings, and a hostile caller",
    start: startHostile,
    startLoad: startSteadyLoad,
    inject: injectHostility,
  },
};
