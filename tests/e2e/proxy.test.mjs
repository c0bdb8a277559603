import assert from "node:assert/strict";
import crypto from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { WebSocket, WebSocketServer } from "ws";

import { listen, startApi, startRawApi } from "./support/api.mjs";
import { freePort, gate, sanitized, test, times, until } from "./support/basics.mjs";
import { assertProblem, connect, exchange, open } from "./support/client.mjs";
import { startGateway, startPair } from "./support/semel.mjs";

const echo = (request, response) => response.end(request.body);

test("a request and its reply pass unchanged", async (t) => {
  const { api, gateway } = await startPair(t, "", (request, response) => {
    response.writeHead(418, "Short And Stout", { "set-cookie": ["a=1", "b=2"] }).end(request.body);
  });
  const body = crypto.randomBytes(3_000_000);
  const reply = await gateway.send("/a//B/%6c?x=1&x=%20", { method: "PUT", body, headers: { host: "shop.example" } });
  assert.deepEqual([reply.status, reply.headers["set-cookie"]], [418, ["a=1", "b=2"]]);
  assert.ok(reply.bytes.equals(body));
  const [{ method, url, headers }] = api.calls;
  assert.deepEqual([method, url, headers.host], ["PUT", "/a//B/%6c?x=1&x=%20", "shop.example"]);
});

test("pipelined requests are answered in order, over one pooled connection", async (t) => {
  const { api, gateway } = await startPair(t, "", (request, response) => response.end(`<${request.url}>`));
  const requests = Array.from({ length: 300 }, (_, i) => `GET /${i} HTTP/1.1\r\nHost: a\r\n\r\n`).join("");
  const received = await exchange(gateway.port, `${requests}GET /300 HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n`);
  assert.deepEqual(
    received.match(/<.*?>/g),
    Array.from({ length: 301 }, (_, i) => `</${i}>`),
  );
  assert.equal(api.sockets.size, 1);
});

test("a chunked body that arrives byte by byte is whole", async (t) => {
  const { gateway } = await startPair(t, "", echo);
  const wire = await connect(gateway.port);
  wire.socket.setNoDelay();
  const head = "POST / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n";
  for (const byte of `${head}3;x=y\r\nabc\r\n2\r\nde\r\n0\r\nTrailer: 1\r\n\r\n`) {
    wire.socket.write(byte);
    await sleep(1);
  }
  assert.match(await wire.closed, /^HTTP\/1.1 200 .*\r\n\r\nabcde$/s);
});

test("100-continue invites the body, unless the request is refused", async (t) => {
  const { gateway } = await startPair(t, 'limits = ["one"]\nlimit.one.rate = "1/h"', echo);
  const head = "POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n";
  const wire = await connect(gateway.port, head);
  await wire.sees(/^HTTP\/1.1 100 Continue\r\n\r\n$/);
  wire.socket.write("hello");
  await wire.sees(/HTTP\/1.1 200 .*hello$/s);
  assert.match(await exchange(gateway.port, head), /^HTTP\/1.1 429 /);
});

test("HEAD, 204 and 304 have no body and leave the connection usable", async (t) => {
  const api = await startRawApi(t, (socket, request) => {
    const status = /^\w+ \/(\d+)/.exec(request)[1];
    socket.write(`HTTP/1.1 ${status} X\r\nContent-Length: 4\r\n\r\n${request.startsWith("GET /200") ? "last" : ""}`);
  });
  const gateway = await startGateway(t, "", { upstream: api.url });
  const lines = ["HEAD /200 HTTP/1.1", "GET /204 HTTP/1.1", "GET /304 HTTP/1.1", "GET /200 HTTP/1.0"];
  assert.deepEqual(
    (await exchange(gateway.port, lines.map((l) => `${l}\r\nHost: a\r\n\r\n`).join(""))).split("\r\n\r\n"),
    [
      "HTTP/1.1 200 X\r\nContent-Length: 4",
      "HTTP/1.1 204 X",
      "HTTP/1.1 304 X\r\nContent-Length: 4",
      "HTTP/1.1 200 X\r\nConnection: close\r\nContent-Length: 4",
      "last",
    ],
  );
});

