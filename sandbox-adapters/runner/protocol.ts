import type { Failure } from "../../common/errors.js";
import type { Area } from "../../exporters/directory/ignore/carried.js";
import type { Step } from "../../exporters/directory/restore/steps.js";
import type { Digest } from "../../exporters/format/digest.js";
import { MIB } from "../../exporters/format/limits.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import type { Want } from "../../exporters/format/wants.js";
import type { ProcessCalls, ProcessName, ProcessStatus } from "./processes/protocol.js";
import type { TunnelCalls } from "./tunnel/protocol.js";

/** The most that is kept of one stream, whatever `maxOutputBytes` says. */
export const MAX_LOG_BYTES = 64 * MIB;
/** The tail waits in memory until the action ends. */
const MAX_TAIL_BYTES = MIB;

/** How much of a stream's start is kept as it is printed, and how much of its end is added at last. */
export function logParts(maxOutputBytes: number): { head: number; tail: number } {
  const limit = Math.min(maxOutputBytes, MAX_LOG_BYTES);
  const tail = Math.min(MAX_TAIL_BYTES, Math.floor(limit / 2));
  return { head: limit - tail, tail };
}

/** The most of one stream that one report carries. */
export const MAX_REPORT_LOG_BYTES = MIB;
/** The most killed processes, or skipped paths, that a reply lists. */
export const MAX_LISTED = 100;
/** The most files that are listed for one killed process. */
export const MAX_WRITING = 10;

/**
 * Orders the calls that could harm later work. The runner keeps the highest it has seen (by epoch, then step),
 * refuses a lower one with `fenced`, and treats an equal one as a replay.
 */
export interface Fence {
  epoch: number;
  step: number;
}

/** What a scan sees. */
export interface Scope {
  /** Gitignore patterns. */
  exclude: string[];
  /** Paths that are scanned whole, with the folders leading to them, whatever `exclude` says. */
  include: string[];
  /** For `scan` alone: lists an entry that is over a limit as skipped, instead of refusing with `limit_exceeded`. */
  partial?: boolean;
}

/** One path of an edit or a patch. */
export interface FileChange {
  path: string;
  /** What has to be there. Null: nothing. */
  expected: { type: "file" | "folder" | "link"; digest: Digest } | null;
  /** The next `size` bytes of the request's body, a copy of another file, or a link. Null removes the path. */
  put: { size: number; mode: number } | { source: string; mode: number } | { target: string } | null;
}

export interface Command {
  command: string[];
  cwd: string;
  env: Record<string, string>;
  timeoutSeconds: number;
  maxOutputBytes: number;
  /** The sandbox was made under bubblewrap, so a runner without it must refuse. */
  confined?: boolean;
}

export type Action =
  /** The request's body is its stdin. */
  | (Command & {
      kind: "exec";
      /** Cleaned and snapshotted from the disk just before the command starts, and added to the seal's scope. */
      outputs: { path: string; clean: boolean }[];
      /** What it leaves running becomes this process, instead of being killed. */
      keep?: ProcessName;
    })
  /** Ends once the process is ready. `timeoutSeconds` bounds the wait for its port; without one it waits `settleMs`. */
  | (Command & { kind: "start"; process: ProcessName; port?: number; tty: boolean; settleMs: number })
  /** Writes the request's body to the live process of this name. Exit code 1 means that only a part was written. */
  | { kind: "input"; name: string; close: boolean; waitMs: number; maxOutputBytes: number }
  /** The content is the request's body. */
  | { kind: "write"; path: string; overwrite: boolean }
  /** `emptied` lists the folders that go with the removed files, inner ones first. */
  | { kind: "change"; files: FileChange[]; emptied: string[] }
  | { kind: "copy" | "move"; source: string; destination: string; overwrite: boolean }
  | { kind: "delete"; path: string; recursive: boolean };

export type Exit =
  /** A file operation that succeeded has code 0. */
  | { kind: "exited"; code: number }
  | { kind: "signalled"; signal: string }
  | { kind: "timeout" }
  | { kind: "cancelled" }
  /** The action could not be carried out: `program_not_found`, `target_exists`, `source_missing`, `invalid_path`. */
  | { kind: "refused"; failure: Failure }
  /** Claimed, but its supervisor died before recording an exit. */
  | { kind: "lost" };

export type Isolation = "bubblewrap" | "none";

export type PerStream<T> = { stdout: T; stderr: T };

export interface Skipped {
  path: string;
  /** `socket`, `pipe` or `device`; or the limit that it is over, such as `path_too_long`. */
  type: string;
}

export interface Killed {
  pid: number;
  command: string;
  /** Workspace files that it had open for writing, or fed through a pipe. Those in declared outputs come first. */
  writing?: string[];
}

/** What is known once an action has ended. */
export interface Ending {
  exit: Exit;
  /** Milliseconds since 1970, by the sandbox's clock. */
  startedAt: number;
  endedAt: number;
  /** `written` is what the action printed; `kept` is the length of its finished log. */
  logs: PerStream<{ written: number; kept: number }>;
  /** Processes that outlived the action. At most `MAX_LISTED`, and first those that were writing an output. */
  killed: Killed[];
  /** The process that the action started, or left running. */
  process?: ProcessName;
}

