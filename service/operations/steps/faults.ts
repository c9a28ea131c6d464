import type { ErrorCode } from "../../../common/codes.js";
import { type Failure, failureOf, HandoffError, hasCode } from "../../../common/errors.js";
import { SandboxBusy, SandboxQuota, SandboxRefused } from "../../../sandbox-adapters/adapter.js";
import { RunnerRefused } from "../../../sandbox-adapters/runner-client.js";
import type { Tx } from "../../ledger/ledger.js";
import type { OperationRow } from "../../ledger/tables.js";
import { evictIfAtLimit } from "../../sandboxes/acquire.js";
import { closeSandbox, lockSandbox } from "../../sandboxes/rows.js";
import { sandboxTransitions } from "../../sandboxes/transitions.js";
import { openHold } from "../holds/holds.js";
import { diagnoseExport } from "../holds/recover.js";
import { kindOf } from "../kinds/index.js";
import type { LeasedOperation } from "../leased.js";
import { endOperation } from "../rows.js";
import { operationTransitions } from "../transitions.js";

/** About 16 seconds of backing off, on top of the store's and the adapter's own patience. */
const PREPARE_ATTEMPTS = 7;
/** A sandbox that has failed this often is set aside, and the next attempt gets a new one. */
const SANDBOX_ATTEMPTS = 3;
/** Few, because the hold that follows goes on trying and tells people why they wait. */
const EXPORT_ATTEMPTS = 3;
const LONGEST_DELAY_MS = 8000;

/** Faults that trying again cannot cure. */
const FINAL: ErrorCode[] = [
  "content_corrupt",
  "content_missing",
  "environment_forbidden",
  "format_too_new",
  "invalid_tree",
  "limit_exceeded",
  "no_sandbox",
  "sandbox_attached",
  "secret_unavailable",
  "store_mismatch",
  "target_exists",
  "unknown_environment",
  "unknown_secret",
  "unreadable",
];

function isFinal(error: unknown): boolean {
  return (
    error instanceof SandboxRefused ||
    hasCode(error, ...FINAL) ||
    (error instanceof HandoffError && error.details.final === true)
  );
}

/** Decides from the ledger's state, not from what this worker last saw, whether to wait, fail or hold. */
export function recordFault(leased: LeasedOperation, error: unknown): Promise<void> {
  const patienceMs = leased.context.config.limits.unreachableSeconds * 1000;
  const failure = failureOf(error, "internal_error");
  return leased.write("operation.fault", async (tx, operation) => {
    const tryAgain = (): Promise<void> =>
      operationTransitions.retryIfOpen(tx, operation, { cause: failure, longestMs: LONGEST_DELAY_MS });
    const outOfPatience = operation.attempts > 0 && tx.now - (operation.waiting?.since ?? tx.now) >= patienceMs;
    if (operation.outcome || operation.state === "held" || hasCode(error, "store_ahead")) return tryAgain();
    // Nobody could submit it again, and what the processes wrote would otherwise end as salvage.
    if ("processes" in operation.request && failure.code === "store_unavailable") return tryAgain();

    const environment = operation.binding?.environment?.name;
    if (error instanceof SandboxQuota && typeof environment === "string") {
      await evictIfAtLimit(tx, "environment", environment, 0);
    }
    if (error instanceof SandboxBusy && !operation.start) {
      const retryAfterMs = Math.ceil(error.retryAfterMs);
      return operationTransitions.waitIfProviderIsBusy(tx, operation, { cause: failure, retryAfterMs });
    }
    if (operation.state === "running") {
      const unknown = outOfPatience || hasCode(error, "sandbox_gone", "overdue");
      return unknown ? openHold(tx, operation, "outcome_unknown", failure) : tryAgain();
    }
    if (operation.state === "exporting") {
      const { kind, cause } = diagnoseExport(error);
      const passing = error instanceof SandboxBusy ? !outOfPatience : operation.attempts + 1 < EXPORT_ATTEMPTS;
      // Content that a read has just found damaged is uploaded again by the next attempt.
      const lost = kind === "artifact_lost" && !hasCode(error, "content_missing");
      return passing && !lost ? tryAgain() : openHold(tx, operation, kind, cause);
    }
    const failed = await setSandboxAside(tx, operation, error, failure);
    return failed ? endOperation(tx, operation, operationTransitions.failIfUnstarted, failure) : tryAgain();
  });
}

/** For a fault before the start. Returns whether the operation has to fail. */
async function setSandboxAside(tx: Tx, operation: OperationRow, error: unknown, failure: Failure): Promise<boolean> {
  // A scan is of one particular sandbox, so another would not do.
  const needsThisOne = kindOf(operation).runs === "scan";
  const gone = hasCode(error, "sandbox_gone");
  const failed = isFinal(error) || operation.attempts + 1 >= PREPARE_ATTEMPTS || (gone && needsThisOne);
  const sandbox = await lockSandbox(tx, operation.sandboxId);
  if (sandbox?.operationId !== operation.id) return failed;
  if (!needsThisOne && sandbox.used && error instanceof RunnerRefused && error.code === "limit_exceeded") {
    // It holds something that cannot be stored, so it may not be overwritten. The task goes on in a new one.
    await sandboxTransitions.freeAndRetireIfOpen(tx, sandbox, { discard: false });
    return false;
  }
  const suspect = !/^(store|ledger|pause)_/.test(failure.code) && (operation.attempts + 1) % SANDBOX_ATTEMPTS === 0;
  if (gone) await closeSandbox(tx, sandbox, "gone");
  else if (!needsThisOne && (suspect || (failed && !sandbox.used))) {
    // One that never worked has nobody's work, so its release need not wait for it to answer.
    const hasWorked = sandbox.used || (sandbox.ready && (sandbox.storedTree ?? sandbox.restoringTo));
    await sandboxTransitions.freeAndRetireIfOpen(tx, sandbox, { discard: !hasWorked });
  }
  return failed;
}
