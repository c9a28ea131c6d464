import type { z } from "zod";
import type { Failure } from "../../common/errors.js";
import type { Content } from "../../exporters/content.js";
import type { Contents } from "../../exporters/directory/families/family-data.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import type { TreeReader } from "../../exporters/format/tree-reader.js";
import type { EnvironmentSummary } from "../api/access.js";
import type { CarriedCopy, Discarded } from "../api/carried.js";
import type { Event } from "../api/events.js";
import type { ConflictPage, MergePreview } from "../api/merges.js";
import type {
  ApprovalPage,
  Availability,
  Conflict,
  Hold,
  LogPage,
  LogQuery,
  Operation,
  OperationState,
} from "../api/operation.js";
import type { Preview, RevokedPreviews, ValidPreviewRequest } from "../api/preview.js";
import type { Process, ProcessLogPage } from "../api/process.js";
import type * as requests from "../api/requests.js";
import type * as resources from "../api/resources.js";
import type { Page } from "../api/resources.js";
import type { TenantScope } from "../api/tenants.js";
import type { PreviewAddress } from "../previews/hosts.js";
import type { Upstream } from "../previews/proxy.js";
import type { Context } from "./context.js";

/** Who is asking. Routes check the role; the service confines every call to the tenant. */
export interface Actor {
  tenant: string;
  /** The identity in receipts, and in the rule that nobody approves their own work. */
  name: string;
  role: requests.Role;
  /** The machine's own user, running the service in process. Only they may attach without a grant. */
  local: boolean;
}

export interface Paging {
  cursor?: string;
  limit?: number;
}

export interface Waiting {
  seconds: number;
  signal?: AbortSignal;
}

export type VersionRef = requests.VersionRef;

export interface OperationFilter extends Paging, TenantScope {
  workspace?: string;
  task?: string;
  state?: OperationState;
  /** Only those whose result is salvage. */
  salvage?: boolean;
  /** Only those that a hold stops from starting. */
  blocked?: boolean;
  /** Part of the name, in any case. */
  workspaceContains?: string;
  taskContains?: string;
  /** Leaves the content out of each request, and lists only the conflicts that a hold stores. */
  brief?: boolean;
}

export interface OperationTrees {
  /** What it started from; the head if it has not started. */
  base: TreeRef;
  /** What it left, before any merge: also salvage, and its side of a conflict. Null until stored. */
  result: TreeRef | null;
  /** For a write, import or revert that has no result yet: what it would leave. */
  proposed: TreeRef | null;
  /** Why it proposes nothing, where it is sure to be refused. */
  refusal?: Failure;
}

export interface DryRun extends Omit<MergePreview, "changes" | "moreChanges"> {
  /** It reads the merged tree, which is not stored. A path in conflict is there as the head has it. */
  reader: TreeReader;
  before: TreeRef;
  after: TreeRef;
}

export interface OpenConflicts extends Pick<ConflictPage, "hold" | "head"> {
  conflicts: (Conflict & { byLine: boolean })[];
  trees: Record<"base" | "operation" | "head", TreeRef>;
  /** They read those trees. A fork's merge base may not be stored. */
  contents: Contents;
}

/** Who makes a preview, and where. */
export interface PreviewMaker {
  actor: Actor;
  /** Null in process. */
  keyId: string | null;
  /** Where they reach the service. */
  serviceUrl: string;
}

type Body<Name extends keyof typeof requests> = z.output<(typeof requests)[Name]>;

/**
 * What the HTTP API is a thin layer over. Failures are `HandoffError`s; anything that the tenant does not have is
 * `workspace_not_found`, `version_not_found`, `operation_not_found` or `sandbox_not_found`.
 */
export interface Service {
  readonly context: Context;

