import { z } from "zod";
import { type AnyErrorCode, ERROR_CODES } from "../../common/codes.js";
import { carriedReceipt } from "./carried.js";
import { digest, type OperationRequest } from "./requests.js";

export const time = z.iso.datetime();
export const errorCode: z.ZodType<AnyErrorCode> = z
  .union([z.enum(ERROR_CODES), z.string().describe("A code from a custom adapter or a later release")])
  .meta({ id: "ErrorCode" });
export const failure = z.object({ code: errorCode, message: z.string() });

export const operationState = z.enum([
  "queued",
  "awaiting_approval",
  "preparing",
  "running",
  "exporting",
  "held",
  "completed",
  "failed",
  "cancelled",
  "rejected",
  "expired",
  "stale",
  "abandoned",
  "superseded",
]);

const processName = z.object({ id: z.string(), name: z.string() });
const stream = z.object({ bytes: z.int(), truncated: z.boolean() });

/** What an import's `from` named at its submission. */
const importSource = z
  .object({
    workspace: z.string(),
    workspaceId: z.string(),
    version: z.int().nullable().describe("Null for what an operation left"),
    tag: z.string().nullable(),
    operation: z.string().nullable().describe("The one that was named, or that made the version"),
    path: z.string(),
    type: z.enum(["file", "folder", "link"]),
    digest,
  })
  .meta({ id: "ImportSource" });

/** The receipt. Written once. */
export const execution = z
  .object({
    outcome: z.enum(["succeeded", "failed", "cancelled"]),
    error: failure.nullable(),
    exitCode: z.int().nullable(),
    signal: z.string().nullable(),
    sandbox: z.string().nullable(),
    sandboxFresh: z.boolean(),
    carried: carriedReceipt.optional().describe("The copy of carried paths that its sandbox started with"),
    environment: z.string().nullable(),
    isolation: z.string().nullable(),
    startedAt: time,
    endedAt: time,
    treeDigest: digest.describe("The tree it left, before any merge"),
    outputs: z.array(z.object({ path: z.string(), digest: digest.nullable(), size: z.int(), fresh: z.boolean() })),
    logs: z.object({ stdout: stream, stderr: stream }).nullable(),
    proof: z
      .object({
        kind: z.literal("fresh_outputs"),
        tolerated: z.string(),
        outputs: z.array(z.string()),
        limit: z.string(),
      })
      .nullable(),
    killed: z.array(
      z.object({
        pid: z.int(),
        command: z.string(),
        writing: z.array(z.string()).optional().describe("Workspace files that it was still writing"),
      }),
    ),
    skipped: z.array(z.object({ path: z.string(), type: z.string() })),
    process: processName.optional().describe("The process that it started, or left running"),
    alongside: z.array(processName).optional().describe("Processes that were live, and may have written to its tree"),
    onFailure: z.literal("keep").optional().describe("Because of those processes, a failure rolls nothing back"),
    source: importSource.optional(),
  })
  .meta({ id: "Execution" });

export const mergeNote = z.object({
  path: z.string(),
  rule: z.string(),
  kept: z
    .enum(["operation", "head", "both", "given"])
    .describe("One side; `both`, where they were merged; or `given`, for content that a resolution brought"),
  detail: z.string().optional().describe("What became of a repository's branch or commits, as a sentence"),
});

const stored = { treeDigest: digest, verifiedAt: time, bytesUploaded: z.int() };
export const handoff = z.object({
  version: z.int(),
  ...stored,
  merge: z.object({ head: z.int(), notes: z.array(mergeNote) }).nullable(),
});
export const salvage = z.object(stored);

export const availability = z
  .object({
    status: z.enum(["available", "missing", "corrupt"]),
    checkedAt: time,
    by: z.string(),
    store: z.string().describe("Where the bytes are"),
    tenant: z.string(),
    workspace: z.string(),
    version: z.int().nullable(),
    treeDigest: digest,
    damaged: z.array(z.string()).describe("The first 100 paths that cannot be delivered"),
    outputs: z.array(
      z.object({
        path: z.string(),
        status: z.enum(["available", "missing", "corrupt"]),
        atHead: z.enum(["same", "changed", "absent"]),
      }),
    ),
  })
  .meta({ id: "Availability" });

export const review = z.object({
  verdict: z.enum(["accept", "decline"]),
  treeDigest: digest,
  by: z.string(),
  at: time,
  note: z.string().nullable(),
});

export const resolutionAction = z.enum(["recover", "re-execute", "abandon", "merge"]);
export const conflict = z.object({ path: z.string(), reason: z.string() });

export const hold = z
  .object({
    kind: z
      .string()
      .describe("export_failed, outcome_unknown, artifact_lost, conflict or restored; later releases may add more"),
    digest,
    allowed: z.array(resolutionAction),
    operation: z.string(),
    tenant: z.string().optional().describe("Only in a list that was asked for by `tenant` or `allTenants`"),
    workspace: z.string(),
    task: z.string(),
    sandbox: z.string().nullable(),
    openedAt: time,
    deadline: time.optional().describe("When the provider will destroy its sandbox, and whatever only that has"),
    cause: failure.describe("What is known"),
    stops: z.enum(["workspace", "task"]),
    blocks: z.array(z.string()).describe("Operations waiting behind it"),
    head: z.int().optional().describe("For a conflict: the version that `cause` and `conflicts` are about"),
    conflicts: z.array(conflict).describe("At most 1,000 in a `brief` list, once resolved, or while the store is down"),
    conflictCount: z.int().describe("How many there are in all"),
    lastLook: z
      .object({ at: time, ...failure.shape })
      .nullable()
      .describe("Why the latest recovery found nothing"),
    resolution: z.object({ action: z.string(), by: z.string(), at: time, successor: z.string().nullable() }).nullable(),
  })
  .meta({ id: "Hold" });

