// A caller who tries to use up a gateway on loopback. It ends after SECONDS, and prints how its tries went.

import { randomInt, randomUUID } from "node:crypto";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

import { get, keyed, post, signature } from "../requests.mjs";

const { PORT, SECONDS, STRENGTH } = process.env;
const megabyte = 1 << 20;
const spaces = Buffer.alloc(24 * megabyte, " ");
const counts = {};

function count(name) {
  counts[name] = (counts[name] ?? 0) + 1;
}

function newIdentity() {
  const address = `2001:db8:${randomInt(65_536).toString(16)}::1`;
  return `X-Forwarded-For: ${address}\r\nX-User-Id: ${randomUUID()}\r\nX-Forwarded-User: ${randomUUID()}\r\n`;
}

const withNewKey = (target, headers = "") => keyed(target, randomUUID(), "{}", newIdentity() + headers);
const closing = "Connection: close\r\n";

// The heads of uploads. The webhook's signature is of another body, which the gateway cannot know before the end.
const keyedUpload = (length) => post("/plain", `Idempotency-Key: ${randomUUID()}\r\n${newIdentity()}`, length);
const webhookUpload = (length) => post("/hooks", signature(randomUUID(), ""), length);

function every(socket, pauseMs, step) {
  const timer = setInterval(step, pauseMs);
  socket.on("close", () => clearInterval(timer));
}

const sends = (request) => (socket) => socket.write(request());

/** Sends all but the end of a large body, and then just enough to be no silent client. */
const stalls = (head, length) => (socket) => {
  socket.write(head(length));
  socket.write(spaces.subarray(0, length - 1000));
  every(socket, 10_000, () => socket.write(" "));
};

const trickles = (start) => (socket) => {
  socket.write(start());
  every(socket, 500, () => socket.write("x"));
};

const readsSlowly = (request) => (socket) => {
  socket.write(request());
  socket.on("data", () => socket.pause());
  every(socket, 1000, () => socket.resume());
};

/** Sends a hundred requests, each after the reply to the one before. */
function floods(socket) {
  let sent = 0;
  const next = () => socket.write(withNewKey("/plain", ++sent === 100 ? closing : ""));
  socket.on("data", () => sent < 100 && setTimeout(next, 5));
  next();
}

// Each has the number of its connections, and what it does with one. Together they ask for more memory and more
// descriptors than the gateway has.
const tactics = {
  "huge reply, keyed": [4, sends(() => withNewKey("/reports", closing))],
  "huge reply, unkeyed": [4, sends(() => post("/reports", closing, 0))],
  "slow read, keyed": [40, readsSlowly(() => withNewKey("/reports"))],
  "slow read, unkeyed": [40, readsSlowly(() => get("/reports"))],
  "stalled upload, keyed": [30, stalls(keyedUpload, 9 * megabyte)],
  "stalled upload, webhook": [12, stalls(webhookUpload, 24 * megabyte)],
  "trickling upload, keyed": [100, trickles(() => keyedUpload(megabyte))],
  "trickling upload, webhook": [100, trickles(() => webhookUpload(megabyte))],
  "trickling head": [100, trickles(() => "POST /plain HTTP/1.1\r\nX-Endless: ")],
  "idle from the start": [600, () => {}],
  "idle after a request": [600, sends(() => get("/plain"))],
  "new identities": [24, floods],
};

/** Does it on one connection after another. Every second one has the well-behaved callers' address. */
async function persist(name, act, index) {
  const localAddress = index % 2 === 0 ? "127.0.0.1" : `127.0.0.${2 + (index % 7)}`;
  // The starts are spread, so that the large ones are under way before the descriptors run out.
  await sleep(Math.random() * (name.startsWith("idle") ? 2000 : 500));
  for (;;) {
    const socket = net.connect({ port: Number(PORT), host: "127.0.0.1", localAddress });
    socket.on("error", () => {});
    socket.once("connect", () => {
      count(`${name}: connected`);
      act(socket);
    });
    socket.on("data", (data) => {
      const status = /^HTTP\/1\.1 (\d+)/.exec(data.latin1Slice(0, Math.min(12, data.length)))?.[1];
      if (status) count(`${name}: ${status}`);
    });
    await new Promise((resolve) => socket.on("close", resolve));
    await sleep(name === "new identities" ? 20 : 500 + Math.random() * 1000);
  }
}

for (const [name, [connections, act]] of Object.entries(tactics))
  for (let index = 0; index < connections * Number(STRENGTH); index++) persist(name, act, index);
await sleep(Number(SECONDS) * 1000);
process.stdout.write(JSON.stringify(counts), () => process.exit(0));