  workspaces: {
    list(actor: Actor, paging: Paging): Promise<Page<resources.Workspace>>;
    get(actor: Actor, name: string): Promise<resources.Workspace>;
    /** Creates it if need be. */
    put(actor: Actor, name: string, settings: requests.SettingsRequest): Promise<resources.Workspace>;
    fork(actor: Actor, name: string, request: Body<"forkRequest">): Promise<resources.Workspace>;
    /** Merges from another workspace in memory. */
    dryRun(actor: Actor, name: string, from: requests.RequestOf<"merge">["from"]): Promise<DryRun>;
    /** The merge base and the source's tree. */
    incoming(
      actor: Actor,
      name: string,
      from: requests.RequestOf<"merge">["from"],
    ): Promise<{ before: TreeRef; after: TreeRef }>;
    /** Newest first. */
    versions(actor: Actor, name: string, paging: Paging): Promise<Page<resources.Version>>;
    version(actor: Actor, name: string, ref: VersionRef): Promise<{ version: resources.Version; tree: TreeRef }>;
  };

  carried: {
    list(actor: Actor, workspace: string, paging: Paging): Promise<Page<CarriedCopy>>;
    /** Also retires the task's sandbox, which would otherwise store the same again. */
    discard(actor: Actor, workspace: string, task: string): Promise<Discarded>;
  };

  tags: {
    list(actor: Actor, workspace: string, paging: Paging): Promise<Page<resources.Tag>>;
    put(actor: Actor, workspace: string, name: string, request: Body<"tagRequest">): Promise<resources.Tag>;
    delete(actor: Actor, workspace: string, name: string): Promise<resources.Tag>;
  };

  operations: {
    /** Creates the workspace if need be. `created` is false for a repeated idempotency key. */
    submit(
      actor: Actor,
      workspace: string,
      request: requests.OperationRequest,
      idempotencyKey?: string,
    ): Promise<{ operation: Operation; created: boolean }>;
    /** With `waiting`, returns once it has ended or needs a person (with `untilEnded`, only the former). */
    get(actor: Actor, id: string, waiting?: Waiting & { untilEnded?: boolean }): Promise<Operation>;
    /** Newest first. */
    list(actor: Actor, filter: OperationFilter): Promise<Page<Operation>>;
    /** Soonest to expire first, and brief. */
    approvals(actor: Actor, paging: Paging): Promise<ApprovalPage>;
    trees(actor: Actor, id: string): Promise<OperationTrees>;
    /** With `waiting`, returns once there is more log, or the operation has ended or needs a person. */
    logs(actor: Actor, id: string, query: LogQuery, waiting?: Waiting): Promise<LogPage>;
    approve(actor: Actor, id: string, request: Body<"approveRequest">): Promise<Operation>;
    reject(actor: Actor, id: string, request: Body<"rejectRequest">): Promise<Operation>;
    cancel(actor: Actor, id: string): Promise<Operation>;
    check(actor: Actor, id: string): Promise<Operation>;
    /** Newest first. */
    checks(actor: Actor, id: string, paging: Paging): Promise<Page<Availability>>;
    review(actor: Actor, id: string, request: Body<"reviewRequest">): Promise<Operation>;
  };

  holds: {
    /** Oldest first. Open ones, or with `operation`, all that it ever had. */
    list(
      actor: Actor,
      filter: Paging & TenantScope & { workspace?: string; operation?: string; brief?: boolean },
    ): Promise<Page<Hold>>;
    /** Asks a worker for a recovery and waits for it. One that finds nothing leaves it held, with `hold.lastLook`. */
    recover(actor: Actor, id: string, request: Body<"resolveRequest">, waiting: Waiting): Promise<Operation>;
    /** Returns the new operation. */
    reExecute(actor: Actor, id: string, request: Body<"reExecuteRequest">): Promise<Operation>;
    abandon(actor: Actor, id: string, request: Body<"resolveRequest">): Promise<Operation>;
    /** What a conflict hold's operation is in conflict with at the head as it is now. */
    conflicts(actor: Actor, id: string): Promise<OpenConflicts>;
    merge(actor: Actor, id: string, request: Body<"mergeRequest">): Promise<Operation>;
  };

