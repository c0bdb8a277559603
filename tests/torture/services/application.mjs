// The application behind the gateways. It never looks for duplicates of a request: every run leaves an effect.

import { randomBytes, randomUUID } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { callerMarks } from "../requests.mjs";
import { upstreamTimeoutMs } from "../settings.mjs";
import { database, random, serve } from "./service.mjs";

// A line is written before its reply, so it outlasts kill -9. The newline comes first, to end any line cut short.
const journal = fs.openSync(path.join(process.env.FOLDER, "journal"), "a");
const record = (...fields) => fs.writeSync(journal, `\n${fields.join(" ")} .`);

const newEffect = () => randomUUID().slice(-12);
const receipt = (status, id, effect) => ({ status, body: `"${effect}"`, headers: { location: `/${id}` } });

const misbehaves = (chance) => !process.env.FAULTLESS && random() < chance;

/** Outlasts both the lease and the gateway's patience. */
const maybeStall = (chance) => misbehaves(chance) && sleep(upstreamTimeoutMs * (1.1 + random() / 2));

async function pay(request, text) {
  const [{ id }, effect] = [JSON.parse(text), newEffect()];
  record("payment", id, effect);
  await maybeStall(0.0005);
  return receipt(201, id, effect);
}

async function placeOrder(client, id, attempt) {
  const one = async (text, ...values) => (await client.query({ text, values, rowMode: "array" })).rows[0]?.[0];
  // Orders with nearby ids compete for an item, and most items sell out.
  const sku = String(Math.floor(id / 300) % Number(process.env.ITEMS));
  const [effect, quantity, lane, holds] = [newEffect(), 1 + (id % 3), id % 32, random() < 0.3];

  // The hold commits by itself, so an attempt that fails leaves it to expire.
  if (holds) await one("SELECT semel.stock_hold($1, $2, '150ms')", effect, JSON.stringify([{ sku, quantity }]));
  await maybeStall(0.02);
  await one("BEGIN");
  const taken = holds
    ? (await one("SELECT semel.stock_confirm($1)", effect)) === "confirmed"
    : await one("SELECT semel.stock_take($1, $2)", sku, quantity);
  // The lane's row is locked until the commit, so places are in the order of the commits.
  const place = await one("UPDATE lanes SET last = last + 1 WHERE lane = $1 RETURNING last", lane);
  await one("INSERT INTO orders VALUES ($1, $2, $3, $4, $5, $6)", id, effect, sku, taken ? quantity : 0, lane, place);
  const message = JSON.stringify({ effect, lane, place });
  await one("SELECT semel.outbox_put('warehouse', $1::text, ordering_key => $2)", message, lane);
  const reply = receipt(taken ? 201 : 200, id, effect);
  await one(
    "SELECT semel.commit_attempt($1, $2, $3::text, headers => $4)",
    attempt,
    reply.status,
    reply.body,
    reply.headers,
  );
  await maybeStall(0.002);
  await one("COMMIT");
  return reply;
}

async function order(request, text) {
  const client = await database.connect();
  try {
    const reply = await placeOrder(client, JSON.parse(text).id, request.headers["semel-attempt"]);
    client.release();
    return reply;
  } catch (error) {
    client.release(error);
    throw error;
  }
}

async function acceptEvent(request, text) {
  if (misbehaves(0.02)) return { status: 500 };
  const id = request.headers["semel-event-id"];
  const padding = text.length - text.trimEnd().length;
  if (!database) record("event", id, padding ? `${text.trimEnd()}+${padding}` : text);
  else await database.query("INSERT INTO events SELECT $1, $2 WHERE semel.inbox_accept('hooks', $1)", [id, text]);
  return { status: 200 };
}

/** The query is the time at which the client sent it, and a serial number. */
async function admit(request) {
  record("admitted", request.url.split("?")[1], Date.now());
  return { status: 200 };
}

/** The reply is the caller's name. */
async function showProfile({ rawHeaders }) {
  const lines = rawHeaders.map((name, index) => `${name}: ${rawHeaders[index + 1]}`);
  for (const mark of callerMarks) {
    const line = lines.find((each) => each.startsWith(mark));
    if (line) return { status: 201, body: line.slice(mark.length) };
  }
  return { status: 201, body: "nobody" };
}

// Random, so that no ledger can compress it.
const hugeReport = randomBytes(9 << 20);

const routes = {
  "/payments": pay,
  "/orders": order,
  "/hooks": acceptEvent,
  "/limited": admit,
  "/profiles": showProfile,
  "/plain": async () => ({ status: 200, body: "plain" }),
  "/reports": async () => ({ status: 200, body: hugeReport }),
};
serve((request, text) => routes[request.url.split("?")[0]](request, text));
