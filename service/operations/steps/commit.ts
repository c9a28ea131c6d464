import pLimit, { type LimitFunction } from "p-limit";
import { isoTime } from "../../../common/time.js";
import { labelled } from "../../../exporters/format/digest.js";
import type { Handoff } from "../../api/operation.js";
import type { Context } from "../../app/context.js";
import { stampPacks } from "../../ledger/catalog.js";
import type { Tx } from "../../ledger/ledger.js";
import type { OperationRow, WorkspaceRow } from "../../ledger/tables.js";
import { settleProcesses } from "../../sandboxes/processes/rows.js";
import { lockSandbox, recordSandbox } from "../../sandboxes/rows.js";
import { sandboxTransitions } from "../../sandboxes/transitions.js";
import { recordMerge } from "../../workspaces/forks/links.js";
import { appendVersion } from "../../workspaces/rows.js";
import { filled } from "../filled.js";
import { conflictMessage } from "../holds/choices.js";
import { openHold, resolveHold } from "../holds/holds.js";
import { kindOf } from "../kinds/index.js";
import type { Owner } from "../leased.js";
import { changeOperation, recordOperation, wakeWhatWaits } from "../rows.js";
import { operationTransitions } from "../transitions.js";
import { type Commit, type Landing, landingOf } from "./landing.js";

const OUTCOMES = { succeeded: "completed", failed: "failed", cancelled: "cancelled" } as const;
const FINISHINGS = {
  completed: operationTransitions.completeIfRecorded,
  failed: operationTransitions.failIfRecorded,
  cancelled: operationTransitions.cancelIfRecorded,
};

/** Merges in one process take turns, or each would be redone for every rival that committed first. */
const commitQueues = new WeakMap<Context, Map<string, LimitFunction>>();

/**
 * Moves the head, keeps the result as salvage, or opens a conflict, in one transaction with the records of it.
 * It takes only a `Verified` tree, which nothing but a read-back from the store can make (P1).
 */
export async function commit(context: Context, owner: Owner, job: Commit): Promise<void> {
  const { workspaceId } = owner.operation;
  const queues = commitQueues.get(context) ?? new Map<string, LimitFunction>();
  const queue = queues.get(workspaceId) ?? pLimit(1);
  commitQueues.set(context, queues.set(workspaceId, queue));
  await queue(async () => {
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
      if (queue.pendingCount === 0) queues.delete(workspaceId);
    }
  });
}

async function land(
  tx: Tx,
  operation: OperationRow,
  workspace: WorkspaceRow,
  job: Commit,
  landing: Landing,
): Promise<void> {
  if (job.resolving) await resolveHold(tx, operation, job.resolving);
  const locked = await lockSandbox(tx, operation.sandboxId);
  const sandbox = locked?.operationId === operation.id ? locked : undefined;
  const verified = [job.result, job.logs, landing.as === "head" ? landing.merged : undefined];
  const uploaded = await stampPacks(tx, new Set(verified.flatMap((tree) => [...(tree?.packs ?? [])])));
  const bytesUploaded = uploaded + (operation.salvage?.bytesUploaded ?? 0);
  const resultTree = job.result.tree;
  const stored = { treeDigest: labelled(resultTree.digest), verifiedAt: isoTime(tx.now), bytesUploaded };
  const execution = filled(job.execution ?? operation.execution, "receipt");
  const effect = job.execution ? "occurred" : operation.effect;
  const result = { execution, effect, resultTree, logTree: job.logs?.tree ?? operation.logTree };
  if (job.logs) await tx.db.deleteFrom("logs").where("operationId", "=", operation.id).execute();

  // A later checkpoint commits what changed after an action, and never what the action left as salvage.
  // Nor is what processes wrote offered again, once it has been in conflict.
  const kind = kindOf(operation);
  const isContested = kind.runs === "scan" && kind.isOfProcesses && landing.as === "conflict";
  const onDisk = { tree: resultTree, synced: kind.runs === "action" || isContested };
  if (landing.as === "conflict") {
    await operationTransitions.keepSideIfInConflict(tx, operation, { ...result, salvage: stored });
    if (sandbox) await sandboxTransitions.storeResultIfOpen(tx, sandbox, onDisk);
    const { conflicts, head } = landing;
    const message = conflictMessage(head, conflicts, operation);
    return openHold(tx, operation, "conflict", { code: "conflict", message }, conflicts);
  }

  let handoff: Handoff | null = null;
  if (landing.as === "unchanged") handoff = { version: filled(operation.baseVersion, "base"), ...stored, merge: null };
  if (landing.as === "head") {
    const { tree } = landing.merged;
    const made = { tree, operationId: operation.id, kind: operation.request.kind, by: operation.submittedBy };
    // A merge that changes no file still makes a version, so that what it turned down is not offered again.
    if (tree.digest !== workspace.tree.digest || landing.bringsHistory) await appendVersion(tx, workspace, made);
    if (landing.bringsHistory) {
      const source = filled(operation.mergedFrom, "source");
      const link = { workspaceId: workspace.id, version: workspace.head, tree: operation.inputTree };
      await recordMerge(tx, { ...link, sourceId: source.workspaceId, sourceVersion: source.version }, source.workspace);
    }
    handoff = { version: workspace.head, ...stored, treeDigest: labelled(tree.digest), merge: landing.merge };
  }
  const refusal = landing.as === "salvage" ? landing.refusal : undefined;
  const ran = effect !== "none";
  await operationTransitions.commitIfVerified(tx, operation, {
    ...result,
    handoff: ran ? handoff : null,
    salvage: ran && !handoff ? stored : null,
    resultTree: ran ? resultTree : null,
    error: refusal ?? execution.error,
    outcome: refusal ? "failed" : OUTCOMES[execution.outcome],
  });
  if (sandbox) {
    const synced = handoff && { synced: true, version: handoff.version };
    await sandboxTransitions.storeResultIfOpen(tx, sandbox, { ...onDisk, ...synced });
    const writing = [...(execution.alongside ?? []), ...(execution.process ? [execution.process] : [])];
    if (handoff || kind.runs === "action") await settleProcesses(tx, sandbox, writing);
    await sandboxTransitions.freeIfOpen(tx, sandbox);
    recordSandbox(tx, sandbox);
  }
  await recordOperation(tx, operation);
}

/** Ends a committed operation, once the store has its records (P1). Anyone may do this, any number of times. */
export async function finish(context: Context, committed: OperationRow): Promise<OperationRow> {
  await context.journal.flush(committed.workspaceId);
  const { operation } = await changeOperation(context, "operation.finish", committed, async (tx, locked) => {
    if (!locked.open) return;
    await FINISHINGS[filled(locked.outcome, "outcome")](tx, locked);
    await wakeWhatWaits(tx, locked);
  });
  return operation;
}
