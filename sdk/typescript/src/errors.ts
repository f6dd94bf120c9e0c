import { camel } from "./names.js";
import type { Completed } from "./types.js";

/** A setting that an error says to change, by its option's name, and the value if it names one. */
export interface Fix {
  setting: string;
  value: string | null;
}

/** Anything that Stockade refused, or that failed. The message names the cause and the fix. */
export class StockadeError extends Error {
  override name = this.constructor.name;
  /** The status that the command line would exit with. */
  exitCode = 125;
  /** As in `node:fs`, such as `"ENOENT"`. */
  code: string | undefined;
  fixes: Fix[] = [];
}

/** A setting, a task or a call is wrong, whatever the machine. */
export class UsageError extends StockadeError {
  override exitCode = 2;
}

/** A rule refused, or the system failed. */
export class RefusedError extends StockadeError {}

/** The sandbox, the work or the process has been closed. */
export class ClosedError extends RefusedError {}

/** The call's sandbox or work was cancelled. */
export class CancelledError extends StockadeError {}

/** The `stockade` program could not be started, has ended, or did not understand. */
export class ProtocolError extends StockadeError {}

/** The sandbox's own `timeout` is up. */
export class TimedOutError extends StockadeError {
  override exitCode = 124;
}

/** A call on a file or a pipe failed. Its `code` says why. */
export class FileError extends RefusedError {}

/** A disk or a quota is full. */
export class DiskFullError extends FileError {
  override code = "ENOSPC";
}

/** The program is not in the sandbox. */
export class CommandNotFoundError extends FileError {
  override exitCode = 127;
  override code = "ENOENT";
}

/** The program is there, but cannot be executed. */
export class NotExecutableError extends FileError {
  override exitCode = 126;
  override code = "EACCES";
}

/** A command that was run with `check` did not succeed. */
export class CommandFailedError extends StockadeError {
  constructor(readonly result: Completed<string | Buffer>) {
    super(result.limit ? `the command hit the ${result.limit} limit` : `the command exited with ${String(result.status)}`);
    this.exitCode = result.status;
  }
}

export interface WireError {
  message: string;
  data: { kind: string; errno: string | null; fixes: Fix[] };
}

const BY_KIND: Record<string, typeof StockadeError> = {
  usage: UsageError,
  closed: ClosedError,
  cancelled: CancelledError,
  protocol: ProtocolError,
  "timed-out": TimedOutError,
  "disk-full": DiskFullError,
  "not-found": CommandNotFoundError,
  "not-executable": NotExecutableError,
};

export function fromWire({ message, data }: WireError): StockadeError {
  const error = new (BY_KIND[data.kind] ?? (data.errno ? FileError : RefusedError))(message);
  error.code ??= data.errno ?? undefined;
  error.fixes = data.fixes.map(({ setting, value }) => ({ setting: camel(setting), value }));
  return error;
}
