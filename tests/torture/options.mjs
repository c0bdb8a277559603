// Reads the command line.

import { randomInt } from "node:crypto";
import { parseArgs } from "node:util";

import { plants } from "./settings.mjs";
import { setups } from "./setups.mjs";

const choices = (table) => Object.keys(table).join("|");
const usage = `./dev torture [--seed N] [--seconds N] [--setup ${choices(setups)}] [--plant ${choices(plants)}]`;

function parse() {
  const text = { type: "string" };
  const { values } = parseArgs({ options: { seed: text, seconds: text, setup: text, plant: text } });
  const { seed = randomInt(1e9), seconds = 60, setup, plant } = values;
  if (!/^\d{1,9}$/.test(seed)) throw new Error("The seed has to be a whole number.");
  if (!/^[1-9]\d{0,4}$/.test(seconds)) throw new Error("The seconds have to be a whole number above 0.");
  if (setup !== undefined && !Object.hasOwn(setups, setup)) throw new Error(`There is no set-up "${setup}".`);
  if (plant !== undefined && !Object.hasOwn(plants, plant)) throw new Error(`There is no plant "${plant}".`);
  return { seed: Number(seed), seconds: Number(seconds), setup, plant };
}

export function readOptions() {
  try {
    return parse();
  } catch (error) {
    console.error(`${error.message}\n${usage}`);
    process.exit(2);
  }
}
