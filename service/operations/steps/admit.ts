import { failureOf } from "../../../common/errors.js";
import { SandboxBusy } from "../../../sandbox-adapters/adapter.js";
import type { Tx } from "../../ledger/ledger.js";
import type { OperationRow, ProcessRow, SandboxRow, WorkspaceRow } from "../../ledger/tables.js";
import { frontOf } from "../../ledger/task-order.js";
import { acquireSandbox } from "../../sandboxes/acquire.js";
import { activeProcesses } from "../../sandboxes/processes/rows.js";
import { workspaceOf } from "../../workspaces/rows.js";
import { approvalPolicyOf, type Bound, bind, staleness } from "../guards/binding.js";
import { storeCopyForApproval } from "../guards/carried.js";
import { blockersOf, openHolds } from "../holds/holds.js";
import { kindOf, namesItsBase } from "../kinds/index.js";
import type { LeasedOperation } from "../leased.js";
import { passesProcesses } from "../processes/admission.js";
import { sendBackToWait } from "../processes/ahead.js";
import { endOperation, letGoOfSandbox } from "../rows.js";
import { operationTransitions } from "../transitions.js";

export interface Admitted {
  workspace: WorkspaceRow;
  /** None for a kind that needs no sandbox. */
  sandbox?: SandboxRow;
  /** Those in the sandbox whose writes may not all be stored. */
  processes: ProcessRow[];
}

/**
 * Binds the operation at the front of its task, and in one transaction checks holds and approval, pins its base
 * and takes its sandbox. Every attempt to prepare begins here, so none builds on a head that it has not just seen.
 * Returns nothing if the operation has to wait or has ended.
 */
export async function admit(leased: LeasedOperation): Promise<Admitted | undefined> {
  const { context } = leased;
  while (leased.leased) {
    const seen = await workspaceOf(context.ledger.db, leased.operation);
    const processes = await activeProcesses(context.ledger.db, leased.operation);
    let bound = await bind(context, leased.operation, seen, processes);
    const asks =
      !leased.operation.approval && approvalPolicyOf(context, seen, leased.operation.request, bound.target).required;
    if (asks) {
      await storeCopyForApproval(leased, seen);
      bound = await bind(context, leased.operation, seen, processes);
    }
    const { reader } = context.content(seen.tenant);
    const refusal = (await kindOf(leased.operation).refusal?.(reader, seen.tree)) ?? bound.refusal;
    const admitted = await leased.write("operation.admit", async (tx, operation, workspace) => {
      if (workspace.head !== seen.head || JSON.stringify(workspace.settings) !== JSON.stringify(seen.settings)) return;
      if (!(await mayStart(tx, operation)) || !(await isAtFront(tx, operation))) return;
      if (!(await passesProcesses(tx, operation, processes, asks || Boolean(refusal)))) return;
      // An approval that no longer fits has a state of its own, which is the better answer.
      if (refusal && !operation.approval)
        return void (await endOperation(tx, operation, operationTransitions.failIfUnstarted, refusal));
      if (!(await isApproved(leased, tx, operation, workspace, bound))) return;
      return pin(leased, tx, operation, workspace, bound);
    });
    if (admitted) return admitted;
  }
  return undefined;
}

/** Ends an operation whose approval has run out, and sends one that a hold stops back to wait. */
export async function mayStart(tx: Tx, operation: OperationRow): Promise<boolean> {
  const { approval } = operation;
  if (approval && approval.expiresAt <= tx.now) {
    const message = approval.by ? "its approval ran out before it could start" : "nobody approved it in time";
    await endOperation(tx, operation, operationTransitions.expireIfUnstarted, { code: "approval_expired", message });
    return false;
  }
  if (operation.state === "awaiting_approval") {
    await operationTransitions.waitIfAwaitingApproval(tx, operation);
    return false;
  }
  if (blockersOf(await openHolds(tx.db, [operation.workspaceId]), operation).length === 0) return true;
  await letGoOfSandbox(tx, operation);
  await operationTransitions.requeueIfBlocked(tx, operation);
  return false;
}

/** A release may put a checkpoint ahead of an operation that is already due, which then goes back to wait. */
async function isAtFront(tx: Tx, operation: OperationRow): Promise<boolean> {
  if ((await frontOf(tx.db, operation))?.position === operation.position) return true;
  await sendBackToWait(tx, operation);
  return false;
}

/** P5: an operation passes only if it needs no approval, or has one for exactly what it would do now. */
async function isApproved(
  { context }: LeasedOperation,
  tx: Tx,
  operation: OperationRow,
  workspace: WorkspaceRow,
  bound: Bound,
): Promise<boolean> {
  const { binding, operationDigest } = bound;
  if (operation.approval) {
    const stale = staleness(operation, bound);
    if (stale) await endOperation(tx, operation, operationTransitions.staleIfUnstarted, stale);
    return !stale;
  }
  const { required, ttlMs } = approvalPolicyOf(context, workspace, operation.request, bound.target);
  if (!required) return true;
  await letGoOfSandbox(tx, operation);
  await operationTransitions.askForApprovalIfUnapproved(tx, operation, {
    binding,
    operationDigest,
    expiresAt: tx.now + ttlMs,
    // The approver is shown the version that the digest binds, wherever the head goes meanwhile.
    ...(!namesItsBase(operation) && { baseVersion: workspace.head, baseTree: workspace.tree }),
  });
  return false;
}

async function pin(
  { context }: LeasedOperation,
  tx: Tx,
  operation: OperationRow,
  workspace: WorkspaceRow,
  { binding, operationDigest, environment, processes }: Bound,
): Promise<Admitted | undefined> {
  const { runs } = kindOf(operation);
  const sandbox = runs === "tree" ? undefined : await acquireSandbox(context, tx, workspace, operation, environment);
  if (sandbox instanceof SandboxBusy) {
    const cause = failureOf(sandbox, "provider_busy");
    await operationTransitions.requeueIfNoSandboxIsFree(tx, operation, { cause, retryAfterMs: sandbox.retryAfterMs });
    return undefined;
  }
  const base =
    sandbox && runs === "scan"
      ? { baseVersion: sandbox.syncedVersion, baseTree: sandbox.syncedTree }
      : { baseVersion: workspace.head, baseTree: workspace.tree };
  await operationTransitions.prepareIfAdmitted(tx, operation, {
    binding,
    operationDigest,
    sandboxId: sandbox?.id ?? null,
    ...(!namesItsBase(operation) && base),
  });
  return {
    workspace,
    sandbox,
    processes: processes.filter(({ sandboxId, unstored }) => unstored && sandboxId === sandbox?.id),
  };
}
