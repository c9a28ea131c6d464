import type { SelectQueryBuilder } from "kysely";
import { HandoffError } from "../../common/errors.js";
import type { EventType } from "../api/events.js";
import type { Db } from "../ledger/database.js";
import { newId } from "../ledger/ids.js";
import type { Tx } from "../ledger/ledger.js";
import { type SandboxRow, type Tables, UNLEASED, type WorkspaceRow, withoutLease } from "../ledger/tables.js";
import { type TaskOf, wakeTask } from "../ledger/task-order.js";
import type { NamedEnvironment } from "./environments.js";
import { loseProcesses } from "./processes/rows.js";
import { sandboxTransitions } from "./transitions.js";

export function findSandbox(db: Db, id: string | null, tenant: string): Promise<SandboxRow> {
  return db
    .selectFrom("sandboxes")
    .selectAll()
    .where("id", "=", id ?? "")
    .where("tenant", "=", tenant)
    .executeTakeFirstOrThrow(() => new HandoffError("sandbox_not_found", `there is no sandbox ${JSON.stringify(id)}`));
}

export function sandboxOfTask(
  db: Db,
  { workspaceId, task }: TaskOf,
): SelectQueryBuilder<Tables, "sandboxes", SandboxRow> {
  return db
    .selectFrom("sandboxes")
    .selectAll()
    .where("workspaceId", "=", workspaceId)
    .where("task", "=", task)
    .where("current", "=", 1);
}

export function lockSandbox(tx: Tx, id: string | null): Promise<SandboxRow | undefined> {
  if (id === null) return Promise.resolve(undefined);
  return tx.dialect.locked(tx.db.selectFrom("sandboxes").selectAll().where("id", "=", id)).executeTakeFirst();
}

/** A task's new sandbox, not yet inserted. Its id is also its name at the provider. */
export function newSandbox(
  workspace: WorkspaceRow,
  task: string,
  environment: NamedEnvironment,
  now: number,
): SandboxRow {
  return {
    ...UNLEASED,
    id: newId("sb"),
    tenant: workspace.tenant,
    workspaceId: workspace.id,
    workspace: workspace.name,
    task,
    environment: environment.name,
    definition: environment.definition,
    phase: "creating",
    open: 1,
    current: 1,
    attached: 0,
    handle: null,
    isolation: null,
    epoch: now,
    operationId: null,
    storedTree: null,
    restoringTo: null,
    syncedTree: null,
    syncedVersion: null,
    ready: 0,
    used: 0,
    retire: 0,
    discard: 0,
    salvageId: null,
    carried: null,
    carryDueAt: null,
    carryDiscarded: null,
    createdAt: now,
    lastUsedAt: now,
  };
}

export function recordSandbox(tx: Tx, sandbox: SandboxRow): void {
  tx.record(sandbox.workspaceId, { type: "sandbox", sandbox: withoutLease(sandbox) });
}

export function announceSandbox(tx: Tx, sandbox: SandboxRow, type: Extract<EventType, `sandbox.${string}`>): void {
  const { id, tenant, workspaceId, workspace, task, environment } = sandbox;
  const data = { sandbox: id, task, environment };
  tx.emit({ tenant, workspaceId, workspace, operationId: null, type, data });
}

const CLOSINGS = {
  released: sandboxTransitions.closeIfDestroyed,
  gone: sandboxTransitions.closeIfMissing,
  detached: sandboxTransitions.detachIfLive,
};

/** The sandbox no longer exists for Handoff, and its task may go on. Its workspace must be locked. */
export async function closeSandbox(tx: Tx, sandbox: SandboxRow, phase: keyof typeof CLOSINGS): Promise<void> {
  await loseProcesses(tx, sandbox, { code: "sandbox_gone", message: `sandbox ${sandbox.id} no longer exists` });
  await CLOSINGS[phase](tx, sandbox);
  recordSandbox(tx, sandbox);
  announceSandbox(tx, sandbox, `sandbox.${phase}`);
  await wakeTask(tx, sandbox);
}

/** The open holds, of any kind, that name one of these sandboxes. */
export async function heldSandboxes(db: Db, ids: string[]): Promise<Set<string | null>> {
  if (ids.length === 0) return new Set();
  const holds = await db.selectFrom("holds").select("sandboxId").where("open", "=", 1).execute();
  const wanted = new Set<string | null>(ids);
  return new Set(holds.map(({ sandboxId }) => sandboxId).filter((id) => wanted.has(id)));
}
