// The fault campaign: see docs/torture.md.

import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

import { makeScope, seeded, until } from "../e2e/support/basics.mjs";
import { program } from "../e2e/support/semel.mjs";
import { Clients } from "./clients.mjs";
import { injectFaults } from "./faults.mjs";
import { History } from "./history.mjs";
import { childrenOf, signal } from "./processes.mjs";
import { watchResources } from "./resources.mjs";
import { startShared, startSingle } from "./setups.mjs";

const drainMs = 60_000;

function readOptions() {
  try {
    const { values } = parseArgs({ options: { seed: { type: "string" }, seconds: { type: "string" } } });
    const { seed = randomInt(1e9), seconds = 60 } = values;
    if (/^\d{1,9}$/.test(seed) && /^[1-9]\d{0,4}$/.test(seconds)) return { seed: +seed, seconds: +seconds };
  } catch (error) {
    console.error(error.message);
  }
  console.error("./dev torture [--seed N] [--seconds N], each a whole number");
  process.exit(2);
}

const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);

function printCounts(title, counts) {
  console.log(`${title}: ${sum(counts)}`);
  for (const name of Object.keys(counts).sort()) console.log(`${String(counts[name]).padStart(10)}  ${name}`);
}

/** Only waits: the auditor judges what is left. */
async function awaitDrain([gateway]) {
  const none = async (kind, state) => (await gateway.json(kind, "list", "--state", state)).length === 0;
  const drained = async () => (await none("outbox", "pending")) && (await none("keys", "running"));
  await until(() => sleep(200).then(drained), drainMs).catch((error) => console.error(error.message));
}

async function audit(folder, ledger) {
  const auditor = fileURLToPath(new URL("auditor/main.mjs", import.meta.url));
  const [code] = await once(spawn(process.execPath, [auditor, folder, ledger, program], { stdio: "inherit" }), "exit");
  return code === 0;
}

async function torture(scope, start, { folder, seed, seconds }) {
  const history = new History(scope, folder);
  const setup = await start(scope, { folder, seed, seconds, history });
  const clients = new Clients(scope, setup, history, seeded(seed + 1));
  const resources = watchResources(scope, setup);
  clients.start();
  const faults = await injectFaults({ ...setup, clients, history }, seeded(seed), seconds, interruption.signal);
  interruption.signal.throwIfAborted();
  await clients.finish(drainMs);
  await clients.replayAll(drainMs);
  await awaitDrain(setup.gateways);
  history.flush();

  printCounts("Operations", history.outcomes);
  printCounts("Faults", faults);
  totals.operations += sum(history.outcomes);
  totals.faults += sum(faults);
  const flat = resources.judge();
  return (await audit(folder, setup.ledger)) && flat;
}

/** Runs one set-up and ends all that it started. Its folder stays only if it fails. */
async function passes(title, start, options) {
  console.log(`\n== ${title}`);
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "semel-torture-"));
  let passed = true;
  const fail = (error) => {
    passed = false;
    console.error(error === interruption.signal.reason ? "Interrupted" : error);
  };
  const scope = makeScope();
  await torture(scope, start, { ...options, folder }).then((clean) => (passed = clean), fail);
  await scope.end().catch(fail);
  if (passed || interruption.signal.aborted) fs.rmSync(folder, { recursive: true });
  else console.log(`The history and the logs are in ${folder}`);
  return passed;
}

const { seed, seconds } = readOptions();
const totals = { operations: 0, faults: 0 };
const interruption = new AbortController();
for (const name of ["SIGINT", "SIGTERM"]) process.on(name, () => interruption.abort());
process.on("exit", () => childrenOf(process.pid).forEach((pid) => signal(pid, "SIGKILL")));
setTimeout(
  () => {
    console.error("FAILED: the run did not end by itself");
    process.exit(1);
  },
  seconds * 3000 + 8 * drainMs,
).unref();

console.log(`./dev torture --seed ${seed} --seconds ${seconds}`);
const half = { seed, seconds: seconds / 2 };
const shared = await passes("Three gateways on PostgreSQL and Redis", startShared, half);
const single = !interruption.signal.aborted && (await passes("One gateway on SQLite", startSingle, half));
const verdict = shared && single ? "Passed" : "FAILED";
const took = Math.round(process.uptime());
console.log(`\n${verdict}: seed ${seed}, ${totals.operations} operations and ${totals.faults} faults in ${took} s`);
process.exit(shared && single ? 0 : 1);
