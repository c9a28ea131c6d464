import type { ErrorCode } from "../../common/codes.js";
import { HandoffError } from "../../common/errors.js";
import { SandboxBusy } from "../../sandbox-adapters/adapter.js";
import type { Context } from "../app/context.js";
import type { Tx } from "../ledger/ledger.js";
import type { OperationRow, SandboxRow, WorkspaceRow } from "../ledger/tables.js";
import { type NamedEnvironment, recipeOf } from "./environments.js";
import { isExpiring } from "./expiry.js";
import { sandboxesWithProcesses } from "./processes/rows.js";
import { lockSandbox, newSandbox, sandboxOfTask } from "./rows.js";
import { sandboxTransitions } from "./transitions.js";

/** The end of a release wakes its own task at once; this is for room that others make. */
const CHECK_FOR_ROOM_MS = 500;
/** A release that has failed for this long, because the sandbox does not answer, may never succeed. */
const LOST_TOUCH_MS = 10 * 60_000;

function waitFor(code: ErrorCode, message: string): SandboxBusy {
  return Object.assign(new SandboxBusy(message, CHECK_FOR_ROOM_MS), { code });
}

/**
 * Gives an operation its task's sandbox, recording a new one if need be, or returns what to wait for.
 * From here until the operation lets go, no release can begin.
 */
export async function acquireSandbox(
  context: Context,
  tx: Tx,
  workspace: WorkspaceRow,
  operation: OperationRow,
  environment: NamedEnvironment | null,
): Promise<SandboxRow | SandboxBusy> {
  const current = await tx.dialect.locked(sandboxOfTask(tx.db, operation)).executeTakeFirst();
  // A release may have put a checkpoint ahead of an operation that was already due.
  if (current?.operationId && current.operationId !== operation.id) {
    return waitFor("sandbox_busy", `${current.operationId} is using the task's sandbox`);
  }
  if (!environment) {
    if (current?.phase !== "live" || !current.syncedTree) {
      throw new HandoffError("no_sandbox", `task ${operation.task} has no sandbox to checkpoint; attach one first`);
    }
    return take(tx, current, operation);
  }
  if (current?.attached) throw attachedToTask(current);
  if (current) {
    const made = recipeOf({ name: current.environment, definition: current.definition });
    const ending = current.retire || isExpiring(current, tx.now, operation.request);
    if (!ending && JSON.stringify(made) === JSON.stringify(recipeOf(environment))) {
      return take(tx, current, operation);
    }
    if (!current.retire || current.operationId)
      await sandboxTransitions.freeAndRetireIfOpen(tx, current, { discard: false });
    return waitFor("sandbox_releasing", `the task's previous sandbox, ${current.id}, is being released`);
  }
  const full = await makeRoom(context, tx, workspace.tenant, environment);
  if (full) return full;
  const sandbox = { ...newSandbox(workspace, operation.task, environment, tx.now), operationId: operation.id };
  await tx.db.insertInto("sandboxes").values(sandbox).execute();
  return sandbox;
}

export function attachedToTask({ id, task }: SandboxRow): HandoffError {
  const message = `task ${task} has the attached sandbox ${id}, which Handoff only checkpoints; use another task`;
  return new HandoffError("sandbox_attached", message);
}

async function take(tx: Tx, sandbox: SandboxRow, operation: OperationRow): Promise<SandboxRow> {
  await sandboxTransitions.takeIfUsable(tx, sandbox, { operationId: operation.id });
  return sandbox;
}

/** At a limit, retires the sandbox that has been idle longest and says to wait. */
async function makeRoom(
  { config }: Context,
  tx: Tx,
  tenant: string,
  { name, definition }: NamedEnvironment,
): Promise<SandboxBusy | undefined> {
  const limits = [
    { column: "tenant", value: tenant, most: config.limits.sandboxesPerTenant },
    { column: "environment", value: name, most: definition.maxSandboxes },
  ] as const;
  for (const { column, value, most } of limits) {
    if (most === undefined) continue;
    if (await evictIfAtLimit(tx, column, value, most)) {
      return waitFor("sandbox_limit", `${column} ${value} is at its limit of ${most} sandboxes`);
    }
  }
  return undefined;
}

/**
 * Returns whether there are `most` or more. If so, the one idle longest retires, unless one is retiring already.
 * One with a live process is not idle.
 */
export async function evictIfAtLimit(
  tx: Tx,
  column: "tenant" | "environment",
  value: string,
  most: number,
): Promise<boolean> {
  await tx.dialect.exclusive(tx.db, `${column} ${value}`);
  const open = await tx.db
    .selectFrom("sandboxes")
    .select(["id", "operationId", "retire", "attempts", "waiting"])
    .where("open", "=", 1)
    .where(column, "=", value)
    .where("attached", "=", 0)
    .orderBy("lastUsedAt")
    .execute();
  // Those are kept in case they come back, but a host that is gone for good must not use up the limit.
  const sandboxes = open.filter(
    ({ waiting }) => waiting?.code !== "sandbox_unreachable" || tx.now - waiting.since < LOST_TOUCH_MS,
  );
  if (sandboxes.length < most) return false;
  const serving = new Set((await sandboxesWithProcesses(tx.db).execute()).map(({ sandboxId }) => sandboxId));
  const idle = sandboxes.filter(
    ({ id, operationId, attempts, retire }) => operationId === null && attempts === 0 && (retire || !serving.has(id)),
  );
  const evicted = idle.some(({ retire }) => retire) ? undefined : await lockSandbox(tx, idle[0]?.id ?? null);
  if (evicted?.open && evicted.operationId === null) await sandboxTransitions.retireIfOpen(tx, evicted);
  return true;
}
