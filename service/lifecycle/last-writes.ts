import { type Failure, HandoffError } from "../../common/errors.js";
import type { Context } from "../app/context.js";
import { SERVICE_IDENTITY } from "../app/service.js";
import type { Tx } from "../ledger/ledger.js";
import type { SandboxRow } from "../ledger/tables.js";
import { frontOf } from "../ledger/task-order.js";
import { enqueueCheckpoint } from "../operations/processes/ahead.js";
import { observeProcesses } from "../operations/processes/observe.js";
import { isLive, processesIn } from "../sandboxes/processes/rows.js";

// What a release does about processes: it stops them gently, and waits until a checkpoint has their last writes.

/** After this many failures in a row, the release keeps the writes as salvage instead. */
const CHECKPOINT_ATTEMPTS = 3;

export function releaseReason({ id }: SandboxRow): Failure {
  return { code: "sandbox_releasing", message: `its sandbox, ${id}, was released` };
}

export async function stopForRelease(context: Context, sandbox: SandboxRow, signal: AbortSignal): Promise<void> {
  if (sandbox.operationId || sandbox.phase !== "live" || !sandbox.retire) return;
  await observeProcesses(context, sandbox, signal, { reason: releaseReason(sandbox) });
  const stuck = (await processesIn(context.ledger.db, sandbox)).find(isLive);
  if (stuck) throw new HandoffError("still_running", `process ${stuck.name} has not ended, although it was killed`);
}

/** Whether the release has to wait for a checkpoint, which it asks for if need be. The workspace must be locked. */
export async function awaitsLastWrites(tx: Tx, sandbox: SandboxRow): Promise<boolean> {
  const { id: sandboxId, workspaceId, task, phase, current, discard, syncedTree } = sandbox;
  if (phase !== "live" || !current || discard || !syncedTree) return false;
  const unstored = (await processesIn(tx.db, sandbox)).filter((each) => each.unstored);
  if (unstored.length === 0 || unstored.some(({ error }) => error?.code === "sandbox_gone")) return false;
  const latest = await tx.db
    .selectFrom("operations")
    .select(["open", "state", "position"])
    .where((row) => row.and({ workspaceId, task, sandboxId, submittedBy: SERVICE_IDENTITY }))
    .orderBy("id", "desc")
    .limit(CHECKPOINT_ATTEMPTS)
    .execute();
  const front = await frontOf(tx.db, sandbox);
  // One that is behind an action would wait for it, and that for this release.
  if (latest.some(({ open, position }) => open && position === front?.position)) return true;
  if (latest.filter(({ state }) => state === "failed" || state === "cancelled").length === CHECKPOINT_ATTEMPTS)
    return false;
  await enqueueCheckpoint(tx, unstored, "first");
  return true;
}

/** Whether a task waits for a release that has met a fault, rather than go on without its processes' last writes. */
export async function isWorthWaiting(
  { config }: Context,
  tx: Tx,
  sandbox: SandboxRow,
  { code }: Failure,
): Promise<boolean> {
  if (sandbox.phase !== "live" || !sandbox.current || sandbox.discard) return false;
  if (!(await processesIn(tx.db, sandbox)).some(({ unstored }) => unstored)) return false;
  // Without the store or the ledger it could not go on anyway.
  return (
    /^(store|ledger)_/.test(code) ||
    tx.now - (sandbox.waiting?.since ?? tx.now) < config.limits.unreachableSeconds * 1000
  );
}
