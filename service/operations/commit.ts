import pLimit, { type LimitFunction } from "p-limit";
import { isOverLimit } from "../../exporters/directory/over-limit.js";
import { exportTree, type Verified } from "../../exporters/export.js";
import { type Digest, labelled } from "../../exporters/format/digest.js";
import { type Failure, HandoffError } from "../../exporters/format/errors.js";
import type { FileEntry, TreeRef } from "../../exporters/format/tree.js";
import type { Conflict, Execution, Handoff, ResolutionAction } from "../api/operation.js";
import type { Context } from "../context.js";
import { stampPacks } from "../ledger/catalog.js";
import type { Tx } from "../ledger/ledger.js";
import { type OperationRow, UNLEASED, type WorkspaceRow } from "../ledger/tables.js";
import { freeSandbox, lockSandbox, recordSandbox, updateSandbox } from "../sandboxes/rows.js";
import { isoTime } from "../time.js";
import { BOTH_ADDED, mergeTrees, type Side } from "../workspaces/merge.js";
import { targetExists } from "../workspaces/overlay.js";
import { appendVersion, settingsOf, workspaceOf } from "../workspaces/rows.js";
import { TreeEditor } from "../workspaces/tree-editor.js";
import { changedTarget, guardedPaths, needsOwnSandbox } from "./binding.js";
import { assertUnmoved, conflictMessage } from "./choices.js";
import { openHold, resolveHold } from "./holds.js";
import { filled, type Owner } from "./leased.js";
import { wakeTask } from "./line.js";
import { changeOperation, recordOperation, updateOperation } from "./rows.js";

const MAX_NOTES = 1000;

/** The resolution that a commit takes, or fails for want of. */
export interface Resolving {
  hold: Digest;
  action: ResolutionAction;
  by: string;
}

export interface Commit {
  result: Verified;
  logs?: Verified;
  /** For an operation that has no receipt yet. */
  execution?: Execution;
  resolving?: Resolving;
  choices?: Record<string, Side>;
  /** The head that the choices were made against. */
  seen?: TreeRef;
}

/** What becomes of a result, given one particular head. */
type Landing =
  /** With a `refusal`, the action succeeded and the head cannot take its result. */
  | { as: "salvage"; refusal?: Failure }
  | { as: "unchanged" }
  | { as: "conflict"; head: number; conflicts: Conflict[] }
  | { as: "head"; head: number; merged: Verified; merge: Handoff["merge"] };

/** Merges in one process take turns, or each would be redone for every rival that committed first. */
const turns = new WeakMap<Context, Map<string, LimitFunction>>();

/** Moves the head, keeps the result as salvage, or opens a conflict, in one transaction with the records of it. */
export async function commit(context: Context, owner: Owner, job: Commit): Promise<void> {
  const { workspaceId } = owner.operation;
  const lines = turns.get(context) ?? new Map<string, LimitFunction>();
  const line = lines.get(workspaceId) ?? pLimit(1);
  turns.set(context, lines.set(workspaceId, line));
  await line(async () => {
    try {
      for (let done = false; !done; ) {
        const landing = await landingOf(context, owner.operation, job);
        done = await owner.write("operation.commit", async (tx, operation, workspace) => {
          if ("head" in landing && landing.head !== workspace.head) return false;
          await land(tx, operation, workspace, job, landing);
          return true;
        });
      }
    } finally {
      if (line.pendingCount === 0) lines.delete(workspaceId);
    }
  });
}

async function landingOf(
  context: Context,
  operation: OperationRow,
  { result, execution, choices, seen }: Commit,
): Promise<Landing> {
  const { request } = operation;
  const base = filled(operation.baseTree, "base");
  const succeeded = filled(execution ?? operation.execution, "receipt").outcome === "succeeded";
  if (!succeeded && !(request.kind === "exec" && request.onFailure === "keep")) return { as: "salvage" };
  // In the head, an entry that was left out would look deleted.
  if (operation.execution?.skipped.some(isOverLimit)) return { as: "salvage" };
  if (needsOwnSandbox(request) && result.tree.digest === base.digest) return { as: "unchanged" };

  const workspace = await workspaceOf(context.ledger.db, operation);
  const { head } = workspace;
  const content = context.content(operation.tenant);
  const read = (file: FileEntry) => content.readFile(file);
  if (seen && choices) {
    const trees = { base, operation: result.tree, seen };
    await assertUnmoved({ reader: content.reader, read }, workspace, trees, Object.keys(choices));
  }
  if (workspace.tree.digest === base.digest) return { as: "head", head, merged: result, merge: null };

  const refusal = !choices && (await changedTarget(content.reader, request, workspace.tree));
  if (refusal) return { as: "salvage", refusal };

  const editor = new TreeEditor(content.reader, context.now());
  // An approver saw one head, so an approved import does not overwrite what came after it.
  const forced = request.kind === "import" && request.overwrite && guardedPaths(operation).length === 0;
  const choose = (path: string): Side | undefined => {
    if (choices && Object.hasOwn(choices, path)) return choices[path];
    return forced ? "operation" : undefined;
  };
  const sides = { base, operation: result.tree, head: workspace.tree };
  const rules = { cache: settingsOf(workspace).cache, guarded: guardedPaths(operation), choose, read };
  const { tree, conflicts, notes } = await mergeTrees(editor, sides, rules);
  if (conflicts.length === 0) {
    const merged = await exportTree(content, { base: workspace.tree, tree, held: editor.nodes });
    return { as: "head", head, merged, merge: { head, notes: notes.slice(0, MAX_NOTES) } };
  }
  const added =
    request.kind === "import" && !request.overwrite && conflicts.find(({ reason }) => reason === BOTH_ADDED);
  if (added && !choices) throw targetExists(added.path);
  if (!choices) return { as: "conflict", head, conflicts };
  const shown = conflicts.slice(0, 10).map(({ path }) => JSON.stringify(path));
  const message = `choose "operation" or "head" for ${shown.join(", ")}${conflicts.length > shown.length ? " and more" : ""}`;
  throw new HandoffError("unresolved_conflict", message, { details: { conflicts } });
}

