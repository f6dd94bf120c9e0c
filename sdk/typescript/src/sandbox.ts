import { constants } from "node:fs";

import type { Config } from "./config.js";
import type { Sent } from "./connection.js";
import { CommandFailedError, FileError, UsageError } from "./errors.js";
import { Handle, Lease, ignore } from "./handle.js";
import { Process, exitOf } from "./process.js";
import type { Abortable, Completed, Ended, Listeners, Match, Stat, ToolKind } from "./types.js";

/** A script for `sh`, or a program and its arguments. */
export type Command = string | readonly string[];

export interface SpawnOptions extends Abortable {
  cwd?: string | undefined;
  /** Variables to set beside the sandbox's own. */
  env?: Readonly<Record<string, string>> | undefined;
  /** Ends it, and all that it started, after this time. Its `limit` is then `"timeout"`. */
  timeoutMs?: number | undefined;
  /** Sends its stderr to its stdout. */
  merge?: boolean | undefined;
}

export interface RunOptions extends SpawnOptions {
  input?: string | Uint8Array | undefined;
  /** Rejects with a `CommandFailedError` unless it succeeds. */
  check?: boolean | undefined;
  /** Keeps only this many of each stream's last bytes. Without it, a command that writes over 64 MiB is an error. */
  keep?: number | undefined;
}

function bytes(content: string | Uint8Array): Uint8Array {
  if (typeof content === "string") return Buffer.from(content);
  if (content instanceof Uint8Array) return content;
  throw new UsageError("give the content as a string or a Uint8Array");
}

/** Refuses an option of `node:fs` that would change what a call does, such as `flag`. */
function only<Options extends object>(options: Options, ...known: (keyof Options)[]): Options {
  const given = typeof options === "object" ? Object.keys(options) : ["encoding"];
  const unknown = given.find((name) => !known.includes(name as keyof Options));
  if (unknown !== undefined) throw new UsageError(`this call has no option \`${unknown}\``);
  return options;
}

/** An option that is unknown here goes on, for the program to refuse. */
function start(command: Command, { timeoutMs, ...options }: Omit<SpawnOptions, "signal">): object {
  if ("timeout" in options) throw new UsageError("a command's time is given as `timeoutMs`");
  const args = typeof command === "string" ? ["sh", "-c", command] : command;
  return { ...options, args, timeout: timeoutMs === undefined ? null : timeoutMs / 1000 };
}

/**
 * The tools of a live sandbox. Nothing that it returns has a secret in it.
 *
 * Its file calls are those of `node:fs/promises`, on paths as commands see them. Hidden and protected paths hold.
 */
export class Session {
  /** The top of the workspace, as commands see it. */
  readonly workspace: string;
  /** Where commands start, and relative paths. */
  readonly cwd: string;

  /** @internal */
  constructor(
    protected readonly lease: Lease,
    facts: unknown,
  ) {
    ({ workspace: this.workspace, folder: this.cwd } = facts as { workspace: string; folder: string });
  }

  /** Runs a command to its end. Nothing that it started outlives it. */
  run(command: Command, options: RunOptions & { encoding: "buffer" }): Promise<Completed<Buffer>>;
  run(command: Command, options?: RunOptions & { encoding?: BufferEncoding }): Promise<Completed>;
  async run(command: Command, options: RunOptions & { encoding?: BufferEncoding | "buffer" } = {}): Promise<Completed<string | Buffer>> {
    const { input, check, encoding, signal, ...rest } = options;
    const { result, data } = await this.lease.call("process/run", start(command, rest), { data: bytes(input ?? ""), signal });
    const output = (name: string): string | Buffer => (encoding === "buffer" ? data(name) : data(name).toString(encoding));
    const { truncated } = result as { truncated: boolean };
    const completed = { ...exitOf(result), stdout: output("stdout"), stderr: output("stderr"), truncated };
    if (check && completed.status !== 0) throw new CommandFailedError(completed);
    return completed;
  }

  /** Starts a command that runs on, such as a server. */
  async spawn(command: Command, { signal, ...options }: SpawnOptions = {}): Promise<Process> {
    const giveUp = ({ id, reply }: Sent): void => {
      this.lease.handle.connection.cancel(id);
      reply.then(() => this.lease.call("process/close", { process: id })).catch(ignore);
    };
    const { id } = await this.lease.call("process/spawn", start(command, options), { signal, giveUp });
    return new Process(this.lease, id, signal);
  }

