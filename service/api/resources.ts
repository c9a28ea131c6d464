import { z } from "zod";
import { failure, time } from "./operation.js";
import { approvalPolicy, digest, mergeSetting, resolverSetting, role } from "./requests.js";

export interface Page<T> {
  items: T[];
  nextCursor: string | null;
}

const workspaceSettings = z.object({
  environment: z.string().nullable().describe("Null: the service's default"),
  approval: approvalPolicy.nullable(),
  exclude: z.array(z.string()),
  carry: z.array(z.string()).describe("Paths that are in no version, and are copied to the task's next sandbox"),
  carryAcrossEnvironments: z.boolean().describe("Whether home paths and native code go to another environment too"),
  cache: z.array(z.string()),
  merge: mergeSetting,
  resolver: resolverSetting,
  retention: z.object({ keepVersions: z.int().optional(), keepDays: z.number().optional() }).nullable(),
});

export const workspace = z
  .object({
    id: z.string().describe("Differs from that of a deleted workspace of the same name"),
    name: z.string(),
    head: z.int().describe("0 until the first version"),
    treeDigest: digest,
    files: z.int(),
    bytes: z.int(),
    settings: workspaceSettings,
    forkedFrom: z.object({ workspace: z.string(), version: z.int() }).nullable(),
    createdAt: time,
  })
  .meta({ id: "Workspace" });

export const version = z
  .object({
    workspace: z.string(),
    version: z.int(),
    treeDigest: digest,
    treeNode: digest.describe("The root node, for clients that read trees themselves"),
    files: z.int().describe("Files, folders and links"),
    bytes: z.int(),
    operation: z.string().nullable(),
    kind: z.string().describe("The operation's kind, `fork`, or `empty` for version 0"),
    by: z.string(),
    createdAt: time,
  })
  .meta({ id: "Version" });

export const tag = z
  .object({
    workspace: z.string(),
    name: z.string(),
    version: z.int(),
    movedFrom: z.int().nullable().describe("The version that it named before its last move"),
    by: z.string(),
    at: time,
  })
  .meta({ id: "Tag" });

export const sandbox = z
  .object({
    id: z.string(),
    tenant: z.string().optional().describe("Only in a list that was asked for by `tenant` or `allTenants`"),
    workspace: z.string(),
    task: z.string(),
    environment: z.string(),
    state: z.enum(["creating", "running", "stopped", "unreachable", "releasing", "released", "gone", "detached"]),
    attached: z.boolean(),
    externalId: z.string().nullable(),
    path: z.string().nullable(),
    isolation: z.string().nullable(),
    version: z.int().nullable().describe("The version it was last synced with"),
    operation: z.string().nullable().describe("The operation that is using or holding it"),
    held: z.boolean(),
    retiring: z.boolean().describe("It is released as soon as that is safe"),
    waiting: failure.nullable().describe("Why its release has not finished"),
    discardLoses: z
      .array(z.string())
      .optional()
      .describe("What `discard` would lose. Only while its release is stuck."),
    salvage: z.string().nullable().describe("The operation that stored its latest drift"),
    createdAt: time,
    lastUsedAt: time,
    expiresAt: time.optional().describe("When its provider will destroy it, if that is set"),
  })
  .meta({ id: "Sandbox" });

const drained = z.object({
  sandbox: z.string(),
  tenant: z.string(),
  workspace: z.string(),
  task: z.string(),
  operation: z.string().nullable().describe("What it waits for, or the salvage stored on release"),
  reason: z.string().nullable(),
});

/** One pass. Call again until `busy` is empty. */
export const drainReport = z.object({
  environment: z.string(),
  to: z.string().nullable(),
  dryRun: z.boolean(),
  moved: z.array(drained).describe("Released in this pass, or in a dry run, ready to be"),
  busy: z.array(drained),
  held: z.array(drained),
  attached: z.array(drained).describe("Left alone: they belong to their callers"),
  workspaces: z.array(z.string()).describe("Pointed at the new environment"),
  staleApprovals: z.array(z.string()).describe("Operations whose digest names the old environment"),
  pointed: z
    .array(z.object({ tenant: z.string(), workspace: z.string() }))
    .describe("`workspaces`, with their tenants"),
  stale: z
    .array(z.object({ tenant: z.string(), operation: z.string() }))
    .describe("`staleApprovals`, with their tenants"),
});

export const apiKey = z
  .object({
    id: z.string(),
    name: z.string(),
    tenant: z.string(),
    role,
    createdAt: time,
    revokedAt: time.nullable(),
    expiresAt: time.nullable(),
    lastUsedAt: time.nullable().describe("Up to a minute behind"),
  })
  .meta({ id: "ApiKey" });

export const deletion = z.object({
  workspaces: z.array(z.string()),
  survivingForks: z
    .array(z.string())
    .describe("Forks, and workspaces that merged it, that still hold some of its content"),
  importedBy: z.array(z.string()).optional().describe("Workspaces that imported some of it, and keep their copies"),
  sandboxes: z.array(z.string()),
});

export const gcReport = z.object({
  dryRun: z.boolean(),
  versionsPruned: z.int(),
  packsCondemned: z.int(),
  packsCompacted: z.int(),
  packsDeleted: z.int(),
  bytesFreed: z.int(),
  bytesAwaitingGrace: z.int(),
  problems: z.array(z.string()).describe("Why something was kept that might have gone"),
});

export const scrubReport = z.object({
  packsRead: z.int(),
  bytesRead: z.int(),
  damagedPacks: z.array(z.object({ key: z.string(), status: z.enum(["missing", "corrupt"]) })),
  damagedRecords: z.array(z.string()),
  recordsRepaired: z.int().describe("How many of the damaged records were written again from the ledger"),
  objectsHealed: z.int(),
  carriedDiscarded: z
    .array(z.object({ tenant: z.string(), workspace: z.string(), task: z.string() }))
    .describe("Tasks whose carried copy was damaged"),
  affected: z.array(
    z.object({
      tenant: z.string(),
      workspace: z.string(),
      version: z.int().nullable(),
      operation: z.string().nullable(),
      paths: z.array(z.string()),
    }),
  ),
});

export const rebuildReport = z.object({
  records: z.int(),
  workspaces: z.int(),
  versions: z.int(),
  operations: z.int(),
  holds: z.int(),
  packs: z.int(),
  problems: z.array(z.string()),
});

export const doctorReport = z.object({
  ok: z.boolean(),
  checks: z.array(
    z.object({
      name: z.string(),
      status: z.enum(["ok", "warning", "failed"]),
      /** False only if it failed. */
      ok: z.boolean(),
      detail: z.string(),
      fix: z.string().nullable(),
      /** What works but may surprise, each with its fix. */
      warnings: z.array(z.string()),
    }),
  ),
});

export type Workspace = z.output<typeof workspace>;
export type WorkspaceSettings = z.output<typeof workspaceSettings>;
export type Version = z.output<typeof version>;
export type Tag = z.output<typeof tag>;
export type Sandbox = z.output<typeof sandbox>;
export type DrainReport = z.output<typeof drainReport>;
export type ApiKey = z.output<typeof apiKey>;
export type Deletion = z.output<typeof deletion>;
export type GcReport = z.output<typeof gcReport>;
export type ScrubReport = z.output<typeof scrubReport>;
export type RebuildReport = z.output<typeof rebuildReport>;
export type DoctorReport = z.output<typeof doctorReport>;
