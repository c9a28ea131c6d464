import { newId } from "../ids.js";
import type { Db } from "../ledger/database.js";

/**
 * Work that is owed, kept in the ledger so that a crash does not forget it.
 * `purge`: a tenant's packs may hold deleted content. `restate`: the store may lack facts about a workspace.
 */
export type Chore = "purge" | "restate";

export async function oweChore(db: Db, chore: Chore, subject: string): Promise<void> {
  const value = newId("chore");
  await db
    .insertInto("meta")
    .values({ key: `${chore} ${subject}`, value })
    .onConflict((conflict) => conflict.column("key").doUpdateSet({ value }))
    .execute();
}

/** Each subject, with a token that changes whenever the chore is owed anew. */
export async function owedChores(db: Db, chore: Chore): Promise<Map<string, string>> {
  const rows = await db.selectFrom("meta").selectAll().where("key", "like", `${chore} %`).execute();
  return new Map(rows.map(({ key, value }) => [key.slice(chore.length + 1), value]));
}

export async function settleChore(db: Db, token: string): Promise<void> {
  await db.deleteFrom("meta").where("value", "=", token).execute();
}
