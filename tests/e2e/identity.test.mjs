import assert from "node:assert/strict";
import crypto from "node:crypto";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";
import { SignJWT, UnsecuredJWT, exportJWK, exportSPKI, generateKeyPair } from "jose";

import { startApi } from "./support/api.mjs";
import { makeFolder, sanitized, test, times, until } from "./support/basics.mjs";
import { assertProblem } from "./support/client.mjs";
import { startPair } from "./support/semel.mjs";

const secret = "a secret of at least thirty-two bytes";
const bearer = (token) => ({ headers: { authorization: `Bearer ${token}` } });

async function signed(claims, { key = Buffer.from(secret), alg = "HS256", kid } = {}) {
  const token = new SignJWT({ jti: crypto.randomUUID(), exp: Math.floor(Date.now() / 1000) + 600, ...claims });
  return bearer(await token.setProtectedHeader({ alg, kid, typ: "at+jwt" }).sign(key));
}

async function makeKey(alg, kid) {
  const { privateKey, publicKey } = await generateKeyPair(alg);
  return { key: privateKey, alg, kid, publicKey, jwk: { ...(await exportJWK(publicKey)), kid } };
}

test("a refreshed token replays, and another caller or tenant gets a run of its own", async (t) => {
  const { gateway } = await startPair(t, `identity.jwt = { secret = "${secret}", tenant_claim = "org" }`);
  const call = async (sub, org) => (await gateway.keyed("k", await signed({ sub, org }))).json.call;
  assert.deepEqual(
    [await call("a", "x"), await call("a", "x"), await call("b", "x"), await call("a", "y")],
    [1, 1, 2, 3],
  );
});

test("a claim is found by its whole name, then as a path, and may be a list of one", async (t) => {
  const claims = 'principal_claim = "user.id", tenant_claim = "https://shop.example/o.id"';
  const { gateway } = await startPair(t, `identity.jwt = { secret = "${secret}", ${claims} }`);
  const call = async (given) => (await gateway.keyed("k", await signed(given))).json.call;
  const [flat, outer] = ["https://shop.example/o.id", "https://shop.example/o"];
  assert.equal(await call({ user: { id: "a" }, [outer]: { id: "x" } }), 1);
  assert.equal(await call({ user: { id: "a" }, [outer]: { id: "y" } }), 2);
  assert.equal(await call({ user: { id: ["a"] }, [outer]: { id: ["y"] } }), 2);
  assert.equal(await call({ user: { id: "a" }, [outer]: { id: "y" }, [flat]: "x" }), 1);
  assert.equal(await call({ user: { id: "a" }, "user.id": 7, [flat]: "x" }), 3);
});

test("a tenant that cannot be read is refused and logged, and only a missing one can be optional", async (t) => {
  for (const optional of [false, true]) {
    const settings = `identity.jwt = { secret = "${secret}", tenant_claim = "o.id", tenant_optional = ${optional} }`;
    const { gateway } = await startPair(t, settings);
    const status = async (o) => (await gateway.keyed("k", await signed({ sub: "a", o }))).status;
    for (const id of [["x", "y"], [], [1], "", null, true, 1.5, {}]) assert.equal(await status({ id }), 401);
    assert.equal(await status([{ id: "x" }]), 401);
    await gateway.logged(/refused because its claim "o.id", the tenant_claim, is not a name/);
    for (const missing of [undefined, {}]) assert.equal(await status(missing), optional ? 201 : 401);
    if (!optional) await gateway.logged(/"o.id", the tenant_claim, is missing/);
    assert.doesNotMatch(gateway.run.stderr, /eyJ/);
  }
});

test("issuers and audiences are lists, with Google's other spelling and Cognito's client_id", async (t) => {
  const lists = 'issuer = ["us", "https://accounts.google.com"], audience = ["shop", "app"]';
  const { gateway } = await startPair(t, `identity.jwt = { secret = "${secret}", ${lists} }`);
  for (const [claims, status] of [
    [{ iss: "us", aud: "app" }, 201],
    [{ iss: "https://accounts.google.com", aud: "shop" }, 201],
    [{ iss: "accounts.google.com", aud: "shop" }, 201],
    [{ iss: "https://us", aud: "shop" }, 401],
    [{ iss: "us", client_id: "app" }, 201],
    [{ iss: "us", client_id: "other" }, 401],
    [{ iss: "us", client_id: "app", aud: "other" }, 401],
    [{ iss: "us" }, 401],
  ]) {
    const reply = await gateway.keyed("k", await signed({ sub: "a", ...claims }));
    assert.equal(reply.status, status, JSON.stringify(claims));
  }
  assert.match(await gateway.reload(`identity.jwt = { secret = "${secret}", issuer = [] }`), /empty list/);
});

