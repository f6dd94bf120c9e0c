// For tests, examples, and the JavaScript elsewhere in the repository.
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig(typescript.configs.recommended, {
  files: ["**/*.cjs"],
  rules: { "@typescript-eslint/no-require-imports": "off" },
});