/** Exactly what the operation digest is the SHA-256 of, as canonical JSON. */
export const binding = z.object({
  tenant: z.string(),
  workspace: z.string(),
  task: z.string(),
  kind: z.string(),
  parameters: z.record(z.string(), z.unknown()),
  environment: z.record(z.string(), z.unknown()).nullable(),
  targets: z.array(
    z.object({
      path: z.string(),
      type: z.string(),
      mode: z.int().nullable(),
      digest: digest.nullable(),
      result: digest.nullable().optional().describe("What an edit or a patch leaves there. Null: nothing"),
    }),
  ),
  carried: z
    .object({ paths: z.array(z.string()), acrossEnvironments: z.boolean(), digest: digest.nullable() })
    .optional(),
});

const checkedOut = z.object({
  ref: z.string().nullable().describe("Null: detached"),
  commit: z.string().nullable(),
});
const incoming = z
  .object({
    since: z.string().describe("The task's last turn in a sandbox"),
    paths: z.array(z.string()).describe("The first 100 that differ from how that turn left them, outside .git"),
    morePaths: z.boolean().describe("There are more, or they are no longer known"),
    heads: z
      .array(z.object({ repository: z.string(), before: checkedOut, after: checkedOut }))
      .describe("The git repositories whose HEAD moved"),
  })
  .meta({ id: "Incoming" });

export const operation = z
  .object({
    id: z.string(),
    tenant: z.string().optional().describe("Only in a list that was asked for by `tenant` or `allTenants`"),
    workspace: z.string(),
    task: z.string(),
    request: z.looseObject({ kind: z.string() }),
    contentOmitted: z.literal(true).optional().describe("In a `brief` list: the content in `request` was emptied"),
    summary: z.string().describe("The request in one line"),
    operands: z.array(z.string()).describe("What the request acts on or runs, such as its paths or its command"),
    state: operationState,
    effect: z.enum(["none", "possible", "occurred"]),
    operationDigest: digest.nullable(),
    binding: binding.nullable(),
    baseVersion: z.int().nullable(),
    mergedFrom: z
      .object({ workspace: z.string(), version: z.int() })
      .optional()
      .describe("The version that a merge takes"),
    incoming: incoming.optional().describe("What changed in the workspace between its task's last turn and its start"),
    source: importSource.optional(),
    error: failure.nullable(),
    blockedBy: z.array(z.string()).describe("Held operations that stop this one from starting"),
    waiting: failure.nullable().describe("A passing fault or limit that it is waiting out"),
    approval: z
      .object({
        digest,
        expiresAt: time,
        by: z.string().nullable(),
        at: time.nullable(),
        used: z.boolean(),
        stale: z
          .literal(true)
          .optional()
          .describe("What the digest binds has changed, so approving it will be refused"),
        staleReason: z.string().optional(),
      })
      .nullable(),
    execution: execution.nullable(),
    handoff: handoff.nullable(),
    salvage: salvage.nullable().describe("A verified result that did not become the head"),
    salvagedAs: z
      .object({ state: z.enum(["pending", "stored", "none"]), operation: z.string().nullable() })
      .optional()
      .describe("For work given up before it was stored: the operation whose salvage has what its sandbox held"),
    availability: availability.nullable(),
    review: review.nullable(),
    hold: hold.nullable(),
    cancelRequested: z.boolean(),
    supersedes: z.string().nullable(),
    supersededBy: z.string().nullable(),
    submittedBy: z.string(),
    createdAt: time,
    endedAt: time.nullable(),
  })
  .meta({ id: "Operation" });

export const approvalPage = z
  .object({ total: z.int(), items: z.array(operation), nextCursor: z.string().nullable() })
  .meta({ id: "ApprovalPage" });

export const logEncoding = z.enum(["utf8", "base64"]);

/** As UTF-8, text never ends inside a character while more may come. Pass `next` back as offsets. */
export const logPage = z.object({
  stdout: z.string(),
  stderr: z.string(),
  next: z.object({ stdout: z.int(), stderr: z.int() }),
  done: z.boolean(),
});

export type Operation = Omit<z.output<typeof operation>, "request"> & { request: OperationRequest };
export type ApprovalPage = Omit<z.output<typeof approvalPage>, "items"> & { items: Operation[] };
export type OperationState = z.output<typeof operationState>;
export type Execution = z.output<typeof execution>;
export type ImportSource = z.output<typeof importSource>;
export type Handoff = z.output<typeof handoff>;
export type Salvage = z.output<typeof salvage>;
export type Availability = z.output<typeof availability>;
export type Review = z.output<typeof review>;
export type Hold = z.output<typeof hold>;
export type Binding = z.output<typeof binding>;
export type Conflict = z.output<typeof conflict>;
export type Incoming = z.output<typeof incoming>;
export type MergeNote = z.output<typeof mergeNote>;
export type ResolutionAction = z.output<typeof resolutionAction>;
export type LogPage = z.output<typeof logPage>;
/** The byte offsets to read from, and how the page writes the bytes. */
export type LogQuery = LogPage["next"] & { encoding?: z.output<typeof logEncoding> };
