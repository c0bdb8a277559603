import assert from "node:assert/strict";
import fs from "node:fs";
import https from "node:https";
import path from "node:path";
import { text } from "node:stream/consumers";
import tls from "node:tls";
import { promisify } from "node:util";

import { created, listen, makeCertificate, startApi } from "./support/api.mjs";
import { gate, makeFolder, test, times, until } from "./support/basics.mjs";
import { assertProblem, connect, exchange, send } from "./support/client.mjs";
import { launchIn, program, startGateway, startPair } from "./support/semel.mjs";

test("two flags are enough to serve", async (t) => {
  const api = await startApi(t);
  const cwd = makeFolder(t);
  const flags = ["--upstream", api.url, "--limit", "1 / Minute", "--listen", "127.0.0.1:0"];
  const run = launchIn(t, [program, "serve", ...flags], { cwd });
  const [url] = await until(() => /http:\S+/.exec(run.stderr));
  assert.deepEqual([(await send(`${url}/`)).status, (await send(`${url}/`)).status], [201, 429]);
  assert.equal(fs.statSync(path.join(cwd, "semel.db")).mode & 0o777, 0o600);
});

test("clients can use TLS", async (t) => {
  const { certificate, key, pem } = makeCertificate(makeFolder(t), "shop.example");
  const settings = `tls = { certificate = "${certificate}", key = "${key}" }`;
  const { api, gateway } = await startPair(t, settings, (request, response) => response.end(request.body));
  const body = "x".repeat(2_000_000);
  assert.equal(
    (await gateway.send("/", { method: "POST", body, ca: pem.cert, servername: "shop.example" })).text,
    body,
  );
  assert.equal(api.calls[0].headers["x-forwarded-proto"], "https");
  assert.doesNotMatch(await exchange(gateway.port, "GET / HTTP/1.1\r\nHost: a\r\n\r\n"), /HTTP/);
});

test("a TLS client that sends all its body before it reads still gets the refusal", async (t) => {
  const { certificate, key, pem } = makeCertificate(makeFolder(t), "shop.example");
  const { gateway } = await startPair(t, `tls = { certificate = "${certificate}", key = "${key}" }`);
  const socket = tls.connect({ host: "127.0.0.1", port: gateway.port, ca: pem.cert, servername: "shop.example" });
  t.defer(() => socket.destroy());
  const body = Buffer.alloc(12 << 20);
  socket.pause().write(`POST / HTTP/1.1\r\nHost: a\r\nIdempotency-Key: k\r\nContent-Length: ${body.length}\r\n\r\n`);
  await promisify(socket.write).call(socket, body);
  assert.match(await text(socket), /^HTTP\/1.1 413/);
});

test("an upstream's certificate has to be trusted and to carry its name", async (t) => {
  const { certificate, pem } = makeCertificate(makeFolder(t), "localhost");
  const { port } = await listen(t, https.createServer(pem, created));
  const gateway = await startGateway(
    t,
    `route = [
      { match = "/good", upstream = "https://localhost:${port}", upstream_ca = "${certificate}" },
      { match = "/untrusted", upstream = "https://localhost:${port}" },
      { match = "/misnamed", upstream = "https://127.0.0.1:${port}", upstream_ca = "${certificate}" },
    ]`,
  );
  assert.equal((await gateway.send("/good")).status, 201);
  assertProblem(await gateway.send("/untrusted"), 502, "UPSTREAM_UNREACHABLE");
  assertProblem(await gateway.send("/misnamed"), 502, "UPSTREAM_UNREACHABLE");
  await gateway.logged(/certificate was refused/);
});

test("an upstream's name is resolved again when it moves", async (t) => {
  const first = await startApi(t, created, { host: "127.0.0.2" });
  const second = await startApi(t, created, { host: "127.0.0.3", port: first.port });
  const hosts = path.join(makeFolder(t), "hosts");
  fs.writeFileSync(hosts, "127.0.0.2 api.test\n");
  const env = { CARES_HOSTS: hosts };
  const gateway = await startGateway(t, "", { upstream: `http://api.test:${first.port}`, env });
  assert.equal((await gateway.send("/")).status, 201);
  fs.writeFileSync(hosts, "127.0.0.3 api.test\n");
  first.close();
  await until(async () => (await gateway.send("/")).status === 201);
  assert.deepEqual([first.calls.length, second.calls.length], [1, 1]);
});

test("a reload keeps connections and counters, and a bad one keeps the old settings", async (t) => {
  const limited = (rate) => `limits = ["all"]\nlimit.all.rate = "${rate}"`;
  const { gateway } = await startPair(t, limited("2/h"));
  const get = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
  const wire = await connect(gateway.port, get + get);
  await wire.sees(/r=0/);
  assert.match(await gateway.reload(limited("5/h")), /reloaded/);
  await until(async () => (await gateway.send("/")).status === 201);
  assert.match(await gateway.reload(limited("many")), /reload failed.*semel.toml:\d+.*not a rate/);
  wire.socket.write(get);
  await wire.sees(/"all";r=1;[^\r]*\r\nRateLimit-Policy: "all";q=5/);
});

