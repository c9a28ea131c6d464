import type { Db } from "./database.js";
import type { Tx } from "./ledger.js";
import type { OperationRow } from "./tables.js";

// A task's open operations run in the order of their positions. Only the one at the front is ever due.

export type TaskOf = Pick<OperationRow, "workspaceId" | "task">;

function openOperationsOf(db: Db, { workspaceId, task }: TaskOf) {
  return db
    .selectFrom("operations")
    .select(["id", "position", "state", "leaseToken"])
    .where("workspaceId", "=", workspaceId)
    .where("open", "=", 1)
    .where("task", "=", task)
    .limit(1);
}

export function frontOf(
  db: Db,
  task: TaskOf,
): Promise<Pick<OperationRow, "id" | "position" | "state" | "leaseToken"> | undefined> {
  return openOperationsOf(db, task).orderBy("position").executeTakeFirst();
}

/** Zero when the task has no open operation. The workspace must be locked. */
export async function nextPosition(tx: Tx, task: TaskOf): Promise<number> {
  const last = await openOperationsOf(tx.db, task).orderBy("position", "desc").executeTakeFirst();
  // What the service puts ahead of the front has a lower position, which may be negative.
  return last ? Math.max(last.position + 1, 1) : 0;
}

/** Makes the front of a task due, if it is only waiting for its turn. The workspace must be locked. */
export async function wakeTask(tx: Tx, task: TaskOf): Promise<void> {
  const front = await frontOf(tx.db, task);
  if (front?.state !== "queued" || front.leaseToken) return;
  await tx.db
    .updateTable("operations")
    .set({ dueAt: tx.now })
    .where("id", "=", front.id)
    .where("leaseToken", "is", null)
    .execute();
  tx.wake({ kind: "operation", id: front.id });
}

export async function wakeWorkspace(tx: Tx, workspaceId: string): Promise<void> {
  const open = tx.db.selectFrom("operations").where("workspaceId", "=", workspaceId).where("open", "=", 1);
  for (const { task } of await open.select("task").distinct().execute()) await wakeTask(tx, { workspaceId, task });
}
