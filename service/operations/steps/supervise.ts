import { type Failure, failureOf, HandoffError } from "../../../common/errors.js";
import type { Report, Seal, Watching } from "../../../sandbox-adapters/runner/protocol.js";
import type { Slot } from "../../ledger/leases.js";
import type { Tx } from "../../ledger/ledger.js";
import type { OperationRow, SandboxRow } from "../../ledger/tables.js";
import { connect, type RunnerReply, type SandboxConnection } from "../../sandboxes/connection.js";
import { activeProcesses } from "../../sandboxes/processes/rows.js";
import { findSandbox } from "../../sandboxes/rows.js";
import { filled } from "../filled.js";
import { secretValues } from "../guards/secrets.js";
import { openHold } from "../holds/holds.js";
import { actionKindOf } from "../kinds/index.js";
import type { LeasedOperation } from "../leased.js";
import { appendLogs, hasLogs, logOffsets, previewOf } from "../logs.js";
import { noteSeal } from "../processes/started.js";
import { receiptOf } from "../receipt.js";
import { endOperation } from "../rows.js";
import { operationTransitions } from "../transitions.js";

/** A command that takes longer than this gives up its worker slot. */
const QUICK_MS = 1000;
const WATCH_MS = 20_000;
/** How often a launch is put off for a fault of ours before the ticket is withdrawn. */
const LAUNCH_ATTEMPTS = 5;
/** Past its timeout by this much, which covers scanning the largest tree, an action has lost its supervisor's attention. */
const OVERDUE_MS = 3_600_000;

export const NOT_STARTED: Failure = { code: "not_started", message: "its ticket was withdrawn before it ran" };
const OVERTAKEN: Failure = {
  code: "not_started",
  message: "its launch came late, when the task's processes could write again, so it did not run; submit it again",
};
export const NO_TRACE: Failure = {
  code: "no_trace",
  message: "the sandbox has neither the ticket nor a claim: it was restarted, or its disk was rolled back",
};

/**
 * Launches the action, or attaches to it, and follows it until it is sealed. Returns the seal's preview pack.
 * `justStarted` says that this worker recorded the ticket, and so need not ask whether it is still unspent.
 */
export async function supervise(
  leased: LeasedOperation,
  slot: Slot,
  justStarted: boolean,
): Promise<Buffer | undefined> {
  const { context, operation } = leased;
  const sandbox = await findSandbox(context.ledger.db, operation.sandboxId, operation.tenant);
  const connection = await connect(context, sandbox, leased.signal);
  const watching = watchingOf(
    operation,
    justStarted ? { stdout: 0, stderr: 0 } : await logOffsets(context.ledger.db, operation.id),
  );
  let answer = justStarted ? undefined : await connection.call("watch", watching);
  if (!answer || answer.reply.status.state === "ticketed") answer = await launch(leased, connection, sandbox, watching);

  const quickUntil = Date.now() + (hasLogs(answer) ? QUICK_MS : 0);
  const ended = new AbortController();
  let cancelling: Promise<void> | undefined;
  try {
    while (answer.reply.status.state === "running") {
      const running = answer;
      if (hasLogs(running) || leased.operation.waiting) {
        watching.offsets = await leased.write("operation.progress", async (tx, locked) => {
          if (locked.waiting) await operationTransitions.clearFaultIfRunning(tx, locked);
          return appendLogs(tx, locked.id, watching.offsets, running);
        });
      }
      assertNotOverdue(leased);
      const quickMs = quickUntil - Date.now();
      if (quickMs <= 0 && !cancelling) {
        slot.leave();
        cancelling = killWhenAsked(leased, connection, watching, ended.signal);
      }
      answer = await connection.call("watch", { ...watching, waitMs: quickMs > 0 ? quickMs : WATCH_MS });
    }
  } finally {
    ended.abort();
  }

  const last = answer;
  const { status } = last.reply;
  await leased.write("operation.ended", async (tx, locked) => {
    await appendLogs(tx, locked.id, watching.offsets, last);
    if (status.state === "sealed") {
      await recordSeal(tx, locked, status.seal, sandbox);
      // Exporting is real work, so a command that gave up its slot queues for another.
      await operationTransitions.exportIfSealed(tx, locked, { requeue: cancelling !== undefined });
      if (cancelling) tx.wake({ kind: "operation", id: locked.id });
    } else if (status.state === "unsealed") {
      await operationTransitions.noteEffectIfStarted(tx, locked);
      await openHold(tx, locked, unsealedKind(status.problem), status.problem);
    } else if (status.state === "withdrawn") {
      await endUnstarted(tx, locked);
    } else {
      await openHold(tx, locked, "outcome_unknown", NO_TRACE);
    }
  });
  return previewOf(last);
}