test("SIGTERM lets running requests finish and takes no new ones", async (t) => {
  const go = gate();
  const { api, gateway } = await startPair(t, "", (...call) => go.then(() => created(...call)));
  const running = [gateway.send("/", { headers: { connection: "keep-alive" } }), gateway.keyed("k")];
  await until(() => api.calls.length === 2);
  gateway.run.child.kill("SIGTERM");
  await until(() => connect(gateway.port).then(({ socket }) => !socket.destroy(), Boolean));
  go.open();
  for (const reply of await Promise.all(running)) assert.equal(reply.status, 201);
  assert.equal((await gateway.run.ended).code, 0);
  await gateway.start();
  assert.ok((await gateway.keyed("k")).replayed);
});

test("a request that outlasts the drain leaves its key unknown", async (t) => {
  const { api, gateway } = await startPair(t, 'drain_timeout = "100ms"', () => {});
  const cut = gateway.keyed("k").catch(() => {});
  await until(() => api.calls.length === 1);
  await Promise.all([gateway.stop(), cut]);
  assert.equal((await gateway.json("keys", "show", "k")).state, "unknown");
});

test("a request that is still arriving when the drain is cut short is told to try again", async (t) => {
  const { gateway } = await startPair(t, 'drain_timeout = "100ms"');
  const head = "POST / HTTP/1.1\r\nHost: a\r\nIdempotency-Key: k\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n";
  const wire = await connect(gateway.port, head);
  await wire.sees(/100 Continue/);
  await gateway.stop();
  assert.match(await wire.closed, /HTTP\/1.1 503 .*Retry-After: 1.*OVERLOADED/s);
});

test("a keyed request that is claimed only after the drain is never sent", async (t) => {
  const { api, gateway } = await startPair(t, 'drain_timeout = "0s"');
  const locker = launchIn(t, ["sqlite3", "-cmd", ".timeout 5000", path.join(gateway.folder, "semel.db")]);
  locker.child.stdin.write("BEGIN IMMEDIATE; SELECT 'locked';\n");
  await until(() => locker.stdout.includes("locked"));
  const cut = times(4, (n) => gateway.keyed(`k${n}`).catch(() => {}));
  // These leave connections to the API in each thread's pool.
  for (let round = 0; round < 3; round++) await times(8, () => gateway.send("/"));
  gateway.run.child.kill("SIGTERM");
  await gateway.logged(/cutting short/);
  await gateway.command("check");
  locker.child.stdin.end("COMMIT;\n");
  await Promise.all([gateway.run.ended, cut]);
  assert.deepEqual([api.calls.length, await gateway.json("keys", "list")], [24, []]);
});

test("a stalled reader of the access log holds up no request, reload or stop", async (t) => {
  const settings = 'access_log = "stdout"\nroute = [{ match = "/lost" }]';
  const answer = (request, response) =>
    request.url === "/lost" ? request.socket.destroy() : created(request, response);
  const { gateway } = await startPair(t, settings, answer);
  const { child } = gateway.run;
  child.stdout.pause();
  t.defer(() => child.stdout.resume());
  for (let round = 0; round < 40; round++) await times(10, () => gateway.send(`/${"a".repeat(50_000)}`));
  assertProblem(await gateway.send("/lost"), 502, "UPSTREAM_FAILED");
  assert.match(await gateway.reload(settings), /reloaded/);
  for (const { status } of await times(4, () => gateway.send("/"))) assert.equal(status, 201);
  child.kill("SIGTERM");
  await until(() => child.exitCode === 0);
});

test("gateways that share an access log write a whole line for each request", async (t) => {
  const file = path.join(makeFolder(t), "access.log");
  const pairs = await times(2, () => startPair(t, `access_log = "${file}"`));
  await times(400, (n) => pairs[n % 2].gateway.send(`/${n}/${"a".repeat(n * 20)}`));
  for (const { gateway } of pairs) await gateway.stop();
  const lines = fs.readFileSync(file, "utf8").trim().split("\n");
  assert.deepEqual([lines.length, new Set(lines.map((line) => JSON.parse(line).path)).size], [400, 400]);
});

test("the access log is JSON, keeps text as text, and holds no credentials", async (t) => {
  const { gateway } = await startPair(t, 'access_log = "access.log"');
  const request = { target: '/a"\\b?token=hunter2', headers: { authorization: "Bearer hunter2" } };
  await gateway.keyed('k"1', request);
  await gateway.keyed('k"1', request);
  await gateway.stop();
  const text = fs.readFileSync(path.join(gateway.folder, "access.log"), "utf8");
  const lines = text.trim().split("\n").map(JSON.parse);
  assert.deepEqual(lines.map(({ outcome, status, path, key }) => [outcome, status, path, key]).sort(), [
    ["forwarded", 201, '/a"\\b', 'k"1'],
    ["replayed", 201, '/a"\\b', 'k"1'],
  ]);
  assert.doesNotMatch(text, /hunter2/);
});
