import assert from "node:assert/strict";
import { once } from "node:events";
import net from "node:net";
import { describe } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { listen } from "./support/api.mjs";
import { freePort, tally, test, times, until } from "./support/basics.mjs";
import { assertDoNotRetry, assertProblem } from "./support/client.mjs";
import { save, saveUntilDone, startPlans, startRelay } from "./support/plans.mjs";
import { connectTo, sharedPostgres, startPgBouncer, startPostgres } from "./support/postgres.mjs";
import { semel, startPair } from "./support/semel.mjs";

const server = await sharedPostgres();
const shortLease = { settings: 'idempotency.lease = "1s"' };

describe("transactional mode", { concurrency: 4 }, () => {
  test("a transaction held open for 10 s delays no other key", async (t) => {
    const settings = 'idempotency.lease = "5min"\nupstream_timeout = "2min"';
    const { app, first, second, assertOnce } = await startPlans(t, server, { settings });
    const slow = save(first, "slow", { "x-pause": "before COMMIT" });
    await app.reaches("paused");
    for (let round = 0, end = Date.now() + 10_000; Date.now() < end; round++) {
      const [duplicate, ...others] = await Promise.all([
        save(second, "slow"),
        save(first, `a${round}`),
        save(second, `b${round}`),
        sleep(500, { status: 201 }),
      ]);
      assertProblem(duplicate, 409, "IDEMPOTENT_IN_FLIGHT");
      assert.deepEqual(tally(others.map(({ status }) => status)), { 201: 3 });
    }
    app.resume();
    assert.equal((await slow).status, 201);
    assert.ok((await assertOnce("slow")).replayed);
  });

  test("while the database is down, keys get 503 and other traffic flows, until it is back", async (t) => {
    const own = await startPostgres(t);
    const { url, first, start } = await startPlans(t, own, shortLease);
    const before = await save(first, "before");
    await own.stop("SIGQUIT");
    const gateways = [first, await start()];
    for (const gateway of gateways) {
      assertProblem(await save(gateway, "during"), 503, "LEDGER_UNAVAILABLE");
      assert.equal((await gateway.send("/plans")).status, 200);
    }
    await own.start();
    for (const gateway of gateways) {
      await saveUntilDone(gateway, "during");
      assert.equal((await saveUntilDone(gateway, "before")).text, before.text);
    }
    assert.equal(await (await connectTo(t, url)).one("SELECT count(*)::int FROM plans"), 2);
  });

  test("the receipt is the answer, even if the reply is lost or is an error", async (t) => {
    const { app, first, assertOnce } = await startPlans(t, server);
    for (const fault of ["lost reply", "late error"]) {
      const key = fault.replace(" ", "-");
      const reply = await save(first, key, { "x-fault": fault });
      assert.deepEqual([reply.status, reply.text], [201, (await assertOnce(key)).text]);
    }
    assert.equal(app.events("began").length, 2);
  });

  test("identical requests at once share one commit, and other content is a conflict", async (t) => {
    const { app, first, second, assertOnce } = await startPlans(t, server, { settings: 'idempotency.wait = "30s"' });
    const replies = await times(20, (n) => save(n % 2 ? first : second, "k"));
    const other = await save(second, "k", {}, { revision: 2 });
    assert.equal(other.status, 422, other.text);
    assert.deepEqual(tally(replies.map(({ text }) => text)), { [(await assertOnce("k")).text]: 20 });
    assert.equal(app.events("began").length, 1);
  });

  test("a failure or a stale revision leaves no receipt, and Semel-Key stays the same", async (t) => {
    const { db, app, first, second, plans } = await startPlans(t, server);
    assert.equal((await save(first, "k", { "x-fault": "storage" })).code, "APPLICATION_FAILED");
    await db.one("SELECT semel.revision_publish('catalogue', '{}')");
    assert.equal((await save(second, "k", { "semel-key": "mine", "semel-attempt": "mine" })).code, "STALE");
    assert.deepEqual(await plans("k"), []);
    const reply = await save(first, "k", {}, { revision: 2 });
    assert.deepEqual(await plans("k"), [reply.json]);
    await save(first, "other");
    await app.reaches("began", 4);
    const distinct = (field) => Object.values(tally(app.events("began").map((event) => event[field])));
    assert.deepEqual(distinct("key"), [3, 1]);
    assert.deepEqual(distinct("attempt"), [1, 1, 1, 1]);
  });

  test("an expired key never causes a conflict", async (t) => {
    const { first, second, plans } = await startPlans(t, server, { settings: 'idempotency.retention = "200ms"' });
    assert.equal((await save(first, "k")).status, 201);
    await sleep(300);
    const reply = await save(second, "k", {}, { title: "other" });
    assert.deepEqual(await plans("other"), [reply.json]);
  });

  for (const victim of ["gateway", "application", "connection"]) {
    test(`killing the ${victim} before, during or after the commit ends in one effect and one receipt`, async (t) => {
      const { db, app, wire, first, assertOnce } = await startPlans(t, server, shortLease);
      const waitsInCommit = `SELECT true FROM pg_stat_activity
                             WHERE datname = current_database() AND query = 'COMMIT' AND wait_event = 'advisory'`;
      const watcher = await connectTo(t, server.url(db.database));
      for (const step of ["before commit_attempt", "before COMMIT", "in COMMIT", "after COMMIT"]) {
        const key = step.replace(" ", "-");
        const pauses = app.events("paused").length;
        if (step === "in COMMIT") await db.one("SELECT pg_advisory_lock(1)");
        const cut = save(first, key, { "x-pause": step }).catch(() => undefined);
        await (step === "in COMMIT" ? until(() => watcher.one(waitsInCommit)) : app.reaches("paused", pauses + 1));

        if (victim === "connection") wire.cutConnections();
        else await (victim === "gateway" ? first : app).kill();
        const reply = await cut;
        if (victim !== "gateway") assert.equal(reply.status === 201, step === "after COMMIT", reply.text);
        if (victim !== "connection") await (victim === "gateway" ? first : app).start();

        await db.one("SELECT pg_advisory_unlock_all()");
        app.resume();
        const { text } = await assertOnce(key);
        await app.reaches("ended", app.events("began").length);
        assert.equal((await assertOnce(key, first)).text, text);
      }
    });
  }

  test("a stalled attempt cannot commit after its retry has run", async (t) => {
    const { app, first, assertOnce } = await startPlans(t, server, shortLease);
    const cut = assert.rejects(save(first, "k", { "x-pause": "before commit_attempt" }));
    await app.reaches("paused");
    await Promise.all([first.kill(), cut]);
    const { text } = await assertOnce("k");
    app.resume();
    await app.reaches("failed");
    assert.match(app.events("failed")[0].message, /this attempt cannot commit/);
    assert.equal((await assertOnce("k")).text, text);
  });

  test("one attempt cannot commit twice, before or after its receipt is collected", async (t) => {
    const { db, app, first, assertOnce } = await startPlans(t, server);
    const reply = save(first, "k", { "x-pause": "after COMMIT" });
    await app.reaches("paused");
    const [{ attempt }] = app.events("began");
    const again = () => db.one("SELECT semel.commit_attempt($1, 200, '{}', no_effect => true)", attempt);
    await assert.rejects(again, /this attempt cannot commit/);
    app.resume();
    assert.equal((await reply).text, (await assertOnce("k")).text);
    await assert.rejects(again, /this attempt cannot commit/);
  });

  test("an application frozen just before COMMIT loses its key after the lease", async (t) => {
    const { app, wire, first, assertOnce } = await startPlans(t, server, shortLease);
    const cut = save(first, "k", { "x-pause": "before COMMIT" });
    await app.reaches("paused");
    wire.cutConnections();
    assert.notEqual((await cut).status, 201);
    await assertOnce("k");
    app.resume();
    await app.reaches("failed");
    await assertOnce("k", first);
  });

  for (const level of ["REPEATABLE READ", "SERIALIZABLE"]) {
    test(`a slow request commits under ${level} although its lease is renewed`, async (t) => {
      const { db, app, first, assertOnce } = await startPlans(t, server, shortLease);
      const reply = save(first, "k", { "x-pause": "before commit_attempt", "x-isolation": level });
      await app.reaches("paused");
      const lease = () => db.one("SELECT lease_until::text FROM semel.keys");
      const atFirst = await lease();
      await until(async () => (await lease()) !== atFirst);
      app.resume();
      assert.equal((await reply).text, (await assertOnce("k")).text);
    });
  }

  test("a 2xx with no receipt makes the key unknown, and is the application's fault", async (t) => {
    const { first, second, plans } = await startPlans(t, server);
    for (const gateway of [first, second]) {
      const reply = await save(gateway, "k", { "x-fault": "no receipt" });
      assertProblem(reply, 409, "IDEMPOTENT_OUTCOME_UNKNOWN");
      assertDoNotRetry(reply);
    }
    await first.logged(/committed no receipt.*semel\.commit_attempt/);
    assert.equal((await plans("k")).length, 1);
  });

  test("with no receipt, a 301, 302 or 303 is stored and replayed, and a 307 or 308 runs again", async (t) => {
    const redirect = ({ url, number }, response) =>
      response.writeHead(Number(url.slice(1)), { location: `/plans/${number}` }).end(`call ${number}`);
    const ledger = await server.makeLedger();
    const { api, gateway } = await startPair(t, 'idempotency.mode = "transactional"', redirect, { ledger });
    const check = async (status, stored) => {
      const target = `/${status}`;
      const [first, retry] = [await gateway.keyed(target, { target }), await gateway.keyed(target, { target })];
      assert.deepEqual([first.status, first.replayed, retry.status, retry.replayed], [status, false, status, stored]);
      if (stored) assert.deepEqual([retry.headers.location, retry.text], [first.headers.location, first.text]);
    };
    await Promise.all([301, 302, 303, 307, 308].map((status) => check(status, status <= 303)));
    assert.deepEqual(tally(api.calls.map(({ url }) => url.slice(1))), { 301: 1, 302: 1, 303: 1, 307: 2, 308: 2 });
  });

  test("a commit whose reply from the database is lost is not repeated", async (t) => {
    let doomed;
    const relay = await startRelay(t, server.port, (sent) => {
      if (!doomed || !sent.includes(doomed)) return false;
      doomed = undefined;
      return true;
    });
    const via = (url) => url.replace(`:${server.port}/`, `:${relay.port}/`);
    const { app, first, assertOnce } = await startPlans(t, server, { ...shortLease, via });
    for (const call of ["claim_keys", "settle_keys"]) {
      doomed = call;
      const reply = await save(first, call);
      assert.equal(doomed, undefined);
      assert.ok(reply.status === 201 || reply.code === "LEDGER_UNAVAILABLE", reply.text);
      await assertOnce(call, first);
    }
    assert.equal(app.events("began").length, 2);
  });

  test("a claim that reaches the database late cannot open the fence again", async (t) => {
    let deliverLateClaim;
    const delaying = net.createServer((client) => {
      const database = net.connect({ port: server.port, host: "127.0.0.1" }).on("error", () => {});
      let isHeld = false;
      client.on("data", (data) => {
        if (deliverLateClaim || !data.includes("victim")) return void database.write(data);
        isHeld = true;
        deliverLateClaim = () => database.write(data) && once(database, "data");
        client.destroy();
      });
      database.on("data", (data) => isHeld || client.write(data));
      client.on("error", () => {}).on("close", () => isHeld || database.destroy());
      database.on("close", () => client.destroy());
    });
    const { port } = await listen(t, delaying);
    const via = (url) => url.replace(`:${server.port}/`, `:${port}/`);
    const { app, first, plans } = await startPlans(t, server, { settings: 'upstream_timeout = "1s"', via });
    await save(first, "warm");
    const reply = await until(async () => {
      const each = await save(first, "victim", { "x-pause": "before commit_attempt" });
      return each.code !== "LEDGER_UNAVAILABLE" && each;
    });
    assert.match(reply.json.detail, /did not take effect/);
    await deliverLateClaim();
    app.resume();
    await app.reaches("ended", 2);
    assert.deepEqual(await plans("victim"), []);
  });

  test("the gateways work through PgBouncer", async (t) => {
    const via = await startPgBouncer(t, server, 2);
    const { first, second, assertOnce } = await startPlans(t, server, { settings: 'idempotency.wait = "30s"', via });
    const replies = await times(24, (n) => save(n < 12 ? first : second, `k${n % 6}`));
    assert.deepEqual(tally(replies.map(({ status }) => status)), { 201: 24 });
    await times(6, (n) => assertOnce(`k${n}`));
  });

  test("the ledger's password is never printed", async (t) => {
    const closed = `127.0.0.1:${await freePort()}`;
    const urls = [
      `postgres://semel:hunter2@${closed}/shop`,
      `postgres://semel@${closed}/shop?password=hunter2`,
      `postgres://semel:hunter2%zz@${closed}/shop`,
      `postgres://semel:hunter2@${closed}/shop?nonsense`,
      `postgre://semel:hunter2@${closed}/shop`,
      server.url("missing", "semel:hunter2"),
    ];
    for (const url of urls) {
      for (const command of [["migrate"], ["keys", "list"], ["stock", "list"]]) {
        const { code, stdout, stderr } = await semel([...command, "--ledger", url]);
        assert.equal(code, 1, stderr);
        assert.doesNotMatch(stdout + stderr, /hunter2/);
      }
    }
    const { gateway } = await startPair(t, "", undefined, { ledger: urls[0] });
    const reply = await gateway.keyed("k");
    assertProblem(reply, 503, "LEDGER_UNAVAILABLE");
    const checked = await gateway.command("check");
    assert.doesNotMatch(reply.text + gateway.run.stderr + checked.stdout + checked.stderr, /hunter2/);
  });
});
