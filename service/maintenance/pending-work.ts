import type { Db } from "../ledger/database.js";
import { newId } from "../ledger/ids.js";

/**
 * Work still to be done, kept in the ledger so that a crash does not forget it.
 * `purge`: a tenant's packs may hold deleted content. `rejournal`: the store may lack facts about a workspace.
 */
export type PendingWork = "purge" | "rejournal";

/** What stands for each in a ledger. These never change. */
const KEYS: Record<PendingWork, string> = { purge: "purge", rejournal: "restate" };

export async function addPendingWork(db: Db, work: PendingWork, subject: string): Promise<void> {
  const value = newId("pending");
  await db
    .insertInto("meta")
    .values({ key: `${KEYS[work]} ${subject}`, value })
    .onConflict((conflict) => conflict.column("key").doUpdateSet({ value }))
    .execute();
}

/** Each subject, with a token that changes whenever the work is added again. */
export async function listPendingWork(db: Db, work: PendingWork): Promise<Map<string, string>> {
  const rows = await db.selectFrom("meta").selectAll().where("key", "like", `${KEYS[work]} %`).execute();
  return new Map(rows.map(({ key, value }) => [key.slice(KEYS[work].length + 1), value]));
}

export async function finishPendingWork(db: Db, token: string): Promise<void> {
  await db.deleteFrom("meta").where("value", "=", token).execute();
}
