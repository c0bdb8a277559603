// The wall clock steps, and nothing that is still alive expires for that.

import assert from "node:assert/strict";

import { startAdmin } from "./support/admin.mjs";
import { test, until } from "./support/basics.mjs";
import { makeClock } from "./support/clock.mjs";
import { hookRoute, sendHook } from "./support/hooks.mjs";
import { connectTo, startPostgres } from "./support/postgres.mjs";
import { startPair } from "./support/semel.mjs";

const month = 31 * 24;

/** Each gives the options of a gateway whose ledger runs on the clock. */
const ledgers = {
  SQLite: (t, clock) => ({ clock }),
  PostgreSQL: async (t, clock) => ({ ledger: await (await startPostgres(t, [], clock)).makeLedger() }),
};

async function step(gateway, clock, hours) {
  const from = gateway.run.stderr.length;
  clock.set(hours);
  await gateway.logged(hours === 0 ? /clock is trusted again/ : /no record expires early/, from);
}

for (const [kind, makeOptions] of Object.entries(ledgers)) {
  test(`${kind}: keys and events outlive a step forward, and those from during a step back outlive its end`, async (t) => {
    const clock = makeClock(t);
    const { gateway, admin } = await startAdmin(t, hookRoute, await makeOptions(t, clock));
    const replayed = async (name) => [(await gateway.keyed(name)).replayed, (await sendHook(gateway, name)).replayed];
    assert.deepEqual(await replayed("before"), [false, false]);

    await step(gateway, clock, month);
    await until(async () => /^semel_ledger_clock_step_seconds 2\.?678/m.test(await admin.metrics()));
    assert.deepEqual(await replayed("before"), [true, true]);
    await step(gateway, clock, -month);
    assert.deepEqual(await replayed("behind"), [false, false]);
    await step(gateway, clock, 0);
    for (const name of ["before", "behind"]) assert.deepEqual(await replayed(name), [true, true], name);
    await admin.shows("semel_ledger_clock_step_seconds 0");
  });

  test(`${kind}: a step back neither stretches a message's pause nor cancels it`, async (t) => {
    const clock = makeClock(t);
    const settings = hookRoute.replace("secrets =", 'retry = ["40h"], secrets =');
    const { gateway } = await startPair(
      t,
      settings,
      (_, reply) => reply.writeHead(500).end(),
      await makeOptions(t, clock),
    );
    await sendHook(gateway, "e1");
    const show = () => gateway.json("outbox", "show", "e1");
    await until(async () => (await show()).attempts === 1);
    const dueAt = async () => Date.parse((await show()).next_attempt_at);
    const before = await dueAt();
    await step(gateway, clock, -2);
    const hoursEarlier = await until(async () => Math.round((before - (await dueAt())) / 3_600_000));
    assert.equal(hoursEarlier, 2);
  });

  test(`${kind}: a message that was timed by a clock that was ahead is delivered, though nobody saw it go back`, async (t) => {
    const clock = makeClock(t);
    const options = await makeOptions(t, clock);
    clock.set(month);
    const settings = hookRoute.replace("secrets =", 'retry = ["3s", "3s", "3s", "3s"], secrets =');
    let status = 500;
    const { gateway } = await startPair(t, settings, (_, reply) => reply.writeHead(status).end(), options);
    await sendHook(gateway, "e1");
    const show = () => gateway.json("outbox", "show", "e1");
    await until(async () => (await show()).attempts > 0);
    await gateway.stop();
    clock.set(0);
    status = 200;
    await gateway.start();
    await until(async () => (await show()).state === "delivered");
  });
}

test("a gateway that starts while PostgreSQL's clock is wrong guards keys, its own and the application's", async (t) => {
  const clock = makeClock(t);
  const { ledger } = await ledgers.PostgreSQL(t, clock);
  const { gateway } = await startPair(t, "", undefined, { ledger });
  const sql = await connectTo(t, ledger);
  await until(() => sql.one("SELECT semel.marked_time()"));

  /** Whether the gateway's key, the application's key and its event each ran. */
  async function runs(name) {
    await sql.query("BEGIN");
    const fresh = (await sql.one("SELECT outcome FROM semel.once_begin('p', $1, '1')", name)) === "fresh";
    if (fresh) await sql.one("SELECT semel.once_finish('p', $1, '2')", name);
    await sql.query("COMMIT");
    const reply = await gateway.keyed(name);
    assert.equal(reply.status, 201);
    return [!reply.replayed, fresh, await sql.one("SELECT semel.inbox_accept('s', $1)", name)];
  }
  async function restartAt(hours) {
    await gateway.stop();
    clock.set(hours);
    await gateway.start();
    await gateway.logged(/no record expires early/);
  }

  assert.deepEqual(await runs("before"), [true, true, true]);
  await restartAt(month);
  assert.deepEqual(await runs("before"), [false, false, false]);
  await restartAt(-month);
  assert.deepEqual(await runs("behind"), [true, true, true]);
  await step(gateway, clock, 0);
  assert.deepEqual(await runs("behind"), [false, false, false]);
});

test("a limit's reset is told by the clock as it is", async (t) => {
  const clock = makeClock(t);
  const { gateway } = await startPair(t, "", undefined, { clock, flags: ["--limit", "1/min"] });
  await gateway.send("/");
  clock.set(1);
  const { status, headers } = await gateway.send("/");
  const resetIn = headers["x-ratelimit-reset"] - (Date.now() / 1000 + 3600);
  assert.ok(status === 429 && resetIn > 0 && resetIn <= 61, `${status}, reset in ${resetIn} s`);
});

test("a duplicate goes on waiting when its gateway is held up for longer than a pause between two looks", async (t) => {
  // Each reading of any clock moves it by 5 ms.
  const { env, adopt } = makeClock(t);
  const clock = { adopt, env: { LD_PRELOAD: env.LD_PRELOAD, FAKETIME: "+0 i0.005" } };
  const slowly = (_, reply) => setTimeout(() => reply.end("done"), 300);
  const { gateway } = await startPair(t, 'idempotency.wait = "60s"', slowly, { clock });
  const replies = await Promise.all([gateway.keyed("k"), gateway.keyed("k")]);
  // In this mode the library crashes if a clock is read while the process exits.
  await gateway.kill();
  assert.deepEqual(
    replies.map(({ text }) => text),
    ["done", "done"],
  );
});
