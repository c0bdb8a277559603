import { testCrashes } from "./support/crash-suite.mjs";
import { testKeys } from "./support/key-suite.mjs";
import { sharedPostgres } from "./support/postgres.mjs";

const server = await sharedPostgres();
testKeys(() => server.makeDatabase());
testCrashes(() => server.makeDatabase());
