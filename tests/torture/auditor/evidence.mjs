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

// These say nothing about the key. A refused signature is judged apart, by its time.
const evasions = ["NO_REPLY", "LEDGER_UNAVAILABLE", "OVERLOADED", "SIGNATURE_INVALID"];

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
  else if (!replayed && !evasions.includes(outcome)) key.notReplayed = outcome;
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
    // A hold that was made while the clock was ahead lasts for as long as it was ahead.
    supplies: await rows(`SELECT *, semel.stock_available(sku)::integer AS available,
      (SELECT coalesce(sum(quantity), 0)::integer FROM semel.holds h
       WHERE h.sku = s.sku COLLATE "C" AND counted AND expires_at > now() + interval '24h') AS held
      FROM public.supplies s`),
  };
  await client.end();
  return tables;
}

async function readHistory(folder) {
  const keys = new Map();
  const history = { faults: [], staleSignatures: [], lookalikes: [], losses: [], tries: new Map(), deaths: [] };
  const span = (from, to) => ({ from: Number(from), to: Number(to) });
  const readers = {
    limit: (count, windowMs) => (history.limit = { count: Number(count), windowMs: Number(windowMs) }),
    hostile: () => (history.isHostile = true),
    forgot: (from, to) => history.losses.push(span(from, to)),
    stale: (from, to) => history.staleSignatures.push(span(from, to)),
    fault: (from, to, target, ...name) => history.faults.push({ ...span(from, to), name: name.join(" ") }),
    lookalike: (id, header, caller, outcome, named) => history.lookalikes.push({ id, header, caller, outcome, named }),
    try: (group, outcome, ms) => addTo(history.tries, group, { outcome, ms: Number(ms) }),
    died: (cause) => history.deaths.push(cause),
  };
  await eachLine(path.join(folder, "history"), (fields) => {
    const [word, ...rest] = fields;
    if (word in readers) readers[word](...rest);
    else addAnswer(keys, fields);
  });
  return { ...history, keys: [...keys.values()] };
}

/** `semel` and its `flags` are the command that runs Semel where the ledger can be seen. */
export async function readEvidence(folder, ledger, semel, ...flags) {
  const history = await readHistory(folder);
  const [effects, events, admitted, admissions] = [new Map(), new Map(), new Set(), []];
  await eachLine(path.join(folder, "journal"), ([word, first, second, end]) => {
    if (end !== ".") return;
    if (word === "payment") addTo(effects, first, second);
    else if (word === "event") addTo(events, first, second);
    // A gateway may send a GET again when a pooled connection breaks, which is still one admission.
    else if (!admitted.has(first)) {
      admitted.add(first);
      admissions.push({ from: parseInt(first), to: Number(second) });
    }
  });

  const tables = ledger.startsWith("postgres") ? await readTables(ledger) : undefined;
  if (tables) fs.writeFileSync(path.join(folder, "tables.json"), JSON.stringify(tables));
  for (const { id, effect } of tables?.orders ?? []) addTo(effects, String(id), effect);
  for (const { id, body } of tables?.events ?? []) addTo(events, id, body);

  const list = (kind, state) =>
    JSON.parse(execFileSync(semel, [...flags, kind, "list", "--state", state, "--json", "--ledger", ledger]));
  const left = {
    "pending messages": list("outbox", "pending"),
    "dead letters": list("outbox", "dead"),
    "running keys": list("keys", "running"),
  };
  return { ...history, effects, events, admissions, tables, left };
}
