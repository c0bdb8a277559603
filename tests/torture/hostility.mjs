// Sets the hostile caller on a gateway. It is a process of its own, so that its work does not delay the other clients.

import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";

import { launch } from "../e2e/support/semel.mjs";
import { printCounts } from "./report.mjs";

const file = fileURLToPath(new URL("services/hostile.mjs", import.meta.url));

/** Gives the counts of what it did. At a strength of 1 it has all its connections. */
export async function harass({ port }, { seconds, strength }, interruption) {
  const run = launch([process.execPath, file], { env: { PORT: port, SECONDS: seconds, STRENGTH: strength } });
  const stop = () => run.child.kill("SIGKILL");
  interruption.addEventListener("abort", stop);
  await run.ended;
  interruption.removeEventListener("abort", stop);
  interruption.throwIfAborted();
  assert.equal(run.code, 0, run.stderr);
  return JSON.parse(run.stdout);
}

/** The hostile caller at full strength for the whole time, as the only fault. */
export async function injectHostility({ gateways: [gateway], history }, random, seconds, interruption) {
  printCounts({ "the hostile caller's tries": await harass(gateway, { seconds, strength: 1 }, interruption) });
  // The auditor names the death, and needs a gateway for the other checks.
  if (gateway.run.code !== undefined) {
    history.note("died", gateway.run.code);
    gateway.keepLog();
    await gateway.start();
  }
  return { "hostile caller": 1 };
}
