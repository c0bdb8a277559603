// On default settings, a retry is replayed whatever real clients and proxies change in it, and another caller is not.

import assert from "node:assert/strict";
import http from "node:http";
import { buffer } from "node:stream/consumers";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { chromium } from "playwright-core";
import Stripe from "stripe";

import { created, listen } from "./support/api.mjs";
import { test } from "./support/basics.mjs";
import { assertProblem, send } from "./support/client.mjs";
import { edges, headersOf } from "./support/edges.mjs";
import { startHaproxy, startNginx } from "./support/proxies.mjs";
import { startPair } from "./support/semel.mjs";

/** Passes requests on unchanged and keeps their headers in `tries`. It loses the reply to each that `loses` picks. */
async function startNetwork(t, gateway, loses = () => false) {
  const tries = [];
  const server = http.createServer(async (request, response) => {
    const { method, url, headers } = request;
    const number = tries.push(headers);
    const reply = await gateway.send(url, { method, headers, body: await buffer(request) });
    if (loses(number)) request.socket.destroy();
    else response.writeHead(reply.status, reply.headers).end(reply.bytes);
  });
  return { ...(await listen(t, server)), tries };
}

function assertReplayed(api, first, retry) {
  assert.deepEqual([first.status, first.replayed], [201, false], first.text);
  assert.deepEqual([retry.status, retry.replayed, retry.text], [201, true, first.text], retry.text);
  assert.equal(api.calls.length, 1);
}

test("Stripe's client gets the first reply by its own retry", async (t) => {
  const { api, gateway } = await startPair(t);
  const { port, tries } = await startNetwork(t, gateway, (number) => number === 1);
  const stripe = new Stripe("sk_test_local", { host: "127.0.0.1", port, protocol: "http" });
  const charge = await stripe.charges.create({ amount: 500, currency: "eur" }, { stripeAccount: "acct_1" });
  assert.deepEqual([charge.call, api.calls.length, tries.length], [1, 1, 2]);
});

test("Stripe's client gets the first reply when it is called again with the key", async (t) => {
  const { api, gateway } = await startPair(t, "", (request, response) => {
    response.setHeader("request-id", "req_1");
    created(request, response);
  });
  const { port, tries } = await startNetwork(t, gateway);
  const stripe = new Stripe("sk_test_local", { host: "127.0.0.1", port, protocol: "http" });
  const charge = () => stripe.charges.create({ amount: 500, currency: "eur" }, { idempotencyKey: "k" });
  assert.deepEqual([(await charge()).call, (await charge()).call, api.calls.length], [1, 1, 1]);
  // Each call reports how long the one before it took.
  assert.notEqual(tries[0]["x-stripe-client-telemetry"], tries[1]["x-stripe-client-telemetry"]);
});

const prompt = { model: "small", max_tokens: 10, messages: [{ role: "user", content: "Hello" }] };
const llmCalls = {
  OpenAI: (baseURL, options) => new OpenAI({ apiKey: "test", baseURL }).chat.completions.create(prompt, options),
  Anthropic: (baseURL, options) => new Anthropic({ apiKey: "test", baseURL }).messages.create(prompt, options),
};

for (const [name, call] of Object.entries(llmCalls)) {
  test(`${name}'s client gets the first reply by its own retry`, async (t) => {
    const { api, gateway } = await startPair(t);
    const { url, tries } = await startNetwork(t, gateway, (number) => number === 1);
    const reply = await call(url, { headers: { "Idempotency-Key": "k" } });
    const retryCounts = tries.map((headers) => headers["x-stainless-retry-count"]);
    assert.deepEqual([reply.call, api.calls.length, retryCounts], [1, 1, ["0", "1"]]);
  });
}

// Analytics scripts, balancers and bot filters rewrite these while a page is open.
const changingCookies = [
  ...["_ga", "_ga_4XK2P9", "_gid", "_gat", "_gcl_au", "_fbp", "_clsk", "_uetsid", "_hjSession_31", "_dd_s"],
  ...["AWSALB", "AWSALBCORS", "AWSALBTG", "GCLB", "ARRAffinity", "__cf_bm", "__cflb", "_cfuvid", "ak_bmsc", "bm_sv"],
];

test("Chromium gets the first reply after its cookies changed, but not as another user", async (t) => {
  const { api, gateway } = await startPair(t);
  const site = await startNginx(
    t,
    `location / { default_type text/html; return 200 "<title>Shop</title>"; }
     location /orders { proxy_pass ${gateway.url}; }`,
  );
  const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", args: ["--no-sandbox"] });
  t.defer(() => browser.close());
  const page = await browser.newPage();
  const setCookies = (names, value) => page.context().addCookies(names.map((name) => ({ name, value, url: site })));
  const order = () =>
    page.evaluate(async () => {
      const reply = await fetch("/orders", { method: "POST", headers: { "Idempotency-Key": "k" }, body: "tea" });
      return { status: reply.status, replayed: reply.headers.has("idempotent-replayed"), text: await reply.text() };
    });

  await page.goto(`${site}/cart`);
  await setCookies(["sessionid"], "ann");
  await setCookies(changingCookies.slice(1), "1");
  const first = await order();
  assert.match(api.calls[0].headers.cookie, /AWSALB=1/);
  await page.goto(`${site}/cart?again`);
  await setCookies(changingCookies, "2");
  assertReplayed(api, first, await order());

  await setCookies(["sessionid"], "bob");
  assert.deepEqual([(await order()).status, api.calls.length], [422, 1]);
});

