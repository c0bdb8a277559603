import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import * as octokit from "@octokit/webhooks-methods";
import { Webhook } from "standardwebhooks";
import Stripe from "stripe";

import { makeFolder, tally, test, times, until, webhookSecret } from "./support/basics.mjs";
import { assertProblem } from "./support/client.mjs";
import { connectTo, sharedPostgres, startPostgres } from "./support/postgres.mjs";
import { startGateway, startPair } from "./support/semel.mjs";

const postgres = await sharedPostgres();
const ledgers = { SQLite: (t) => `sqlite:${makeFolder(t)}/ledger.db`, PostgreSQL: () => postgres.makeLedger() };
const [current, former, wrong] = ["a", "b", "c"].map(webhookSecret);
const now = () => Math.floor(Date.now() / 1000);
const mac = (secret, text, encoding, hash = "sha256") => createHmac(hash, secret).update(text).digest(encoding);

const standardAs = (family) => ({
  settings: 'provider = "standard"',
  timed: true,
  sign: ({ secret, id, body, time }) => ({
    [`${family}-id`]: id,
    [`${family}-timestamp`]: String(time),
    [`${family}-signature`]: new Webhook(secret).sign(id, new Date(time * 1000), body),
  }),
  verify(secret, { body, headers }) {
    const parts = ["id", "timestamp", "signature"].map((part) => [`webhook-${part}`, headers[`${family}-${part}`]]);
    return new Webhook(secret).verify(body, Object.fromEntries(parts));
  },
  timeOf: (headers) => headers[`${family}-timestamp`],
});

const schemes = {
  standard: standardAs("webhook"),
  svix: standardAs("svix"),
  stripe: {
    timed: true,
    sign: ({ secret, body, time }) => ({
      "stripe-signature": Stripe.webhooks.generateTestHeaderString({ payload: body, secret, timestamp: time }),
    }),
    verify: (secret, { body, headers }) => Stripe.webhooks.constructEvent(body, headers["stripe-signature"], secret),
    timeOf: (headers) => /t=(\d+)/.exec(headers["stripe-signature"])[1],
  },
  github: {
    sign: async ({ secret, id, body }) => ({
      "x-github-delivery": id,
      "x-hub-signature-256": await octokit.sign(secret, body),
    }),
    verify: (secret, { body, headers }) => octokit.verify(secret, String(body), headers["x-hub-signature-256"]),
  },
  shopify: {
    sign: ({ secret, id, body }) => ({
      "x-shopify-webhook-id": id,
      "x-shopify-hmac-sha256": mac(secret, body, "base64"),
    }),
    verify: (secret, { body, headers }) => headers["x-shopify-hmac-sha256"] === mac(secret, body, "base64"),
  },
  slack: {
    timed: true,
    sign: ({ secret, body, time }) => ({
      "x-slack-request-timestamp": String(time),
      "x-slack-signature": `v0=${mac(secret, `v0:${time}:${body}`, "hex")}`,
    }),
    verify: (secret, { body, headers }) =>
      headers["x-slack-signature"] === `v0=${mac(secret, `v0:${headers["x-slack-request-timestamp"]}:${body}`, "hex")}`,
    timeOf: (headers) => headers["x-slack-request-timestamp"],
  },
  hmac: {
    settings: 'provider = "hmac", header = "X-Sig", prefix = "s=", algorithm = "sha512", id_field = "id"',
    sign: ({ secret, body }) => ({ "x-sig": `s=${mac(secret, body, "hex", "sha512")}` }),
    verify: (secret, { body, headers }) => headers["x-sig"] === `s=${mac(secret, body, "hex", "sha512")}`,
  },
};

function route(name, more = "", { match = `/${name}`, secrets = [current, former] } = {}) {
  const settings = schemes[name].settings ?? `provider = "${name}"`;
  return `[[route]]\nmatch = "POST ${match}"\nwebhook = { ${settings}, secrets = ${JSON.stringify(secrets)}${more} }\n`;
}
const everyRoute = Object.keys(schemes)
  .map((name) => route(name, ', max_size = "1KiB"'))
  .join("");
const eventBody = (id) => `{ "id":"${id}",  "event_id":"${id}", "note":"thé" }\n`;

async function post(gateway, name, id, { target = `/${name}`, headers, ...event } = {}) {
  event = { secret: current, id, body: eventBody(id), time: now(), ...event };
  headers = { "content-type": "application/json", ...(await schemes[name].sign(event)), ...headers };
  return gateway.send(target, { method: "POST", headers, body: event.sent ?? event.body });
}

const arrival = (api, id) => until(() => api.calls.find(({ headers }) => headers["semel-event-id"] === id));
const storedIds = async (gateway) => (await gateway.json("outbox", "list")).map(({ id }) => id).sort();

