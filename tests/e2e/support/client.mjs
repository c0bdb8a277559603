import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import { buffer } from "node:stream/consumers";

import { until } from "./basics.mjs";

/** Sends a request, with the path exactly as written, and gives the reply as soon as its head is there. */
export async function open(url, { body, ...options } = {}) {
  const [, origin, path] = /^(\w+:\/\/[^/]+)(.*)$/.exec(url);
  const request = (url.startsWith("https") ? https : http).request(origin, { path, agent: false, ...options });
  const [response] = await once(request.on("error", () => {}).end(body), "response");
  return response;
}

export async function send(url, options) {
  const response = await open(url, options);
  const bytes = await buffer(response);
  const { statusCode: status, headers } = response;
  const text = bytes.toString();
  const json = /json/.test(headers["content-type"]) && text ? JSON.parse(text) : undefined;
  return { status, headers, bytes, text, json, code: json?.code, replayed: headers["idempotent-replayed"] === "true" };
}

export function assertProblem(reply, status, code) {
  assert.deepEqual([reply.status, reply.code], [status, code], reply.text);
  assert.equal(reply.headers["content-type"], "application/problem+json");
  assert.ok(reply.json.detail);
}

export function assertDoNotRetry({ headers }) {
  assert.deepEqual([headers["stripe-should-retry"], headers["x-should-retry"]], ["false", "false"]);
}

/** A connection for bytes that no HTTP client would send. */
export async function connect(port, first = "") {
  const socket = net.connect(port, "127.0.0.1");
  await once(socket, "connect");
  const wire = { socket, received: "", sees: (pattern) => until(() => pattern.test(wire.received)) };
  wire.closed = new Promise((resolve) => socket.on("close", () => resolve(wire.received)));
  socket.on("data", (data) => (wire.received += data.toString("latin1"))).on("error", () => {});
  socket.write(first, "latin1");
  return wire;
}

/** All that comes back before the other side closes. */
export const exchange = async (port, text) => (await connect(port, text)).closed;
