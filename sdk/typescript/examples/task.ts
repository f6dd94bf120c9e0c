// Runs a command in a sandbox, then a staged task with a check and a receipt. It needs no key and no network.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { Sandbox, stage, verify, type Session } from "stockade";

/** A real loop would send `prompt` to a model, and answer its tool calls with `box`. */
async function modelLoop(box: Session, prompt: string): Promise<string> {
  await box.writeFile("greeting.txt", "hello\n");
  return `Done: ${prompt}`;
}

const workspace = mkdtempSync(join(tmpdir(), "example-"));
try {
  const box = await Sandbox.open({ workspace });
  process.stdout.write((await box.run("echo confined in $PWD", { check: true })).stdout);
  await box.close();

  const work = await stage("Write a greeting", { workspace, check: "grep -q hello greeting.txt" });
  const outcome = await work.turn(modelLoop);
  process.stdout.write((await work.diff()).text);
  await work.apply();
  await work.close();

  const { passed } = await verify(outcome.receipt, { key: outcome.publicKey, tree: workspace });
  if (!passed) throw new Error("the receipt does not match the project");
  console.log(`${outcome.outcome}, and verified ${outcome.receipt}`);
} finally {
  rmSync(workspace, { recursive: true });
}
