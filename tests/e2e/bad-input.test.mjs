import assert from "node:assert/strict";

import { test, times } from "./support/basics.mjs";
import { assertProblem, connect, exchange } from "./support/client.mjs";
import { startPair } from "./support/semel.mjs";

const post = (fields, body = "") =>
  `POST / HTTP/1.1\r\nHost: a\r\n${fields.map((f) => `${f}\r\n`).join("")}\r\n${body}`;
const chunked = "Transfer-Encoding: chunked";

const refused = {
  "a length and chunks": [400, post(["Content-Length: 5", chunked], "0\r\n\r\n")],
  "chunks and a length": [400, post([chunked, "Content-Length: 5"], "0\r\n\r\n")],
  "two lengths": [400, post(["Content-Length: 1", "Content-Length: 2"], "ab")],
  "a signed length": [400, post(["Content-Length: +1"], "a")],
  "a length that overflows": [400, post(["Content-Length: 99999999999999999999"])],
  "chunks twice": [400, post([chunked, chunked], "0\r\n\r\n")],
  "another coding": [501, post(["Transfer-Encoding: gzip, chunked"], "0\r\n\r\n")],
  "chunks in HTTP/1.0": [400, post([chunked], "0\r\n\r\n").replace("1.1", "1.0")],
  "a bad chunk size": [400, post([chunked], "zz\r\n")],
  "a chunk size that overflows": [400, post([chunked], "fffffffffffffffff\r\n")],
  "a chunk longer than its size": [400, post([chunked], "1\r\nabc\r\n0\r\n\r\n")],
  "a bare line feed in a chunk's line": [400, post([chunked], "1;a\nb\r\nc\r\n0\r\n\r\n")],
  "a space before the colon": [400, post(["Content-Length : 0"])],
  "a folded header": [400, post(["A: b", " c"])],
  "a bare line feed": [400, post(["A: b\nContent-Length: 1"], "a")],
  "a NUL in a header": [400, post(["A: b\0c"])],
  "no host": [400, "GET / HTTP/1.1\r\n\r\n"],
  "two hosts": [400, post(["Host: b"])],
  "a target that is no path": [400, "GET a HTTP/1.1\r\nHost: a\r\n\r\n"],
  "HTTP/2": [400, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"],
  "TLS on a plain port": [400, "\x16\x03\x01\x02\x00\x01\x00"],
  CONNECT: [501, "CONNECT a:443 HTTP/1.1\r\nHost: a\r\n\r\n"],
  "a huge header": [431, post([`A: ${"b".repeat(70_000)}`])],
  "too many headers": [431, post(Array(300).fill("A: b"))],
};

test("malformed or ambiguous HTTP is refused, and nothing behind it is forwarded", async (t) => {
  const { api, gateway } = await startPair(t);
  for (const [name, [status, text]] of Object.entries(refused)) {
    const received = await exchange(gateway.port, `${text}GET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n`);
    assert.deepEqual(received.match(/HTTP\/1.1 \d+ /g), [`HTTP/1.1 ${status} `], name);
    assert.match(received, /"code":"[A-Z_]+"/, name);
  }
  assert.equal(api.calls.length, 0);
  assert.equal((await gateway.send("/", { headers: { large: "b".repeat(60_000) } })).status, 201);
});

test("slow clients are told so and cut off", async (t) => {
  const { api, gateway } = await startPair(t, 'client_timeout = "300ms"');
  const dripping = await connect(gateway.port, "GET / HTTP/1.1\r\nA: ");
  const drip = setInterval(() => dripping.socket.write("b"), 20);
  t.defer(() => clearInterval(drip));
  const stalled = [post(["Content-Length: 9"], "a"), post(["Content-Length: 9", "Idempotency-Key: k"], "a")];
  for (const received of await Promise.all([dripping.closed, ...stalled.map((text) => exchange(gateway.port, text))])) {
    assert.match(received, /^HTTP\/1.1 408 .*REQUEST_TIMEOUT/s);
  }
  assert.equal(await exchange(gateway.port, ""), "");
  assert.equal(api.calls.length, 0);
});

test("a keyed body that is too large or too deep is refused, and its key stays free", async (t) => {
  const { api, gateway } = await startPair(t, 'idempotency.max_request_size = "100KB"');
  const body = "x".repeat(200_000);
  assertProblem(await gateway.keyed("k", { body }), 413, "REQUEST_TOO_LARGE");
  assertProblem(
    await gateway.keyed("k", { body, headers: { "transfer-encoding": "chunked" } }),
    413,
    "REQUEST_TOO_LARGE",
  );
  assertProblem(await gateway.keyed("k", { body: "[".repeat(100_000) }), 400, "REQUEST_TOO_DEEP");
  assert.equal((await gateway.keyed("k", { body: "[".repeat(256) + "]".repeat(256) })).status, 201);
  assert.equal(api.calls.length, 1);
});

test("keyed bodies held at once are bounded, and small requests still pass", async (t) => {
  const { gateway } = await startPair(t, 'max_buffered = "10MB"');
  const partial = (i) => post(["Content-Length: 9000000", `Idempotency-Key: ${i}`], "x".repeat(8_000_000));
  const wires = await times(2, (i) => connect(gateway.port, partial(i)));
  t.defer(() => wires.forEach(({ socket }) => socket.destroy()));
  assert.match(await Promise.race(wires.map(({ closed }) => closed)), /^HTTP\/1.1 503 .*OVERLOADED/s);
  assert.equal((await gateway.keyed("small")).status, 201);
});

test("connections past the limit are told so", async (t) => {
  const { gateway } = await startPair(t, "max_connections = 2");
  const wires = await times(2, () => connect(gateway.port, "GET / HTTP/1.1\r\nHost: a\r\n\r\n"));
  for (const wire of wires) await wire.sees(/ 201 /);
  assertProblem(await gateway.send("/"), 503, "OVERLOADED");
});
