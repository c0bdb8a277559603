// The caller who exhausts something is the one who is refused. The fault campaign tries all of these at once.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import Stripe from "stripe";

import { adminSection, startAdmin, token } from "./support/admin.mjs";
import { created, startApi } from "./support/api.mjs";
import { gate, makeFolder, sanitized, tally, test, times, until } from "./support/basics.mjs";
import { assertProblem, connect } from "./support/client.mjs";
import { hookRoute, sendHook } from "./support/hooks.mjs";
import { connectTo, sharedPostgres } from "./support/postgres.mjs";
import { startGateway, startPair } from "./support/semel.mjs";

const postgres = await sharedPostgres();
const ledgers = { SQLite: (t) => `sqlite:${makeFolder(t)}/semel.db`, PostgreSQL: () => postgres.makeLedger() };
const megabyte = 1 << 20;
const other = { localAddress: "127.0.0.2" };

const noise = randomBytes(7 * megabyte);

/** Answers /report/N with N bytes that cannot be compressed. */
function reports(request, response) {
  const size = /^\/report\/(\d+)/.exec(request.url)?.[1];
  if (size) response.end(noise.subarray(request.number, request.number + Number(size)));
  else created(request, response);
}

async function connectMany(t, gateway, count, text) {
  const wires = await times(count, (index) => connect(gateway.port, text(index)));
  t.defer(() => wires.forEach(({ socket }) => socket.destroy()));
  return wires;
}

const upload = (key, length) =>
  `POST / HTTP/1.1\r\nHost: a\r\nIdempotency-Key: ${key}\r\nContent-Length: ${length}\r\n\r\n`;

for (const [kind, makeLedger] of Object.entries(ledgers)) {
  test(`${kind}: a caller who fills the ledger is refused before the claim, and the others go on`, async (t) => {
    const settings = `max_ledger_size = "30MB"\n${hookRoute}`;
    const { api, gateway, admin } = await startAdmin(t, settings, { handler: reports, ledger: await makeLedger(t) });
    const report = (number) => gateway.keyed(`report-${number}`, { target: `/report/${megabyte}` });
    let stored = 0;
    while (stored < 40 && (await report(stored)).status === 200) stored++;
    assert.ok(stored >= 14 && stored <= 22, `${stored} reports`);
    assertProblem(await report(stored), 503, "OVERLOADED");
    assert.equal(api.calls.length, stored);
    await gateway.logged(/the caller who holds the most is refused/);
    await admin.shows(`semel_ledger_size_bytes ${30 * megabyte}`);

    assert.ok((await report(0)).replayed);
    assert.equal((await gateway.keyed("payment")).status, 201);
    assert.equal((await gateway.keyed("theirs", { ...other, target: `/report/${megabyte}` })).status, 200);
    assert.equal((await sendHook(gateway, "e1")).status, 200);
  });

  test(`${kind}: a full ledger refuses everyone, says so, and recovers as its keys expire`, async (t) => {
    const ledger = await makeLedger(t);
    const { gateway, admin } = await startAdmin(t, 'idempotency.retention = "6s"', { handler: reports, ledger });
    await times(4, (number) => gateway.keyed(`report-${number}`, { target: `/report/${megabyte}` }));
    await gateway.reload(`max_ledger_size = "3MB"\n${adminSection}token = "${token}"`);
    let keys = 0;
    const pay = () => gateway.keyed(`payment-${++keys}`, other);
    await until(async () => (await pay()).code === "LEDGER_UNAVAILABLE");
    await admin.shows("semel_ledger_up 0");
    assert.equal((await gateway.send("/")).status, 201);
    await until(async () => (await pay()).status === 201);
    await admin.shows("semel_ledger_up 1");
  });
}

test("stalled uploads give way to webhooks and to other callers' bodies", async (t) => {
  const { gateway, admin } = await startAdmin(t, `max_buffered = "32MB"\n${hookRoute}`);
  const nearlyWhole = "x".repeat(megabyte - 1);
  await connectMany(t, gateway, 60, (index) => upload(index, megabyte) + nearlyWhole);
  await until(async () => /^semel_evictions_total\{for="memory"\} [1-9]/m.test(await admin.metrics()));
  const body = JSON.stringify("x".repeat(megabyte));
  assert.equal((await sendHook(gateway, "e1", body)).status, 200);
  assert.equal((await gateway.keyed("k", { ...other, body })).status, 201);
});

test("small bodies count against max_buffered too", async (t) => {
  const { gateway, admin } = await startAdmin(t);
  await connectMany(t, gateway, 100, (index) => upload(index, 60_001) + "x".repeat(60_000));
  await until(async () => Number(/^semel_buffered_bytes (.*)/m.exec(await admin.metrics())[1]) >= 6_000_000);
});

test("replies that together exceed max_buffered wait for each other, and all are kept", async (t) => {
  const { api, gateway } = await startPair(t, 'max_buffered = "10MB"', reports);
  const report = (number) => gateway.keyed(`report-${number}`, { target: `/report/${6 * megabyte}` });
  for (const [number, first] of (await times(6, report)).entries()) {
    const retry = await report(number);
    assert.deepEqual([first.status, retry.replayed], [200, true]);
    assert.ok(retry.bytes.equals(first.bytes));
  }
  assert.equal(api.calls.length, 6);
});

test("JSON of many small values takes no more memory than its text", async (t) => {
  const route = 'route = [{ match = "/h", webhook = { provider = "stripe", secrets = ["secret"] } }]';
  const { gateway } = await startPair(t, route, (_, response) => response.end());
  const body = `{"data":[${"[],".repeat(5_000_000)}0],"id":"evt_1"}`;
  const headers = { "stripe-signature": Stripe.webhooks.generateTestHeaderString({ payload: body, secret: "secret" }) };
  assert.equal((await gateway.send("/h", { method: "POST", headers, body })).status, 200);
  const peakKilobytes = Number(/VmHWM:\s+(\d+)/.exec(fs.readFileSync(`/proc/${gateway.pid}/status`, "utf8"))[1]);
  assert.ok(sanitized || peakKilobytes < 150_000, `${peakKilobytes} KB`);
});

