import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";

import { adminOf, adminSection, startAdmin, token } from "./support/admin.mjs";
import { created, startApi } from "./support/api.mjs";
import { gate, makeFolder, readProjectFile, tally, test, times, until } from "./support/basics.mjs";
import { assertProblem, send } from "./support/client.mjs";
import { startCaddy, startNginx } from "./support/proxies.mjs";
import { startGateway } from "./support/semel.mjs";

test("POST /v1/limits charges one limit for each key", async (t) => {
  const { admin } = await startAdmin(
    t,
    '[limit.jobs]\nrate = "3/h"\noverrides = { big = "9/h" }\n[limit.slots]\nconcurrent = 1',
  );
  const charge = (key, cost) => admin.json("POST", "/v1/limits", { limit: "jobs", key, cost });
  assert.deepEqual(tally((await times(5, () => charge("a"))).map(({ allowed }) => allowed)), { true: 3, false: 2 });
  assert.ok((await charge("a")).retry_after > 3000);
  assert.deepEqual([(await charge("b", 2)).remaining, (await charge("big", 2)).remaining], [1, 7]);
  assert.equal((await charge("c", 4)).retry_after, null);
  assert.doesNotMatch((await admin.call("POST", "/v1/limits", { limit: "jobs", key: "d" })).text, /\dE/i);
  for (const body of [
    {},
    { limit: "none" },
    { limit: "slots", key: "a" },
    { limit: "jobs" },
    { limit: "jobs", key: "a", cost: -1 },
  ])
    assertProblem(await admin.call("POST", "/v1/limits", body), 400, "ARGUMENT_INVALID");
  assertProblem(await admin.call("GET", "/v1/limits"), 400, "ARGUMENT_INVALID");
});

test("forward-auth charges a rate, and skips a concurrent limit whose slots are all taken", async (t) => {
  const limits = 'limits = ["slots", "hourly"]\nlimit.slots = { concurrent = 1, by = [] }\nlimit.hourly.rate = "1/h"';
  const go = gate();
  const { api, gateway, admin } = await startAdmin(t, limits, {
    handler: (...call) => go.then(() => created(...call)),
  });
  const held = gateway.send("/");
  await until(() => api.calls.length === 1);
  const headers = { "x-forwarded-method": "GET", "x-forwarded-uri": "/", "x-forwarded-for": "192.0.2.1" };
  const ask = () => admin.call("GET", "/v1/limits", undefined, headers);
  const [first, second] = [await ask(), await ask()];
  go.open();
  assert.deepEqual([(await held).status, first.status], [201, 200], first.text);
  assert.match(first.headers.ratelimit, /^"hourly";r=0;t=\d+$/);
  assert.deepEqual(second.json["violated-policies"], ["hourly"]);
});

const manual = readProjectFile("docs/forward-auth.md");
const block = (language) => new RegExp(`\`\`\`${language}\n([^]*?)\`\`\``).exec(manual)[1];

/** Semel on the manual's settings, and an application. `local` points a block of the manual at the two. */
async function startFromManual(t, settings = block("toml")) {
  const statuses = { "/private": 403 };
  const api = await startApi(t, ({ url }, response) => response.writeHead(statuses[url] ?? 200).end("application"));
  const env = { LIMITS_TOKEN: token };
  const gateway = await startGateway(t, settings.replace("[admin]\n", adminSection), { env });
  const admin = await adminOf(gateway);
  const local = (text) =>
    text
      .replace("127.0.0.1:3000", `127.0.0.1:${api.port}`)
      .replace("127.0.0.1:8081", new URL(admin.url).host)
      .replace("LIMITS_TOKEN", token);
  return { api, gateway, admin, local };
}

const proxies = {
  nginx: {
    start: (t, local) => startNginx(t, local(block("nginx"))),
    fields: ["ratelimit", "ratelimit-policy"],
    statusWithoutSemel: 500,
  },
  Caddy: {
    start: (t, local) => startCaddy(t, local(block("caddyfile")).replace("shop.example", "")),
    fields: ["ratelimit", "ratelimit-policy", "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"],
    statusWithoutSemel: 502,
  },
};

