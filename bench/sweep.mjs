// The gateway on inputs that it has not been tuned to, each beside its usual case.

import { execFileSync } from "node:child_process";
import { createHmac } from "node:crypto";
import fs from "node:fs";
import path from "node:path";

import { compare, load, report, scratch, semelProgram, startNginx, startSemel, startUpstream } from "./rig.mjs";

/** @typedef {Parameters<typeof load>[1]} Load */

const secret = "a-secret-of-at-least-thirty-two-bytes";
const limit = 'limits = ["wide"]\nlimit.wide = { rate = "1000000/s", by = ["header:X-User", "route"] }\n';

/** @returns {string} */
function bearer() {
  const parts = [{ alg: "HS256" }, { sub: "user", exp: 4e9 }].map((part) =>
    Buffer.from(JSON.stringify(part)).toString("base64url"),
  );
  return `Authorization: Bearer ${parts.join(".")}.${createHmac("sha256", secret).update(parts.join(".")).digest("base64url")}`;
}

export async function sweep() {
  const upstream = await startUpstream("1");
  const usual = await startSemel("0", upstream, `threads = 1\n${limit}`);
  /** @type {(name: string, settings: string, options: Load, base?: Load) => Promise<void>} */
  const beside = async (name, settings, options, base = {}) => {
    const semel = await startSemel(settings.includes("threads") ? "0,1" : "0", upstream, `${limit}${settings}`);
    await compare(
      `${name} / the usual, a CPU second`,
      undefined,
      () => load(semel, options).perCpuSecond,
      () => load(usual, base).perCpuSecond,
    );
    await semel.stop();
  };
  const routes = Array.from({ length: 5000 }, (_, n) => `{ match = "GET /service${n}/items/{id}" }`);
  await beside("5,000 routes", `route = [${routes}]`, { target: "/service77/items/7" });
  await beside("A million callers", "", { script: ["users", "1000000"] }, { script: ["users", "1"] });
  await beside("1,000 connections", "", { flags: ["-c1000"] });
  await beside("Two threads", "threads = 2", {});
  await beside("A JWT on each request", `identity.jwt.secret = "${secret}"`, { flags: ["-H", bearer()] });
  await beside("An access log", 'access_log = "access.log"', {});
  await beside("Keyed POSTs of 100 KB of JSON", "", { script: ["fresh", "100000"] }, { script: ["fresh"] });

  const file = path.join(scratch, "body");
  fs.writeFileSync(file, "x".repeat(1e6));
  const nginx = await startNginx(
    "0",
    (port) => `
    upstream api { server 127.0.0.1:${upstream.port}; keepalive 1024; keepalive_requests 100000000; }
    client_body_buffer_size 1m;
    server { listen 127.0.0.1:${port}; location / { proxy_http_version 1.1; proxy_set_header Connection ""; proxy_pass http://api; } }`,
  );
  /** @type {Record<string, Load>} */
  const loads = { "Bodies of 1 MB": { script: ["post", file] }, "1,000 connections": { flags: ["-c1000"] } };
  for (const [name, options] of Object.entries(loads)) {
    const [ours, theirs] = [usual, nginx].map((proxy) => () => load(proxy, options).perCpuSecond);
    await compare(`${name} / nginx plain proxying, a CPU second`, undefined, ours, theirs);
  }

  const started = performance.now();
  const listed = execFileSync(
    semelProgram,
    ["keys", "list", "--config", usual.config, "--limit", "1000000", "--json"],
    { maxBuffer: 1 << 30 },
  );
  report(
    "semel keys list",
    `${Math.round(JSON.parse(`${listed}`).length / ((performance.now() - started) / 1000))} keys a second`,
    "",
    true,
  );
  await Promise.all([usual, nginx, upstream].map((service) => service.stop()));
}