test("with few descriptors, idle connections give way and running requests do not", async (t) => {
  const go = gate();
  const answer = async (request, response) => {
    if (request.url === "/slow") await go;
    created(request, response);
  };
  const { api, gateway } = await startPair(t, hookRoute, answer, { wrapper: ["prlimit", "--nofile=256:256"] });
  const running = gateway.keyed("running", { target: "/slow" });
  await until(() => api.calls.length === 1);
  const idle = await connectMany(t, gateway, 400, () => "");
  await until(() => idle.filter(({ socket }) => socket.destroyed).length >= 280);
  for (let number = 0; number < 10; number++) {
    const { status, text } = await gateway.keyed(`k${number}`, other);
    assert.equal(status, 201, text);
  }
  // These come from the flood's own address.
  for (let number = 0; number < 10; number++) {
    const { status, text } = await sendHook(gateway, `e${number}`);
    assert.equal(status, 200, text);
  }
  go.open();
  assert.equal((await running).status, 201);
  assert.doesNotMatch(gateway.run.stderr, /Too many open files/);
});

test("one caller's slow requests leave places for another's", async (t) => {
  const go = gate();
  const { api, gateway } = await startPair(t, "max_connections = 45", async (request, response) => {
    if (request.url === "/slow") await go;
    created(request, response);
  });
  const slow = [];
  for (let sent = 1; sent <= 40; sent++) {
    slow.push(gateway.send("/slow"));
    await until(() => api.calls.length === sent);
  }
  assertProblem(await gateway.send("/slow"), 503, "OVERLOADED");
  assert.equal((await gateway.send("/", other)).status, 201);
  go.open();
  assert.deepEqual(tally((await Promise.all(slow)).map(({ status }) => status)), { 201: 40 });
});

test("requests that timed out leave their places to those who wait", async (t) => {
  const settings = 'max_connections = 20\nupstream_timeout = "100ms"';
  const { gateway } = await startPair(
    t,
    settings,
    (request, response) => request.url === "/" && created(request, response),
  );
  for (let round = 0; round < 8; round++) {
    const codes = await times(5, async (index) => (await gateway.keyed(`${round}-${index}`)).code);
    assert.deepEqual(tally(codes), { IDEMPOTENT_OUTCOME_UNKNOWN: 5 });
  }
  assert.equal((await gateway.send("/")).status, 201);
  await gateway.kill();
});

test("replies that stall hold no memory against those that come", async (t) => {
  const settings = 'max_buffered = "10MB"\nupstream_timeout = "500ms"';
  const { gateway } = await startPair(t, settings, (request, response) => {
    const sent = /^\/stalls\/(\d+)/.exec(request.url)?.[1];
    if (sent) response.writeHead(200, { "content-length": 9 * megabyte }).write("x".repeat(sent));
    else reports(request, response);
  });
  await times(8, (number) => gateway.keyed(`k${number}`, { target: `/stalls/${number < 6 ? 100 : 8 * megabyte}` }));
  const report = () => gateway.keyed("report", { target: `/report/${2 * megabyte}` });
  assert.deepEqual([(await report()).status, (await report()).replayed], [200, true]);
  await gateway.kill();
});

test("a payload larger than its destination's part holds up no other destination", async (t) => {
  const [ledger, api] = [
    await postgres.makeLedger(),
    await startApi(t, ({ url }, reply) => url === "/fast" && reply.end()),
  ];
  const settings = `max_buffered = "10MB"
    destination = { hung = { url = "${api.url}/hung", timeout = "5min" }, fast.url = "${api.url}/fast" }`;
  const relay = await startGateway(t, settings, { ledger });
  const sql = await connectTo(t, ledger);
  for (const [number, [destination, size]] of Object.entries({ hung: 4 * megabyte, fast: 2 }).entries()) {
    await sql.one("SELECT semel.outbox_put($1, repeat('x', $2))", destination, size);
    await until(() => api.calls.length === number + 1);
  }
  await relay.kill();
});

test("after a reload has lowered max_connections, idle connections give way", async (t) => {
  const { gateway } = await startPair(t, "", undefined, { wrapper: ["prlimit", "--nofile=1024:1024"] });
  const idle = await connectMany(t, gateway, 150, () => "GET / HTTP/1.1\r\nHost: a\r\n\r\n");
  for (const wire of idle) await wire.sees(/ 201 /);
  await gateway.reload("max_connections = 80");
  await until(() => idle.filter(({ socket }) => socket.destroyed).length >= 38);
  assert.equal((await gateway.send("/")).status, 201);
});

test("PostgreSQL's space counts as free again as small records go", async (t) => {
  const sql = await connectTo(t, await postgres.makeLedger());
  const usedAfter = async (change) => {
    await sql.query(change);
    await sql.query("SELECT pg_stat_force_next_flush()");
    await sql.query("ANALYZE semel.inbox");
    return Number(await sql.one("SELECT semel.used_bytes()"));
  };
  const full = await usedAfter(
    "SELECT count(semel.inbox_accept('s', lpad(n::text, 100))) FROM generate_series(1, 20000) n",
  );
  const rest = await usedAfter("DELETE FROM semel.inbox WHERE event_id::integer % 4 > 0");
  assert.ok(full > 4 * megabyte && rest < full / 2, `${full} bytes, and then ${rest}`);
});
