import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";

import { adminOf, adminSection, startAdmin, token } from "./support/admin.mjs";
import { created, startApi } from "./support/api.mjs";
import { freePort, gate, makeFolder, readProjectFile, tally, test, times, until } from "./support/basics.mjs";
import { assertProblem, send } from "./support/client.mjs";
import { launchIn, startGateway } from "./support/semel.mjs";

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

test("nginx enforces a limit with the manual's settings", async (t) => {
  const block = (language) =>
    new RegExp(`\`\`\`${language}\n([^]*?)\`\`\``).exec(readProjectFile("docs/forward-auth.md"))[1];
  const api = await startApi(t, ({ url }, response) => response.writeHead(url === "/private" ? 403 : 200).end());
  const gateway = await startGateway(t, block("toml").replace("[admin]\n", adminSection), {
    env: { LIMITS_TOKEN: token },
  });
  const [admin, folder, port] = [await adminOf(gateway), makeFolder(t), await freePort()];
  const locations = block("nginx")
    .replace("http://127.0.0.1:3000;", `${api.url};`)
    .replace("http://127.0.0.1:8081/", `${admin.url}/`)
    .replace("LIMITS_TOKEN", token);
  const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`);
  fs.writeFileSync(
    path.join(folder, "nginx.conf"),
    `daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http { access_log off; ${folders.join(" ")} server { listen 127.0.0.1:${port}; ${locations} } }`,
  );
  const run = launchIn(t, ["/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]);
  const url = `http://127.0.0.1:${port}`;
  const first = await until(() => {
    assert.equal(run.code, undefined, run.stderr);
    return send(`${url}/private`).catch(() => false);
  });
  assert.equal(first.status, 403, run.stderr);
  assert.match(first.headers.ratelimit, /"everyone";r=99/);

  const logIn = (headers, localAddress) =>
    send(`${url}/login?a=1`, { method: "POST", body: "pw", headers, localAddress });
  const replies = await times(6, (index) =>
    logIn({ authorization: "Bearer mine", "x-forwarded-for": `192.0.2.${index}` }),
  );
  assert.deepEqual(tally(replies.map(({ status }) => status)), { 200: 3, 429: 3 });
  assert.ok(replies.find(({ status }) => status === 429).headers["retry-after"] > 3000);
  assert.deepEqual(
    [api.calls.length, String(api.calls[1].body), api.calls[1].headers.authorization],
    [4, "pw", "Bearer mine"],
  );
  assert.equal((await logIn({}, "127.0.0.2")).status, 200);
  const headers = { "x-forwarded-method": "POST", "x-forwarded-uri": "/login", "x-forwarded-for": "127.0.0.1" };
  assertProblem(await send(`${admin.url}/v1/limits?token=${token}`, { headers }), 429, "RATE_LIMITED");
  assertProblem(
    await send(`${admin.url}/v1/keys`, { headers: { authorization: `Bearer ${token}` } }),
    401,
    "TOKEN_INVALID",
  );
});
