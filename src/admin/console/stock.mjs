import { call } from "./api.mjs";
import { ask } from "./dialogs.mjs";
import { button, clipped, count, field, heading, make } from "./dom.mjs";
import { pagedList } from "./list.mjs";

/** @typedef {{sku: string, on_hand: number, held: number, available: number}} Stock */

/** @type {(item: Stock | null, done: (outcome: string) => void) => void} */
function setStock(item, done) {
  const sku = make("input", { required: true, value: item?.sku ?? "", readOnly: item !== null });
  const quantity = make("input", {
    type: "number",
    min: "0",
    max: String(Number.MAX_SAFE_INTEGER),
    required: true,
    value: String(item?.on_hand ?? ""),
    autofocus: item !== null,
  });
  ask({
    title: "Set stock",
    verb: "Save",
    body: [field("SKU", sku), field("Quantity on hand", quantity)],
    async act() {
      const set = await call("PUT", `stock/${encodeURIComponent(sku.value)}`, { quantity: quantity.valueAsNumber });
      return `Set ${set.sku}: ${count(set.available)} available.`;
    },
    done,
  });
}

export function stockPage() {
  /** @type {import("./dom.mjs").Column<Stock>[]} */
  const columns = [
    ["SKU", (item) => button(clipped(item.sku), () => setStock(item, list.changed), "link")],
    ["On hand", ({ on_hand }) => count(on_hand), "number"],
    ["Held", ({ held }) => count(held), "number"],
    ["Available", ({ available }) => make("span", available > 0 ? "" : "bad", count(available)), "number"],
  ];
  const list = pagedList("stock", {}, columns, "No stock has been set.");
  const title = heading("Stock", "What is on hand, less what is held, is available.");
  return [
    make(
      "div",
      "spread",
      title,
      button("Set stock", () => setStock(null, list.changed), "primary"),
    ),
    list.element,
  ];
}
