import type { Failure } from "../../common/errors.js";
import type { Digest } from "../../exporters/format/digest.js";
import { type OperationState, operationState } from "../api/operation.js";
import { OPEN_STATES } from "../api/states.js";
import { newId } from "../ledger/ids.js";
import { afterFault, parked, waitingFor } from "../ledger/leases.js";
import { type OperationRow, UNLEASED } from "../ledger/tables.js";
import { type Transition, transitionsOf } from "../ledger/transitions.js";
import { announceState } from "./announce.js";

type Columns<Name extends keyof OperationRow> = Pick<OperationRow, Name>;
type Bound = Columns<"binding" | "operationDigest"> & Partial<Columns<"baseVersion" | "baseTree">>;
type Result = Columns<"execution" | "effect" | "resultTree" | "logTree" | "salvage">;

const ADMITTING: OperationState[] = ["queued", "preparing"];
const UNSTARTED: OperationState[] = [...ADMITTING, "awaiting_approval"];
const STARTED: OperationState[] = ["running", "held"];
const WITH_RESULT: OperationState[] = ["preparing", "exporting", "held"];
const ENDED = operationState.options.filter((state) => !OPEN_STATES.includes(state));

const NO_FAULT = { attempts: 0, waiting: null };

const transition = transitionsOf("operations", (tx, before, operation) => {
  if (operation.state !== before.state) announceState(tx, operation);
});

/** An approval is for one use (P5). */
function spent({ approval }: OperationRow): OperationRow["approval"] {
  return approval && { ...approval, used: true };
}

/** A way to end without a commit. Ending takes the lease, so it wins against a worker in mid-step. */
export type Ending = Transition<"operations", Failure>;

function ending(from: OperationState[], to: OperationState, more: Partial<OperationRow> = {}): Ending {
  return transition({
    from,
    to,
    sets: (error, _, now) => ({ ...UNLEASED, ...more, recovery: null, error, open: 0, endedAt: now }),
  });
}

function finishing(to: OperationState): Transition<"operations", void> {
  return transition({ from: ["exporting"], to, sets: () => ({ ...UNLEASED, open: 0 }) });
}