test("a token with a critical header is refused, and the log says why without flooding", async (t) => {
  const { gateway } = await startPair(t, `identity.jwt.secret = "${secret}"`);
  const header = { alg: "HS256", crit: ["bound"], bound: true };
  const token = await new SignJWT({ sub: "a" })
    .setProtectedHeader(header)
    .sign(Buffer.from(secret), { crit: { bound: true } });
  for (const reply of await times(50, () => gateway.keyed("k", bearer(token))))
    assertProblem(reply, 401, "IDENTITY_INVALID");
  await gateway.logged(/refused because its header has a critical extension/);
  assert.ok(gateway.run.stderr.match(/critical/g).length < 10);
});

test("large tokens do not fill the memory", async (t) => {
  const { gateway } = await startPair(t, `identity.jwt.secret = "${secret}"`);
  const agent = new http.Agent({ keepAlive: true });
  t.defer(() => agent.destroy());
  const before = gateway.residentMegabytes();
  // Their names come to 60 MB.
  await times(4, async (client) => {
    for (let n = 0; n < 750; n++) {
      const credentials = await signed({ sub: `${client} ${n}`.padEnd(20_000, "x") });
      assert.equal((await gateway.send("/", { agent, ...credentials })).status, 201);
    }
  });
  assert.ok(sanitized || gateway.residentMegabytes() - before < 40);
});

test("a keyed request whose token fails gets 401, and an unkeyed one goes to the upstream", async (t) => {
  const { api, gateway } = await startPair(
    t,
    `identity.jwt = { secret = "${secret}", issuer = "us", audience = "shop" }`,
  );
  const good = { sub: "a", iss: "us", aud: ["other", "shop"] };
  const changes = [{ exp: 1 }, { nbf: 4e9 }, { iss: "them" }, { aud: "other" }, { sub: undefined }];
  for (const credentials of [
    ...(await Promise.all(changes.map((change) => signed({ ...good, ...change })))),
    await signed(good, { key: Buffer.from(`${secret}!`) }),
    bearer(new UnsecuredJWT(good).encode()),
    bearer("nonsense"),
  ]) {
    assertProblem(await gateway.keyed("k", credentials), 401, "IDENTITY_INVALID");
  }
  assert.equal(api.calls.length, 0);
  assert.equal((await gateway.keyed("k", await signed(good))).status, 201);
  assert.equal((await gateway.send("/", bearer("nonsense"))).status, 201);
});

test("keys come from a JWKS file, and a public key is no HMAC secret", async (t) => {
  const keys = await Promise.all([
    makeKey("RS256", "r"),
    makeKey("ES256", "e"),
    makeKey("ES512", "f"),
    makeKey("PS256"),
    makeKey("EdDSA", "d"),
  ]);
  const file = path.join(makeFolder(t), "jwks.json");
  fs.writeFileSync(file, `\ufeff${JSON.stringify({ keys: keys.map(({ jwk }) => jwk) })}\r\n`);
  const { gateway } = await startPair(t, `identity.jwt.jwks = "${file}"`);
  for (const key of keys) assert.equal((await gateway.keyed("k", await signed({ sub: "a" }, key))).json.call, 1);
  const confused = { key: Buffer.from(await exportSPKI(keys[0].publicKey)), kid: "r" };
  assertProblem(await gateway.keyed("k", await signed({ sub: "a" }, confused)), 401, "IDENTITY_INVALID");

  const ed = keys.at(-1);
  assert.equal((await gateway.keyed("k", await signed({ sub: "a" }, { ...ed, alg: "Ed25519" }))).json.call, 1);
  for (const wrong of [
    await makeKey("EdDSA", "d"),
    { ...ed, kid: "r" },
    { key: Buffer.from(ed.jwk.x, "base64url"), kid: "d" },
  ])
    assertProblem(await gateway.keyed("k", await signed({ sub: "a" }, wrong)), 401, "IDENTITY_INVALID");
});

test("a JWKS that was down, or has a new key, is read again", async (t) => {
  let published;
  const issuer = await startApi(t, (_, response) => response.writeHead(published ? 200 : 500).end(published));
  const { gateway } = await startPair(t, `identity.jwt.jwks = "${issuer.url}/jwks"`);
  const keys = await Promise.all([makeKey("ES256", "old"), makeKey("ES256", "new")]);
  assertProblem(await gateway.keyed("k", await signed({ sub: "a" }, keys[0])), 503, "IDENTITY_UNAVAILABLE");
  for (const key of keys) {
    published = JSON.stringify({ keys: [key.jwk] });
    await until(async () => (await gateway.keyed("k", await signed({ sub: "a" }, key))).json.call === 1);
  }
  assert.ok(issuer.calls.length <= 4);
});