async function land(
  tx: Tx,
  operation: OperationRow,
  workspace: WorkspaceRow,
  job: Commit,
  landing: Landing,
): Promise<void> {
  if (job.resolving) await resolveHold(tx, operation, job.resolving);
  const sandbox = await lockSandbox(tx, operation.sandboxId);
  const verified = [job.result, job.logs, landing.as === "head" ? landing.merged : undefined];
  const uploaded = await stampPacks(tx, new Set(verified.flatMap((tree) => [...(tree?.packs ?? [])])));
  const bytesUploaded = uploaded + (operation.salvage?.bytesUploaded ?? 0);
  const resultTree = job.result.tree;
  const stored = { treeDigest: labelled(resultTree.digest), verifiedAt: isoTime(tx.now), bytesUploaded };
  const execution = filled(job.execution ?? operation.execution, "receipt");
  const approval = operation.approval && { ...operation.approval, used: true };
  const changes = {
    execution,
    resultTree,
    approval,
    seal: null,
    ...(job.execution && { effect: "occurred" as const }),
  };
  if (job.logs) {
    await updateOperation(tx, operation, { logTree: job.logs.tree });
    await tx.db.deleteFrom("logs").where("operationId", "=", operation.id).execute();
  }

  // A later checkpoint commits what changed after an action, and never what the action left as salvage.
  const onDisk = { storedTree: resultTree, ...(needsOwnSandbox(operation.request) && { syncedTree: resultTree }) };
  if (landing.as === "conflict") {
    await updateOperation(tx, operation, { ...changes, salvage: stored });
    if (sandbox) await updateSandbox(tx, sandbox, onDisk);
    const { conflicts, head } = landing;
    const message = conflictMessage(head, conflicts.length, operation.baseVersion);
    return openHold(tx, operation, "conflict", { code: "conflict", message }, conflicts);
  }

  let handoff: Handoff | null = null;
  if (landing.as === "unchanged") handoff = { version: filled(operation.baseVersion, "base"), ...stored, merge: null };
  if (landing.as === "head") {
    const { tree } = landing.merged;
    const made = { tree, operationId: operation.id, kind: operation.request.kind, by: operation.submittedBy };
    if (tree.digest !== workspace.tree.digest) await appendVersion(tx, workspace, made);
    handoff = { version: workspace.head, ...stored, treeDigest: labelled(tree.digest), merge: landing.merge };
  }
  const refusal = landing.as === "salvage" ? landing.refusal : undefined;
  const ran = job.execution !== undefined || operation.effect !== "none";
  await updateOperation(tx, operation, {
    ...changes,
    handoff: ran ? handoff : null,
    salvage: ran && !handoff ? stored : null,
    resultTree: ran ? resultTree : null,
    error: refusal ?? execution.error,
    outcome: refusal ? "failed" : execution.outcome === "succeeded" ? "completed" : execution.outcome,
    state: "exporting",
    endedAt: tx.now,
    attempts: 0,
    waiting: null,
    look: null,
    // Without a worker on it, one has to be found to see the records into the store.
    ...(!operation.leaseToken && { dueAt: tx.now }),
  });
  if (sandbox?.operationId === operation.id) {
    const synced = handoff && { syncedTree: resultTree, syncedVersion: handoff.version };
    await freeSandbox(tx, sandbox, { ...onDisk, ...synced });
    recordSandbox(tx, sandbox);
  }
  await recordOperation(tx, operation);
}

/** Ends a committed operation, once the store has its records. Anyone may do this, any number of times. */
export async function finish(context: Context, committed: OperationRow): Promise<OperationRow> {
  await context.journal.flush(committed.workspaceId);
  const { operation } = await changeOperation(context, "operation.finish", committed, async (tx, locked) => {
    if (!locked.open) return;
    await updateOperation(tx, locked, { ...UNLEASED, state: filled(locked.outcome, "outcome"), open: 0 });
    await wakeTask(tx, locked);
  });
  return operation;
}
