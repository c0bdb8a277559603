// What a keyed request does, on any ledger.

import assert from "node:assert/strict";
import crypto from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

import { created, startApi } from "./api.mjs";
import { freePort, gate, tally, test, times, until } from "./basics.mjs";
import { assertDoNotRetry, assertProblem, connect, open } from "./client.mjs";
import { startGateway, startPair } from "./semel.mjs";

const withStatus = (request, response) => response.writeHead(Number(request.url.slice(1))).end(`${request.number}`);
const after = (promise) => (request, response) => promise.then(() => created(request, response));

/** `makeLedger` gives the URL of an empty ledger. */
export function testKeys(makeLedger) {
  const start = async (t, settings, handler) => startPair(t, settings, handler, { ledger: await makeLedger(t) });

  test("a finished key replays its status, headers and bytes, also after a restart", async (t) => {
    const body = crypto.randomBytes(300_000);
    const { api, gateway } = await start(t, "", (_, response) => response.writeHead(202, { location: "/7" }).end(body));
    assert.equal((await gateway.keyed("k")).replayed, false);
    await gateway.kill();
    await gateway.start();
    const { status, headers, bytes, replayed } = await gateway.keyed('"k"', { body: '{ "amount": 1.0 }' });
    assert.deepEqual([status, headers.location, bytes.equals(body), replayed], [202, "/7", true, true]);
    assert.equal(api.calls.length, 1);
  });

  test("large JSON bodies that come together are compared by their values", async (t) => {
    const { api, gateway } = await start(t, 'idempotency.wait = "60s"');
    const bodyOf = (item) => `[${`${item},`.repeat(50_000)}0]`;
    const [body, respelled, other] = ['{"a":1,"b":2}', '{"b":2.0,"a":1}', '{"a":1,"b":3}'].map(bodyOf);
    const replies = await times(8, (n) => gateway.keyed("k", { body: n % 2 ? body : respelled }));
    assert.deepEqual(tally(replies.map(({ replayed }) => replayed)), { false: 1, true: 7 });
    assertProblem(await gateway.keyed("k", { body: other }), 422, "IDEMPOTENT_REQUEST_MISMATCH");
    assert.ok([body, respelled].includes(String(api.calls[0].body)));
  });

  test("200 simultaneous requests with one key reach the upstream once", async (t) => {
    const { api, gateway } = await start(t, 'idempotency.wait = "60s"', (...call) => after(sleep(100))(...call));
    const replies = await times(200, () => gateway.keyed("k"));
    assert.deepEqual(tally(replies.map(({ text, replayed }) => `${text} ${replayed}`)), {
      '{"call":1} false': 1,
      '{"call":1} true': 199,
    });
    assert.equal(api.calls.length, 1);
  });

  test("a running key answers 409, and an operator cannot release it", async (t) => {
    const go = gate();
    const { api, gateway } = await start(t, 'idempotency = { wait = "0s", lease = "1min" }', after(go));
    const first = gateway.keyed("k");
    await until(() => api.calls.length === 1);
    const duplicate = await gateway.keyed("k");
    assertProblem(duplicate, 409, "IDEMPOTENT_IN_FLIGHT");
    assert.equal(duplicate.headers["retry-after"], "1");
    assertProblem(await gateway.keyed("k", { body: "{}" }), 422, "IDEMPOTENT_REQUEST_MISMATCH");
    assert.match((await gateway.command("keys", "release", "k")).stderr, /still running/);
    go.open();
    assert.equal((await first).status, 201);
  });

  test("a key stays running well past its lease", async (t) => {
    const go = gate();
    const { api, gateway } = await start(t, 'idempotency = { wait = "0s", lease = "500ms" }', after(go));
    const first = gateway.keyed("k");
    await until(() => api.calls.length === 1);
    await sleep(1500);
    // A busy machine may renew late. With no renewals, the key would never be seen running again.
    await until(async () => (await gateway.json("keys", "list", "--state", "running")).length === 1);
    assertProblem(await gateway.keyed("k"), 409, "IDEMPOTENT_IN_FLIGHT");
    go.open();
    assert.equal((await first).status, 201);
  });

  test("another request under a key gets 422 and leaves the record as it is", async (t) => {
    const { api, gateway } = await start(t);
    const body = '{"id":9007199254740992}';
    await gateway.keyed("k", { body });
    const changes = [
      { body: '{"id":9007199254740993}' },
      { target: "/refunds" },
      { target: "/orders?a" },
      { method: "PUT" },
    ];
    for (const change of changes) {
      assertProblem(await gateway.keyed("k", { body, ...change }), 422, "IDEMPOTENT_REQUEST_MISMATCH");
    }
    assert.ok((await gateway.keyed("k", { body })).replayed);
    assert.equal(api.calls.length, 1);
  });

  test("keys are checked, required, scoped by use case, and ignored where they should be", async (t) => {
    const routes = `route = [
      { match = "POST /pay", idempotency = { required = true, use_case = "pay" } },
      { match = "/off", idempotency.mode = "off" }]`;
    const { api, gateway } = await start(t, routes);
    for (const key of ["", '""', '"open', "k".repeat(256), "caf\xe9", ["a", "b"]]) {
      assertProblem(await gateway.keyed(key), 400, "IDEMPOTENT_KEY_INVALID");
    }
    assertProblem(await gateway.send("/pay", { method: "POST" }), 400, "IDEMPOTENT_KEY_REQUIRED");
    const [get, off] = [{ method: "GET", body: "" }, { target: "/off" }];
    for (const request of [{}, { target: "/pay" }, get, get, off, off]) await gateway.keyed("k".repeat(255), request);
    assert.equal(api.calls.length, 6);
  });

  test("limits come before the claim", async (t) => {
    const { gateway } = await start(t, 'limits = ["none"]\nlimit.none.rate = "0/s"');
    assertProblem(await gateway.keyed("k"), 429, "RATE_LIMITED");
    assert.deepEqual(await gateway.json("keys", "list"), []);
  });

  test("a client that hangs up gets the stored reply on its retry", async (t) => {
    const go = gate();
    const { api, gateway } = await start(t, 'idempotency.wait = "60s"', after(go));
    const request = "POST /a HTTP/1.1\r\nHost: a\r\nIdempotency-Key: k\r\n\r\n";
    const first = await connect(gateway.port, request);
    await until(() => api.calls.length === 1);
    first.socket.resetAndDestroy();
    const retry = await connect(gateway.port, request);
    go.open();
    await retry.sees(/^HTTP\/1.1 201 .*Idempotent-Replayed: true.*"call":1/s);
  });

  test("a request that never left frees its key", async (t) => {
    const port = await freePort();
    const gateway = await startGateway(t, "", { upstream: `http://127.0.0.1:${port}`, ledger: await makeLedger(t) });
    assertProblem(await gateway.keyed("k"), 502, "UPSTREAM_UNREACHABLE");
    await startApi(t, created, { port });
    assert.equal((await gateway.keyed("k")).status, 201);
  });

  for (const [settings, freed, kept] of [
    ["", [307, 308, 400, 409, 429], [200, 204, 303, 500, 503]],
    ["idempotency = { remember_refusals = true, release_on = [503, 429] }", [307, 429, 503], [400, 500]],
    ['idempotency.mode = "repeatable"', [400, 500, 503], [200]],
  ]) {
    test(`with ${settings || "the defaults"}, ${freed} run again and ${kept} replay`, async (t) => {
      const { api, gateway } = await start(t, settings, withStatus);
      for (const status of [...freed, ...kept]) {
        const send = () => gateway.keyed(`k${status}`, { target: `/${status}` });
        const replies = [await send(), await send()];
        assert.deepEqual(
          [replies[0].status, replies[1].status, replies[1].replayed],
          [status, status, kept.includes(status)],
        );
        if (status >= 500 && kept.includes(status)) replies.forEach(assertDoNotRetry);
      }
      assert.equal(api.calls.length, freed.length * 2 + kept.length);
    });
  }

  test("a reset makes a key unknown past its retention, until an operator settles it", async (t) => {
    const { api, gateway } = await start(
      t,
      'route = [{ match = "/brief", idempotency.retention = "1ms" }]',
      (...call) => (call[0].number <= 2 ? call[0].socket.destroy() : created(...call)),
    );
    const requests = { paid: {}, lost: { target: "/brief" } };
    for (const key of ["paid", "lost", "paid", "lost"]) {
      const reply = await gateway.keyed(key, requests[key]);
      assertProblem(reply, 409, "IDEMPOTENT_OUTCOME_UNKNOWN");
      assertDoNotRetry(reply);
    }
    await gateway.stop();
    const [lost, paid] = await gateway.json("keys", "list", "--state", "unknown");
    assert.deepEqual([lost.key, paid.key, paid.request], ["lost", "paid", "POST /orders"]);
    await gateway.json("keys", "resolve", "paid", "--status", "200", "--body", '{"id":7}', "--header", "Location: /7");
    await gateway.json("keys", "release", lost.id);
    assert.match((await gateway.command("keys", "release", "paid")).stderr, /--force/);
    assert.match((await gateway.command("keys", "show", "none")).stderr, /no key "none"/);

    await gateway.start();
    const { status, json, headers, replayed } = await gateway.keyed("paid");
    assert.deepEqual([status, json, headers.location, replayed], [200, { id: 7 }, "/7", true]);
    assert.equal((await gateway.keyed("lost", requests.lost)).json.call, 3);
    assert.equal(api.calls.length, 3);
  });

  test("a late reply settles an unknown key, unless an operator was first", async (t) => {
    const go = gate();
    const { api, gateway } = await start(t, 'upstream_timeout = "300ms"', after(go));
    for (const key of ["late", "overruled"]) assertProblem(await gateway.keyed(key), 409, "IDEMPOTENT_OUTCOME_UNKNOWN");
    await gateway.json("keys", "resolve", "overruled", "--status", "402");
    go.open();
    await until(async () => (await gateway.keyed("late")).json.call === 1);
    await gateway.logged(/settled by someone else/);
    assert.deepEqual([(await gateway.keyed("overruled")).status, api.calls.length], [402, 2]);
  });

  test("in repeatable mode a retry follows an unknown outcome", async (t) => {
    const { gateway } = await start(t, 'idempotency.mode = "repeatable"', (...call) =>
      call[0].number === 1 ? call[0].socket.destroy() : created(...call),
    );
    assertProblem(await gateway.keyed("k"), 502, "UPSTREAM_FAILED");
    assertProblem(await gateway.keyed("k", { body: "{}" }), 422, "IDEMPOTENT_REQUEST_MISMATCH");
    assert.deepEqual([(await gateway.keyed("k")).json.call, (await gateway.keyed("k")).json.call], [2, 2]);
  });

  test("a reply over the size is passed on and not kept", async (t) => {
    const body = crypto.randomBytes(2_000_000);
    const { api, gateway } = await start(t, 'idempotency.max_reply_size = "200KB"', (request, response) => {
      if (request.url === "/chunked") response.flushHeaders();
      response.end(body);
    });
    for (const target of ["/chunked", "/sized"]) {
      assert.ok((await gateway.keyed(target, { target })).bytes.equals(body));
      assertProblem(await gateway.keyed(target, { target }), 409, "IDEMPOTENT_REPLY_NOT_KEPT");
    }
    assert.equal(api.calls.length, 2);
  });

  test("a keyed event stream passes as it arrives, and replays whole", async (t) => {
    const go = gate();
    const { gateway } = await start(t, "", (_, response) => {
      response.writeHead(200, { "content-type": "text/event-stream" }).write("data: 1\n\n");
      go.then(() => response.end("data: 2\n\n"));
    });
    const request = { method: "POST", headers: { "idempotency-key": "k" } };
    const stream = await open(`${gateway.url}/`, request);
    assert.equal(String((await once(stream, "data"))[0]), "data: 1\n\n");
    go.open();
    await once(stream.resume(), "end");
    assert.equal((await gateway.send("/", request)).text, "data: 1\n\ndata: 2\n\n");
  });

  test("an expired key is taken over by any request", async (t) => {
    const { gateway } = await start(t, 'idempotency.retention = "1ms"');
    await gateway.keyed("k");
    await until(async () => (await gateway.json("keys", "list")).length === 0);
    assert.equal((await gateway.keyed("k", { body: "{}" })).json.call, 2);
  });
}
