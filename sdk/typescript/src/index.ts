/**
 * Run a coding agent you do not trust, and get back a result you can.
 *
 * This package is a client of `stockade serve`, which makes every security decision.
 * @module
 */

export type { Config, TaskConfig } from "./config.js";
export { binary } from "./connection.js";
export {
  CancelledError,
  ClosedError,
  CommandFailedError,
  CommandNotFoundError,
  DiskFullError,
  FileError,
  NotExecutableError,
  ProtocolError,
  RefusedError,
  StockadeError,
  TimedOutError,
  UsageError,
  type Fix,
} from "./errors.js";
export { Process } from "./process.js";
export { Sandbox, Session, type Command, type RunOptions, type SpawnOptions } from "./sandbox.js";
export type * from "./types.js";
export { Work, apply, branch, diff, discard, listStaged, merge, patch, resume, stage, verify, type ModelLoop } from "./work.js";
