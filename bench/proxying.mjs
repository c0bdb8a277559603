// Plain proxying, of each kind of request, beside nginx and HAProxy. BENCH_ROWS is a pattern that chooses rows.

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";

import { freePort, launch, load, median, report, rounds, scratch, startNginx, startSemel } from "./rig.mjs";

/** @typedef {import("./rig.mjs").Service} Service */
/** @typedef {{ certificate: string, key: string, both: string }} Identity */

/** The quickest that OpenSSL has, which Semel chooses by itself. */
const cipherSuite = "TLS_AES_128_GCM_SHA256";

export const browserHeaders = [
  "User-Agent: Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0 Safari/537.36",
  "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8",
  "Accept-Encoding: gzip, deflate, br, zstd",
  "Accept-Language: en-GB,en-US;q=0.9,en;q=0.8",
  "Cache-Control: max-age=0",
  "Priority: u=0, i",
  "Referer: https://shop.example/catalogue/chairs?sort=price&page=2",
  'Sec-Ch-Ua: "Google Chrome";v="131", "Chromium";v="131", "Not_A Brand";v="24"',
  "Sec-Ch-Ua-Mobile: ?0",
  'Sec-Ch-Ua-Platform: "macOS"',
  "Sec-Fetch-Dest: document",
  "Sec-Fetch-Mode: navigate",
  "Sec-Fetch-Site: same-origin",
  "Sec-Fetch-User: ?1",
  "Upgrade-Insecure-Requests: 1",
  `Cookie: session=${"0123456789abcdef".repeat(30)}; _ga=GA1.1.1234567890.1700000000; consent=${"ab".repeat(50)}`,
];

/** @returns {Identity} */
export function makeIdentity() {
  const [certificate, key, both] = ["certificate", "key", "both"].map((name) => path.join(scratch, `${name}.pem`));
  const request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"];
  const files = ["-out", certificate, "-keyout", key];
  execFileSync("openssl", [...request, "-subj", "/CN=localhost", ...files], { stdio: "ignore" });
  fs.writeFileSync(both, Buffer.concat([fs.readFileSync(certificate), fs.readFileSync(key)]));
  return { certificate, key, both };
}

/**
 * /4, /32 and /1024 give that many KB, and any other path a few bytes.
 * @returns {Promise<Service>}
 */
export function startFileServer() {
  const files = fs.mkdtempSync(path.join(scratch, "files-"));
  fs.chmodSync(files, 0o755);
  for (const size of [4, 32, 1024]) fs.writeFileSync(path.join(files, `${size}`), Buffer.alloc(size * 1024, "x"));
  return startNginx(
    "1",
    (port) => `
      default_type application/json; open_file_cache max=10; output_buffers 2 256k;
      server {
        listen 127.0.0.1:${port};
        location ~ ^/[0-9]+$ { root ${files}; }
        location / { return 200 '{"ok":true,"id":"0123456789abcdef"}'; }
      }`,
  );
}

/**
 * @param {Service} upstream
 * @param {Identity | undefined} identity
 * @returns {Promise<Service>}
 */
function startNginxPeer(upstream, identity) {
  const tls = `
    ssl_certificate ${identity?.certificate}; ssl_certificate_key ${identity?.key}; ssl_protocols TLSv1.3;
    ssl_conf_command Ciphersuites ${cipherSuite}; ssl_buffer_size 64k;`;
  return startNginx(
    "0",
    (port) => `
      upstream api { server 127.0.0.1:${upstream.port}; keepalive 256; keepalive_requests 100000000; }
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_set_header X-Forwarded-For $remote_addr;
      proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k;
      client_header_buffer_size 4k;
      server {
        listen 127.0.0.1:${port} ${identity ? "ssl" : ""};
        ${identity ? tls : ""}
        location / { proxy_pass http://api; }
      }`,
  );
}

/**
 * @param {Service} upstream
 * @param {Identity | undefined} identity
 * @param {number} bufferBytes
 * @returns {Promise<Service>}
 */
