// Two gateways in transactional mode, in front of plans-app.mjs.

import assert from "node:assert/strict";
import net from "node:net";
import { fileURLToPath } from "node:url";

import { listen } from "./api.mjs";
import { freePort, times, until } from "./basics.mjs";
import { connectTo } from "./postgres.mjs";
import { launch, startGateway } from "./semel.mjs";

// Whoever holds advisory lock 1 keeps the application inside its COMMIT.
const schema = `
  SET search_path = public;
  CREATE TABLE plans (title text NOT NULL, revision integer NOT NULL, id serial);
  CREATE FUNCTION wait_in_commit() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
  CREATE CONSTRAINT TRIGGER wait_in_commit AFTER INSERT ON plans INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION wait_in_commit();
  GRANT ALL ON plans, plans_id_seq TO app;
  GRANT USAGE ON SCHEMA semel TO app;
  SELECT semel.revision_publish('catalogue', '{}')`;

/** Passes bytes on to a port. `losesReply` sees what a client sends, and can have the answer to it lost. */
export async function startRelay(scope, port, losesReply = () => false) {
  const server = net.createServer({ noDelay: true }, (client) => {
    const other = net.connect({ port, host: "127.0.0.1", noDelay: true }).on("error", () => {});
    let losing = false;
    client.on("data", (data) => {
      losing ||= losesReply(data.toString("latin1"));
      other.write(data);
    });
    other.on("data", (data) => {
      if (!losing) client.write(data);
      // ReadyForQuery, with no transaction open.
      else if (data.includes("Z\0\0\0\x05I")) client.destroy();
    });
    client.on("close", () => other.destroy());
    other.on("close", () => client.destroy());
  });
  return listen(scope, server);
}

async function startApp(scope, url) {
  let run;
  const port = await freePort();
  const lines = () => run.stdout.split("\n").slice(0, -1);
  const app = {
    port,
    events: (name) =>
      lines()
        .map((line) => JSON.parse(line))
        .filter(({ event }) => event === name),
    reaches: (name, count = 1) => until(() => app.events(name).length >= count),
    resume: () => run.child.kill("SIGUSR2"),
    kill() {
      run.child.kill("SIGKILL");
      return run.ended;
    },
    start() {
      const file = fileURLToPath(new URL("plans-app.mjs", import.meta.url));
      run = launch([process.execPath, file], { env: { DATABASE_URL: url, PORT: port } });
      return app.reaches("listening");
    },
  };
  scope.defer(app.kill);
  await app.start();
  return app;
}

/** `via` turns the database's URL into the one that the gateways use. */
export async function startPlans(scope, server, { settings = "", via = (url) => url } = {}) {
  const url = await server.makeLedger();
  const db = await connectTo(scope, url);
  await db.query(schema);
  const app = await startApp(scope, url.replace("semel@", "app@"));
  const wire = await startRelay(scope, app.port);
  // These headers steer the application, so a retry comes without them.
  const idempotency =
    'idempotency.mode = "transactional"\nidempotency.ignore_headers = ["x-pause", "x-fault", "x-isolation"]';
  const start = () => startGateway(scope, `${idempotency}\n${settings}`, { upstream: wire.url, ledger: via(url) });
  const [first, second] = await times(2, start);
  const plans = async (title) => (await db.query("SELECT * FROM plans WHERE title = $1", [title])).rows;

  /** Retries until the key has a success, which has to be its only plan and the receipt that is replayed. */
  async function assertOnce(key, gateway = second) {
    const reply = await saveUntilDone(gateway, key);
    assert.deepEqual(await plans(key), [reply.json]);
    const again = await save(gateway, key);
    assert.deepEqual([again.status, again.replayed, again.text], [201, true, reply.text]);
    assert.equal(again.headers.location, `/plans/${reply.json.id}`);
    return reply;
  }
  return { url, db, app, wire, first, second, start, plans, assertOnce };
}

export const save = (gateway, key, headers = {}, plan = {}) =>
  gateway.keyed(key, { target: "/plans", body: JSON.stringify({ title: key, ...plan }), headers });

export function saveUntilDone(gateway, key) {
  return until(async () => {
    const reply = await save(gateway, key);
    assert.notEqual(reply.code, "IDEMPOTENT_OUTCOME_UNKNOWN");
    return reply.status === 201 && reply;
  });
}
