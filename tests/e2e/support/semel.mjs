import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";

import { startApi } from "./api.mjs";
import { build, makeFolder, until } from "./basics.mjs";
import { send } from "./client.mjs";

export const program = path.join(build, "semel");

/** Starts a program and gathers what it prints. */
export function launch([command, ...values], { env, ...options } = {}) {
  const child = spawn(command, values, {
    env: { ...process.env, KUBERNETES_SERVICE_HOST: undefined, ...env },
    ...options,
  });
  const run = { child, stdout: "", stderr: "" };
  child.stdout.on("data", (text) => (run.stdout += text));
  child.stderr.on("data", (text) => (run.stderr += text));
  run.ended = once(child, "close").then(([code, signal]) => Object.assign(run, { code: code ?? signal }));
  return run;
}

/** The same, for a program that runs until the scope ends and sends it `stopWith`. */
export function launchIn(scope, command, { stopWith = "SIGKILL", ...options } = {}) {
  const run = launch(command, options);
  scope.defer(() => run.child.kill(stopWith) && run.ended);
  return run;
}

export const semel = (values, options) => launch([program, ...values], options).ended;

class Gateway {
  constructor(scope, options) {
    this.options = options;
    this.folder = makeFolder(scope);
    this.config = path.join(this.folder, "semel.toml");
    scope.defer(() => this.stop());
  }

  write(settings) {
    const { upstream, ledger, port = 0 } = this.options;
    const lines = [`listen = "127.0.0.1:${port}"`, "threads = 2"];
    if (upstream) lines.push(`upstream = "${upstream}"`);
    if (ledger) lines.push(`ledger = "${ledger}"`);
    fs.writeFileSync(this.config, [...lines, settings].join("\n"));
  }

  async start() {
    const { wrapper = [], flags = [], env, clock } = this.options;
    this.run = launch([...wrapper, program, "serve", "--config", this.config, ...flags], {
      env: { ...env, ...clock?.env },
    });
    [, this.url, this.port] = await this.logged(/(?:listening on (\S+:(\d+))|relaying) with/);
    clock?.adopt(this.pid);
    return this;
  }

  get pid() {
    return this.run.child.pid;
  }

  logged(pattern, from = 0) {
    return until(() => {
      const found = pattern.exec(this.run.stderr.slice(from));
      assert.ok(found || this.run.code === undefined, `semel ended with ${this.run.code}:\n${this.run.stderr}`);
      return found;
    });
  }

  async adminUrl() {
    return (await this.logged(/admin on (\S+)/))[1];
  }

  /** Gives the line that tells how it went. */
  async reload(settings) {
    const from = this.run.stderr.length;
    this.write(settings);
    this.run.child.kill("SIGHUP");
    return (await this.logged(/reload.*/, from))[0];
  }

  async kill() {
    const run = this.run;
    this.run = undefined;
    run.child.kill("SIGKILL");
    await run.ended;
  }

  /** A sanitizer's finding shows here, as the exit code. */
  async stop() {
    const run = this.run;
    if (!run) return;
    run.child.kill("SIGTERM");
    const impatience = setTimeout(() => run.child.kill("SIGINT"), 1000);
    await run.ended;
    clearTimeout(impatience);
    assert.equal(run.code, 0, run.stderr);
  }

  send(target, options) {
    return send(this.url + target, options);
  }

  /** A POST with an Idempotency-Key. */
  keyed(key, { target = "/orders", body = '{"amount":1}', headers, ...options } = {}) {
    headers = { "content-type": "application/json", host: "shop.example", "idempotency-key": key, ...headers };
    return this.send(target, { method: "POST", body, headers, ...options });
  }

  /** Runs a command on this gateway's settings. */
  command(...values) {
    const { wrapper = [], env } = this.options;
    return launch([...wrapper, program, ...values, "--config", this.config], { env }).ended;
  }

  async json(...values) {
    const { code, stdout, stderr } = await this.command(...values, "--json");
    assert.equal(code, 0, stderr);
    return JSON.parse(stdout);
  }

  residentMegabytes() {
    return Number(/VmRSS:\s+(\d+)/.exec(fs.readFileSync(`/proc/${this.pid}/status`, "utf8"))[1]) / 1024;
  }
}

export function startGateway(scope, settings, options = {}) {
  const gateway = new Gateway(scope, options);
  gateway.write(settings);
  return gateway.start();
}

/** A gateway in front of an API. */
export async function startPair(scope, settings = "", handler = undefined, options = {}) {
  const api = await startApi(scope, handler);
  return { api, gateway: await startGateway(scope, settings, { upstream: api.url, ...options }) };
}