test("hop-by-hop, forwarding and Semel headers from a client stop at the gateway", async (t) => {
  const { api, gateway } = await startPair(t);
  const dropped = ["X-Private", "Keep-Alive", "TE", "Upgrade", "Forwarded", "X_Forwarded_For", "Semel-Attempt"];
  const headers = Object.fromEntries([...dropped, "X-Forwarded-For", "X-Forwarded-Proto"].map((name) => [name, "x"]));
  await gateway.send("/", { headers: { ...headers, connection: "X-Private", host: "shop.example", accept: "*/*" } });
  assert.deepEqual(api.calls[0].headers, {
    host: "shop.example",
    accept: "*/*",
    "x-forwarded-for": "127.0.0.1",
    "x-forwarded-proto": "http",
    "x-forwarded-host": "shop.example",
  });
});

test("a trusted proxy's forwarding headers go on", async (t) => {
  const { api, gateway } = await startPair(t, 'trusted_proxies = ["127.0.0.0/8"]');
  await gateway.send("/", { headers: { "x-forwarded-for": "203.0.113.9", "x-forwarded-proto": "https" } });
  const { headers } = api.calls[0];
  assert.deepEqual([headers["x-forwarded-for"], headers["x-forwarded-proto"]], ["203.0.113.9, 127.0.0.1", "https"]);
});

test("a route has its own upstream, prefix and headers", async (t) => {
  const other = await startApi(t);
  const route = `match = "/v2/{rest...}", strip_prefix = "/v2", upstream = "${other.url}/base", upstream_host = "upstream"`;
  const gateway = await startGateway(t, `route = [{ ${route}, set_headers = { X-Edge = "1" } }]`);
  await gateway.send("/v2/a%20b?q", { headers: { "x-edge": "0", host: "shop.example" } });
  const [{ url, headers }] = other.calls;
  assert.deepEqual([url, headers.host, headers["x-edge"]], ["/base/a%20b?q", `127.0.0.1:${other.port}`, "1"]);
  assertProblem(await gateway.send("/v1"), 404, "ROUTE_NOT_FOUND");
  assertProblem(await gateway.send("/v2/..%2fsecret"), 400, "PATH_AMBIGUOUS");
});

test("each event of a stream is passed on before the next exists", async (t) => {
  const streaming = gate();
  const { gateway } = await startPair(t, "", (request, response) => {
    response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
    streaming.open(response);
  });
  const reply = await open(`${gateway.url}/`);
  for (const event of ["data: 1\n\n", "data: 2\n\n"]) {
    (await streaming).write(event);
    assert.equal(String((await once(reply, "data"))[0]), event);
  }
  reply.destroy();
  await once(await streaming, "close");
});

test("a stalled reader holds up the writer, and memory stays flat, in both directions", async (t) => {
  const piece = Buffer.alloc(1 << 20);
  let written = 0;
  function* pieces() {
    for (; written < 400; written++) yield piece;
  }
  const api = await listen(
    t,
    http.createServer((request, response) => request.pipe(response)),
  );
  const gateway = await startGateway(t, "", { upstream: api.url });
  const before = gateway.residentMegabytes();
  const request = http.request(gateway.url, { method: "POST", headers: { connection: "keep-alive" }, agent: false });
  const upload = pipeline(Readable.from(pieces(), { highWaterMark: 1 }), request);
  const [reply] = await once(request, "response");
  // Other requests measure the wait, so a machine that is merely busy does not look like a stall.
  for (let seen = -1; seen !== written;) {
    seen = written;
    for (let round = 0; round < 50; round++) await times(4, () => gateway.send("/"));
  }
  assert.ok(written < 200, `${written} MB were taken`);

  let received = 0;
  let most = gateway.residentMegabytes();
  for await (const data of reply) {
    received += data.length;
    most = Math.max(most, gateway.residentMegabytes());
  }
  await upload;
  assert.equal(received, 400 << 20);
  // A sanitizer keeps freed memory, so there only the count above shows that nothing piles up.
  if (!sanitized) assert.ok(most - before < 16, `grew by ${most - before} MB`);
});

