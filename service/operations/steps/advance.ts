import { hasCode } from "../../../common/errors.js";
import type { Context } from "../../app/context.js";
import { type Slot, withLease } from "../../ledger/leases.js";
import type { OperationRow } from "../../ledger/tables.js";
import { connect, type SandboxView, viewOf } from "../../sandboxes/connection.js";
import { isLive } from "../../sandboxes/processes/rows.js";
import { findSandbox } from "../../sandboxes/rows.js";
import { filled } from "../filled.js";
import { recover } from "../holds/recover.js";
import { kindOf } from "../kinds/index.js";
import { LeasedOperation } from "../leased.js";
import { resumeUnlessNeeded, sandboxLeftPaused } from "../processes/pauses.js";
import { admit } from "./admit.js";
import { runCheckpoint } from "./checkpoint.js";
import { finish } from "./commit.js";
import { recordFault } from "./faults.js";
import { handOff } from "./hand-off.js";
import { makeTree } from "./make-tree.js";
import { prepareAndStart } from "./prepare.js";
import { supervise } from "./supervise.js";

/** Takes an operation as far as it can go now, from whatever state the ledger has it in. */
export function advanceOperation(context: Context, id: string, slot: Slot): Promise<void> {
  return withLease(context, "operations", id, slot.stop, async (row, lease) => {
    const leased = new LeasedOperation(context, row, lease);
    try {
      await advance(leased, slot);
    } catch (error) {
      if (lease.signal.aborted || hasCode(error, "lease_lost")) throw error;
      context.log.warn({ operation: id, state: leased.operation.state, error }, "a step failed");
      await recordFault(leased, error);
    }
    // An ending or a hold does not wait for the store, but should reach it soon.
    const { open, outcome, state, workspaceId } = leased.operation;
    if (!outcome && (!open || state === "held")) await context.journal.tryFlush(workspaceId);
  });
}

function nextStep({ outcome, state, seal, start }: OperationRow): "prepare" | "run" | "export" | "recover" | "record" {
  if (outcome) return "record";
  if (state === "held") return "recover";
  if (seal) return "export";
  return start ? "run" : "prepare";
}

async function advance(leased: LeasedOperation, slot: Slot): Promise<void> {
  const { context } = leased;
  let justStarted = false;
  let preview: Buffer | undefined;
  while (leased.leased) {
    leased.signal.throwIfAborted();
    const { operation } = leased;
    const began = performance.now();
    const step = nextStep(operation);
    if (step === "prepare") {
      await prepare(leased, slot);
      justStarted = true;
    } else if (step === "run") {
      preview = await supervise(leased, slot, justStarted);
    } else if (step === "record") {
      leased.operation = await finish(context, operation);
    } else {
      const sandbox = await findSandbox(context.ledger.db, operation.sandboxId, operation.tenant);
      const openView = async (): Promise<SandboxView> => viewOf(await connect(context, sandbox, leased.signal));
      await (step === "recover" ? recover(leased, sandbox, openView) : handOff(leased, await openView(), { preview }));
    }
    context.metrics.step(step, (performance.now() - began) / 1000);
  }
}

async function prepare(leased: LeasedOperation, slot: Slot): Promise<void> {
  const kind = kindOf(leased.operation);
  // Read first, so that a resume cannot carry the epoch of the task's next operation.
  let paused = kind.runs === "scan" ? undefined : await sandboxLeftPaused(leased);
  try {
    const admitted = await admit(leased);
    if (!admitted) return;
    if (kind.runs === "tree") return await makeTree(leased, kind);
    const { workspace, processes } = admitted;
    const sandbox = filled(admitted.sandbox, "sandbox");
    if (processes.some(isLive) && (kind.runs === "action" || kind.keepsPause)) paused = sandbox;
    if (kind.runs === "scan") await runCheckpoint(leased, workspace, sandbox, processes);
    else await prepareAndStart(leased, workspace, sandbox, processes, slot);
  } finally {
    if (paused) await resumeUnlessNeeded(leased, paused);
  }
}
