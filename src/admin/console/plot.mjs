import { count, make, span } from "./dom.mjs";

/** @typedef {Record<"admitted" | "limited" | "replayed", number[]>} Traffic counts for each second, oldest first */

const series = /** @type {const} */ (["admitted", "limited", "replayed"]);
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const averagedSeconds = 5;

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/**
 * A round number, no lower than `peak`, whose half is whole.
 * @param {number} peak
 */
function ceiling(peak) {
  if (peak <= 10) return 10;
  const unit = 10 ** Math.floor(Math.log10(peak));
  return unit * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * unit >= peak) ?? 10);
}

/** @param {Traffic} traffic */
export function legend(traffic) {
  const entries = series.map((name) => {
    const recent = traffic[name].slice(-averagedSeconds);
    const rate = recent.reduce((sum, value) => sum + value, 0) / (recent.length || 1);
    return make(
      "span",
      name,
      `${name} `,
      make("b", {}, `${count(rate < 10 ? Math.round(rate * 10) / 10 : Math.round(rate))}/s`),
    );
  });
  return make("div", { className: "row legend", title: `Averaged over ${averagedSeconds} seconds` }, ...entries);
}

/** @param {Traffic} traffic */
export function plot(traffic) {
  const seconds = Math.max(1, Math.ceil(traffic.admitted.length / 60)) * 60;
  const top = ceiling(Math.max(...series.flatMap((name) => traffic[name])));
  const width = seconds - 1;
  const svg = shape("svg", {
    viewBox: `0 0 ${width} 100`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": "Requests admitted, limited and replayed each second",
  });
  svg.append(shape("path", { class: "rules", d: [0, 50, 100].map((y) => `M0 ${y}H${width}`).join("") }));
  for (const name of series) {
    const values = traffic[name];
    if (!values.some(Boolean)) continue;
    const start = seconds - values.length;
    const line = `M${values.map((value, index) => `${start + index} ${100 - (100 * value) / top}`).join("L")}`;
    svg.append(
      shape("path", { class: `area ${name}`, d: `${line}V100H${start}Z` }),
      shape("path", { class: name, d: line }),
    );
  }
  return make(
    "div",
    "plot",
    make("div", "scale", ...[top, top / 2, 0].map((value) => make("span", {}, compact.format(value)))),
    svg,
    make("div", "spread", make("span", {}, `${span(seconds)} ago`), make("span", {}, "now")),
  );
}