test("a WebSocket carries messages both ways, and its close", async (t) => {
  const api = await listen(t, http.createServer());
  new WebSocketServer({ server: api.server }).on("connection", (peer) => {
    peer.on("message", (data) => (data.length > 0 ? peer.send(data) : peer.close(4000)));
  });
  const gateway = await startGateway(t, "", { upstream: api.url });
  const socket = new WebSocket(gateway.url.replace("http", "ws"));
  await once(socket, "open");
  for (const size of [1, 5_000_000, 100]) {
    const message = crypto.randomBytes(size);
    socket.send(message);
    assert.ok(message.equals((await once(socket, "message"))[0]));
  }
  socket.send("");
  assert.equal((await once(socket, "close"))[0], 4000);
});

test("many connections over several threads each get their own replies", async (t) => {
  const { gateway } = await startPair(t, "", echo);
  const agent = new http.Agent({ keepAlive: true });
  t.defer(() => agent.destroy());
  await times(40, async (client) => {
    for (let round = 0; round < 25; round++) {
      const body = `${client}:${round};`.repeat(round * 100);
      assert.equal((await gateway.send("/", { method: "POST", body, agent })).text, body);
    }
  });
});

test("an upstream that is down, silent or garbled gets its own code", async (t) => {
  const api = await startRawApi(
    t,
    (socket, request) => request.includes("/garbled") && socket.write("SSH-2.0\r\n\r\n"),
  );
  const down = `{ match = "/down", upstream = "http://127.0.0.1:${await freePort()}" }`;
  const gateway = await startGateway(t, `route = [${down}, { match = "/silent", upstream_timeout = "200ms" }]`, {
    upstream: api.url,
  });
  assertProblem(await gateway.send("/down"), 502, "UPSTREAM_UNREACHABLE");
  const began = performance.now();
  assertProblem(await gateway.send("/silent"), 504, "UPSTREAM_TIMEOUT");
  const waited = performance.now() - began;
  assert.ok(waited > 190 && waited < 10_000, `timed out after ${waited} ms`);
  assertProblem(await gateway.send("/garbled"), 502, "UPSTREAM_FAILED");
});

test("a reply that is cut short never looks whole, and one that ends by closing does", async (t) => {
  const framing = { length: "Content-Length: 9\r\n", chunks: "Transfer-Encoding: chunked\r\n", closing: "" };
  const api = await startRawApi(t, (socket, request) => {
    socket.end(`HTTP/1.1 200 OK\r\n${framing[/\/(\w+)/.exec(request)[1]]}\r\n1\r\na\r\n`);
  });
  const gateway = await startGateway(t, "", { upstream: api.url });
  await assert.rejects(gateway.send("/length"));
  await assert.rejects(gateway.send("/chunks"));
  assert.equal((await gateway.send("/closing")).text, "1\r\na\r\n");
});

test("when a pooled connection dies unanswered, a GET goes again and a POST does not", async (t) => {
  const answerOnce = (request, response) => {
    request.pooled = request.socket.used === true;
    request.socket.used = true;
    if (request.pooled) request.socket.destroy();
    else response.end();
  };
  const lines = ["GET /", "GET /", "POST /"].map((line) => `${line} HTTP/1.1\r\nHost: a\r\n\r\n`);
  // A POST takes only a connection that was used just now, so a busy machine may need another try.
  const { calls, statuses } = await until(async () => {
    const { api, gateway } = await startPair(t, "", answerOnce);
    const wire = await connect(gateway.port, lines.join(""));
    const statuses = () => wire.received.match(/(?<=HTTP\/1.1 )\d{3}/g);
    await until(() => statuses()?.length === 3);
    const post = api.calls.find(({ method }) => method === "POST");
    return post.pooled && { calls: api.calls, statuses: statuses() };
  });
  assert.deepEqual(statuses, ["200", "200", "502"]);
  assert.deepEqual(
    calls.map(({ method, pooled }) => `${method} ${pooled ? "pooled" : "new"}`),
    ["GET new", "GET pooled", "GET new", "POST pooled"],
  );
});

