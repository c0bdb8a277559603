import { execFileSync } from "node:child_process";
import path from "node:path";
import { Redis } from "ioredis";
import { RateLimiterRedis } from "rate-limiter-flexible";

import { build, compare, cpuSeconds, freePort, launch, load, startNginx, startSemel, startUpstream } from "./rig.mjs";

/**
 * A shared fixed window, with one script call a request.
 * @param {number} upstream
 * @param {number} redis
 * @returns {Promise<import("./rig.mjs").Service>}
 */
function startLuaProxy(upstream, redis) {
  const modules = ["ndk_http", "ngx_http_lua"].map((name) => `load_module /usr/lib/nginx/modules/${name}_module.so;`);
  const http = (/** @type {number} */ port) => `
    upstream api { server 127.0.0.1:${upstream}; keepalive 256; keepalive_requests 100000000; }
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    proxy_set_header X-Forwarded-For $remote_addr;
    server {
      listen 127.0.0.1:${port};
      location / {
        access_by_lua_block {
          local store = require("nginx.redis"):new()
          assert(store:connect("127.0.0.1", ${redis}))
          local script = 'local n = redis.call("INCR", KEYS[1]) if n == 1 then redis.call("EXPIRE", KEYS[1], 60) end return n'
          local count = assert(store:eval(script, 1, ngx.var.http_x_user))
          store:set_keepalive(60000, 128)
          if count > 1e9 then return ngx.exit(429) end
          ngx.header["X-RateLimit-Remaining"] = 1e9 - count
        }
        proxy_pass http://api;
      }
    }`;
  return startNginx("0", http, modules.join(" "));
}

/**
 * @param {number} port
 * @param {number} keys
 * @returns {Promise<number>} decisions a second, with 64 in flight
 */
async function flexible(port, keys) {
  const storeClient = new Redis({ port, enableAutoPipelining: true });
  const limiter = new RateLimiterRedis({ storeClient, points: 1e9, duration: 60 });
  let made = 0;
  const started = performance.now();
  const work = async () => {
    while (performance.now() < started + 2000) await limiter.consume(`user-${(++made * 7919) % keys}`);
  };
  await Promise.all(Array.from({ length: 64 }, work));
  storeClient.disconnect();
  return (made / (performance.now() - started)) * 1000;
}

/** The proxy has one core. Redis, wrk and the upstream share the other; for the libraries, everything shares both. */
export async function redis() {
  const start = async (/** @type {string} */ cpus) => {
    const port = await freePort();
    return launch(cpus, ["redis-server", "--bind", "127.0.0.1", "--port", `${port}`, "--save", ""], port);
  };
  const [upstream, pinned, free] = [await startUpstream("1"), await start("1"), await start("0,1")];
  const nginx = await startLuaProxy(upstream.port, pinned.port);
  const limit =
    'limits = ["each"]\nlimit.each = { rate = "1000000000/min", by = ["header:X-User"], on_store_failure = "deny" }';
  const semel = await startSemel("0", upstream, `threads = 1\ncounters = "redis://127.0.0.1:${pinned.port}"\n${limit}`);

  for (const keys of [10_000, 1]) {
    const perCpuSecond = (/** @type {import("./rig.mjs").Service} */ proxy) => () => {
      const before = cpuSeconds(pinned.pid);
      const { requests, perCpuSecond } = load(proxy, { script: ["users", `${keys}`] });
      return requests / (requests / perCpuSecond + cpuSeconds(pinned.pid) - before);
    };
    await compare(
      `Gateway, sliding, ${keys} keys / nginx + Lua, a CPU second`,
      2,
      perCpuSecond(semel),
      perCpuSecond(nginx),
    );
    for (const [algorithm, goal] of Object.entries({ fixed: 2, sliding: 1 })) {
      const ours = () =>
        Number(
          execFileSync(path.join(build, "bench_shared_limiter"), [
            `redis://127.0.0.1:${free.port}`,
            `${keys}`,
            algorithm,
          ]),
        );
      await compare(`Library, ${algorithm}, ${keys} keys / rate-limiter-flexible`, goal, ours, () =>
        flexible(free.port, keys),
      );
    }
  }
  await Promise.all([semel, nginx, upstream, pinned, free].map((service) => service.stop()));
}