  /** A file of more than 256 MiB is an error with the code `EFBIG`. */
  readFile(path: string, options?: Abortable & { encoding?: undefined }): Promise<Buffer>;
  readFile(path: string, options: BufferEncoding | (Abortable & { encoding: BufferEncoding })): Promise<string>;
  async readFile(path: string, options: BufferEncoding | (Abortable & { encoding?: BufferEncoding | undefined }) = {}): Promise<string | Buffer> {
    const { encoding, signal } = typeof options === "string" ? { encoding: options, signal: undefined } : only(options, "encoding", "signal");
    const content = (await this.lease.call("file/read", { path }, { signal })).data("data");
    return encoding ? content.toString(encoding) : content;
  }

  /** Missing folders are made. */
  async writeFile(path: string, content: string | Uint8Array, options: Abortable | "utf8" | "utf-8" = {}): Promise<void> {
    const { signal } = options === "utf8" || options === "utf-8" ? { signal: undefined } : only(options, "signal");
    await this.lease.call("file/write", { path }, { data: bytes(content), signal });
  }

  async stat(path: string): Promise<Stat> {
    const { mode, size, modified } = await this.#ask<{ mode: number; size: number; modified: number }>("file/stat", { path });
    const is = (type: number) => (): boolean => (mode & constants.S_IFMT) === type;
    return { mode, size, mtime: new Date(modified * 1000), isFile: is(constants.S_IFREG), isDirectory: is(constants.S_IFDIR) };
  }

  /** A hidden path is an error, not `false`. */
  async exists(path: string): Promise<boolean> {
    try {
      return Boolean(await this.stat(path));
    } catch (error) {
      if (error instanceof FileError && (error.code === "ENOENT" || error.code === "ENOTDIR")) return false;
      throw error;
    }
  }

  async readdir(path = ".", options: Record<string, never> = {}): Promise<string[]> {
    only(options);
    return this.#ask("file/list", { path });
  }

  async mkdir(path: string, options: { recursive?: boolean } = {}): Promise<void> {
    const { recursive = false } = only(options, "recursive");
    await this.#ask("file/mkdir", { path, parents: recursive });
  }

  async unlink(path: string): Promise<void> {
    await this.#ask("file/unlink", { path });
  }

  async rmdir(path: string): Promise<void> {
    await this.#ask("file/rmdir", { path });
  }

  async rename(path: string, to: string): Promise<void> {
    await this.#ask("file/rename", { path, to });
  }

  /** Writes several files of the workspace, and removes each that is `null`: all of that, or none of it. */
  async patch(files: Readonly<Record<string, string | Uint8Array | null>>): Promise<void> {
    const contents = Object.entries(files).map(([path, content]) => [path, content === null ? null : bytes(content)] as const);
    const data = Buffer.concat(contents.flatMap(([, content]) => (content ? [content] : [])));
    await this.lease.call("file/patch", { files: contents.map(([path, content]) => [path, content?.length ?? null]) }, { data });
  }

  /** The files that match a pattern such as `*.ts` or `src/**`, less those that git ignores, from the workspace's top. */
  glob(pattern: string): Promise<string[]> {
    return this.#ask("file/glob", { pattern });
  }

  /** The first lines that match a regular expression, in the files that `glob` gives. */
  search(expression: string, { pattern = "*", most = 100 }: { pattern?: string; most?: number } = {}): Promise<Match[]> {
    return this.#ask("file/search", { expression, pattern, most });
  }

  /** The text at a URL. The host rules hold through every redirect. */
  fetch(url: string): Promise<string> {
    return this.#ask("session/fetch", { url });
  }

  /** Text without the sandbox's secrets. */
  redact(text: string): Promise<string> {
    return this.#ask("session/redact", { text });
  }

  /** Asks permission for a tool of your own. */
  isAllowed(question: { kind: ToolKind; title: string; command?: string; paths?: readonly string[] }): Promise<boolean> {
    return this.#ask("session/is-allowed", question);
  }

  async #ask<T>(method: string, params: object): Promise<T> {
    return (await this.lease.call(method, params)).result as T;
  }
}

/** A sandbox that belongs to no task. */
export class Sandbox extends Session implements AsyncDisposable {
  /**
   * Starts one on `workspace`: by default the git work tree around the current folder, or else that folder.
   * Commands change that folder itself, unless `staged` gives them a private copy.
   */
  static async open(options: Config & Listeners & Abortable = {}): Promise<Sandbox> {
    const [handle, facts] = await Handle.open("session/open", {}, options);
    return new Sandbox(new Lease(handle), facts);
  }

  /** Ends every process, and sweeps the folder or keeps the private copy. It gives the same each time. */
  async close({ discard = false }: { discard?: boolean } = {}): Promise<Ended> {
    return (await this.lease.handle.close("close", { discard })).result as Ended;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }
}