/** Every way in which an operation's row changes, each named for its precondition. */
export const operationTransitions = {
  // Before it starts.

  askForApprovalIfUnapproved: transition<Bound & { expiresAt: number }>({
    from: ADMITTING,
    to: "awaiting_approval",
    sets: ({ expiresAt, ...bound }) => ({
      ...bound,
      ...parked(expiresAt),
      approval: { expiresAt, by: null, at: null, used: false },
    }),
  }),
  waitIfAwaitingApproval: transition({
    from: ["awaiting_approval"],
    sets: (_, { approval }) => parked(approval?.expiresAt ?? null),
  }),
  approveIfAwaitingApproval: transition<{ by: string; expiresAt: number }>({
    from: ["awaiting_approval"],
    to: "queued",
    sets: ({ by, expiresAt }, _, now) => ({ approval: { expiresAt, by, at: now, used: false }, ...parked(now) }),
  }),
  /** A resolution wakes it. So does the end of its approval. */
  requeueIfBlocked: transition({
    from: ADMITTING,
    to: "queued",
    sets: (_, { approval }) => ({ waiting: null, ...parked(approval?.expiresAt ?? null) }),
  }),
  /** The end of what was put ahead of it wakes it. */
  requeueIfOvertaken: transition({
    from: ADMITTING,
    to: "queued",
    sets: (_, { approval }) => ({ waiting: null, ...parked(approval?.expiresAt ?? null) }),
  }),
  requeueIfNoSandboxIsFree: transition<{ cause: Failure; retryAfterMs: number }>({
    from: ADMITTING,
    to: "queued",
    sets: ({ cause, retryAfterMs }, row, now) => ({
      waiting: waitingFor(row, cause, now),
      ...parked(now + retryAfterMs),
    }),
  }),
  prepareIfAdmitted: transition<Bound & Columns<"sandboxId">>({
    from: ADMITTING,
    to: "preparing",
    sets: (admitted, { attempts }) => ({ ...admitted, ...(attempts === 0 && { waiting: null }) }),
  }),
  /** A provider's limit is waited out, and counts as no attempt. */
  waitIfProviderIsBusy: transition<{ cause: Failure; retryAfterMs: number }>({
    from: UNSTARTED,
    sets: ({ cause, retryAfterMs }, row, now) => ({
      waiting: waitingFor(row, cause, now),
      ...parked(now + retryAfterMs),
    }),
  }),

  // It runs.

  /** The only way to `running`, and none leads back to `preparing`. So an operation gets one ticket, once (P2). */
  startIfPrepared: transition<NonNullable<OperationRow["start"]>>({
    from: ["preparing"],
    to: "running",
    sets: (start, row) => ({ ...NO_FAULT, start, effect: "possible", approval: spent(row) }),
  }),
  clearFaultIfRunning: transition({ from: ["running"], sets: () => NO_FAULT }),
  askToCancelIfRunning: transition({ from: ["running"], sets: () => ({ cancelRequested: 1 }) }),
  noteEffectIfStarted: transition({ from: STARTED, sets: () => ({ effect: "occurred" }) }),
  sealIfStarted: transition<Columns<"seal" | "execution" | "effect">>({ from: STARTED, sets: (sealed) => sealed }),
  /** With `requeue`, the worker gives it up, because it no longer has a slot to export in. */
  exportIfSealed: transition<{ requeue: boolean }>({
    from: ["running"],
    to: "exporting",
    sets: ({ requeue }, _, now) => ({ ...NO_FAULT, ...(requeue && parked(now)) }),
  }),
  retryIfOpen: transition<{ cause: Failure; longestMs: number }>({
    from: OPEN_STATES,
    sets: ({ cause, longestMs }, row, now) => afterFault(row, cause, now, longestMs),
  }),

  // Its result is stored.

  /** Decides its outcome. It takes that as its state only once the store has the record of this (P1). */
  commitIfVerified: transition<Result & Columns<"handoff" | "outcome" | "error">>({
    from: WITH_RESULT,
    to: "exporting",
    sets: (result, row, now) => ({
      ...result,
      ...NO_FAULT,
      approval: spent(row),
      seal: null,
      recovery: null,
      endedAt: now,
      // Without a worker on it, one has to be found to send the record.
      ...(!row.leaseToken && { dueAt: now }),
    }),
  }),
  keepSideIfInConflict: transition<Result>({
    from: WITH_RESULT,
    sets: (result, row) => ({ ...result, approval: spent(row), seal: null }),
  }),
  completeIfRecorded: finishing("completed"),
  failIfRecorded: finishing("failed"),
  cancelIfRecorded: finishing("cancelled"),

  // It is held.

  holdIfUnderWay: transition<{ holdDigest: Digest; recoverAt: number | null }>({
    from: ["preparing", "running", "exporting", "held"],
    to: "held",
    sets: ({ holdDigest, recoverAt }) => ({ ...UNLEASED, dueAt: recoverAt, holdDigest, recovery: null }),
  }),
  /** A backup knows nothing of what happened after it, so even one that had only waited may have run. */
  doubtIfRestored: transition({
    from: OPEN_STATES,
    to: "held",
    sets: (_, { effect }) => ({ effect: effect === "none" ? "possible" : effect }),
  }),
  askForRecoveryIfHeld: transition<{ by: string }>({
    from: ["held"],
    sets: ({ by }, row, now) => ({ recovery: { id: newId("recovery"), by }, ...(!row.leaseToken && { dueAt: now }) }),
  }),
  recoverAgainNowIfHeld: transition({ from: ["held"], sets: (_, __, now) => parked(now) }),
  recoverAgainLaterIfHeld: transition<{ cause: Failure; soonestMs: number; longestMs: number }>({
    from: ["held"],
    sets: ({ cause, soonestMs, longestMs }, row, now) => ({
      ...afterFault(row, cause, now + soonestMs, longestMs),
      waiting: null,
      recovery: null,
    }),
  }),
  stopRecoveringIfHeld: transition({
    from: ["held"],
    sets: () => ({ ...parked(null), waiting: null, recovery: null }),
  }),
  resolveIfHeld: transition({ from: ["held"], sets: () => ({ holdDigest: null }) }),

  // It ends without a commit.

  rejectIfAwaitingApproval: ending(["awaiting_approval"], "rejected"),
  expireIfUnstarted: ending(UNSTARTED, "expired"),
  staleIfUnstarted: ending(UNSTARTED, "stale"),
  failIfUnstarted: ending(UNSTARTED, "failed"),
  cancelIfUnstarted: ending(UNSTARTED, "cancelled", { cancelRequested: 1 }),
  failIfTicketWithdrawn: ending(STARTED, "failed", { effect: "none" }),
  cancelIfTicketWithdrawn: ending(STARTED, "cancelled", { effect: "none" }),
  abandonIfHeld: ending(["held"], "abandoned"),
  supersedeIfHeld: ending(["held"], "superseded"),
  nameSuccessorIfHeld: transition<Columns<"supersededBy">>({ from: ["held"], sets: (successor) => successor }),

  // What is learned of it.

  checkIfStored: transition<Columns<"availability">>({ from: ["exporting", "held", ...ENDED], sets: (found) => found }),
  reviewIfEnded: transition<Columns<"review">>({ from: ENDED, sets: (verdict) => verdict }),
  noteRequestIfJournalled: transition({ from: [...OPEN_STATES, ...ENDED], sets: () => ({ recorded: 1 }) }),
};
