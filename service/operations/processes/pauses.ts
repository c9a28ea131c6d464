import type { SandboxRow } from "../../ledger/tables.js";
import { frontOf } from "../../ledger/task-order.js";
import { connect } from "../../sandboxes/connection.js";
import { sandboxesWithProcesses } from "../../sandboxes/processes/rows.js";
import { sandboxOfTask } from "../../sandboxes/rows.js";
import type { LeasedOperation } from "../leased.js";
import { checkpointsAheadOf } from "./ahead.js";

// A pause lasts from an action's scan to its launch, through any checkpoint in between.

/** A resume only spares processes the rest of a pause, so it is not worth a long wait. */
const RESUME_MS = 5000;

/** It doubles with each checkpoint that was too slow for it. */
export async function pauseMsOf({ context, operation }: LeasedOperation): Promise<number> {
  const { request, position } = operation;
  const before = request.kind === "checkpoint" ? request.before : undefined;
  const soFar = before
    ? await checkpointsAheadOf(context.ledger.db, { ...operation, id: before, position: position + 1 })
    : [];
  return Math.ceil(context.config.limits.pauseSeconds * 1000 * 2 ** Math.max(0, soFar.length - 1));
}

/** The task's sandbox, if a checkpoint may have left its processes paused for this operation. */
export async function sandboxLeftPaused({ context, operation }: LeasedOperation): Promise<SandboxRow | undefined> {
  const { db } = context.ledger;
  if ((await checkpointsAheadOf(db, operation)).length === 0) return undefined;
  return sandboxOfTask(db, operation).where("id", "in", sandboxesWithProcesses(db)).executeTakeFirst();
}

/** Ends the pause unless a launch or a checkpoint is about to use it. The runner would end it by itself, later. */
export async function resumeUnlessNeeded(
  { context, operation, signal }: LeasedOperation,
  sandbox: SandboxRow,
): Promise<void> {
  if (operation.start || (operation.request.kind === "checkpoint" && operation.outcome === "completed")) return;
  try {
    const front = await frontOf(context.ledger.db, operation);
    if (operation.state === "queued" && front && front.position < operation.position) return;
    const connection = await connect(context, sandbox, AbortSignal.any([signal, AbortSignal.timeout(RESUME_MS)]));
    await connection.call("resume", { epoch: sandbox.epoch });
  } catch (error) {
    context.log.debug({ sandbox: sandbox.id, error }, "processes stay paused until the runner's deadline");
  }
}
