// An application for transactional mode, as a program of its own so that it can be killed. It prints a line of JSON for
// each event. A request stops at the step that its X-Pause header names, until SIGUSR2; X-Fault makes it misbehave.

import { once } from "node:events";
import http from "node:http";
import { json } from "node:stream/consumers";
import pg from "pg";

const report = (event) => console.log(JSON.stringify(event));
process.on("SIGUSR2", () => {});

async function savePlan(db, request, pause) {
  const { "semel-attempt": attempt, "x-fault": fault, "x-isolation": level = "READ COMMITTED" } = request.headers;
  const { title, revision = 1 } = await json(request);
  await db.query(`BEGIN ISOLATION LEVEL ${level}`);
  const { rows } = await db.query("SELECT semel.revision_require('catalogue', $1) AS state", [revision]);
  if (rows[0].state === "stale") return [409, { code: "STALE" }];
  const [plan] = (await db.query("INSERT INTO plans VALUES ($1, $2) RETURNING *", [title, revision])).rows;
  await pause("before commit_attempt");
  if (fault === "storage") await db.query("INSERT INTO plans VALUES (NULL, NULL)");
  if (fault !== "no receipt") {
    const values = [attempt, JSON.stringify(plan), { Location: `/plans/${plan.id}` }];
    await db.query("SELECT semel.commit_attempt($1, 201, $2::text, headers => $3)", values);
  }
  await pause("before COMMIT");
  await db.query("COMMIT");
  await pause("after COMMIT");
  if (fault === "lost reply") request.socket.destroy();
  return fault === "late error" ? [500, {}] : [201, plan];
}

async function answer(request) {
  if (request.method === "GET") return [200, {}];
  report({ event: "began", attempt: request.headers["semel-attempt"], key: request.headers["semel-key"] });
  const pause = async (step) => {
    if (request.headers["x-pause"] !== step) return;
    const resumed = once(process, "SIGUSR2");
    report({ event: "paused" });
    await resumed;
  };
  const db = new pg.Client(process.env.DATABASE_URL).on("error", () => {});
  try {
    await db.connect();
    return await savePlan(db, request, pause);
  } catch (error) {
    report({ event: "failed", message: error.message });
    return [500, { code: "APPLICATION_FAILED" }];
  } finally {
    await db.end();
    report({ event: "ended" });
  }
}

http
  .createServer({ keepAliveTimeout: 0 }, async (request, response) => {
    const [status, body] = await answer(request);
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  })
  .listen(Number(process.env.PORT), "127.0.0.1", () => report({ event: "listening" }));
