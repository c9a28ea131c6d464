import type { ErrorCode } from "../../common/codes.js";
import { HandoffError } from "../../common/errors.js";
import { SandboxBusy } from "../../sandbox-adapters/adapter.js";
import type { Quotas } from "../api/tenants.js";
import type { Context } from "../app/context.js";
import type { Tx } from "../ledger/ledger.js";
import type { OperationRow, SandboxRow, WorkspaceRow } from "../ledger/tables.js";
import type { TaskOf } from "../ledger/task-order.js";
import { passesEveryQuota, quotaExceeded, quotasOf } from "../tenants/quotas.js";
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
    // What an abandoned action left there is salvage, and a checkpoint could not tell it from later changes.
    if (current.discard && !current.attached) {
      const message = `the sandbox of task ${operation.task} was given up; its release stores what it holds as salvage`;
      throw new HandoffError("no_sandbox", message);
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
  const { tenant } = workspace;
  const { maxSandboxes } = await quotasOf(tx.db, tenant);
  const atQuota = maxSandboxes !== null && (await evictIfAtLimit(tx, "tenant", tenant, maxSandboxes));
  if (atQuota && !passesEveryQuota(operation.request)) {
    return waitFor("quota_exceeded", `tenant ${tenant} is at its quota of ${maxSandboxes} sandboxes`);
  }
  // A quota takes the place of the config's limit, which then only bounds the sandboxes that pass the quota.
  const most = context.config.limits.sandboxesPerTenant + (maxSandboxes ?? 0);
  const full = await makeRoom(tx, tenant, most, environment);
  if (full) return full;
  const sandbox = { ...newSandbox(workspace, operation.task, environment, tx.now), operationId: operation.id };
  // One that passes the quota serves this operation alone.
  if (atQuota) sandbox.retire = 1;
  await tx.db.insertInto("sandboxes").values(sandbox).execute();
  return sandbox;
}

/** Refuses an action that needs a new sandbox while all that its tenant may have are in use. An idle one would make room. */
export async function assertSandboxFits(tx: Tx, tenant: string, task: TaskOf, { maxSandboxes }: Quotas): Promise<void> {
  if (maxSandboxes === null || (await sandboxOfTask(tx.db, task).executeTakeFirst())) return;
  const { used } = await tx.db
    .selectFrom("sandboxes")
    .select(({ fn }) => fn.countAll<number>().as("used"))
    .where((row) => row.and({ open: 1, tenant, attached: 0 }))
    .where((row) => row.or([row("operationId", "is not", null), row("id", "in", sandboxesWithProcesses(tx.db))]))
    .executeTakeFirstOrThrow();
  if (used < maxSandboxes) return;
  const state = `tenant ${tenant} has ${used} in use, and a quota of ${maxSandboxes} sandboxes`;
  throw quotaExceeded(
    "maxSandboxes",
    maxSandboxes,
    used,
    `${state}; wait for an operation, stop a process, resolve a hold`,
  );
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
  tx: Tx,
  tenant: string,
  mostOfTenant: number,
  { name, definition }: NamedEnvironment,
): Promise<SandboxBusy | undefined> {
  const limits = [
    { column: "tenant", value: tenant, most: mostOfTenant },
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
