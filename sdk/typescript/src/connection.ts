// One `stockade serve` process, and the calls that wait for it. Its sandboxes end when this process does.

import { spawn, type ChildProcessByStdio } from "node:child_process";
import { statSync } from "node:fs";
import { Socket } from "node:net";
import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";
import { fileURLToPath } from "node:url";
import { isDeepStrictEqual } from "node:util";

import { ProtocolError, UsageError, fromWire, type WireError } from "./errors.js";
import type { Event, HostQuestion, Listeners, Question } from "./types.js";

const PROTOCOL = 1;
const MAX_FRAME = 8 << 20;
const PIECE = 256 << 10;

export interface Reply {
  result: unknown;
  data: (name: string) => Buffer;
}

export interface Sent {
  id: number;
  reply: Promise<Reply>;
}

/** The folder and the variables that the program starts with. */
export interface Surroundings {
  cwd: string;
  env: NodeJS.ProcessEnv;
}

interface Waiting {
  resolve: (reply: Reply) => void;
  reject: (error: Error) => void;
  pieces: Map<string, Buffer[]>;
}

type Message =
  | { method?: undefined; id: number | null; result?: unknown; error?: WireError }
  | { method: "bytes"; params: { id: number; name: string; data: string } }
  | { method: "event"; params: Event & { handle: number } }
  | { method: "host"; id: number; params: HostQuestion & { handle: number } }
  | { method: "permission"; id: number; params: Question & { handle: number } };

/** The `stockade` program: the one that STOCKADE_BINARY names, or else the one that came with this package. */
export function binary(): string {
  return process.env.STOCKADE_BINARY || fileURLToPath(new URL("../bin/stockade", import.meta.url));
}

function frame(members: object): string {
  const sendable = (_: string, value: unknown): unknown => {
    // JSON would make these `null`, which leaves a limit out.
    if (typeof value === "number" && !Number.isFinite(value)) throw new UsageError(`cannot send the number ${String(value)}`);
    if (typeof value === "string" && !value.isWellFormed()) throw new UsageError("text and paths must be valid Unicode");
    return value;
  };
  const text = JSON.stringify({ jsonrpc: "2.0", ...members }, sendable) + "\n";
  if (Buffer.byteLength(text) > MAX_FRAME) {
    throw new UsageError("a call's arguments are over 8 MiB; put the bulk in a file, or in the command's input");
  }
  return text;
}

export class Connection {
  static #current: Connection | undefined;

  readonly #server: ChildProcessByStdio<Writable, Readable, null>;
  readonly #surroundings: Surroundings;
  readonly #waiting = new Map<number, Waiting>();
  readonly #listeners = new Map<number, Listeners>();
  readonly #folder: number | undefined;
  #lastId = 0;
  #isRetired = false;
  #failure: string | undefined;

