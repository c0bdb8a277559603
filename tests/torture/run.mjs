// The fault campaign: see docs/torture.md.

import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { makeScope, seeded, until } from "../e2e/support/basics.mjs";
import { Clients } from "./clients.mjs";
import { History } from "./history.mjs";
import { readOptions } from "./options.mjs";
import { childrenOf, signal } from "./processes.mjs";
import { printCounts, printTotals } from "./report.mjs";
import { watchResources } from "./resources.mjs";
import { setups } from "./setups.mjs";

const drainMs = 60_000;

/** Only waits: the auditor judges what is left. */
async function awaitDrain([gateway]) {
  const none = async (kind, state) => (await gateway.json(kind, "list", "--state", state)).length === 0;
  const drained = async () => (await none("outbox", "pending")) && (await none("keys", "running"));
  await until(() => sleep(200).then(drained), drainMs).catch((error) => console.error(error.message));
}

async function audit(folder, { ledger, gateways: [gateway] }) {
  const auditor = fileURLToPath(new URL("auditor/main.mjs", import.meta.url));
  const child = spawn(process.execPath, [auditor, folder, ledger(), ...gateway.program], { stdio: "inherit" });
  const [code] = await once(child, "exit");
  return code === 0;
}

async function torture(scope, { start, startLoad, inject }, options) {
  const { folder, seed, seconds } = options;
  const history = new History(scope, folder);
  const setup = await start(scope, { ...options, history });
  const clients = new Clients(scope, setup, history, seeded(seed + 1));
  const resources = watchResources(scope, setup);
  startLoad(clients, setup);
  const faults = await inject({ ...setup, clients, history }, seeded(seed), seconds, interruption.signal);
  interruption.signal.throwIfAborted();
  await clients.finish(drainMs);
  await clients.replayAll(drainMs);
  await awaitDrain(setup.gateways);
  history.flush();

  const counts = { ...history.outcomes, faults };
  printCounts(counts);
  allCounts.push(counts);
  const flat = resources.judge();
  return (await audit(folder, setup)) && flat;
}

/** Runs one set-up and ends all that it started. Its folder stays only if it fails. */
async function passes(name, options) {
  console.log(`\n== ${name}: ${setups[name].title}`);
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "semel-torture-"));
  let passed = true;
  const fail = (error) => {
    passed = false;
    console.error(error === interruption.signal.reason ? "Interrupted" : error);
  };
  const scope = makeScope();
  await torture(scope, setups[name], { ...options, folder }).then((clean) => (passed = clean), fail);
  await scope.end().catch(fail);
  if (passed || interruption.signal.aborted) fs.rmSync(folder, { recursive: true });
  else console.log(`The history and the logs are in ${folder}`);
  return passed;
}

const { seed, seconds, setup, plant } = readOptions();
const allCounts = [];
const interruption = new AbortController();
for (const name of ["SIGINT", "SIGTERM"]) process.on(name, () => interruption.abort());
process.on("exit", () => childrenOf(process.pid).forEach((pid) => signal(pid, "SIGKILL")));
setTimeout(
  () => {
    console.error("FAILED: the run did not end by itself");
    process.exit(1);
  },
  seconds * 3000 + 12 * drainMs,
).unref();

const flags = Object.entries({ seed, seconds, setup, plant }).filter(([, value]) => value !== undefined);
console.log(`./dev torture ${flags.map(([name, value]) => `--${name} ${value}`).join(" ")}`);
let passed = true;
for (const name of setup ? [setup] : Object.keys(setups)) {
  if (interruption.signal.aborted) passed = false;
  else if (!(await passes(name, { seed, plant, seconds: setup ? seconds : seconds / 2 }))) passed = false;
}
printTotals(`${passed ? "Passed" : "FAILED"} in ${Math.round(process.uptime())} s with seed ${seed}`, allCounts);
process.exit(passed ? 0 : 1);
