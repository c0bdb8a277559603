// Reads the clients' history, the application's journal and tables, and what the ledger has left to do.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import readline from "node:readline";
import pg from "pg";

function eachLine(file, take) {
  const lines = readline.createInterface({ input: fs.createReadStream(file) });
  return once(
    lines.on("line", (line) => take(line.split(" "))),
    "close",
  );
}

function addTo(map, key, value) {
  if (!map.has(key)) map.set(key, []);
  map.get(key).push(value);
}

/** Folds one answer into what is known of its key. */
function addAnswer(keys, [phase, kind, id, outcome, ...rest]) {
  if (!keys.has(id)) keys.set(id, { id, kind, receipts: [], fresh: 0 });
  const key = keys.get(id);
  const [, status, replayed] = /^(2\d\d)(r?)$/.exec(outcome) ?? [];
  if (status) {
    const receipt = [status, ...rest].join(" ");
    if (!key.receipts.includes(receipt)) key.receipts.push(receipt);
    if (!replayed) key.fresh++;
  }
  if (outcome === "IDEMPOTENT_OUTCOME_UNKNOWN") key.unknown = true;
  if (phase === "first") key.lastOutcome = outcome;
  else if (!replayed && outcome !== "NO_REPLY" && outcome !== "LEDGER_UNAVAILABLE") key.notReplayed = outcome;
  if (phase === "last" && replayed) key.replayedAtEnd = true;
}

async function readTables(url) {
  const client = new pg.Client(url);
  await client.connect();
  const rows = async (text) => (await client.query(text)).rows;
  const tables = {
    orders: await rows("SELECT * FROM public.orders"),
    events: await rows("SELECT * FROM public.events"),
    deliveries: await rows("SELECT * FROM public.deliveries ORDER BY arrival"),
    supplies: await rows("SELECT *, semel.stock_available(sku)::integer AS available FROM public.supplies"),
  };
  await client.end();
  return tables;
}

export async function readEvidence(folder, ledger, semel) {
  const [keys, effects, events, admitted] = [new Map(), new Map(), new Map(), new Set()];
  const limit = { admissions: [], losses: [] };

  await eachLine(path.join(folder, "history"), (fields) => {
    const [word, first, second] = fields;
    if (word === "limit") Object.assign(limit, { count: Number(first), windowMs: Number(second) });
    else if (word === "forgot") limit.losses.push({ from: Number(first), to: Number(second) });
    else if (word !== "fault") addAnswer(keys, fields);
  });
  await eachLine(path.join(folder, "journal"), ([word, first, second, end]) => {
    if (end !== ".") return;
    if (word === "payment") addTo(effects, first, second);
    else if (word === "event") addTo(events, first, second);
    // A gateway may send a GET again when a pooled connection breaks, which is still one admission.
    else if (!admitted.has(first)) {
      admitted.add(first);
      limit.admissions.push({ from: parseInt(first), to: Number(second) });
    }
  });

  const tables = ledger.startsWith("postgres") ? await readTables(ledger) : undefined;
  if (tables) fs.writeFileSync(path.join(folder, "tables.json"), JSON.stringify(tables));
  for (const { id, effect } of tables?.orders ?? []) addTo(effects, String(id), effect);
  for (const { id, body } of tables?.events ?? []) addTo(events, id, body);

  const list = (kind, state) =>
    JSON.parse(execFileSync(semel, [kind, "list", "--state", state, "--json", "--ledger", ledger]));
  const left = {
    "pending messages": list("outbox", "pending"),
    "dead letters": list("outbox", "dead"),
    "running keys": list("keys", "running"),
  };
  return { keys: [...keys.values()], effects, events, limit, tables, left };
}
