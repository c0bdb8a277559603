import { call, get } from "./api.mjs";
import { ask, showDetail } from "./dialogs.mjs";
import { ago, badge, button, clipped, content, facts, field, heading, make, moment, notice } from "./dom.mjs";
import { filterForm, pagedList } from "./list.mjs";

/**
 * @typedef {Record<"id" | "key" | "state" | "request" | "created_at" | "expires_at", string> &
 *   Record<"tenant" | "principal" | "use_case", string | null> &
 *   {status: number | null, headers?: string[], body?: string, body_hex?: string}} Key
 * @typedef {(outcome: string) => void} Done
 */

const states = ["unknown", "running", "finished", "not_kept", "repeatable"];

/** @type {(key: Key) => boolean} */
const hasRun = ({ state }) => state === "finished" || state === "not_kept";

/** @type {(key: Key, done: Done) => void} */
function resolve(key, done) {
  const status = make("input", { type: "number", min: "200", max: "599", value: "200", required: true });
  const headers = make("textarea", { rows: 2, value: "Content-Type: application/json", spellcheck: false });
  const body = make("textarea", { rows: 5, spellcheck: false });
  ask({
    title: "Resolve this key",
    verb: "Store reply",
    body: [
      make("p", {}, "The request took effect. Every retry with ", make("code", {}, key.key), " will get this reply."),
      hasRun(key) && notice("warn", "This key has finished. The reply replaces the one that its caller got."),
      field("Status", status),
      field("Headers, one on each line", headers),
      field("Body", body),
    ],
    async act() {
      const lines = headers.value.split("\n").filter((line) => line.trim());
      const reply = { status: status.valueAsNumber, headers: lines, body: body.value };
      await call("POST", `keys/${key.id}/resolve`, { ...reply, force: hasRun(key) });
      return `Resolved ${key.key}: retries get ${reply.status}.`;
    },
    done,
  });
}

/** @type {(key: Key, done: Done) => void} */
function release(key, done) {
  const warning = hasRun(key)
    ? "This request has finished, so a retry would make it take effect twice."
    : "A request that timed out may still be running in your application. Make sure that it has ended.";
  ask({
    title: "Release this key?",
    verb: "Release key",
    body: [make("p", {}, "The next retry with ", make("code", {}, key.key), " will run."), notice("warn", warning)],
    async act() {
      await call("POST", `keys/${key.id}/release`, { force: hasRun(key) });
      return `Released ${key.key}: a retry runs it.`;
    },
    done,
  });
}

/** @type {(id: string, done: Done) => Promise<import("./dom.mjs").Child[]>} */
async function detail(id, done) {
  /** @type {Key} */
  const key = await get(`keys/${id}`);
  const advice =
    "Look in your application for whether this request took effect. If it did, resolve the key. If not, release it.";
  return [
    facts({
      Key: make("code", {}, key.key),
      State: badge(key.state),
      Request: key.request,
      Status: key.status,
      Tenant: key.tenant,
      Principal: key.principal,
      "Use case": key.use_case,
      Created: moment(key.created_at),
      Expires: moment(key.expires_at),
      Id: make("code", {}, key.id),
    }),
    content("Reply headers", key.headers?.join("\n")),
    content("Reply body", key.body, key.body_hex),
    key.state === "unknown" && notice("warn", advice),
    key.state !== "running" &&
      make(
        "div",
        "row",
        button("Resolve", () => resolve(key, done), hasRun(key) ? "" : "primary"),
        button("Release", () => release(key, done), "danger"),
      ),
  ];
}

/** @param {URLSearchParams} query */
export function keysPage(query) {
  const { form, filter } = filterForm(query, states, { key: "Key" });
  /** @type {import("./dom.mjs").Column<Key>[]} */
  const columns = [
    [
      "Key",
      ({ id, key }) => button(clipped(key || id), () => showDetail("Key", () => detail(id, list.changed)), "link"),
    ],
    ["State", ({ state }) => badge(state)],
    ["Request", ({ request }) => clipped(request), "wide"],
    ["Status", ({ status }) => status ?? "–", "wide"],
    ["Caller", ({ tenant, principal }) => clipped([tenant, principal].filter(Boolean).join(" / ") || "–"), "wide"],
    ["Created", ({ created_at }) => ago(created_at), "number"],
  ];
  const allIsWell = filter.state === "unknown" && !filter.key;
  const list = pagedList("keys", filter, columns, allIsWell ? "No key has an unknown outcome." : "No key matches.");
  return [
    heading("Keys", "An unknown key was sent on and got no reply. Its retries are refused until you settle it."),
    form,
    list.element,
  ];
}
