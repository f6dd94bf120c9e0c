import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { query, type Options } from "@anthropic-ai/claude-agent-sdk";
import { confineClaude } from "stockade/claude";

import { project } from "./project.js";

const KEY = "sk-ant-decoy-0123456789abcdef";
/** scripts/sdk-check copies it here from the Python tests. */
const MODEL = `${import.meta.dirname}/scripted_model.py`;
const skip = !process.env.STOCKADE_REAL_AGENTS && "only scripts/sdk-check gives it a network of loopback alone";

async function turn(options: Options): Promise<string> {
  let said = "";
  for await (const message of query({ prompt: "Look around", options: { allowedTools: ["Bash"], ...options } })) {
    if (message.type === "result" && message.subtype === "success") said = message.result;
  }
  return said;
}

test("a turn of Claude Code is confined, and never holds the key", { skip }, async (t) => {
  const cwd = project();
  writeFileSync("../decoy", "private");
  const command = "cat /proc/[0-9]*/environ >variables; cat ../decoy; echo ran $((40 + 2))";
  const model = spawn("python3", [MODEL, command, KEY]);
  t.after(() => model.stdin.end());
  const env = { ...process.env, ANTHROPIC_API_KEY: KEY, ANTHROPIC_BASE_URL: String(await once(model.stdout, "data")).trim() };
  const said = await turn({ cwd, env, spawnClaudeCodeProcess: confineClaude({ timeout: "2m" }) });
  assert.match(said, /ran 42/);
  assert.doesNotMatch(said, /private/);
  const variables = readFileSync("variables", "utf8");
  assert.ok(variables.includes("ANTHROPIC_API_KEY=") && !variables.includes(KEY));
});

test("a sandbox that is refused fails the query with its reason", { skip }, async () => {
  await assert.rejects(turn({ cwd: project(), spawnClaudeCodeProcess: confineClaude() }), /ANTHROPIC_API_KEY/);
});
