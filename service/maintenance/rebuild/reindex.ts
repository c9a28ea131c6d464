import { eachAhead, ownTurn } from "../../../common/concurrency.js";
import { packKey } from "../../../exporters/catalog.js";
import { HEADS_AT_ONCE } from "../../../exporters/content.js";
import type { Context } from "../../app/context.js";
import { insertObjects } from "../../ledger/catalog.js";
import { timeOfId } from "../../ledger/ids.js";
import { PACKS_AT_ONCE } from "../bounds.js";
import { blocksOf, forgetPacks, intactDigests, type StoredPack, storedPacks } from "../packs.js";

/**
 * Makes the ledger's index of packs match the store. Returns what was wrong with those it had to read.
 * In a ledger that is `behind`, a pending pack has no writer any more, and may well have been committed.
 */
export async function reindexPacks(context: Context, behind: boolean): Promise<string[]> {
  const { ledger, store } = context;
  const rows = await ledger.db.selectFrom("packs").select(["id", "tenant", "state"]).execute();
  const unseen = new Map(rows.map((row) => [row.id, row]));
  const problems: string[] = [];
  await eachAhead(storedPacks(store), PACKS_AT_ONCE, async (pack) => {
    const state = unseen.get(pack.id)?.state;
    unseen.delete(pack.id);
    const isNew = state === undefined || (state === "pending" && behind);
    const problem = isNew ? await indexPack(context, pack, state !== undefined) : undefined;
    if (problem) problems.push(`${pack.key} ${problem}`);
  });
  await eachAhead(unseen.values(), HEADS_AT_ONCE, async ({ id, tenant, state }) => {
    if (state === "pending" || (await store.size(packKey(tenant, id))) !== undefined) return;
    await ledger.write("rebuild.forget", (tx) => forgetPacks(tx, [id]));
  });
  return problems.sort();
}

async function indexPack(
  { ledger, store }: Context,
  { id, tenant, key }: StoredPack,
  wasPending: boolean,
): Promise<string | undefined> {
  const bytes = await store.read(key);
  if (!bytes) return undefined;
  await ownTurn();
  const blocks = blocksOf(bytes);
  if (!blocks) return "is cut short or has a damaged index, so nothing in it can be found";
  const intact = await intactDigests(blocks);
  const damaged = blocks.flatMap(({ objects }) => objects.flatMap(([digest]) => (intact.has(digest) ? [] : digest)));
  await ledger.write("rebuild.index", async (tx) => {
    const { db, dialect, now } = tx;
    if (wasPending) await db.deleteFrom("packs").where("id", "=", id).where("state", "=", "pending").execute();
    const inserted = await db
      .insertInto("packs")
      .values({ id, tenant, state: "live", size: bytes.length, createdAt: timeOfId(id), usedAt: now })
      .onConflict((conflict) => conflict.doNothing())
      .returning("id")
      .executeTakeFirst();
    // It was uploaded while the store was being listed.
    if (!inserted) return;
    await insertObjects(tx, tenant, id, blocks);
    const objects = db.updateTable("objects").set({ damaged: 1 }).where("packId", "=", id);
    if (damaged.length > 0) await objects.where("digest", "in", dialect.among(damaged)).execute();
  });
  return damaged.length > 0 ? `has ${damaged.length} damaged objects` : undefined;
}
