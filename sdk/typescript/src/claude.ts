/**
 * Confines the Claude Agent SDK's program: `query({ prompt, options: { spawnClaudeCodeProcess: confineClaude() } })`.
 * @module
 */

import { EventEmitter } from "node:events";
import { isAbsolute } from "node:path";
import { PassThrough } from "node:stream";
import { finished } from "node:stream/promises";

import type { Config } from "./config.js";
import { Handle, Lease, ignore } from "./handle.js";
import type { Process } from "./process.js";
import { Sandbox } from "./sandbox.js";
import type { Listeners } from "./types.js";

/** What the Claude Agent SDK asks to be started. */
export interface ClaudeSpawnOptions {
  command: string;
  args: string[];
  cwd?: string | undefined;
  env: NodeJS.ProcessEnv;
  signal: AbortSignal;
}

export interface ClaudeOptions extends Config, Listeners {
  /** Gets Claude Code's redacted stderr, which is otherwise dropped. */
  onStderr?: ((text: string) => void) | undefined;
}

/** Claude Code in a sandbox of its own, which has been closed by the time of the `exit` event. */
export class ConfinedClaude extends EventEmitter {
  readonly stdin = new PassThrough();
  readonly stdout = new PassThrough();
  killed = false;
  exitCode: number | null = null;
  signalCode: NodeJS.Signals | null = null;
  #process: Process | undefined;

  /** @internal */
  constructor(start: ClaudeSpawnOptions, options: ClaudeOptions) {
    super();
    this.#run(start, options).then(
      () => this.emit("exit", this.exitCode, this.signalCode),
      (error: unknown) => {
        this.emit("error", error);
        this.stdout.end();
      },
    );
  }

  kill(signal: NodeJS.Signals = "SIGTERM"): boolean {
    this.#process?.kill(signal);
    return (this.killed = true);
  }

  async #run({ command, args, cwd, env, signal }: ClaudeSpawnOptions, { onStderr, ...options }: ClaudeOptions): Promise<void> {
    const tool = [options.tool ?? [], isAbsolute(command) ? command : []].flat();
    // These variables reach only the program outside, which picks those that Claude Code may have.
    const surroundings = { cwd: cwd ?? process.cwd(), env: { ...env } };
    const config = { provider: "claude", ...options, tool, signal };
    const [handle, facts] = await Handle.open("session/open", {}, config, surroundings);
    const box = new Sandbox(new Lease(handle), facts);
    let exit;
    try {
      const claude = (this.#process = await box.spawn([command, ...args], { signal }));
      if (this.killed) claude.kill();
      // Claude Code may end before its input does.
      this.stdin.pipe(claude.stdin).on("error", () => this.stdin.resume());
      // The SDK may stop reading, and the sandbox must still be closed once Claude Code has gone.
      const forward = (bytes: Buffer): boolean => this.stdout.write(bytes);
      claude.stdout.pipe(this.stdout, { end: false });
      void claude.exited.catch(ignore).then(() => claude.stdout.unpipe().on("data", forward).resume());
      claude.stderr.setEncoding("utf8").on("data", (text: string) => onStderr?.(text));
      [exit] = await Promise.all([claude.exited, finished(claude.stdout), finished(claude.stderr)]);
    } finally {
      await box.close();
    }
    this.exitCode = exit.signal ? null : exit.status;
    this.signalCode = exit.signal;
    this.stdout.end();
  }
}

/** A value for `spawnClaudeCodeProcess` that runs Claude Code in a sandbox with these settings. The API key stays outside. */
export function confineClaude(options: ClaudeOptions = {}): (start: ClaudeSpawnOptions) => ConfinedClaude {
  return (start) => new ConfinedClaude(start, options);
}
