import { labelled } from "../../exporters/format/digest.js";
import { EMPTY_TREE } from "../../exporters/format/tree.js";
import type { Tx } from "../ledger/ledger.js";
import { decodeRecord, type Fact } from "../ledger/records.js";
import { UNLEASED } from "../ledger/tables.js";
import { oweChore } from "./chores.js";
import { cancelQuietly } from "./facts.js";

/**
 * For a workspace in which the ledger and the store each went their own way. Takes back what only the ledger has, and
 * forgets which records were applied, so that the next replay lays all of the store's history over it.
 */
export async function rewind(tx: Tx, workspaceId: string): Promise<void> {
  const { db } = tx;
  const rows = await db.deleteFrom("journal").where("workspaceId", "=", workspaceId).returning("body").execute();
  for (const { body } of rows) {
    for (const fact of (body && decodeRecord(Buffer.from(body))?.facts) || []) await takeBack(tx, fact);
  }
  await db.updateTable("workspaces").set({ head: 0, tree: EMPTY_TREE }).where("id", "=", workspaceId).execute();
  await oweChore(db, "restate", workspaceId);
}

async function takeBack(tx: Tx, fact: Fact): Promise<void> {
  const { db } = tx;
  if (fact.type === "version") {
    const { workspaceId, version } = fact.version;
    await db
      .deleteFrom("versions")
      .where((row) => row.and({ workspaceId, version }))
      .execute();
  }
  if (fact.type === "hold") await db.deleteFrom("holds").where("digest", "=", fact.hold.digest).execute();
  if (fact.type === "resolution") {
    await db.deleteFrom("resolutions").where("holdDigest", "=", fact.resolution.holdDigest).execute();
  }
  if (fact.type === "operation" && fact.operation.request) await unrecord(tx, fact.operation.id);
}

/** The store has never heard of this operation. A launch waits for its start record, so no action of it has run. */
async function unrecord(tx: Tx, id: string): Promise<void> {
  const operation = await tx.db.selectFrom("operations").selectAll().where("id", "=", id).executeTakeFirst();
  if (!operation?.open) return;
  const update = tx.db.updateTable("operations").where("id", "=", id);
  const { handoff, salvage, resultTree, approval, lineage } = operation;
  if (lineage) return cancelQuietly(tx, operation, "the store does not have the resolution that made it");
  const stored = handoff ?? salvage;
  if (!resultTree || !stored) {
    const unspent = {
      approval: approval && { ...approval, used: false },
      start: null,
      holdDigest: null,
      recorded: 0,
    } as const;
    await update.set({ ...unspent, state: "queued", effect: "none" }).execute();
    return;
  }
  const { verifiedAt, bytesUploaded } = stored;
  const message = "it was committed to a ledger that was behind its store; its files are kept as salvage";
  await update
    .set({ ...UNLEASED, state: "failed", open: 0, outcome: null, holdDigest: null, handoff: null, endedAt: tx.now })
    .set({
      error: { code: "store_ahead", message },
      salvage: { treeDigest: labelled(resultTree.digest), verifiedAt, bytesUploaded },
    })
    .execute();
}