  /** The shared program, or a new one if the folder or the variables have changed. */
  static for(surroundings: Surroundings = { cwd: process.cwd(), env: { ...process.env } }): Connection {
    const current = Connection.#current;
    if (current) {
      const isInPlace = current.#folder === inode(surroundings);
      if (!current.#failure && isInPlace && isDeepStrictEqual(current.#surroundings, surroundings)) return current;
      current.#isRetired = true;
      current.#rest();
    }
    return (Connection.#current = new Connection(surroundings));
  }

  private constructor(surroundings: Surroundings) {
    this.#surroundings = surroundings;
    this.#folder = inode(surroundings);
    // In a session of its own, it is spared the Ctrl-C that this process may mean to handle.
    this.#server = spawn(binary(), ["serve"], { ...surroundings, stdio: ["pipe", "pipe", "inherit"], detached: true });
    this.#server.on("error", (error) => {
      this.#fail(`cannot start stockade in ${surroundings.cwd}: ${error.message}; install this package again, or set STOCKADE_BINARY`);
    });
    this.#server.on("close", (code, signal) => {
      this.#fail(`stockade ended with ${signal ?? String(code)}, and its sandboxes with it; open another`);
    });
    // That the program has gone is heard above.
    this.#server.stdin.on("error", () => undefined);
    createInterface(this.#server.stdout).on("line", (line) => {
      try {
        this.#receive(JSON.parse(line) as Message);
      } catch (error) {
        this.#fail(`stockade sent what this package cannot read: ${String(error)}`);
      }
    });
    const greeting = this.send("initialize", { protocol: PROTOCOL, naming: "camel" });
    greeting.reply.catch((error: unknown) => this.#fail((error as Error).message));
  }

  /** Starts a call. With `listeners` it opens a handle, which keeps the program until it is released. */
  send(method: string, params: object, data?: Uint8Array, listeners?: Listeners): Sent {
    if (this.#failure) throw new ProtocolError(this.#failure);
    const id = ++this.#lastId;
    const request = frame({ id, method, params });
    const bytes = data ? Buffer.from(data.buffer, data.byteOffset, data.byteLength) : Buffer.alloc(0);
    for (let start = 0; start < bytes.length; start += PIECE) {
      this.#server.stdin.write(frame({ method: "bytes", params: { id, data: bytes.toString("base64", start, start + PIECE) } }));
    }
    this.#server.stdin.write(request);
    if (listeners) this.#listeners.set(id, listeners);
    const reply = new Promise<Reply>((resolve, reject) => this.#waiting.set(id, { resolve, reject, pieces: new Map() }));
    this.#rest();
    return { id, reply };
  }

  cancel(id: number): void {
    this.#server.stdin.write(frame({ method: "cancel", params: { id } }));
  }

  release(handle: number): void {
    this.#listeners.delete(handle);
    this.#rest();
  }

  /** Lets Node exit while no call waits, and the program end once it is of no more use. */
  #rest(): void {
    const hold = this.#waiting.size ? "ref" : "unref";
    this.#server[hold]();
    if (this.#server.stdout instanceof Socket) this.#server.stdout[hold]();
    if (this.#isRetired && !this.#waiting.size && !this.#listeners.size) this.#server.stdin.end();
  }

  #fail(why: string): void {
    this.#failure ??= why;
    for (const { reject } of this.#waiting.values()) reject(new ProtocolError(this.#failure));
    this.#waiting.clear();
    this.#server.stdin.end();
  }

  #receive(message: Message): void {
    if (message.method === undefined) {
      if (message.id === null) this.#fail(message.error?.message ?? "stockade did not understand");
      else this.#settle(message.id, message.result, message.error);
    } else if (message.method === "bytes") {
      const { id, name, data } = message.params;
      const pieces = this.#waiting.get(id)?.pieces;
      if (!pieces?.has(name)) pieces?.set(name, []);
      pieces?.get(name)?.push(Buffer.from(data, "base64"));
    } else if (message.method === "event") {
      const { handle, ...event } = message.params;
      hear(this.#listeners.get(handle), event);
    } else if (message.method === "host") {
      const { handle, ...question } = message.params;
      void answerHost(this.#listeners.get(handle), question).then((result) => this.#server.stdin.write(frame({ id: message.id, result })));
    } else {
      const { handle, ...question } = message.params;
      void answer(this.#listeners.get(handle), question).then((result) => this.#server.stdin.write(frame({ id: message.id, result })));
    }
  }

  #settle(id: number, result: unknown, error: WireError | undefined): void {
    const waiting = this.#waiting.get(id);
    if (!waiting) return;
    this.#waiting.delete(id);
    this.#rest();
    const data = (name: string): Buffer => Buffer.concat(waiting.pieces.get(name) ?? []);
    if (error) waiting.reject(fromWire(error));
    else waiting.resolve({ result: waiting.pieces.has("result") ? JSON.parse(data("result").toString()) : result, data });
  }
}

function hear(listeners: Listeners | undefined, event: Event): void {
  try {
    if (listeners?.onEvent) listeners.onEvent(event);
    else if (event.kind === "warning" || event.kind === "error") process.emitWarning(event.text, "Stockade");
  } catch (error) {
    process.emitWarning(`onEvent failed: ${String(error)}`, "Stockade");
  }
}

async function answer(listeners: Listeners | undefined, question: Question): Promise<string> {
  try {
    const given = await listeners?.onPermission?.(question);
    return given === true ? "allow" : given === "allow-kind" ? given : "deny";
  } catch (error) {
    process.emitWarning(`onPermission failed, so the call is denied: ${String(error)}`, "Stockade");
    return "deny";
  }
}

async function answerHost(listeners: Listeners | undefined, question: HostQuestion): Promise<string> {
  try {
    const given = await listeners?.onHost?.(question);
    return given === true ? "once" : given === "once" || given === "run" || given === "save" ? given : "deny";
  } catch (error) {
    process.emitWarning(`onHost failed, so the host is denied: ${String(error)}`, "Stockade");
    return "deny";
  }
}

/** A folder that was removed and made again is another folder. */
function inode({ cwd }: Surroundings): number | undefined {
  return statSync(cwd, { throwIfNoEntry: false })?.ino;
}