async function startHaproxyPeer(upstream, identity, bufferBytes) {
  const port = await freePort();
  const file = path.join(scratch, `haproxy-${port}.cfg`);
  fs.writeFileSync(
    file,
    `global
       nbthread 1
       maxconn 1000
       tune.bufsize ${bufferBytes}
       tune.pipesize 262144
     listen api
       mode http
       bind 127.0.0.1:${port} ${identity ? `ssl crt ${identity.both} ciphersuites ${cipherSuite}` : ""}
       timeout client 30s
       timeout connect 5s
       timeout server 30s
       option forwardfor
       option splice-auto
       http-reuse always
       server api 127.0.0.1:${upstream.port}\n`,
  );
  return launch("0", ["/usr/sbin/haproxy", "-db", "-f", file], port);
}

/**
 * Measures them all in turns. The ratio is the median of the rounds', against the peer whose median is highest.
 * @param {string} name
 * @param {number} goal
 * @param {Record<string, Service>} proxies
 * @param {Parameters<typeof load>[1]} options
 */
function compareWithBest(name, goal, proxies, options) {
  const names = Object.keys(proxies);
  /** @type {Record<string, number[]>} */
  const figures = Object.fromEntries(names.map((each) => [each, []]));
  for (let round = 0; round < rounds; round++) {
    const order = round % 2 === 0 ? names : [...names].reverse();
    for (const each of order) figures[each].push(load(proxies[each], options).perCpuSecond);
  }
  const [best] = names.filter((each) => each !== "Semel").sort((a, b) => median(figures[b]) - median(figures[a]));
  const ratios = figures.Semel.map((value, round) => value / figures[best][round]);
  const spread = `${Math.min(...ratios).toFixed(2)} to ${Math.max(...ratios).toFixed(2)}`;
  const medians = names.map((each) => `${each} ${Math.round(median(figures[each])).toLocaleString("en")}`);
  const ratio = median(ratios);
  report(name, `${ratio.toFixed(2)}x (${spread}); ${medians.join(", ")}`, `${goal}x`, ratio >= goal);
}

/** The proxy has one core; wrk and the upstream share the other. */
export async function proxying() {
  const upstream = await startFileServer();
  const posted = path.join(scratch, "posted.json");
  fs.writeFileSync(posted, JSON.stringify({ note: "x".repeat(2037) }));
  const rows = [
    { name: "A tiny GET", goal: 1.1 },
    { name: "A browser's headers, and 4 KB", target: "/4", flags: browserHeaders.flatMap((header) => ["-H", header]) },
    { name: "A reply of 32 KB", target: "/32" },
    { name: "A reply of 1 MB", target: "/1024" },
    { name: "A POST of 2 KB", script: ["post", posted] },
    { name: "A new connection for each request", flags: ["-H", "Connection: close"], tlsGoal: 0.95 },
  ];

  for (const identity of [undefined, makeIdentity()]) {
    const tls = identity ? `tls = { certificate = "${identity.certificate}", key = "${identity.key}" }` : "";
    const proxies = {
      Semel: await startSemel("0", upstream, `threads = 1\n${tls}`),
      nginx: await startNginxPeer(upstream, identity),
      // Small buffers are best for small messages, and large ones for large.
      HAProxy: await startHaproxyPeer(upstream, identity, 16_384),
      "HAProxy (128 KB)": await startHaproxyPeer(upstream, identity, 131_072),
    };
    for (const { name, goal = 1, tlsGoal = goal, ...options } of rows) {
      const title = `${name}, ${identity ? "TLS" : "plain"}`;
      if (!new RegExp(process.env.BENCH_ROWS ?? "").test(title)) continue;
      compareWithBest(title, identity ? tlsGoal : goal, proxies, { ...options, scheme: identity ? "https" : "http" });
    }
    await Promise.all(Object.values(proxies).map((proxy) => proxy.stop()));
  }
  await upstream.stop();
}
