// What calls take and give back.

/** Aborting rejects the call with the signal's reason, and ends what it started. */
export interface Abortable {
  signal?: AbortSignal | undefined;
}

/** Something that happened. Its text has no secret, and is safe to print. */
export interface Event {
  /** The items of `"hosts-denied"` are the values of `allowHost` that would allow what was denied. */
  kind: "step" | "progress" | "note" | "warning" | "error" | "list" | "output" | "setup-output" | "said" | "tool-call" | "tool-failed" | "retry" | "hosts-denied";
  text: string;
  items: string[];
}

export type ToolKind = "read" | "edit" | "delete" | "move" | "search" | "execute" | "think" | "fetch" | "other";

/** A call that no permission rule settles. Its text has no secret, and is safe to print. */
export interface Question {
  kind: string | null;
  title: string;
  command: string | null;
  paths: string[];
}

/** `true` allows one call. `"allow-kind"` also allows those of its kind from now on. Anything else denies. */
export type Answer = boolean | "allow-kind";

/** A host that no rule allows or denies. It has no secret, is safe to print, and has not been looked up. */
export interface HostQuestion {
  host: string;
  port: number;
  /** Whether it is `localhost`, or an address that is not on the public internet. */
  private: boolean;
  /** The allowed name that led to this address, if one did. */
  name: string | null;
}

/**
 * `true` or `"once"` allows one connection, `"run"` allows the host until the run ends, and `"save"` also allows it in this
 * workspace's later runs. Anything else denies it until the run ends.
 */
export type HostAnswer = boolean | "once" | "run" | "save";

export interface Listeners {
  /** Without it, warnings and errors go to `process.emitWarning`. */
  onEvent?: ((event: Event) => void) | undefined;
  /** Is asked about each call that no rule settles. */
  onPermission?: ((question: Question) => Answer | Promise<Answer>) | undefined;
  /** Is asked about each host that no rule settles. */
  onHost?: ((question: HostQuestion) => HostAnswer | Promise<HostAnswer>) | undefined;
}

/** How a command ended. */
export interface Exit {
  /** What a shell would give: its code, 128 plus a signal, or 124 after a timeout. */
  status: number;
  signal: NodeJS.Signals | null;
  /** The limit that it hit, such as `"timeout"` or `"memory"`. */
  limit: string | null;
}

/** The output is redacted, but a command chose it. */
export interface Completed<Output = string> extends Exit {
  stdout: Output;
  stderr: Output;
  /** Whether `keep` left out the start of its output. */
  truncated: boolean;
}

export interface Stat {
  /** Its type and permission bits. */
  mode: number;
  size: number;
  mtime: Date;
  isFile(): boolean;
  isDirectory(): boolean;
}

/** A line that a search found. Its path is from the workspace's top. */
export interface Match {
  path: string;
  line: number;
  text: string;
}

export interface Ended {
  /** What was enforced, reached and changed, unless it was discarded. */
  report: Record<string, unknown> | null;
  /** The id of its staged work, if it had a private copy. */
  staged: string | null;
}

/** Why work did not pass. */
export interface Reason {
  code: string;
  message: string;
  subject?: string;
  at?: string;
}

/** How a turn or a check ended. Whichever way, it has a signed receipt. */
export interface Outcome {
  id: string;
  outcome: "passed" | "failed" | "inconclusive";
  passed: boolean;
  reasons: Reason[];
  tests: Record<string, unknown>[];
  unchanged: boolean;
  changes: number | null;
  /** The receipt's file. */
  receipt: string;
  /** The file of the key that verifies it. */
  publicKey: string | null;
  /** With `bestOf`, the other runs. They are kept. */
  rivals?: Pick<Outcome, "id" | "outcome">[];
}

export interface Change {
  path: string;
  kind: string;
  [more: string]: unknown;
}

/** Staged changes, with the members of `stockade diff --json`. */
export interface Diff {
  id: string;
  status: string;
  digest: string;
  files: Change[];
  closerLook: Record<string, unknown>[];
  withheld: Record<string, unknown>[];
  withheldEdits: Change[];
  objections: Record<string, unknown>[];
  testEdits: string[];
  runnerEdits: string[];
  /** What `stockade diff` prints. */
  text: string;
}

/** What was written to the checkout, with the members of `stockade apply --json`. */
export interface Applied {
  id: string;
  /** Whether the checkout is now the very tree that passed. */
  checked: boolean;
  digest: string;
  changes: Change[];
  withheld: Record<string, unknown>[];
  unchecked: string[];
}

/** What came of a merge. Unless it was `applied`, the checkout and the work are as they were. */
export interface Merged {
  id: string;
  applied: Applied | null;
  conflicts: Record<string, unknown>[];
  /** How the checks on the merged tree ended, if they ran. */
  outcome: Outcome["outcome"] | null;
  reasons: Reason[];
  receipt: string | null;
}

/** A new branch, with the members of `stockade apply --branch --json`. */
export interface Branched {
  id: string;
  /** Whether its last commit is the very tree that passed. */
  checked: boolean;
  branch: string;
  commit: string;
  withheld: Record<string, unknown>[];
  leftOut: string[];
  unchecked: string[];
}

/** Which kept work is meant: by default the latest of the current folder's workspace. */
export interface Which extends Abortable {
  id?: string | undefined;
  workspace?: string | undefined;
}

export interface ApplyOptions extends Which {
  /** Apply it although it did not pass. */
  unpassed?: boolean | undefined;
  /** Refuse unless it still has this digest, which its diff gives. */
  reviewed?: string | undefined;
}

/** One row of `stockade list`. */
export interface StagedWork {
  id: string;
  status: string;
  changes: number;
  created: string;
  workspace: string;
  label: string | null;
  prompt: string | null;
}

/** What `stockade verify --json` prints. */
export interface Verification {
  /** Whether every receipt is a valid pass. */
  passed: boolean;
  counts: Record<string, number>;
  labels: Record<string, unknown>;
  receipts: Record<string, unknown>[];
}
