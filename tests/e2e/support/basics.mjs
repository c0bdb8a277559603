import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import path from "node:path";
import { test as nodeTest } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const root = fileURLToPath(new URL("../../..", import.meta.url));
export const build = process.env.SEMEL_BUILD ?? path.join(root, "build", "release");
export const sanitized = path.basename(build) !== "release";

/** The body gets a scope, whose `defer`red steps all run when it ends, the last one first. */
export function test(name, body, timeout = 120_000) {
  return nodeTest(name, { timeout }, async (t) => {
    const steps = [];
    const failures = [];
    const end = async () => {
      while (steps.length > 0) await Promise.resolve().then(steps.pop()).catch(Array.prototype.push.bind(failures));
    };
    t.after(end);
    try {
      await body({ defer: (step) => steps.push(step) });
    } finally {
      await end();
    }
    if (failures.length > 0) throw failures[0];
  });
}

export function makeFolder(scope) {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "semel-test-"));
  scope.defer(() => fs.rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Polls until `probe` gives something truthy, and returns that. */
export async function until(probe, patienceMs = 30_000) {
  for (const deadline = Date.now() + patienceMs; Date.now() < deadline; await sleep(10)) {
    const value = await probe();
    if (value) return value;
  }
  throw new Error(`this never held: ${probe}`);
}

/** A promise that the test opens by hand. */
export function gate() {
  let open;
  return Object.assign(new Promise((resolve) => (open = resolve)), { open });
}

export const times = (count, make) => Promise.all(Array.from({ length: count }, (_, index) => make(index)));

export function tally(values) {
  const counts = {};
  for (const value of values) counts[value] = (counts[value] ?? 0) + 1;
  return counts;
}

/** Numbers from 0 up to 1, the same for the same seed. */
export function seeded(seed) {
  return () => (seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0) / 2 ** 32;
}

/** Below the range that the kernel hands out, so that no connection or other listener takes it meanwhile. */
export async function freePort() {
  for (;;) {
    const port = 10_000 + Math.floor(Math.random() * 20_000);
    const server = net.createServer().listen(port, "127.0.0.1");
    if (await once(server, "listening").then(Boolean, () => false))
      return once(server.close(), "close").then(() => port);
  }
}
