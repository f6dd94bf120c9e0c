// Puts the `stockade` program in the package: the one that STOCKADE_BINARY names, or else a new release build.

import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync } from "node:fs";

/** @returns {string} */
function built() {
  const words = ["build", "--release", "--locked", "--bin", "stockade", "--message-format=json-render-diagnostics"];
  const said = execFileSync("cargo", words, { cwd: "../..", encoding: "utf8", maxBuffer: Infinity, stdio: ["ignore", "pipe", "inherit"] });
  return said.trim().split("\n").map((line) => JSON.parse(line).executable).findLast(Boolean);
}

mkdirSync("bin", { recursive: true });
copyFileSync(process.env.STOCKADE_BINARY || built(), "bin/stockade");
for (const licence of ["LICENSE-APACHE", "LICENSE-MIT"]) {
  copyFileSync(`../../${licence}`, `bin/${licence}`);
}
