// A task on a private copy, and the work that was kept.

import type { TaskConfig } from "./config.js";
import { Handle, Lease, alone } from "./handle.js";
import { camelKeys, settings } from "./names.js";
import { Session } from "./sandbox.js";
import type { Abortable, Applied, ApplyOptions, Branched, Diff, Listeners, Merged, Outcome, StagedWork, Verification, Which } from "./types.js";

/** Gets a sandbox on the copy and the prompt. Text that it returns is its report. */
export type ModelLoop = (session: Session, prompt: string) => unknown;

/**
 * A staged task, from `stage` or `resume`. Once it has had a turn, closing it keeps the work.
 *
 * Aborting any of its calls ends the turn as inconclusive, and only `resume` can give the work another.
 */
export class Work implements AsyncDisposable {
  #id: string;
  readonly #handle: Handle;

  /** @internal */
  constructor([handle, facts]: [Handle, unknown]) {
    this.#handle = handle;
    this.#id = (facts as { id: string }).id;
  }

  /** With `bestOf`, the first turn changes it to that of the best run. */
  get id(): string {
    return this.#id;
  }

  /**
   * Gives the task's agent a turn, or else `loop`. Then it ends every process, runs the checks, and signs.
   *
   * With `attempts`, `loop` is called again and told why. If it throws, the turn is signed as inconclusive, and the error goes on.
   * `tell` adds to the task.
   */
  async turn(loop?: ModelLoop, { tell, signal }: Abortable & { tell?: string | undefined } = {}): Promise<Outcome> {
    if (!loop) return this.#outcome(await this.#call("work/turn", { tell }, signal));
    let next = await this.#call("turn/begin", { tell }, signal);
    let failure: { error: unknown } | undefined;
    const cancel = (): void => this.#handle.cancel();
    while ("prompt" in next) {
      const lease = new Lease(this.#handle);
      let report: unknown;
      signal?.addEventListener("abort", cancel);
      try {
        if (!failure) report = await loop(new Session(lease, next), next.prompt as string);
      } catch (error) {
        failure = { error };
      }
      lease.isOver = true;
      // An error may hold anything, so the receipt gets none of it.
      const ending = failure ? { error: "the model loop threw" } : { report: typeof report === "string" ? report : "The model loop returned." };
      next = await this.#call("turn/end", ending).finally(() => signal?.removeEventListener("abort", cancel));
    }
    const outcome = this.#outcome(next);
    signal?.throwIfAborted();
    if (failure) throw failure.error;
    return outcome;
  }

  /** Runs only the checks again, and signs. */
  async check({ signal }: Abortable = {}): Promise<Outcome> {
    return this.#outcome(await this.#call("work/check", {}, signal));
  }

  async diff(): Promise<Diff> {
    return camelKeys(await this.#call("work/diff")) as Diff;
  }

  /** Writes the tree that last passed to the checkout, all or nothing. If the last outcome was no pass, it is refused. */
  async apply({ signal }: Abortable = {}): Promise<Applied> {
    return camelKeys(await this.#call("work/apply", {}, signal)) as Applied;
  }

  /** Throws the work away. Its receipts stay. */
  async discard(): Promise<void> {
    await this.#handle.close("work/discard");
  }

  async close(): Promise<void> {
    await this.#handle.close("close");
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #outcome(sent: unknown): Outcome {
    const outcome = camelKeys(sent) as Outcome;
    this.#id = outcome.id;
    return { ...outcome, passed: outcome.outcome === "passed" };
  }

  async #call(method: string, params?: object, signal?: AbortSignal): Promise<object> {
    return (await this.#handle.call(method, params, { signal, giveUp: () => this.#handle.cancel() })).result as object;
  }
}

/**
 * Copies the workspace for a task. It needs at least one `check`.
 *
 * Name an `agent`, or take the one that a settings file names `withAnAgent`, or give `turn` a model loop.
 */
export async function stage(prompt: string, options: TaskConfig & Listeners & Abortable & { withAnAgent?: boolean } = {}): Promise<Work> {
  const { withAnAgent, ...rest } = options;
  return new Work(await Handle.open("work/stage", { prompt, with_an_agent: withAnAgent }, rest));
}

/** Takes up kept work, by default the workspace's latest. It keeps its own settings, and these are added. */
export async function resume(id?: string, options: TaskConfig & Listeners & Abortable = {}): Promise<Work> {
  return new Work(await Handle.open("work/resume", { id }, options));
}

/** The kept work of a workspace, newest first. */
export async function listStaged({ workspace, everywhere }: { workspace?: string; everywhere?: boolean } = {}): Promise<StagedWork[]> {
  return (await alone("staged/list", { workspace, all: everywhere })).result as StagedWork[];
}

/** The changes of kept work. */
export async function diff({ signal, ...which }: Which = {}): Promise<Diff> {
  return camelKeys((await alone("staged/diff", which, signal)).result) as Diff;
}

/** Those changes exactly, for `git apply`. The bytes are an agent's, and not safe for a terminal. */
export async function patch({ signal, ...which }: Which = {}): Promise<Buffer> {
  return (await alone("staged/patch", which, signal)).data("data");
}

/** Writes kept work to its checkout, all or nothing. With `path`, only the changes there, which no check saw alone. */
export async function apply({ signal, path, ...options }: ApplyOptions & { path?: string | readonly string[] } = {}): Promise<Applied> {
  const params = { ...options, path: typeof path === "string" ? [path] : path };
  return camelKeys((await alone("staged/apply", params, signal)).result) as Applied;
}

/** Merges kept work with your edits since staging, and writes the result only if its checks pass. */
export async function merge({ signal, ...options }: ApplyOptions = {}): Promise<Merged> {
  return (await alone("staged/merge", options, signal)).result as Merged;
}

/** Makes kept work a new branch, with the agent's commits, and leaves the checkout alone. */
export async function branch({ signal, ...options }: ApplyOptions & { name: string }): Promise<Branched> {
  return camelKeys((await alone("staged/branch", options, signal)).result) as Branched;
}

/** Throws kept work away. Its receipts stay. */
export async function discard({ signal, ...which }: Which = {}): Promise<void> {
  await alone("staged/discard", which, signal);
}

/** Verifies receipts. The options are those of `stockade verify`, such as `key`, `tree` and `requireCheck`. */
export async function verify(
  receipts: string | readonly string[],
  options: Readonly<Record<string, string | readonly string[] | null | undefined>>,
): Promise<Verification> {
  return (await alone("receipt/verify", { receipts: [receipts].flat(), options: settings(options) })).result as Verification;
}
