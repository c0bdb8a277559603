// Gives a program that counts what it runs a second of each common kind of work, for a profile-guided build.

import { createHmac } from "node:crypto";

import { browserHeaders, makeIdentity, startFileServer } from "./proxying.mjs";
import { freePort, launch, load, startSemel } from "./rig.mjs";

const cpus = "0,1";
const routes = `
  limit.wide = { rate = "1000000/s", by = ["header:X-User"] }
  limit.narrow = { rate = "1/min" }
  route = [
    { match = "/limited", limits = ["wide"] },
    { match = "/refused", limits = ["narrow"] },
    { match = "/hook", webhook = { provider = "github", secrets = ["secret"] } },
  ]`;
const event = '{"action":"opened","number":7}';
const signature = createHmac("sha256", "secret").update(event).digest("hex");

/** @type {Parameters<typeof load>[1][]} */
const work = [
  {},
  { target: "/4", flags: browserHeaders.flatMap((header) => ["-H", header]) },
  { target: "/32" },
  { target: "/1024" },
  { flags: ["-H", "Connection: close"] },
  { target: "/limited" },
  { target: "/refused", refusals: true },
  { script: ["fresh", "2000"] },
  { script: ["replay"] },
  { script: ["webhook", event, signature] },
];

const upstream = await startFileServer();
const { certificate, key } = makeIdentity();
const redisPort = await freePort();
const redis = await launch(
  cpus,
  ["redis-server", "--bind", "127.0.0.1", "--port", `${redisPort}`, "--save", ""],
  redisPort,
);
const setups = [
  { scheme: "http", settings: "" },
  { scheme: "https", settings: `tls = { certificate = "${certificate}", key = "${key}" }` },
  { scheme: "http", settings: `counters = "redis://127.0.0.1:${redisPort}"\nlimits = ["wide"]` },
];
for (const { scheme, settings } of setups) {
  // With one thread, few counts are lost.
  const semel = await startSemel(cpus, upstream, `threads = 1\n${settings}\n${routes}`);
  for (const options of work) load(semel, { ...options, scheme, cpus });
  await semel.stop();
}
await Promise.all([upstream.stop(), redis.stop()]);
