// Starts the processes that a benchmark needs, loads them with wrk, and reads what they used.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const root = path.dirname(path.dirname(fileURLToPath(import.meta.url)));
export const build = path.join(root, "build", "release");
export const semelProgram = process.env.SEMEL_PROGRAM ?? path.join(build, "semel");
/** Under build/, because the system's temporary folder may be in memory, where a commit costs nothing. */
export const scratch = fs.mkdtempSync(path.join(root, "build", "bench-"));
fs.chmodSync(scratch, 0o755);
export const rounds = Number(process.env.BENCH_ROUNDS ?? 11);

/** @type {Set<import("node:child_process").ChildProcess>} */
const running = new Set();
process.on("exit", () => {
  for (const child of running) child.kill();
  fs.rmSync(scratch, { recursive: true, force: true, maxRetries: 10 });
});
process.on("SIGINT", () => process.exit(130));

/** @typedef {{ port: number, pid: number, stop: () => Promise<void> }} Service */

/** @returns {Promise<number>} */
export async function freePort() {
  const server = net.createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = /** @type {net.AddressInfo} */ (server.address());
  await once(server.close(), "close");
  return port;
}

/**
 * @param {string} cpus
 * @param {string[]} command
 * @param {number} port
 * @param {import("node:child_process").SpawnOptions} [options]
 * @returns {Promise<Service>}
 */
export async function launch(cpus, command, port, options = {}) {
  const child = spawn("taskset", ["-c", cpus, ...command], { stdio: "ignore", ...options });
  running.add(child);
  const stop = async () => {
    running.delete(child);
    child.kill();
    await once(child, "exit");
  };
  while (child.exitCode === null && child.pid !== undefined) {
    const socket = net.connect(port, "127.0.0.1");
    const listening = await once(socket, "connect").then(Boolean, () => false);
    socket.destroy();
    if (listening) return { port, pid: child.pid, stop };
    await sleep(20);
  }
  throw new Error(`${command.join(" ")} did not start`);
}

/**
 * One process that does the serving itself, so that its id is the one to measure.
 * @param {string} cpus
 * @param {(port: number) => string} http what goes in the http block
 * @param {string} [top] what goes before it
 * @returns {Promise<Service>}
 */
export async function startNginx(cpus, http, top = "") {
  const port = await freePort();
  const file = path.join(scratch, `nginx-${port}.conf`);
  const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((name) => `${name}_temp_path ${scratch};`);
  fs.writeFileSync(
    file,
    `${top} daemon off; master_process off; pid ${file}.pid; error_log ${file}.log crit;
     events { worker_connections 4096; }
     http { access_log off; keepalive_requests 100000000; ${folders.join(" ")} ${http(port)} }`,
  );
  // Otherwise it can lose a third of its time to giving its buffers back to the system after each request.
  const env = { ...process.env, MALLOC_TRIM_THRESHOLD_: `${1 << 28}` };
  return launch(cpus, ["/usr/sbin/nginx", "-e", `${file}.log`, "-c", file], port, { env });
}

/**
 * The API behind every proxy.
 * @param {string} cpus
 * @returns {Promise<Service>}
 */
export function startUpstream(cpus) {
  const reply = `default_type application/json; return 200 '{"ok":true,"id":"0123456789abcdef"}';`;
  return startNginx(cpus, (port) => `server { listen 127.0.0.1:${port}; location / { ${reply} } }`);
}

/**
 * @param {string} cpus
 * @param {{ port: number }} upstream
 * @param {string} settings
 * @returns {Promise<Service & { config: string }>}
 */
export async function startSemel(cpus, upstream, settings) {
  const port = await freePort();
  const config = path.join(fs.mkdtempSync(path.join(scratch, "semel-")), "semel.toml");
  fs.writeFileSync(config, `listen = "127.0.0.1:${port}"\nupstream = "http://127.0.0.1:${upstream.port}"\n${settings}`);
  return { ...(await launch(cpus, [semelProgram, "serve", "--config", config], port)), config };
}

/**
 * Of all its threads, in the kernel too.
 * @param {number} pid
 * @returns {number}
 */
export function cpuSeconds(pid) {
  const tasks = fs.readdirSync(`/proc/${pid}/task`);
  return (
    tasks.reduce((sum, id) => sum + parseInt(fs.readFileSync(`/proc/${pid}/task/${id}/schedstat`, "utf8")), 0) / 1e9
  );
}

/**
 * @param {number} pid
 * @returns {number}
 */
export function residentMegabytes(pid) {
  return (Number(/VmRSS:\s+(\d+)/.exec(fs.readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) * 1024) / 1e6;
}

/**
 * Runs wrk with 64 connections, and fails unless the replies were the expected ones.
 * @param {Service} service
 * @param {{ cpus?: string, target?: string, script?: string[], refusals?: boolean, seconds?: number, flags?: string[], scheme?: string }} options
 * @returns {{ requests: number, perSecond: number, perCpuSecond: number }}
 */
export function load(
  service,
  { cpus = "1", target = "/", script = [], refusals = false, seconds = 1, flags = [], scheme = "http" },
) {
  const before = cpuSeconds(service.pid);
  const wrk = [
    "wrk",
    "-t1",
    "-c64",
    `-d${seconds}s`,
    "-H",
    "X-Api-Key: bench",
    "-s",
    path.join(root, "bench", "load.lua"),
  ];
  const url = `${scheme}://127.0.0.1:${service.port}${target}`;
  const output = execFileSync("taskset", ["-c", cpus, ...wrk, ...flags, url, "--", ...script], { encoding: "utf8" });
  const used = cpuSeconds(service.pid) - before;
  const result = JSON.parse(output.slice(output.indexOf("RESULT") + "RESULT".length));
  const asExpected = refusals ? result.refused >= result.requests - 2 : result.refused === 0;
  if (result.failed > 0 || !asExpected) throw new Error(`unexpected replies from ${url}:\n${output}`);
  return {
    requests: result.requests,
    perSecond: result.requests / result.seconds,
    perCpuSecond: result.requests / used,
  };
}

/**
 * @param {number[]} values
 * @returns {number}
 */
export function median(values) {
  return [...values].sort((a, b) => a - b)[values.length >> 1];
}

/**
 * @param {string} name
 * @param {string} figure
 * @param {string} goal
 * @param {boolean} met
 */
export function report(name, figure, goal, met) {
  console.log(`${name.padEnd(58)} ${figure.padEnd(62)} ${goal && `goal ${goal}: ${met ? "met" : "MISSED"}`}`);
}

/**
 * Measures both sides in turns, and reports the median of the rounds' ratios. More is better.
 * @param {string} name
 * @param {number | undefined} goal
 * @param {() => number | Promise<number>} semel
 * @param {() => number | Promise<number>} peer
 */
export async function compare(name, goal, semel, peer) {
  /** @type {number[]} */ const ours = [];
  /** @type {number[]} */ const theirs = [];
  for (let round = 0; round < rounds; round++) {
    if (round % 2 === 0) theirs.push(await peer());
    ours.push(await semel());
    if (round % 2 === 1) theirs.push(await peer());
  }
  const ratios = ours.map((value, round) => value / theirs[round]);
  const spread = `${Math.min(...ratios).toFixed(2)} to ${Math.max(...ratios).toFixed(2)}`;
  const [a, b] = [ours, theirs].map((values) => Math.round(median(values)).toLocaleString("en"));
  const ratio = median(ratios);
  report(name, `${ratio.toFixed(2)}x (${spread}), ${a} against ${b}`, goal ? `${goal}x` : "", ratio >= (goal ?? 0));
}
