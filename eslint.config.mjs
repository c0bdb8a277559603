import js from "@eslint/js";
import globals from "globals";

const browserFiles = ["src/admin/console/*.mjs"];

export default [
  { ignores: ["build/"] },
  js.configs.recommended,
  { ignores: browserFiles, languageOptions: { globals: globals.node } },
  { files: browserFiles, languageOptions: { globals: globals.browser } },
];
