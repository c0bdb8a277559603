import { call, get } from "./api.mjs";
import { ask, showDetail } from "./dialogs.mjs";
import { ago, badge, button, clipped, content, counted, facts, heading, make, moment, table } from "./dom.mjs";
import { filterForm, pagedList } from "./list.mjs";

/**
 * @typedef {{status: number | null, error: string | null}} Outcome
 * @typedef {Outcome & Record<"id" | "destination" | "state" | "created_at", string> &
 *   Record<"ordering_key" | "next_attempt_at" | "ended_at", string | null> & {attempts: number, size: number}} Message
 * @typedef {{history: (Outcome & {at: string})[], request: string | null, payload?: string, payload_hex?: string}} Content
 * @typedef {{id?: string, destination?: string, state?: string}} Choice
 * @typedef {(outcome: string) => void} Done
 */

const states = ["dead", "pending", "delivered", "discarded"];
const remedies = {
  retry: { verb: "Retry", past: "Retried", effect: "Delivery is attempted again now, with the same id." },
  discard: {
    verb: "Discard",
    past: "Discarded",
    effect: "A discarded message is never delivered, and its ordering key goes on without it. This cannot be undone.",
  },
};

/** @type {(outcome: Outcome) => string} */
const describe = ({ status, error }) => [status, error].filter(Boolean).join(" ") || "–";

/** @type {(remedy: keyof typeof remedies, choice: Choice, done: Done) => void} */
function confirmRemedy(remedy, choice, done) {
  const { verb, past, effect } = remedies[remedy];
  const force = make("input", { type: "checkbox" });
  ask({
    title: `${verb} ${choice.id ? "this message" : "all dead letters"}?`,
    verb: `${verb} ${choice.id ? "message" : "dead letters"}`,
    body: [
      facts({ Id: choice.id, Destination: choice.destination ?? "Every destination" }),
      make("p", {}, effect),
      remedy === "retry" &&
        make("label", "check", force, "Force it if over 30 days old, when it could take effect twice"),
    ],
    async act(progress, cancelled) {
      const given = Object.fromEntries(Object.entries(choice).filter(([, value]) => value));
      let total = 0;
      let cursor;
      do {
        const { changed, next } = await call("POST", `outbox/${remedy}`, { ...given, force: force.checked, cursor });
        total += changed;
        cursor = next;
        progress(`${past} ${counted(total, "message")} so far…`);
      } while (cursor && !cancelled());
      if (choice.id && total === 0) throw new Error("Nothing changed. The message may be on its way right now.");
      return `${past} ${counted(total, "message")}${cursor ? ", then stopped" : ""}.`;
    },
    done,
  });
}

/** @type {(choice: Choice, done: Done) => HTMLElement} */
const actions = (choice, done) =>
  make(
    "div",
    "row",
    button(choice.id ? "Retry" : "Retry all", () => confirmRemedy("retry", choice, done), choice.id ? "primary" : ""),
    button(choice.id ? "Discard" : "Discard all", () => confirmRemedy("discard", choice, done), "danger"),
  );

/** @type {(message: Message, done: Done) => Promise<import("./dom.mjs").Child[]>} */
async function detail({ id, destination }, done) {
  /** @type {Message & Content} */
  const message = await get(`outbox/${encodeURIComponent(id)}`, { destination });
  return [
    facts({
      Id: make("code", {}, id),
      State: badge(message.state),
      Destination: destination,
      Request: message.request,
      "Ordering key": message.ordering_key,
      Created: moment(message.created_at),
      "Next attempt": moment(message.next_attempt_at),
      Ended: moment(message.ended_at),
      Size: counted(message.size, "byte"),
    }),
    ["dead", "pending"].includes(message.state) && actions({ id, destination }, done),
    table(
      [
        ["Attempt", ({ at }) => ago(at)],
        ["Outcome", describe],
      ],
      message.history,
      "No attempt has been made.",
    ),
    content("Payload", message.payload, message.payload_hex),
  ];
}

/** @param {URLSearchParams} query */
export function messagesPage(query) {
  const { form, filter } = filterForm(query, states, { destination: "Destination", id: "Id" });
  /** @type {import("./dom.mjs").Column<Message>[]} */
  const columns = [
    ["Id", (item) => button(clipped(item.id), () => showDetail("Message", () => detail(item, list.changed)), "link")],
    ["State", ({ state }) => badge(state)],
    ["Destination", ({ destination }) => clipped(destination), "wide"],
    ["Attempts", ({ attempts }) => attempts, "number wide"],
    ["Last outcome", (item) => clipped(describe(item)), "wide"],
    ["Created", ({ created_at }) => ago(created_at), "number"],
  ];
  const deadLetters = filter.state === "dead" && !filter.id;
  const list = pagedList("outbox", filter, columns, deadLetters ? "There are no dead letters." : "No message matches.");
  const bulk = deadLetters && actions({ state: "dead", destination: filter.destination || undefined }, list.changed);
  return [
    heading(
      "Messages",
      "A dead letter has used up its attempts. It holds up its ordering key until you retry or discard it.",
    ),
    make("div", "row tools", form, bulk),
    list.element,
  ];
}
