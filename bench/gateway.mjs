import { execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";

import {
  build,
  compare,
  load,
  report,
  residentMegabytes,
  scratch,
  semelProgram,
  startNginx,
  startSemel,
  startUpstream,
} from "./rig.mjs";

/**
 * /deny refuses nearly everything, /orders has no limit, and any other path is counted and passes.
 * @param {import("./rig.mjs").Service} upstream
 * @returns {Promise<import("./rig.mjs").Service>}
 */
function startNginxProxy(upstream) {
  return startNginx(
    "0",
    (port) => `
      limit_req_zone $http_x_api_key zone=wide:64m rate=1000000r/s;
      limit_req_zone $http_x_api_key zone=narrow:64m rate=1r/m;
      limit_req_status 429;
      upstream api { server 127.0.0.1:${upstream.port}; keepalive 256; keepalive_requests 100000000; }
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_set_header X-Forwarded-For $remote_addr;
      server {
        listen 127.0.0.1:${port};
        location / { limit_req zone=wide burst=1000000 nodelay; proxy_pass http://api; }
        location /deny { limit_req zone=narrow; proxy_pass http://api; }
        location /orders { proxy_pass http://api; }
      }`,
  );
}

const sameLimits = `
  limits = ["wide"]
  limit.wide = { rate = "1000000/s", by = ["header:X-Api-Key"] }
  limit.narrow = { rate = "1/min", by = ["header:X-Api-Key"] }
  route = [{ match = "/deny", limits = ["narrow"], inherit_limits = false }, { match = "/orders", inherit_limits = false }]`;

/** The proxy has one core; wrk and the upstream share the other. */
export async function proxy() {
  const upstream = await startUpstream("1");
  const nginx = await startNginxProxy(upstream);
  const semel = await startSemel("0", upstream, `threads = 1\n${sameLimits}`);
  /** @type {(name: string, goal: number, options: Parameters<typeof load>[1]) => Promise<void>} */
  const perCpuSecond = (name, goal, options) =>
    compare(
      name,
      goal,
      () => load(semel, options).perCpuSecond,
      () => load(nginx, options).perCpuSecond,
    );

  await perCpuSecond("Proxying with a limit / nginx limit_req, a CPU second", 1.1, {});
  await perCpuSecond("Refusing / nginx limit_req, a CPU second", 1, { target: "/deny", refusals: true });
  load(semel, { script: ["replay"] });
  await perCpuSecond("Replays / nginx plain proxying, a CPU second", 0.6, { script: ["replay"] });
  await Promise.all([semel, nginx, upstream].map((service) => service.stop()));
}

/** Everything shares both cores, and each round starts from an empty file on both sides. */
export async function keyed() {
  const seconds = 3;
  const upstream = await startUpstream("0,1");
  const gateway = async () => {
    const semel = await startSemel("0,1", upstream, "threads = 1");
    const { requests, perSecond } = load(semel, { cpus: "0,1", script: ["fresh"], seconds });
    await semel.stop();
    const list = ["keys", "list", "--config", semel.config, "--state", "finished", "--limit", "1000000"];
    const listed = execFileSync(semelProgram, list, { encoding: "utf8", maxBuffer: 1 << 30 });
    if (listed.split("\n").length < requests) throw new Error("the ledger holds fewer keys than were answered");
    return perSecond;
  };
  const loop = () => {
    const file = path.join(fs.mkdtempSync(path.join(scratch, "loop-")), "keys.db");
    return Number(execFileSync(path.join(build, "bench_sqlite_loop"), [file, `${seconds}`], { encoding: "utf8" }));
  };
  await compare("Keyed POSTs end to end / bare SQLite loop, a second", 4, gateway, loop);
  await upstream.stop();
}

/** Each connection makes one request and then stays open. */
export async function memory() {
  const upstream = await startUpstream("0,1");
  const semel = await startSemel("0,1", upstream, sameLimits);
  const idle = residentMegabytes(semel.pid);
  report("Resident when idle", `${idle.toFixed(1)} MB`, "20 MB", idle <= 20);

  const open = async () => {
    const socket = net.connect(semel.port, "127.0.0.1");
    socket.write("GET / HTTP/1.1\r\nHost: shop\r\n\r\n");
    const [reply] = await once(socket, "data");
    if (!reply.toString().startsWith("HTTP/1.1 200")) throw new Error(`unexpected reply: ${reply}`);
    return socket;
  };
  /** @type {net.Socket[]} */
  const sockets = [];
  while (sockets.length < 10_000) sockets.push(...(await Promise.all(Array.from({ length: 100 }, open))));
  const more = residentMegabytes(semel.pid) - idle;
  if (sockets.some((socket) => socket.destroyed)) throw new Error("a connection was closed");
  report("10,000 idle connections", `${more.toFixed(1)} MB more`, "100 MB", more <= 100);
  for (const socket of sockets) socket.destroy();
  await Promise.all([semel.stop(), upstream.stop()]);
}
