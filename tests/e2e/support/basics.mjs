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
export const sanitized = /^[at]san$/.test(path.basename(build));

export const readProjectFile = (file) => fs.readFileSync(path.resolve(root, file), "utf8");

/** `end` runs all the `defer`red steps, the last one first, and then throws the first failure. */
export function makeScope() {
  const steps = [];
  return {
    defer: (step) => steps.push(step),
    async end() {
      const failures = [];
      while (steps.length > 0) {
        try {
          await steps.pop()();
        } catch (error) {
          failures.push(error);
        }
      }
      if (failures.length > 0) throw failures[0];
    },
  };
}

/** The body gets a scope, which ends with the test, also after a time-out. */
export function test(name, body, timeout = 120_000) {
  return nodeTest(name, { timeout }, async (t) => {
    const scope = makeScope();
    t.after(scope.end);
    try {
      await body(scope);
    } catch (error) {
      // The body's failure is the cause, so it must not be hidden by one of the clean-up.
      await scope.end().catch(() => {});
      throw error;
    }
    await scope.end();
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

/** A secret in the form that Standard Webhooks has. */
export const webhookSecret = (fill) => `whsec_${Buffer.alloc(24, fill).toString("base64")}`;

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
