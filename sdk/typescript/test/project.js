import { mkdirSync, mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const top = realpathSync(mkdtempSync(join(tmpdir(), "sdk-")));
process.on("exit", () => rmSync(top, { recursive: true, force: true }));

// Nothing of this machine's settings, keys or state.
for (const name of Object.keys(process.env)) {
  if (!/^(STOCKADE_BINARY|STOCKADE_REAL_AGENTS|NODE_TEST_CONTEXT)$/.test(name)) delete process.env[name];
}
Object.assign(process.env, { HOME: join(top, "home"), PATH: "/usr/local/bin:/usr/bin:/bin" });
mkdirSync(process.env.HOME);

/** Makes an empty project the current folder. */
export function project() {
  process.chdir(mkdtempSync(join(top, "project-")));
  return process.cwd();
}