const proxies = {
  nginx: (t, port) =>
    startNginx(
      t,
      `location / {
         proxy_pass http://127.0.0.1:${port};
         proxy_set_header Host $host;
         proxy_set_header X-Request-Id $request_id;
         proxy_set_header X-Correlation-Id $request_id;
         proxy_set_header X-Request-Start "t=$msec";
         proxy_set_header X-Real-IP $remote_addr;
         proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
         proxy_set_header X-Forwarded-Proto $scheme;
         proxy_set_header Forwarded 'for="$remote_addr:$remote_port"';
         proxy_set_header traceparent 00-$request_id-00f067aa0ba902b7-01;
       }`,
    ),
  HAProxy: (t, port) =>
    startHaproxy(
      t,
      `option forwardfor
       option originalto
       unique-id-format %{+X}o%ci:%cp_%fi:%fp_%Ts_%rt:%pid
       unique-id-header X-Unique-ID
       http-request set-header X-Request-Id %[uuid]
       http-request set-header X-Request-Start t=%Ts%ms
       http-request set-header X-Client-IP %[src]
       http-request set-header X-Forwarded-Port %[dst_port]
       http-request set-header traceparent 00-%[uuid,regsub(-,,g)]-00f067aa0ba902b7-01
       server semel 127.0.0.1:${port}`,
    ),
};

// Semel passes forwarding headers on only from a trusted proxy, so both cases are tried.
const trusts = { "an unknown": "", "a trusted": 'trusted_proxies = ["127.0.0.1/32"]' };

for (const [trust, settings] of Object.entries(trusts)) {
  for (const [name, start] of Object.entries(proxies)) {
    test(`a retry from a new address is replayed through ${name} as ${trust} proxy`, async (t) => {
      const { api, gateway } = await startPair(t, settings);
      const { port, tries } = await startNetwork(t, gateway);
      const url = await start(t, port);
      const headers = { "idempotency-key": "k", authorization: "Bearer ann" };
      const order = (localAddress) => send(`${url}/orders`, { method: "POST", body: "tea", headers, localAddress });
      assertReplayed(api, await order("127.0.0.2"), await order("127.0.0.3"));
      for (const header of ["x-request-id", "x-forwarded-for", "traceparent"])
        assert.notEqual(tries[0][header], tries[1][header], header);
    });
  }

  for (const edge of edges) {
    test(`a retry is replayed with the headers of ${edge} as ${trust} proxy`, async (t) => {
      const { api, gateway } = await startPair(t, settings);
      const order = (number) => gateway.keyed("k", { headers: headersOf(edge, number) });
      assertReplayed(api, await order(1), await order(2));
    });
  }
}

// Many of these begin like a header or a cookie that may change between tries.
const callerHeaders = [
  ...["Authorization", "X-Api-Key", "X-User-Id", "X-Tenant-Id", "X-Client-Id", "Remote-User", "From"],
  ...["Stripe-Account", "Stripe-Context", "OpenAI-Organization", "OpenAI-Project"],
  ...["X-Forwarded-User", "X-Forwarded-Email", "X-Forwarded-Access-Token", "X-Auth-Request-User"],
  ...["X-Forwarded-Client-Cert", "X-Forwarded-Tls-Client-Cert", "X-SSL-Client-DN", "Client-Cert"],
  ...["Cf-Access-Authenticated-User-Email", "Cf-Access-Jwt-Assertion", "Cf-Access-Client-Id", "Cf-Cert-Subject-Dn"],
  ...["X-Amzn-Oidc-Identity", "X-Amzn-Oidc-Data", "X-Amzn-Mtls-Clientcert-Subject", "CloudFront-Viewer-Cert-Subject"],
  ...["X-Goog-Authenticated-User-Id", "X-MS-Client-Principal-Id", "X-Azure-ClientCertificate", "X-ARR-ClientCert"],
  ...["X-Consumer-Id", "Tailscale-User-Login", "Fly-Src", "Fastly-Key", "X-Request-User", "X-Envoy-Jwt-Payload"],
];
const callerCookies = [
  ...["sessionid", "PHPSESSID", "connect.sid", "__Host-session", "_gitlab_session", "_gateway_session", "_garage_user"],
  ...["AWSELBAuthSessionCookie-0", "AWSALBAuthNonce", "CF_Authorization", "_oauth2_proxy", "_vercel_jwt"],
];
const marks = [
  ...callerHeaders.map((name) => [name, (caller) => ({ [name]: caller })]),
  ...callerCookies.map((name) => [name, (caller) => ({ cookie: `_ga=1; ${name}=${caller}; AWSALB=1` })]),
];

for (const [trust, settings] of Object.entries(trusts)) {
  test(`callers behind ${trust} proxy who differ in one header or cookie never share a reply`, async (t) => {
    const { api, gateway } = await startPair(t, settings);
    const shared = [];
    for (const [name, mark] of marks) {
      const order = (headers) => gateway.keyed(name, { headers });
      const first = await order(mark("ann"));
      const others = [await order(mark("bob")), await order({})];
      if (others.some(({ text }) => text === first.text)) shared.push(name);
      else others.forEach((reply) => assertProblem(reply, 422, "IDEMPOTENT_REQUEST_MISMATCH"));
      const retry = await order(mark("ann"));
      assert.deepEqual([first.status, retry.replayed, retry.text], [201, true, first.text], name);
    }
    assert.deepEqual(shared, []);
    assert.equal(api.calls.length, marks.length);
  });
}

test("the refusal of another caller names the header, and not its value", async (t) => {
  const { gateway } = await startPair(t);
  await gateway.keyed("k", { headers: { "X-User-Id": "user-ann" } });
  const reply = await gateway.keyed("k", { headers: { "X-User-Id": "user-bob" } });
  assertProblem(reply, 422, "IDEMPOTENT_REQUEST_MISMATCH");
  assert.match(reply.json.detail, /x-user-id/i);
  assert.doesNotMatch(reply.text, /user-ann/);
});
