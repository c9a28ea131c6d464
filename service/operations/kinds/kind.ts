import type { Failure } from "../../../common/errors.js";
import type { Content, ContentReader } from "../../../exporters/content.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import type { TreeReader } from "../../../exporters/format/tree-reader.js";
import type { Action, Seal } from "../../../sandbox-adapters/runner/protocol.js";
import type { Execution } from "../../api/operation.js";
import type { OperationRequest } from "../../api/requests.js";
import type { Db } from "../../ledger/database.js";
import type { OperationRow, ProcessRow, SandboxRow, WorkspaceRow } from "../../ledger/tables.js";
import type { TreeEditor } from "../../workspaces/tree-editor.js";
import type { Output } from "../guards/outputs.js";

/** What a kind works out a new tree from. */
export interface Draft {
  db: Db;
  operation: OperationRow;
  editor: TreeEditor;
  content: Content;
  base: TreeRef;
  /** The tree that `upload` or `pin` gave. */
  input: TreeRef | null;
}

/** The trees that a request names, fixed at submission so that retention cannot remove them while it waits. */
export type Pinned = Partial<Pick<OperationRow, "inputTree" | "mergedFrom" | "source" | "baseVersion" | "baseTree">>;

/** What an action would make of one particular head: each changed path's digest (null if it goes), or nothing. */
export interface Foreseen {
  results?: Map<string, string | null>;
  refusal?: Failure;
}

/** What the runner is sent. */
export interface Launch {
  action: Action;
  body?: Buffer;
}

interface Common {
  /** What it does, as one line for a list. */
  summary: string;
  /** The words that follow the kind's name where each is shown by itself. */
  operands: string[];
  /** The request for a brief list, if it carries content that can be megabytes long. */
  withoutContent?: OperationRequest;
  /** The paths whose content an approval binds (P5). */
  targets: string[];
  /** The paths that must not have changed at the head by the time it commits (P9). */
  guarded(approved: boolean): string[];
  /** The kinds that can make the same change. A policy that names one of them covers this request too. */
  approvedLike?: OperationRequest["kind"][];
  /** For a kind whose result follows from the head. An approval binds that result. */
  foresee?(reader: ContentReader, head: TreeRef): Promise<Foreseen>;
  /** The request's fields as an approval binds them, where that differs. Undefined leaves a field out. */
  bound?(): Record<string, unknown>;
  /** What else its result follows from, beside the request and the head's files. An approval binds that too. */
  boundHistory?(db: Db, operation: OperationRow, workspace: WorkspaceRow): Promise<Record<string, unknown>>;
  /** Why it must not be carried out on this head. Asked before it starts, and again if the head moves. */
  refusal?(reader: TreeReader, head: TreeRef): Promise<Failure | null>;
  /** What has to be there, and fresh, for it to succeed (P8). */
  outputs?: Output[];
}

/** The runner carries it out in the task's sandbox, at most once, under a ticket. */
export interface ActionKind extends Common {
  runs: "action";
  /** The environment that the request names. */
  environment: string | undefined;
  secrets?: string[];
  /** How long the action may take. */
  timeoutSeconds?: number;
  /** Default: 0. */
  successExitCodes?: number[];
  /** The most that it may print on each stream. Only a kind that has this has logs in its receipt. */
  maxOutputBytes?: number;
  /** Whether a failed run's files become the head rather than salvage. */
  keepsFailedRun?: boolean;
  /** Whether the caller insists on salvage, which cannot be had beside a process. */
  mustSalvage?: boolean;
  /** Describes the process that it may start. */
  starts?: ProcessRow["spec"];
  /** The name of the process that it acts through. It runs in that one's sandbox, and needs approval if that did. */
  writesTo?: string;
  /** Whether a runner from before processes would get it wrong. */
  needsNewRunner?: boolean;
  launch(
    sandbox: SandboxRow,
    stored: { reader: ContentReader; base: TreeRef; operationId: string },
  ): Launch | Promise<Launch>;
  /** Takes the place of `successExitCodes`. */
  exitFailure?(seal: Seal): Failure | null;
  /** Judges an action that has exited well. By default that is enough. */
  judge?(seal: Seal): Pick<Execution, "error" | "proof">;
  /** The tree that it would leave, where that is known beforehand. An approver is shown it, or the refusal that this throws. */
  propose?(draft: Draft): Promise<TreeRef | null>;
}

/** It stores what the task's sandbox holds, and changes nothing there. */
export interface ScanKind extends Common {
  runs: "scan";
  /** The service submitted it, to store what processes wrote. */
  isOfProcesses: boolean;
  /** An operation waits for it, so the processes stay paused. */
  keepsPause: boolean;
}

/** It makes a tree from stored ones and needs no sandbox. Its only effect is its commit. */
export interface TreeKind extends Common {
  runs: "tree";
  /** Whether the request names its base, rather than taking the head. */
  namesBase: boolean;
  /** Finds a tree that the caller has uploaded. Its content then stands for the request's `tree`. */
  upload?(reader: TreeReader): Promise<TreeRef>;
  /** Finds its input in another workspace. That reads the store, so it comes before the transaction of `pin`. */
  locate?(db: Db, content: Content): Promise<Pinned>;
  pin(db: Db, workspace: WorkspaceRow): Promise<Pinned>;
  /** The tree that it makes of its base. */
  propose(draft: Draft): Promise<TreeRef>;
  /** What to merge with this head in place of its base and its result, and the paths to guard meanwhile. */
  sidesAgainst?(
    draft: Draft,
    workspace: WorkspaceRow,
  ): Promise<{ base: TreeRef; operation: TreeRef; guarded: string[] }>;
  /** In place of a conflict: take its own side of each, or refuse a path that both sides added. */
  onConflict?: "overwrite" | "refuse_added";
}

/** All that the steps of an operation need to know about its request. */
export type Kind = ActionKind | ScanKind | TreeKind;