for (const [kind, makeLedger] of Object.entries(ledgers)) {
  const start = async (t, settings, handler) => startPair(t, settings, handler, { ledger: await makeLedger(t) });

  test(`${kind}: each scheme is accepted once under either secret, and signed afresh`, async (t) => {
    const { api, gateway } = await start(t, everyRoute);
    for (const [name, scheme] of Object.entries(schemes)) {
      for (const [index, secret] of [current, former].entries()) {
        const [id, time] = [`${name}_${index}`, now() - 100];
        const [first, second] = [await post(gateway, name, id, { secret, time }), await post(gateway, name, id)];
        assert.deepEqual([first.status, first.replayed, second.status, second.replayed], [200, false, 200, true], id);
        const call = await arrival(api, id);
        assert.equal(String(call.body), eventBody(id));
        assert.ok(await scheme.verify(secret, call), id);
        if (scheme.timed) assert.ok(scheme.timeOf(call.headers) >= time + 100, id);
      }
    }
    assert.equal((await storedIds(gateway)).length, 14);
  });

  test(`${kind}: an event of megabytes, or with half an emoji in it, is delivered byte for byte`, async (t) => {
    const { api, gateway } = await start(t, route("stripe"));
    for (const [id, text] of Object.entries({ large: "x".repeat(3e6), cut: "\\ud \u{1f600}".slice(0, -1) })) {
      const body = JSON.stringify({ text, id });
      assert.equal((await post(gateway, "stripe", id, { body })).status, 200);
      assert.equal(String((await arrival(api, id)).body), body);
      assertProblem(await post(gateway, "stripe", id, { body, secret: wrong }), 401, "SIGNATURE_INVALID");
    }
  });

  test(`${kind}: a forged, stale, oversized or nameless event is refused and uses up no id`, async (t) => {
    const { gateway } = await start(t, everyRoute);
    for (const [name, { timed }] of Object.entries(schemes)) {
      assertProblem(
        await gateway.send(`/${name}`, { method: "POST", body: eventBody(name) }),
        401,
        "SIGNATURE_INVALID",
      );
      for (const change of [{ secret: wrong }, { sent: `${eventBody(name)} ` }])
        assertProblem(await post(gateway, name, name, change), 401, "SIGNATURE_INVALID");
      for (const offset of timed ? [-400, 400] : []) {
        const reply = await post(gateway, name, name, { time: now() + offset });
        assertProblem(reply, 401, "SIGNATURE_INVALID");
        assert.match(reply.json.detail, /300 s/);
      }
      assert.equal((await post(gateway, name, name, { body: eventBody(name).padEnd(2000) })).status, 413);
      for (const id of ["", "x".repeat(256)]) assertProblem(await post(gateway, name, id), 400, "EVENT_ID_MISSING");
    }
    assertProblem(await post(gateway, "stripe", "a\\r\\nX-Added: 1"), 400, "EVENT_ID_MISSING");
    assertProblem(await post(gateway, "stripe", "a", { body: "not JSON" }), 400, "EVENT_ID_MISSING");
    assert.deepEqual(await storedIds(gateway), []);
    for (const name of Object.keys(schemes)) {
      const { status, replayed } = await post(gateway, name, name);
      assert.deepEqual([status, replayed], [200, false]);
    }
  });

  test(`${kind}: one event sent 50 times at once to two gateways is stored once`, async (t) => {
    const { api, gateway } = await start(t, route("stripe"));
    const gateways = [gateway, await startGateway(t, route("stripe"), gateway.options)];
    const replies = await times(50, (index) => post(gateways[index % 2], "stripe", "evt_1"));
    assert.deepEqual(tally(replies.map((each) => `${each.status} ${each.replayed}`)), {
      "200 false": 1,
      "200 true": 49,
    });
    await until(async () => (await gateway.json("outbox", "show", "evt_1")).state === "delivered");
    assert.deepEqual([await storedIds(gateway), api.calls.length], [["evt_1"], 1]);
  });

  test(`${kind}: each attempt has the path, bytes, Host and X-Forwarded-*, and no credentials`, async (t) => {
    const settings = route("shopify", ', retry = ["20ms"]', { match: "/shops/{shop}" });
    const { api, gateway } = await start(t, settings, ({ number }, reply) =>
      reply.writeHead(number === 1 ? 500 : 204).end(),
    );
    const body = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
    const credentials = { authorization: "Bearer hidden", cookie: "a=hidden", "x-api-key": "hidden" };
    const headers = {
      host: "shop.example",
      "x-shopify-topic": "orders/paid",
      "semel-event-id": "mine",
      ...credentials,
    };
    assert.equal((await post(gateway, "shopify", "e1", { target: "/shops/a?b=%20c", body, headers })).status, 200);
    await until(() => api.calls.length === 2);
    for (const { method, url, headers: seen, body: bytes } of api.calls) {
      assert.deepEqual([method, url, bytes, seen.host], ["POST", "/shops/a?b=%20c", body, "shop.example"]);
      assert.deepEqual([seen["x-forwarded-for"], seen["x-forwarded-proto"]], ["127.0.0.1", "http"]);
      assert.equal(seen["x-shopify-topic"], "orders/paid");
      assert.match(seen["semel-event-id"], /^e1@\w+$/);
      assert.doesNotMatch(JSON.stringify(seen), /hidden/);
    }
    const shown = await gateway.json("outbox", "show", api.calls[0].headers["semel-event-id"]);
    assert.deepEqual([shown.request, shown.payload_hex], ["POST /shops/a", body.toString("hex")]);
    if (kind === "PostgreSQL") {
      const sql = await connectTo(t, gateway.options.ledger);
      assert.doesNotMatch(String(await sql.one("SELECT head FROM semel.outbox")), /hidden/);
    }
    assert.equal((await post(gateway, "shopify", "e1", { target: "/shops/b" })).replayed, false);
  });

  test(`${kind}: an event that was answered 200 outlives kill -9`, async (t) => {
    let answering = false;
    const { api, gateway } = await start(
      t,
      route("github", ', lease = "500ms"'),
      (_, reply) => answering && reply.end(),
    );
    assert.equal((await post(gateway, "github", "e1")).status, 200);
    await arrival(api, "e1");
    await gateway.kill();
    answering = true;
    await gateway.start();
    await until(async () => (await gateway.json("outbox", "show", "e1")).state === "delivered");
    assert.equal((await post(gateway, "github", "e1")).replayed, true);
  });

  test(`${kind}: two events with one id are both delivered, and each of them once`, async (t) => {
    const hmac = route("hmac", ', event_headers = ["X-Kind"]');
    const { api, gateway } = await start(t, route("github") + route("shopify") + route("standard") + hmac);
    const others = [
      ["github", { headers: { "x-github-hook-id": "2" } }],
      ["github", { headers: { "x-github-event": "push" } }],
      ["github", { body: "[1]" }],
      ["shopify", { headers: { "x-shopify-topic": "orders/paid" } }],
      ["shopify", { headers: { "x-shopify-shop-domain": "b.example" } }],
      ["standard", { secret: former, body: "[1]" }],
      ["hmac", { headers: { "x-kind": "refund" } }],
    ];
    const events = [["github"], ["shopify"], ["standard"], ["hmac"], ...others];
    for (const [name, event] of events) {
      const replies = await times(4, () => post(gateway, name, "e1", event));
      const outcomes = tally(replies.map(({ status, replayed }) => `${status} ${replayed}`));
      assert.deepEqual(outcomes, { "200 false": 1, "200 true": 3 }, JSON.stringify([name, event]));
    }
    await until(() => api.calls.length === events.length);
    const seen = new Set(api.calls.map(({ url, headers }) => `${url} ${headers["semel-event-id"]}`));
    assert.equal(seen.size, events.length);
  });

  test(`${kind}: a provider's redelivery gives a dead letter another attempt`, async (t) => {
    const { api, gateway } = await start(t, route("github", ", retry = []"), ({ number }, reply) =>
      reply.writeHead(number === 1 ? 500 : 204).end(),
    );
    const reaches = (state) => until(async () => (await gateway.json("outbox", "show", "e1")).state === state);
    await post(gateway, "github", "e1");
    await reaches("dead");
    assert.ok((await post(gateway, "github", "e1")).replayed);
    await reaches("delivered");
    assert.equal(api.calls.length, 2);
  });

  test(`${kind}: GitHub's published vector passes, and dedupe = "body" sees it under a new id`, async (t) => {
    const { api, gateway } = await start(
      t,
      route("github", ', dedupe = "body"', { secrets: ["It's a Secret to Everybody"] }),
    );
    const signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    for (const id of ["first", "second"]) {
      const reply = await post(gateway, "github", id, {
        body: "Hello, World!",
        headers: { "x-hub-signature-256": signature, "x-github-event": id },
      });
      assert.deepEqual([reply.status, reply.replayed], [200, id === "second"]);
    }
    const { headers } = await until(() => api.calls[0]);
    assert.deepEqual([headers["x-hub-signature-256"], headers["x-github-delivery"]], [signature, "first"]);
  });
}

