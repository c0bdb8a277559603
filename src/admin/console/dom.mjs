/** @typedef {Node | string | number | false | null | undefined} Child */

/**
 * Makes an element. A string among the children becomes text, never markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<Omit<HTMLElementTagNameMap[Tag], "innerHTML" | "outerHTML">>} properties or the class alone
 * @param {Child[]} children
 */
export function make(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  fill(element, ...children);
  return element;
}

/** @type {(element: Element, ...children: Child[]) => void} */
export const fill = (element, ...children) =>
  element.replaceChildren(
    ...children.filter((child) => child || child === 0).map((child) => (child instanceof Node ? child : String(child))),
  );

/** @type {(value: number) => string} */
export const count = (value) => value.toLocaleString("en");

/** @type {(value: number, noun: string) => string} */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86_400)} days`;
}

/** @param {string} time */
export function ago(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  const text = Math.abs(seconds) < 1 ? "now" : seconds > 0 ? `${span(seconds)} ago` : `in ${span(-seconds)}`;
  return make("time", { dateTime: time, title: time }, text);
}

/** @type {(time: string | null) => Child} */
export const moment = (time) => time && make("span", {}, time, " ", make("span", "quiet", "(", ago(time), ")"));

/** @type {(state: string) => HTMLElement} */
export const badge = (state) => make("span", `badge ${state}`, state.replace("_", " "));

/** @type {(text: Child) => HTMLElement} */
export const clipped = (text) => make("span", "clip", text);

/** @type {(tone: "good" | "warn" | "bad", text: string) => HTMLElement} */
export const notice = (tone, text) => make("p", `notice ${tone}`, text);

/** @param {unknown} error */
export const failure = (error) =>
  make("p", { className: "notice bad", role: "alert" }, error instanceof Error ? error.message : String(error));

/** @type {(label: Child, onclick: () => unknown, className?: string) => HTMLButtonElement} */
export const button = (label, onclick, className = "") => make("button", { type: "button", className, onclick }, label);

/** @type {(label: string, control: HTMLElement) => HTMLElement} */
export const field = (label, control) => make("label", {}, label, control);

/** @type {(title: string, hint: string) => HTMLElement} */
export const heading = (title, hint) => make("div", {}, make("h1", {}, title), make("p", "quiet", hint));

/**
 * @template Item
 * @typedef {[title: string, cell: (item: Item) => Child, className?: string]} Column
 */

/** @type {<Item>(columns: Column<Item>[], items: Item[], whenEmpty: string) => HTMLElement} */
export function table(columns, items, whenEmpty) {
  if (items.length === 0) return make("p", "empty", whenEmpty);
  const titles = columns.map(([title, , className = ""]) => make("th", className, title));
  const rows = items.map((item) =>
    make("tr", {}, ...columns.map(([, cell, className = ""]) => make("td", className, cell(item)))),
  );
  return make("table", {}, make("thead", {}, make("tr", {}, ...titles)), make("tbody", {}, ...rows));
}

/**
 * Leaves out the facts that have no value.
 * @param {Record<string, Child>} values
 */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value || value === 0);
  return make("dl", {}, ...known.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
}

// Laying out a payload of many megabytes would freeze the tab.
const longestShown = 100_000;

/** @type {(title: string, text?: string | null, hex?: string | null) => Child} */
export function content(title, text, hex) {
  const whole = text || hex;
  if (!whole) return null;
  return make(
    "section",
    "stack",
    make("h3", {}, text ? title : `${title}, in hexadecimal`),
    make("pre", {}, whole.slice(0, longestShown)),
    whole.length > longestShown &&
      make("p", "quiet", `The first ${count(longestShown)} of ${count(whole.length)} characters.`),
  );
}
