import { execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import net from "node:net";
import path from "node:path";
import { buffer } from "node:stream/consumers";

/** Any server, on loopback, until the scope ends. */
export async function listen(scope, server, { port = 0, host = "127.0.0.1" } = {}) {
  const sockets = new Set();
  server.on("connection", (socket) => sockets.add(socket.on("error", () => {})));
  await once(server.listen(port, host), "listening");
  const cutConnections = () => sockets.forEach((socket) => socket.destroy());
  const close = () => {
    server.close();
    cutConnections();
  };
  scope.defer(close);
  ({ port } = server.address());
  return { server, sockets, port, url: `http://${host}:${port}`, close, cutConnections };
}

export function created(request, response) {
  response.writeHead(201, { "content-type": "application/json" }).end(JSON.stringify({ call: request.number }));
}

/** An API that keeps each whole request in `calls` before `handler` answers it. */
export async function startApi(scope, handler = created, place = {}) {
  const calls = [];
  const server = http.createServer({ maxHeaderSize: 1 << 17, keepAliveTimeout: 0 }, async (request, response) => {
    request.body = await buffer(request).catch(() => undefined);
    if (!request.body) return;
    request.number = calls.push(request);
    handler(request, response);
  });
  return { ...(await listen(scope, server, place)), calls };
}

/** A server that answers the first bytes of each request with whatever `answer` does to the socket. */
export function startRawApi(scope, answer) {
  return listen(
    scope,
    net.createServer((socket) => socket.on("data", (data) => answer(socket, data.toString()))),
  );
}

/** A self-signed certificate. */
export function makeCertificate(folder, name) {
  const [certificate, key] = ["crt", "key"].map((ending) => path.join(folder, `${name}.${ending}`));
  const request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"];
  const subject = ["-subj", `/CN=${name}`, "-addext", `subjectAltName=DNS:${name}`];
  execFileSync("openssl", [...request, ...subject, "-out", certificate, "-keyout", key], { stdio: "ignore" });
  return { certificate, key, pem: { cert: fs.readFileSync(certificate), key: fs.readFileSync(key) } };
}