test("Slack's challenge is echoed only when signed, and is not stored", async (t) => {
  const { gateway } = await startPair(t, route("slack"));
  const body = JSON.stringify({ type: "url_verification", challenge: 'a"b' });
  assert.deepEqual((await post(gateway, "slack", "", { body })).json, { challenge: 'a"b' });
  assertProblem(await post(gateway, "slack", "", { body, secret: wrong }), 401, "SIGNATURE_INVALID");
  assert.deepEqual(await storedIds(gateway), []);
});

test("a header is delivered whatever its name has in it, and Shopify's newer names are read", async (t) => {
  const { api, gateway } = await startPair(t, route("github") + route("shopify"));
  const headers = { "x-event-key": "repo:push", "x-session-kind": "a", "x-author": "b", "x-token-count": "3" };
  await post(gateway, "github", "e1", { headers });
  const { headers: seen } = await arrival(api, "e1");
  for (const [name, value] of Object.entries(headers)) assert.equal(seen[name], value, name);

  const newer = { "shopify-webhook-id": "e2", "shopify-hmac-sha256": mac(current, "{}", "base64") };
  assert.equal((await gateway.send("/shopify", { method: "POST", headers: newer, body: "{}" })).status, 200);
  assert.equal((await arrival(api, "e2")).headers["shopify-hmac-sha256"], newer["shopify-hmac-sha256"]);
});