test("a known API key unlocks a route that holds a secret", async (t) => {
  const digest = crypto.createHash("sha256").update("worker-key").digest("hex");
  const settings = `
    identity.keys."sha256:${digest}" = { caller = "worker-1" }
    route = [{ match = "/paid", require_identity = true, set_headers = { Authorization = "Bearer \${PROVIDER_KEY}" } }]`;
  const { api, gateway } = await startPair(t, settings, undefined, { env: { PROVIDER_KEY: "real" } });
  assertProblem(await gateway.send("/paid"), 401, "IDENTITY_REQUIRED");
  assertProblem(await gateway.send("/paid", bearer("guess")), 401, "IDENTITY_REQUIRED");
  await gateway.send("/paid", bearer("worker-key"));
  await gateway.send("/paid", { headers: { "x-api-key": "worker-key" } });
  assert.deepEqual(
    api.calls.map(({ headers }) => headers.authorization),
    ["Bearer real", "Bearer real"],
  );
});

test("an identity header from another peer is neither believed nor passed on", async (t) => {
  const { api, gateway } = await startPair(t, 'identity = { header = "User", trusted_from = ["127.0.0.9"] }');
  const headers = { user: "a" };
  await gateway.keyed("k", { headers, localAddress: "127.0.0.9" });
  assert.equal((await gateway.keyed("k", { headers })).replayed, false);
  assert.deepEqual(
    api.calls.map((call) => call.headers.user),
    ["a", undefined],
  );
});

test("an unverified API key or cookie scopes keys but not limits", async (t) => {
  const settings = 'identity = { api_key = "X-Api-Key", cookie = "sid" }\nlimits = ["all"]\nlimit.all.rate = "5/h"';
  const { gateway } = await startPair(t, settings);
  const call = async (headers) => (await gateway.keyed("k", { headers })).json.call;
  assert.deepEqual([await call({ "x-api-key": "hunter2" }), await call({ "x-api-key": "other" })], [1, 2]);
  assert.deepEqual([await call({ cookie: "sid=1; theme=a" }), await call({ cookie: "theme=b; sid=1" })], [3, 3]);
  assert.equal(await call({ cookie: "sid=2" }), 4);
  assert.equal((await gateway.keyed("k", { headers: { cookie: "sid=3" } })).status, 429);
  assert.doesNotMatch(JSON.stringify(await gateway.json("keys", "list")), /hunter2/);
});

test("with no principal, other credentials get 422, and none is stored", async (t) => {
  const { api, gateway } = await startPair(t, "", (_, response) => {
    response.writeHead(200, { "set-cookie": "sid=hunter2", "x-auth-token": "hunter2" }).end();
  });
  assert.deepEqual((await gateway.keyed("k", bearer("hunter2"))).headers["set-cookie"], ["sid=hunter2"]);
  for (const other of [bearer("refreshed"), {}, { headers: { ...bearer("hunter2").headers, cookie: "a=1" } }]) {
    const reply = await gateway.keyed("k", other);
    assertProblem(reply, 422, "IDEMPOTENT_REQUEST_MISMATCH");
    assert.match(reply.json.detail, /the header (authorization|cookie)\./);
  }
  await gateway.logged(/set up \[identity\]/);
  assert.ok((await gateway.keyed("k", bearer("hunter2"))).replayed);
  assert.equal(api.calls.length, 1);
  for (const name of fs.readdirSync(gateway.folder)) {
    assert.ok(!fs.readFileSync(path.join(gateway.folder, name)).includes("hunter2"), name);
  }
});

test("a shared API key or a short credential_headers list lets no replay reach another person", async (t) => {
  const shared = 'identity = { api_key = "X-Api-Key", cookie = "sid" }';
  for (const settings of [shared, "idempotency.credential_headers = []"]) {
    const { gateway } = await startPair(t, settings);
    for (const [name, prefix] of Object.entries({ cookie: "sid=", authorization: "Bearer " })) {
      const as = (who) => gateway.keyed(name, { headers: { "x-api-key": "app", [name]: prefix + who } });
      assert.deepEqual([(await as("a")).status, (await as("b")).status, (await as("a")).replayed], [201, 422, true]);
    }
  }
});
