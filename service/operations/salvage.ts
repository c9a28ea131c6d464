import type { Db } from "../ledger/database.js";
import type { OperationRow } from "../ledger/tables.js";

export interface Salvaged {
  state: "pending" | "stored" | "none";
  salvage?: OperationRow;
}

/** What the release of its sandbox kept, for an operation that was given up before its result was stored. */
export async function salvageOf(db: Db, operation: OperationRow): Promise<Salvaged | undefined> {
  const { state, resultTree, sandboxId, endedAt } = operation;
  if ((state !== "abandoned" && state !== "superseded") || resultTree) return undefined;
  const sandboxes = db.selectFrom("sandboxes").select(["phase", "open", "salvageId"]);
  const sandbox = await sandboxes.where("id", "=", sandboxId ?? "").executeTakeFirst();
  const salvage = await db
    .selectFrom("operations")
    .selectAll()
    .where("id", "=", sandbox?.salvageId ?? "")
    // Earlier salvage is drift from before the operation ran.
    .where("createdAt", ">=", endedAt ?? 0)
    .executeTakeFirst();
  if (salvage) return { state: "stored", salvage };
  return { state: sandbox?.open && sandbox.phase !== "destroying" ? "pending" : "none" };
}