test("only GET and HEAD reach a webhook's path unverified", async (t) => {
  const { api, gateway } = await startPair(t, `${route("stripe")}[[route]]\nmatch = "DELETE /stripe"`);
  for (const method of ["PUT", "PATCH", "OPTIONS", "QUERY"]) {
    const reply = await gateway.send("/Stripe/", { method });
    assertProblem(reply, 405, "METHOD_NOT_ALLOWED");
    assert.equal(reply.headers.allow, "POST, GET, HEAD");
  }
  assert.equal((await gateway.send("/stripe", { headers: { "content-length": 2 }, body: "{}" })).status, 405);
  for (const method of ["GET", "HEAD", "DELETE"]) assert.equal((await gateway.send("/stripe", { method })).status, 201);
  assert.equal(api.calls.length, 3);
});

test("a request that needs the application's own answer is verified and forwarded", async (t) => {
  const { api, gateway } = await startPair(t, route("slack") + route("stripe"));
  const questions = {
    slack: { body: "command=%2Fdeploy", headers: { "content-type": "application/x-www-form-urlencoded" } },
    stripe: { body: JSON.stringify({ id: "evt_1", type: "issuing_authorization.request" }) },
  };
  for (const [name, question] of Object.entries(questions)) {
    assertProblem(await post(gateway, name, "", { ...question, secret: wrong }), 401, "SIGNATURE_INVALID");
    assert.equal((await post(gateway, name, "", question)).json.call, api.calls.length);
    assert.equal(String(api.calls.at(-1).body), question.body);
    assert.ok(await schemes[name].verify(current, api.calls.at(-1)));
  }
  assert.deepEqual([api.calls.length, await storedIds(gateway)], [2, []]);
});

test("the top level's limits count only badly signed requests, and the route's only well signed ones", async (t) => {
  const limits = 'limits = ["all"]\nlimit.all.rate = "2/h"\nlimit.own.rate = "4/h"\n';
  const { gateway } = await startPair(t, `${limits}${route("stripe")}limits = ["own"]`);
  const statuses = [];
  for (const secret of [current, current, current, wrong, wrong, wrong, current, current])
    statuses.push((await post(gateway, "stripe", `e${statuses.length}`, { secret })).status);
  assert.deepEqual(statuses, [200, 200, 200, 401, 401, 429, 200, 429]);
});

test("while the ledger is down the provider gets 503, and its next try is delivered", async (t) => {
  const server = await startPostgres(t);
  const { api, gateway } = await startPair(t, route("stripe"), undefined, { ledger: await server.makeLedger() });
  await server.stop();
  assertProblem(await post(gateway, "stripe", "e1"), 503, "LEDGER_UNAVAILABLE");
  await server.start();
  await until(async () => (await post(gateway, "stripe", "e1")).status === 200);
  await arrival(api, "e1");
});

test("a second id beside the signed one is refused, and uses up neither", async (t) => {
  const secret = "whsec_a2V5";
  const { gateway } = await startPair(
    t,
    `route = [{ match = "/h", webhook = { provider = "standard", secrets = ["${secret}"] } }]`,
  );
  const now = new Date();
  const signature = new Webhook(secret).sign("real", now, "{}");
  const signed = { "webhook-id": "real", "webhook-timestamp": Math.floor(now / 1000), "webhook-signature": signature };
  const post = (more) => gateway.send("/h", { method: "POST", body: "{}", headers: { ...signed, ...more } });
  for (const more of [{ "svix-id": "other" }, { "webhook-id": ["real", "other"] }])
    assert.equal((await post(more)).status, 401);
  const { status, replayed } = await post();
  assert.deepEqual([status, replayed], [200, false]);
});
