// Prints what a run did. Counts come in sections, such as replays and faults, and by name within each.

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export function printCounts(sections) {
  for (const [title, counts] of Object.entries(sections)) {
    console.log(`${title[0].toUpperCase()}${title.slice(1)}: ${sum(Object.values(counts))}`);
    for (const name of Object.keys(counts).sort()) console.log(`${String(counts[name]).padStart(10)}  ${name}`);
  }
}

/** `all` has the sections of each set-up that came as far as its audit. */
export function printTotals(verdict, all) {
  const total = (title) => sum(all.flatMap((sections) => Object.values(sections[title])));
  const totals = Object.keys(all[0] ?? {}).map((title) => `${total(title)} ${title}`);
  console.log(`\n${verdict}: ${totals.join(", ") || "nothing was counted"}`);
}