  sandboxes: {
    /** Live ones, unless `all`. */
    list(
      actor: Actor,
      filter: Paging & TenantScope & { workspace?: string; environment?: string; all?: boolean },
    ): Promise<Page<resources.Sandbox>>;
    get(actor: Actor, id: string): Promise<resources.Sandbox>;
    attach(actor: Actor, request: Body<"attachRequest">): Promise<resources.Sandbox>;
    /** Waits for the release; a busy sandbox comes back `retiring`. Refuses a held or attached one. */
    replace(
      actor: Actor,
      id: string,
      waiting: Waiting,
      options?: { discardCarried?: boolean },
    ): Promise<resources.Sandbox>;
    /** Gives up one whose release is stuck, and with it what its `discardLoses` names. */
    discard(actor: Actor, id: string, waiting: Waiting): Promise<resources.Sandbox>;
    detach(actor: Actor, id: string): Promise<resources.Sandbox>;
    /** One pass, over every tenant for an administrator and over their own for other operators. */
    drain(
      actor: Actor,
      environment: string,
      request: Body<"drainRequest">,
      waiting: Waiting,
    ): Promise<resources.DrainReport>;
    /** How far a drain has come that began at the feed's cursor `since`. */
    drainProgress(
      actor: Actor,
      environment: string,
      query: { since: string; to?: string },
    ): Promise<resources.DrainReport>;
    /** Those that the config no longer has, and that still have sandboxes which this actor could drain. */
    removedEnvironments(actor: Actor): Promise<EnvironmentSummary[]>;
  };

  processes: {
    /** Newest first. Those that are live or due to restart, unless `all`. */
    list(
      actor: Actor,
      filter: Paging & { workspace?: string; task?: string; name?: string; all?: boolean },
    ): Promise<Page<Process>>;
    get(actor: Actor, id: string): Promise<Process>;
    /** With `waiting`, returns once there is more log, or the process has ended. */
    logs(actor: Actor, id: string, query: LogQuery, waiting?: Waiting): Promise<ProcessLogPage>;
    /** Returns once it has ended. With `waiting`, also once its last writes are stored, unless its task is busy. */
    stop(actor: Actor, id: string, waiting?: Waiting): Promise<Process>;
  };

  previews: {
    /** Refuses with `port_not_listening` unless the process listens on the port now. */
    create(maker: PreviewMaker, process: string, request: ValidPreviewRequest): Promise<Preview>;
    revoke(actor: Actor, process: string): Promise<RevokedPreviews>;
    /** A visitor's connection to the port that the address leads to. */
    connect(address: PreviewAddress): Promise<Upstream>;
  };

  /** Oldest first. `nextCursor` is never null. The cursor `now` skips the past. With `waiting`, waits for one. */
  events(
    actor: Actor,
    filter: Paging & { workspace?: string; operation?: string },
    waiting?: Waiting,
  ): Promise<Page<Event>>;

  /** The tenant's stored bytes. What is added through this is an upload, and has to fit its quota. */
  content(actor: Actor): Content;

  maintenance: {
    deleteWorkspace(actor: Actor, name: string): Promise<resources.Deletion>;
    deleteTenant(actor: Actor, tenant: string): Promise<resources.Deletion>;
    gc(request: Body<"gcRequest">): Promise<resources.GcReport>;
    scrub(request: Body<"scrubRequest">): Promise<resources.ScrubReport>;
    rebuild(): Promise<resources.RebuildReport>;
    doctor(): Promise<resources.DoctorReport>;
  };

  /** Works on whatever is due until the service closes. */
  startWorker(options?: { concurrency?: number }): Promise<void>;

  /** Hands unfinished work back to the ledger and leaves actions running. */
  close(): Promise<void>;
}

export const DEFAULT_TENANT = "default";

/** The identity on record for what nobody asked for, such as a background recovery. */
export const SERVICE_IDENTITY = "handoff";

/** Operators of the default tenant administer the whole service: other tenants, their keys, and maintenance. */
export function isAdministrator(actor: Pick<Actor, "role" | "tenant">): boolean {
  return actor.role === "operator" && actor.tenant === DEFAULT_TENANT;
}
