// Real Redis servers on loopback.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import Redis from "ioredis";

import { freePort, makeFolder, times, until } from "./basics.mjs";
import { launch } from "./semel.mjs";

const program = process.env.REDIS_SERVER ?? "redis-server";

/** `call` runs a command on the plain port, with `password` if the settings ask for one. */
export async function startRedis(scope, settings = "", { flags = [], password } = {}) {
  const [folder, port] = [makeFolder(scope), await freePort()];
  const config = path.join(folder, "redis.conf");
  fs.writeFileSync(
    config,
    `bind 127.0.0.1\nport ${port}\ndir ${folder}\n${flags.length ? "" : 'save ""\n'}${settings}\n`,
  );
  const server = {
    port,
    url: `redis://127.0.0.1:${port}`,
    async call(...words) {
      const client = new Redis({
        port,
        host: "127.0.0.1",
        password,
        protocol: 2,
        retryStrategy: null,
        enableReadyCheck: false,
      });
      return client
        .on("error", () => {})
        .call(...words)
        .finally(() => client.disconnect());
    },
    async start() {
      server.run = launch([program, config, ...flags]);
      await until(() => {
        assert.equal(server.run.code, undefined, server.run.stdout + server.run.stderr);
        return server.call("PING").catch(() => false);
      });
    },
    signal: (name) => server.run.child.kill(name),
    kill() {
      server.signal("SIGKILL");
      return server.run.ended;
    },
  };
  scope.defer(server.kill);
  await server.start();
  return server;
}

/** Settings for a port that speaks TLS. */
export const tlsSettings = (port, { certificate, key }) =>
  `tls-port ${port}\ntls-cert-file ${certificate}\ntls-key-file ${key}\ntls-auth-clients no`;

/** Three primaries, each with the settings that `settingsOf` gives for its index. */
export async function startCluster(scope, settingsOf = () => "") {
  const buses = [await freePort(), await freePort(), await freePort()];
  const nodes = await times(3, (i) =>
    startRedis(scope, `cluster-enabled yes\ncluster-port ${buses[i]}\n${settingsOf(i)}`),
  );
  for (const [i, node] of nodes.entries()) {
    node.id = await node.call("CLUSTER", "MYID");
    await node.call("CLUSTER", "SET-CONFIG-EPOCH", i + 1);
    await node.call("CLUSTER", "ADDSLOTSRANGE", i * 5462, Math.min(i * 5462 + 5461, 16383));
  }
  for (const [i, node] of nodes.entries())
    await node.call("CLUSTER", "MEET", "127.0.0.1", nodes[(i + 1) % 3].port, buses[(i + 1) % 3]);
  for (const node of nodes) await until(async () => /cluster_state:ok/.test(await node.call("CLUSTER", "INFO")));
  return { nodes, url: `redis-cluster://127.0.0.1:${nodes[0].port}` };
}

/** As Redis Enterprise can be: one endpoint that refuses keys of several slots, and has no CLUSTER command. */
export async function startOneEndpoint(scope) {
  const settings = `cluster-enabled yes\ncluster-port ${await freePort()}\nrename-command CLUSTER HIDDEN`;
  const server = await startRedis(scope, settings);
  await server.call("HIDDEN", "ADDSLOTSRANGE", 0, 16383);
  await until(async () => /cluster_state:ok/.test(await server.call("HIDDEN", "INFO")));
  return server;
}

/** A primary, its replica, and a sentinel that fails over by itself. */
export async function startSentinel(scope) {
  const primary = await startRedis(scope, "repl-diskless-sync-delay 0");
  const replica = await startRedis(scope, `replicaof 127.0.0.1 ${primary.port}`);
  await until(async () => /master_link_status:up/.test(await replica.call("INFO", "replication")));
  const settings = `sentinel monitor main 127.0.0.1 ${primary.port} 1\nsentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 3000`;
  const sentinel = await startRedis(scope, settings, { flags: ["--sentinel"] });
  await until(async () => (await sentinel.call("SENTINEL", "REPLICAS", "main")).flat().includes("ok"));
  return { primary, replica, sentinel, url: `redis-sentinel://127.0.0.1:1,127.0.0.1:${sentinel.port}/main` };
}