const limitFields = ({ headers }) => Object.keys(headers).filter((name) => name.includes("ratelimit"));

for (const [name, { start, fields, statusWithoutSemel }] of Object.entries(proxies)) {
  test(`${name} enforces a limit with the manual's settings`, async (t) => {
    const { api, gateway, local } = await startFromManual(t);
    const url = await start(t, local);
    const first = await send(`${url}/private`);
    assert.deepEqual([first.status, first.text], [403, "application"]);
    assert.match(first.headers.ratelimit, /^"everyone";r=99;t=\d+$/);
    assert.equal(first.headers["ratelimit-policy"], '"everyone";q=100;w=60');

    const logIn = (headers, localAddress) =>
      send(`${url}/login?a=1`, { method: "POST", body: "pw", headers, localAddress });
    const replies = await times(6, (index) =>
      logIn({ authorization: "Bearer mine", "x-forwarded-for": `192.0.2.${index}` }),
    );
    assert.deepEqual(tally(replies.map(({ status }) => status)), { 200: 3, 429: 3 });
    for (const reply of replies) {
      assert.deepEqual(limitFields(reply).sort(), fields);
      assert.equal(reply.headers["retry-after"] > 3000, reply.status === 429);
    }
    const { method, url: target, body, headers } = api.calls[1];
    assert.deepEqual([method, target, String(body)], ["POST", "/login?a=1", "pw"]);
    assert.deepEqual([api.calls.length, headers.authorization], [4, "Bearer mine"]);
    assert.equal((await logIn({}, "127.0.0.2")).status, 200);

    await gateway.kill();
    assert.deepEqual([(await send(`${url}/`)).status, api.calls.length], [statusWithoutSemel, 5]);
  });

  test(`${name} adds no rate-limit field where no limit applies`, async (t) => {
    const { local } = await startFromManual(t, block("toml").replace('limits = ["everyone"]', ""));
    const reply = await send(`${await start(t, local)}/`, { headers: { ratelimit: "the client's own" } });
    assert.deepEqual([reply.status, limitFields(reply)], [200, []]);
  });
}

// Each case has the inside of a location, a request, and the status and body of its reply.
const redirects = {
  "try_files to a file": ["try_files $uri /index.html;", "/missing", 200, /^page$/],
  "try_files to a named location": ["try_files $uri @application;", "/missing", 200, /^application$/],
  index: ["index index.html;", "/", 200, /^page$/],
  "error_page and then index": ["error_page 404 /; error_page 403 = @limited;", "/missing", 404, /^page$/],
  "a 403 of its own": ["index absent.html;", "/", 403, /403 Forbidden/],
};

for (const [name, [directives, target, status, body]] of Object.entries(redirects)) {
  test(`nginx charges once after ${name}`, async (t) => {
    const { local } = await startFromManual(t, block("toml").replace("100/min", "3/h"));
    const folder = makeFolder(t);
    fs.writeFileSync(path.join(folder, "index.html"), "page");
    const locations = `location / { root ${folder}; ${directives} }\nlocation @application {`;
    const url = await startNginx(t, local(block("nginx")).replace("location / {", locations));
    for (const remaining of [2, 1, 0]) {
      const reply = await send(url + target);
      assert.equal(reply.status, status);
      assert.match(reply.text, body);
      assert.match(reply.headers.ratelimit, new RegExp(`^"everyone";r=${remaining};t=\\d+$`));
    }
    assert.equal((await send(url + target)).status, 429);
  });
}

test("the limits token gets Semel's usual refusal, and opens nothing else", async (t) => {
  const { admin } = await startFromManual(t);
  const headers = { "x-forwarded-method": "POST", "x-forwarded-uri": "/login", "x-forwarded-for": "127.0.0.1" };
  const ask = () => send(`${admin.url}/v1/limits?token=${token}`, { headers });
  await times(3, ask);
  assertProblem(await ask(), 429, "RATE_LIMITED");
  assertProblem(await admin.call("GET", "/v1/keys"), 401, "TOKEN_INVALID");
});