export interface Seal extends Ending {
  tree: TreeRef;
  /** What the runner put around a command. Absent for a file operation, and from the first release's runner. */
  isolation?: Isolation;
  /** In the order declared. `fresh`: created or changed in bytes; a folder, if a file in it was. */
  outputs: { path: string; digest: Digest | null; size: number; fresh: boolean; readable: boolean }[];
  /** At most `MAX_LISTED`. Entries that are over a limit come first, and mean that `tree` is not all of the work. */
  skipped: Skipped[];
  /** The processes that were live when the action was launched. Absent if there were none. */
  alongside?: ProcessName[];
  /** How the sandbox's processes stood when it was sealed. */
  processes?: ProcessStatus[];
}

export type Status =
  /** Neither ticket nor claim: it may have run on a disk that was since rolled back. */
  | { state: "unknown" }
  /** The ticket is unspent, so nothing has run. */
  | { state: "ticketed" }
  /** `cancel` spent the ticket, so nothing has run or will. */
  | { state: "withdrawn" }
  | { state: "running" }
  /** Ended, but the tree could not be scanned. Each later `watch` tries again. */
  | { state: "unsealed"; ending: Ending; problem: Failure }
  | { state: "sealed"; seal: Seal };

/** How long a call may wait for news, and how much of each log the caller has. */
export interface Watching {
  operationId: string;
  ticket: string;
  offsets: PerStream<number>;
  /** Returns sooner when the action is sealed, or shortly after there is new log. */
  waitMs: number;
}

/**
 * The body is the next `logBytes.stdout` of stdout, then `logBytes.stderr` of stderr. Once sealed, the rest may
 * be a pack of nodes and small files that changed since `prepare`, which spares most turns any further call.
 */
export interface Report {
  status: Status;
  logBytes: PerStream<number>;
}

/** With `area`, a call is about carried paths: it reads what `scanCarried` found, or writes a staged copy. */
interface OfCopy {
  area?: Area;
}

/** Each call's request and reply header. A request is `{ call, ...request }`; a refusal is `{ error: Failure }`. */
export interface Calls extends ProcessCalls, TunnelCalls {
  /**
   * Scans, changing no file. If the tree's digest is `expect`, issues a ticket and voids any earlier one.
   * A replay gets the same ticket. Refuses with `claimed` if the operation was claimed or any action still runs.
   * It leaves processes paused until the launch, or for `pauseMs`; after that its epoch is refused with `pause_ended`.
   */
  prepare: {
    request: { fence: Fence; operationId: string; scope: Scope; expect: Digest; pauseMs?: number };
    reply: { tree: TreeRef; ticket: string | null; processes?: ProcessStatus[] };
  };
  /**
   * Applies steps with the pack in the body, and voids any ticket. Refuses with `claimed` like `prepare`.
   * With `follows`, it does nothing unless the call of the step before was a restore that is applied in full.
   * A runner that does not know `follows` leaves `applied` out.
   */
  restore: {
    request: { fence: Fence; operationId: string; steps: Step[]; follows?: boolean } & OfCopy;
    reply: { applied?: boolean };
  };
  /** Trades the ticket for a claim and starts the action, or attaches to the claim; then watches. */
  launch: {
    /** `shown` names those of `secrets` that are only kept off the disk, and not redacted from logs. */
    request: Watching & { scope: Scope; action: Action; secrets?: Record<string, string>; shown?: string[] };
    reply: Report;
  };
  watch: { request: Watching; reply: Report };
  /** Spends an unspent ticket. With `kill`, also ends a running action. Then watches. */
  cancel: { request: Watching & { kill: boolean }; reply: Report };
  /**
   * Scans, changing no file. Refuses with `tree_changing` if a file would not hold still to be hashed. Processes are
   * paused while it copies aside what differs from the `stored` tree, and for `pauseMs` after that. `unused` says that
   * no action has ever started on this disk.
   */
  scan: {
    request: { scope: Scope; stored?: Digest; pauseMs?: number };
    reply: {
      tree: TreeRef;
      skipped: Skipped[];
      unused?: boolean;
      alongside?: ProcessName[];
      processes?: ProcessStatus[];
    };
  };
  /** A pack of those nodes that the latest scan or seal produced. Past a pack's size it may stop early: ask again. */
  nodes: { request: { digests: Digest[] } & OfCopy; reply: Record<string, never> };
  /** A pack of the wanted bytes. With `search`, what is not at its path is sought by digest in the whole folder. */
  objects: { request: { wants: Want[]; search: boolean } & OfCopy; reply: { missing: Digest[] } };
  /** Scans what the setting `carry` names, except the paths in `stored`. Refuses with `claimed` while an action runs. */
  scanCarried: { request: { carry: string[]; stored: string[] }; reply: Record<Area, TreeRef> };
  /** Moves a staged copy into place or, without `keep`, removes it. Refuses with `claimed` like `prepare`. */
  settleCarried: { request: { fence: Fence; operationId: string; keep: boolean }; reply: Record<string, never> };
}
