// What the application and the recipient have in common.

import http from "node:http";
import pg from "pg";

import { seeded } from "../../e2e/support/basics.mjs";

const { DATABASE_URL, PORT, SEED } = process.env;

export const random = seeded(Number(SEED));

export const database =
  DATABASE_URL &&
  new pg.Pool({ connectionString: DATABASE_URL, max: 12, connectionTimeoutMillis: 2000 })
    .on("error", () => {})
    .on("connect", (client) => client.on("error", () => {}));

/** `answer(request, text)` gives the reply's status, body and headers. If it throws, the reply is 500. */
export function serve(answer) {
  const server = http.createServer({ keepAliveTimeout: 0 }, (request, response) => {
    let text = "";
    request.on("data", (data) => (text += data));
    request.on("end", async () => {
      const { status, body = "", headers } = await answer(request, text).catch(() => ({ status: 500 }));
      response.writeHead(status, { "content-length": body.length, ...headers }).end(body);
    });
  });
  server.listen(Number(PORT), "127.0.0.1", () => console.log("listening"));
}