/** A scan that failed may work later, but not one of a folder that is gone. */
export function unsealedKind({ code }: { code: string }): "artifact_lost" | "export_failed" {
  return code === "workspace_missing" ? "artifact_lost" : "export_failed";
}

export function watchingOf({ id, start }: OperationRow, offsets: Watching["offsets"]): Watching {
  return { operationId: id, ticket: filled(start, "ticket").ticket, offsets, waitMs: 0 };
}

/** Writes the receipt, as soon as it is known and whatever becomes of the export. */
export async function recordSeal(tx: Tx, operation: OperationRow, seal: Seal, sandbox: SandboxRow): Promise<void> {
  const untouched = seal.exit.kind === "refused" && seal.tree.digest === operation.baseTree?.digest;
  const execution = receiptOf(operation, seal, sandbox);
  await operationTransitions.sealIfStarted(tx, operation, { seal, execution, effect: untouched ? "none" : "occurred" });
  await noteSeal(tx, operation, seal, sandbox);
}

/** For an operation whose ticket was spent without a launch. */
export async function endUnstarted(tx: Tx, operation: OperationRow): Promise<void> {
  if (!operation.cancelRequested) {
    const hasProcesses = (await activeProcesses(tx.db, operation)).length > 0;
    const { code, message } = operation.waiting ?? (hasProcesses ? OVERTAKEN : NOT_STARTED);
    return endOperation(tx, operation, operationTransitions.failIfTicketWithdrawn, { code, message });
  }
  const error: Failure = { code: "cancelled", message: "it was cancelled before it ran" };
  return endOperation(tx, operation, operationTransitions.cancelIfTicketWithdrawn, error);
}

async function launch(
  leased: LeasedOperation,
  connection: SandboxConnection,
  sandbox: SandboxRow,
  watching: Watching,
): Promise<RunnerReply<Report>> {
  const { context, operation } = leased;
  const kind = actionKindOf(operation);
  if (operation.cancelRequested || operation.attempts >= LAUNCH_ATTEMPTS) {
    return connection.call("cancel", { ...watching, kill: operation.cancelRequested === 1 });
  }
  const secrets = kind.secrets?.length ? secretValues(context, operation.tenant, kind.secrets) : undefined;
  // With its start record in the store first, not even a lost ledger can forget that this may have run (P2).
  await context.journal.flush(operation.workspaceId);
  const { scope } = filled(operation.start, "ticket");
  const { reader } = context.content(operation.tenant);
  const { action, body } = await kind.launch(sandbox, {
    reader,
    base: filled(operation.baseTree, "base"),
    operationId: operation.id,
  });
  return connection.call("launch", { ...watching, waitMs: QUICK_MS, scope, action, ...(secrets && { secrets }) }, body);
}

function assertNotOverdue({ context, operation }: LeasedOperation): void {
  const { timeoutSeconds = OVERDUE_MS / 1000 } = actionKindOf(operation);
  if (context.now() - filled(operation.start, "ticket").at <= timeoutSeconds * 1000 + OVERDUE_MS) return;
  throw new HandoffError("overdue", "the sandbox still reports the action as running, long after its timeout");
}

/** Never rejects: a cancel that does not get through is sent again. */
async function killWhenAsked(
  leased: LeasedOperation,
  connection: SandboxConnection,
  watching: Watching,
  signal: AbortSignal,
): Promise<void> {
  const { ledger, log } = leased.context;
  const { id } = leased.operation;
  const isAsked = async (): Promise<boolean> => {
    const row = await ledger.db
      .selectFrom("operations")
      .select("cancelRequested")
      .where("id", "=", id)
      .executeTakeFirst();
    return row?.cancelRequested === 1;
  };
  while (!signal.aborted && !leased.signal.aborted) {
    try {
      if (!(await ledger.changes.until([id], { seconds: WATCH_MS / 1000, signal }, isAsked, (asked) => asked)))
        continue;
      await connection.call("cancel", { ...watching, waitMs: 0, kill: true });
      return;
    } catch (error) {
      log.warn({ operation: id, ...failureOf(error, "cancel_failed") }, "could not look for or deliver a cancel");
      await new Promise((resolve) => setTimeout(resolve, QUICK_MS).unref());
    }
  }
}
