import { get } from "./api.mjs";
import { clipped, count, failure, fill, make, notice, span, table } from "./dom.mjs";
import { legend, plot } from "./plot.mjs";

/**
 * @typedef {import("./dom.mjs").Child} Child
 * @typedef {{caller: string, requests: number}} Caller
 * @typedef {{name: string, waiting: number, rates: {rate: string, capacity: number, remaining: number | null}[]}} Budget
 * @typedef {{destination: string, configured: boolean, pending: number, dead: number, oldest_seconds: number | null}} Backlog
 * @typedef {{version: string, draining: boolean, ledger_up: boolean | null, counters_up: boolean | null, connections: number,
 *   keys_unknown: number | null, traffic: import("./plot.mjs").Traffic, busiest: Caller[], most_refused: Caller[],
 *   budgets: Budget[], outbox: Backlog[]}} Overview
 */

/** @type {(title: string, aside: Child, body: Child) => HTMLElement} */
const card = (title, aside, body) =>
  make("section", "card stack", make("div", "spread wrap", make("h2", {}, title), make("div", "quiet", aside)), body);

/** @type {(label: string, value: number | null, href?: string, tone?: string) => HTMLElement} */
function tile(label, value, href, tone = "") {
  const parts = [
    make("p", "quiet", label),
    make("p", `figure ${value ? tone : ""}`, value === null ? "–" : count(value)),
  ];
  return href ? make("a", { className: "card", href }, ...parts) : make("div", "card", ...parts);
}

/** @type {(share: number, tone: string) => HTMLElement} */
function bar(share, tone) {
  const filled = make("div");
  filled.style.width = `${100 * Math.min(1, Math.max(0, share))}%`;
  return make("div", `bar ${tone}`, filled);
}

/** @type {(callers: Caller[], tone: string, whenEmpty: string) => HTMLElement} */
function callerTable(callers, tone, whenEmpty) {
  const most = Math.max(1, ...callers.map(({ requests }) => requests));
  return table(
    [
      ["Caller", ({ caller }) => make("code", "clip", caller)],
      ["", ({ requests }) => bar(requests / most, tone), "share"],
      ["Requests", ({ requests }) => count(requests), "number"],
    ],
    callers,
    whenEmpty,
  );
}

/** @param {Budget["rates"][number]} use */
function rateUse({ rate, capacity, remaining }) {
  if (remaining === null) return make("p", "quiet", rate);
  const used = 1 - remaining / capacity;
  const label = make(
    "p",
    "spread wrap",
    make("span", {}, rate),
    make("span", "quiet", `${count(Math.floor(remaining))} left`),
  );
  return make("div", {}, label, bar(used, used >= 0.9 ? "limited" : "admitted"));
}

/** @type {import("./dom.mjs").Column<Budget>[]} */
const budgetColumns = [
  ["Budget", ({ name }) => name],
  ["Use", ({ rates }) => make("div", "stack", ...rates.map(rateUse))],
  ["Waiting", ({ waiting }) => make("span", waiting ? "warn" : "", count(waiting)), "number"],
];

/** @type {(destination: string, state: string, value: number) => Child} */
const messagesLink = (destination, state, value) =>
  value &&
  make("a", { className: state, href: `#messages?${new URLSearchParams({ state, destination })}` }, count(value));

/** @type {import("./dom.mjs").Column<Backlog>[]} */
const outboxColumns = [
  [
    "Destination",
    ({ destination, configured }) =>
      make("div", {}, clipped(destination), !configured && make("span", "badge warn", "not configured")),
  ],
  ["Pending", ({ destination, pending }) => messagesLink(destination, "pending", pending), "number"],
  ["Oldest", ({ pending, oldest_seconds }) => (pending ? span(oldest_seconds ?? 0) : "–"), "number"],
  ["Dead", ({ destination, dead }) => messagesLink(destination, "dead", dead), "number"],
];

/** @param {Overview} overview */
const warnings = ({ ledger_up, counters_up, draining }) => [
  ledger_up === false && notice("bad", "The ledger is down. Keys, messages and stock cannot be read or changed."),
  counters_up === false && notice("bad", "The store of the counters is down. Limits are not shared until it is back."),
  draining && notice("warn", "This instance is draining, and will stop when its requests have ended."),
];

/** @param {Overview} overview */
function figures({ version, ledger_up, connections, keys_unknown, traffic, busiest, most_refused, budgets, outbox }) {
  const known = ledger_up !== false;
  /** @param {"pending" | "dead"} state */
  const total = (state) => (known ? outbox.reduce((sum, backlog) => sum + backlog[state], 0) : null);
  const recently = "last 1–2 min, approximate";
  return [
    make(
      "div",
      "tiles",
      tile("Unknown keys", known ? keys_unknown : null, "#keys", "warn"),
      tile("Dead letters", total("dead"), "#messages", "bad"),
      tile("Pending messages", total("pending"), "#messages?state=pending"),
      tile("Connections", connections),
    ),
    card("Requests a second", legend(traffic), plot(traffic)),
    make(
      "div",
      "pair",
      card("Busiest callers", recently, callerTable(busiest, "admitted", "No recent callers.")),
      card("Most refused", recently, callerTable(most_refused, "limited", "Nobody was refused.")),
      card("Budgets", null, table(budgetColumns, budgets, "No budget is configured.")),
      card(
        "Outbox",
        null,
        table(outboxColumns, known ? outbox : [], known ? "No message is waiting." : "The backlog is not known."),
      ),
    ),
    make("p", "quiet", `Semel ${version}. Traffic, callers and connections are those of this instance.`),
  ];
}

/** @type {(query: URLSearchParams, left: AbortSignal) => Child[]} */
export function overviewPage(_, left) {
  const alerts = make("div", "stack");
  const body = make("div", "stack");
  // Redrawing would take the focus, a selection or a half-made click from the operator.
  const inUse = () => body.matches(":has(:focus-visible, a:active)") || getSelection()?.type === "Range";

  async function refresh() {
    if (left.aborted) return;
    try {
      if (document.hidden) return;
      const overview = await get("overview");
      fill(alerts, ...warnings(overview));
      body.classList.toggle("stale", inUse());
      if (!inUse()) fill(body, ...figures(overview));
    } catch (error) {
      fill(alerts, failure(error));
      body.classList.add("stale");
    } finally {
      setTimeout(refresh, 1000);
    }
  }

  refresh();
  return [alerts, body];
}
