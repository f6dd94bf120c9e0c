import { constants } from "node:os";
import { Readable, Writable } from "node:stream";

import { ClosedError, UsageError } from "./errors.js";
import { ignore, type Lease } from "./handle.js";
import type { Exit } from "./types.js";

const CHUNK = 1 << 20;

export function exitOf(sent: unknown): Exit {
  const { status, signal, limit } = sent as { status: number; signal: number | null; limit: string | null };
  const name = Object.entries(constants.signals).find(([, number]) => number === signal)?.[0];
  return { status, signal: (name ?? null) as Exit["signal"], limit };
}

/** A running command, from `Session.spawn`. Its output is redacted. As with any pipe, it waits while its output is not read. */
export class Process implements AsyncDisposable {
  readonly stdin: Writable;
  readonly stdout: Readable;
  readonly stderr: Readable;
  /** Settles once it and all that it started are gone. */
  readonly exited: Promise<Exit>;

  readonly #call: (action: string, params?: object, data?: Uint8Array) => ReturnType<Lease["call"]>;

  /** @internal */
  constructor(lease: Lease, id: number, signal?: AbortSignal) {
    this.#call = (action, params, data) => lease.call(`process/${action}`, { ...params, process: id }, { data });
    this.stdin = this.#input();
    const [stdout, stderr] = [this.#output("stdout"), this.#output("stderr")];
    this.stdout = stdout.readable;
    this.stderr = stderr.readable;
    const kill = (): void => this.kill("SIGKILL");
    const killed = (error: unknown): Exit => {
      if (error instanceof ClosedError) return { status: 137, signal: "SIGKILL", limit: null };
      throw error;
    };
    this.exited = this.#call("wait").then(({ result }) => exitOf(result), killed);
    signal?.addEventListener("abort", kill);
    if (signal?.aborted) kill();
    const gone = this.exited.catch(ignore).then(() => signal?.removeEventListener("abort", kill));
    // What a process leaves in its pipes is little, and holding that here frees it in the server.
    gone.then(() => Promise.all([stdout.readRest(), stderr.readRest()])).then(() => this.#call("close")).catch(ignore);
  }

  /** Signals its process group. SIGKILL ends all that it started. It is no error if it has ended. */
  kill(signal: NodeJS.Signals = "SIGTERM"): void {
    if (!(signal in constants.signals)) throw new UsageError(`there is no signal ${signal}`);
    this.#call("signal", { signal: constants.signals[signal] }).catch(ignore);
  }

  /** Ends it if it still runs, and drops the output that was not read. */
  async close(): Promise<void> {
    await this.#call("close").catch(ignore);
    await this.exited;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #input(): Writable {
    const write = async (bytes: Buffer): Promise<void> => {
      for (let start = 0; start < bytes.length; start += CHUNK) await this.#call("write", {}, bytes.subarray(start, start + CHUNK));
    };
    return new Writable({
      write: (bytes: Buffer, _, done) => void write(bytes).then(() => done(), done),
      final: (done) => void this.#call("end-input").catch(ignore).then(() => done()),
    });
  }

  #output(stream: string): { readable: Readable; readRest: () => Promise<void> } {
    const read = async (): Promise<Buffer | null> => {
      try {
        const bytes = (await this.#call("read", { stream })).data("data");
        return bytes.length ? bytes : null;
      } catch (error) {
        if (error instanceof ClosedError) return null;
        throw error;
      }
    };
    let hasMore = Promise.resolve(true);
    const pull = async (): Promise<boolean> => {
      try {
        const bytes = await read();
        readable.push(bytes);
        return bytes !== null && !readable.destroyed;
      } catch (error) {
        readable.destroy(error as Error);
        return false;
      }
    };
    const next = (): Promise<boolean> => (hasMore = hasMore.then((more) => more && pull()));
    const readable = new Readable({ read: () => void next() });
    const readRest = async (): Promise<void> => {
      while (await next());
    };
    return { readable, readRest };
  }
}
