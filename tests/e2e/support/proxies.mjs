// Real nginx, Caddy and HAProxy on loopback. Each function gives the proxy's URL.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";

import { freePort, makeFolder, until } from "./basics.mjs";
import { connect } from "./client.mjs";
import { launchIn } from "./semel.mjs";

/** The command runs in a folder of its own, in which the file `config` holds `settings(port)`. */
async function startProxy(scope, command, settings) {
  const folder = makeFolder(scope);
  const port = await freePort();
  fs.writeFileSync(path.join(folder, "config"), settings(port));
  const env = { XDG_CONFIG_HOME: folder, XDG_DATA_HOME: folder };
  const run = launchIn(scope, command, { cwd: folder, env });
  // Only a connection is tried, since a request would be charged to a limit.
  const probe = await until(() => {
    assert.equal(run.code, undefined, run.stderr);
    return connect(port).catch(() => false);
  });
  probe.socket.destroy();
  return `http://127.0.0.1:${port}`;
}

/** `server` is the inside of a server block. */
export function startNginx(scope, server) {
  const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`);
  const settings = (port) => `
    daemon off;
    master_process off;
    pid nginx.pid;
    error_log stderr;
    events {}
    http {
      access_log off;
      ${folders.join("\n")}
      server {
        listen 127.0.0.1:${port};
        ${server}
      }
    }`;
  return startProxy(scope, ["/usr/sbin/nginx", "-p", ".", "-c", "config", "-e", "stderr"], settings);
}

/** `site` is a site block without its address. */
export function startCaddy(scope, site) {
  const settings = (port) => `{
      admin off
      default_bind 127.0.0.1
    }
    http://127.0.0.1:${port} ${site}`;
  return startProxy(scope, ["/usr/bin/caddy", "run", "--adapter", "caddyfile", "--config", "config"], settings);
}

/** `rules` are the inside of a listen section. */
export function startHaproxy(scope, rules) {
  const settings = (port) => `
    global
      maxconn 100
    listen front
      bind 127.0.0.1:${port}
      mode http
      timeout connect 30s
      timeout client 30s
      timeout server 30s
      ${rules}\n`;
  return startProxy(scope, ["/usr/sbin/haproxy", "-db", "-f", "config"], settings);
}
