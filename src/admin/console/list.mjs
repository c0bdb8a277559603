import { get } from "./api.mjs";
import { button, failure, field, fill, make, notice, table } from "./dom.mjs";

const pageSize = "50";

/**
 * A table of the API's `path`, a page at a time.
 * @template Item
 * @param {string} path
 * @param {Record<string, string>} filter
 * @param {import("./dom.mjs").Column<Item>[]} columns
 * @param {string} whenEmpty
 */
export function pagedList(path, filter, columns, whenEmpty) {
  const status = make("div", { role: "status" });
  const card = make("section", "card stack", make("p", "empty", "Loading…"));
  let cursors = [""];
  let latest = 0;

  /** @param {string[]} wanted the cursor of each page up to the one to show */
  async function load(wanted) {
    const turn = ++latest;
    try {
      const { items, next } = await get(path, { ...filter, limit: pageSize, cursor: wanted.at(-1) ?? "" });
      if (turn !== latest) return;
      cursors = wanted;
      const back = Object.assign(
        button("Previous", () => load(wanted.slice(0, -1))),
        { disabled: wanted.length === 1 },
      );
      const forth = Object.assign(
        button("Next", () => load([...wanted, next])),
        { disabled: !next },
      );
      const pager = make(
        "div",
        "spread",
        make("span", "quiet", `Page ${wanted.length}`),
        make("div", "row", back, forth),
      );
      fill(
        card,
        table(columns, items, wanted.length > 1 ? "There are no more." : whenEmpty),
        (next || wanted.length > 1) && pager,
      );
      if (card.getBoundingClientRect().top < 0) card.scrollIntoView();
    } catch (error) {
      if (turn === latest)
        fill(
          card,
          failure(error),
          make(
            "div",
            "row",
            button("Try again", () => load(wanted)),
          ),
        );
    }
  }

  load(cursors);
  return {
    element: make("div", "stack", status, card),
    /** @param {string} outcome */
    changed(outcome) {
      fill(status, notice("good", outcome));
      load(cursors);
    },
  };
}

/**
 * The filter lives in the address, so that it can be linked to. The first of `states` is the default.
 * @param {URLSearchParams} query
 * @param {string[]} states
 * @param {Record<string, string>} labels of the text fields, by name
 */
export function filterForm(query, states, labels) {
  const state = query.get("state") ?? states[0];
  const options = [...states, ""].map((value) =>
    make("option", { value, selected: value === state }, value.replace("_", " ") || "any"),
  );
  const select = make("select", { name: "state", onchange: () => form.requestSubmit() }, ...options);
  const inputs = Object.keys(labels).map((name) =>
    make("input", { name, type: "search", placeholder: "Exact match", value: query.get(name) ?? "" }),
  );
  const values = () => Object.fromEntries([select, ...inputs].map(({ name, value }) => [name, value]));
  const form = make(
    "form",
    "row",
    field("State", select),
    ...inputs.map((input) => field(labels[input.name], input)),
    make("button", {}, "Search"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    const hash = `${location.hash.split("?")[0]}?${new URLSearchParams(values())}`;
    if (hash === location.hash) dispatchEvent(new Event("hashchange"));
    else location.hash = hash;
  };
  return { form, filter: values() };
}
