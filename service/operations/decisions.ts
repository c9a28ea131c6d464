import type { Failure } from "../../common/errors.js";
import { HandoffError } from "../../common/errors.js";
import { labelled, unlabelled } from "../../exporters/format/digest.js";
import { rejection } from "../api/states.js";
import type { Context } from "../app/context.js";
import type { Actor } from "../app/service.js";
import type { OperationRow } from "../ledger/tables.js";
import { eventAbout } from "./announce.js";
import { approvalPolicyOf, stalenessNow } from "./guards/binding.js";
import { type Change, changeOperation, endOperation, findOperation, isSubmitter } from "./rows.js";
import { operationTransitions } from "./transitions.js";

/** A person's change to an operation. It takes no lease: what it ends, it also takes from any worker. */
export async function decide(
  context: Context,
  actor: Actor,
  id: string,
  name: string,
  change: Change<void>,
): Promise<OperationRow> {
  const found = await findOperation(context.ledger.db, actor.tenant, id);
  const { operation } = await changeOperation(context, name, found, change);
  if (!operation.open) await context.journal.tryFlush(operation.workspaceId);
  return operation;
}

function assertAwaitingApproval({ id, state, approval, error }: OperationRow, now: number): void {
  if (state === "expired" || (state === "awaiting_approval" && approval && approval.expiresAt <= now)) {
    throw new HandoffError("approval_expired", `the time to approve ${id} has run out; submit it again`);
  }
  if (state === "awaiting_approval") return;
  if (approval?.by)
    throw new HandoffError("already_resolved", `${approval.by} has already approved ${id}, which is ${state}`);
  if (state === "stale" && error) throw approvalStale(id, error.message);
  throw new HandoffError("invalid_state", `${id} is ${state}, not awaiting approval`);
}

export async function approve(context: Context, actor: Actor, id: string, digest: string): Promise<OperationRow> {
  const found = await findOperation(context.ledger.db, actor.tenant, id);
  const stale = found.state === "awaiting_approval" ? await stalenessNow(context, found) : null;
  const decided = await decide(context, actor, id, "operation.approve", async (tx, operation, workspace) => {
    if (isSubmitter(operation, actor.name)) {
      throw new HandoffError("self_approval", `${actor.name} submitted ${id}, so someone else has to approve it`);
    }
    assertAwaitingApproval(operation, tx.now);
    if (unlabelled(digest) !== operation.operationDigest) {
      const message = `${digest} is not the digest of ${id}; look at what it covers again`;
      throw new HandoffError("digest_mismatch", message, {
        details: { operationDigest: labelled(operation.operationDigest ?? "") },
      });
    }
    if (stale) return endOperation(tx, operation, operationTransitions.staleIfUnstarted, stale);
    // The time to start is counted afresh, so an approval given at the last moment is still of use.
    const expiresAt = tx.now + approvalPolicyOf(context, workspace, operation.request).ttlMs;
    tx.emit({ type: "operation.approved", ...eventAbout(operation, { by: actor.name, digest }) });
    await operationTransitions.approveIfAwaitingApproval(tx, operation, { by: actor.name, expiresAt });
    tx.wake({ kind: "operation", id });
  });
  if (stale) throw approvalStale(id, stale.message);
  return decided;
}

function approvalStale(id: string, why: string): HandoffError {
  return new HandoffError("approval_stale", `${id} was not approved: ${why}; submit it again`);
}

export function reject(context: Context, actor: Actor, id: string, reason: string | undefined): Promise<OperationRow> {
  return decide(context, actor, id, "operation.reject", async (tx, operation) => {
    assertAwaitingApproval(operation, tx.now);
    const message = rejection(actor.name, reason);
    await endOperation(tx, operation, operationTransitions.rejectIfAwaitingApproval, { code: "rejected", message });
  });
}

/** Once the action has ended there is nothing left to cancel, and the operation goes on to its own end. */
export function cancel(context: Context, actor: Actor, id: string): Promise<OperationRow> {
  return decide(context, actor, id, "operation.cancel", async (tx, operation) => {
    if (operation.state === "held") {
      throw new HandoffError("not_allowed", `${id} is held, and only a resolution ends a hold`);
    }
    if (!operation.open || operation.state === "exporting" || operation.cancelRequested) return;
    if (operation.state === "running") {
      await operationTransitions.askToCancelIfRunning(tx, operation);
      return tx.emit({ type: "operation.cancelling", ...eventAbout(operation, { by: actor.name }) });
    }
    const error: Failure = { code: "cancelled", message: `${actor.name} cancelled it before it ran` };
    await endOperation(tx, operation, operationTransitions.cancelIfUnstarted, error);
  });
}
