// Applies each message of the outbox once. It refuses some, and loses its reply to some that it has applied.

import { database, random, serve } from "./service.mjs";

const apply = `INSERT INTO deliveries (effect, lane, place)
               SELECT $2, $3, $4 WHERE semel.inbox_accept('warehouse', $1)`;

serve(async (request, text) => {
  if (random() < 0.03) return { status: 500 };
  const { effect, lane, place } = JSON.parse(text);
  await database.query(apply, [request.headers["webhook-id"], effect, lane, place]);
  if (random() < 0.02) request.socket.destroy();
  return { status: 200 };
});
