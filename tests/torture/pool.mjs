// Keep-alive connections to one gateway. Node's own HTTP client would cost more than the gateway does.

import net from "node:net";

const patienceMs = 3000;
const noReply = { status: 0, code: "NO_REPLY" };

/** Gives nothing until the reply is whole. Every reply in the campaign has a Content-Length. */
function parse(text) {
  const split = text.indexOf("\r\n\r\n");
  if (split < 0) return undefined;
  const [head, body] = [text.slice(0, split), text.slice(split + 4)];
  if (body.length < Number(/\ncontent-length: (\d+)/i.exec(head)?.[1] ?? 0)) return undefined;
  return {
    status: Number(head.slice(9, 12)),
    code: /"code": ?"(\w+)"/.exec(body)?.[1],
    replayed: /\nidempotent-replayed: true/i.test(head),
    closes: /\nconnection: close/i.test(head),
    location: /\nlocation: (\S+)/i.exec(head)?.[1],
    body,
  };
}

export class Pool {
  #idle = [];
  #all = new Set();

  constructor(port) {
    this.port = port;
  }

  /** Never rejects: a failed connection gives the code NO_REPLY. */
  send(request) {
    let connection = this.#idle.pop();
    while (connection?.socket.destroyed) connection = this.#idle.pop();
    connection ??= this.#connect();
    connection.socket.write(request, "latin1");
    return new Promise((resolve) => (connection.resolve = resolve));
  }

  /** Gives how many it cut. */
  cut() {
    this.#all.forEach((socket) => socket.destroy());
    return this.#all.size;
  }

  #connect() {
    const socket = net.connect({ port: this.port, host: "127.0.0.1", noDelay: true, timeout: patienceMs });
    const connection = { socket };
    let received = "";
    this.#all.add(socket);
    socket.on("error", () => {}).on("timeout", () => socket.destroy());
    socket.on("close", () => {
      this.#all.delete(socket);
      connection.resolve(noReply);
    });
    socket.on("data", (data) => {
      const reply = parse((received += data.latin1Slice()));
      if (!reply) return;
      received = "";
      if (reply.closes) socket.destroy();
      else this.#idle.push(connection);
      connection.resolve(reply);
    });
    return connection;
  }
}