test("the time-out starts with the request, however long its connection was idle", async (t) => {
  const { api, gateway } = await startPair(t, 'upstream_timeout = "400ms"');
  const wire = await connect(gateway.port, "GET / HTTP/1.1\r\nHost: a\r\n\r\n");
  t.defer(() => wire.socket.destroy());
  await wire.sees(/"call":1/);
  await sleep(450);
  wire.socket.write("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
  await wire.sees(/"call":2|UPSTREAM_TIMEOUT/);
  assert.match(wire.received, /"call":2/);
  assert.equal(api.sockets.size, 1);
});

test("an encoded slash stays in its segment where the upstream is said to read it so", async (t) => {
  const routes = 'route = [{ match = "/projects/{id}/issues" }, { match = "/{rest...}" }]';
  const { api, gateway } = await startPair(t, routes);
  const target = "/projects/group%2Fname/issues";
  assertProblem(await gateway.send(target), 400, "PATH_AMBIGUOUS");
  await gateway.reload(`encoded_slashes = "literal"\n${routes}`);
  assert.equal((await gateway.send(target)).status, 201);
  assert.equal(api.calls[0].url, target);
});

test("long replies stay whole and apart, also for clients that pause or leave", async (t) => {
  const bodies = Array.from({ length: 4 }, (_, n) => crypto.randomBytes(3_000_000 + n));
  const api = await startApi(t, (request, response) => response.end(bodies[request.url.slice(1) % bodies.length]));
  const gateway = await startGateway(t, "", { upstream: api.url });
  const agent = new http.Agent({ keepAlive: true, maxSockets: 6 });
  t.defer(() => agent.destroy());
  await times(24, async (n) => {
    const pieces = [];
    for await (const piece of await open(`${gateway.url}/${n}`, { agent })) {
      if (pieces.push(piece) % 8 !== 0) continue;
      if (n % 3 === 0) return;
      if (n % 3 === 1) await sleep(2);
    }
    assert.ok(Buffer.concat(pieces).equals(bodies[n % bodies.length]));
  });
});

test("a client that stops reading a long reply is the one that times out", async (t) => {
  const settings = 'client_timeout = "300ms"\naccess_log = "stdout"';
  const { gateway } = await startPair(t, settings, (request, response) => response.end(Buffer.alloc(32 << 20)));
  const stalled = await open(`${gateway.url}/`);
  t.defer(() => stalled.on("error", () => {}).destroy());
  await until(() => gateway.run.stdout.includes("outcome"));
  assert.match(gateway.run.stdout, /"outcome":"REQUEST_TIMEOUT"/);
});

test("an upload does not time out while its upstream is not reading", async (t) => {
  const slow = http.createServer(async (request, response) => {
    await sleep(2500);
    request.resume().on("end", () => response.end("taken"));
  });
  const gateway = await startGateway(t, 'client_timeout = "2s"', { upstream: (await listen(t, slow)).url });
  const reply = await gateway.send("/", { method: "PUT", body: Buffer.alloc(32 << 20) });
  assert.equal(reply.text, "taken");
});

test("a WebSocket ends at once when its last bytes come together with the close", async (t) => {
  const upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
  let heard = "";
  const api = await startRawApi(t, (socket, text) => {
    if (text.startsWith("GET")) socket.write(`HTTP/1.1 101 Switching Protocols\r\n${upgrade}`);
    else heard += text;
  });
  const gateway = await startGateway(t, 'upstream_timeout = "10min"', { upstream: api.url });
  const wire = await connect(gateway.port);
  wire.socket.end(`GET / HTTP/1.1\r\nHost: a\r\n${upgrade}last words`);
  await until(() => heard === "last words" && wire.socket.destroyed);
});
