import { labelled } from "../../../exporters/format/digest.js";
import { EMPTY_TREE } from "../../../exporters/format/tree.js";
import type { Tx } from "../../ledger/ledger.js";
import { decodeRecord, type Fact } from "../../ledger/records.js";
import { writeCopy } from "../../workspaces/carried.js";
import { addPendingWork } from "../pending-work.js";
import { rebuildTransitions } from "./transitions.js";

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
  // The numbers that they name may mean other versions in the store's history, which has its own tags.
  await db.deleteFrom("tags").where("workspaceId", "=", workspaceId).execute();
  await db.updateTable("workspaces").set({ head: 0, tree: EMPTY_TREE }).where("id", "=", workspaceId).execute();
  await addPendingWork(db, "rejournal", workspaceId);
}

async function takeBack(tx: Tx, fact: Fact): Promise<void> {
  const { db } = tx;
  if (fact.type === "version") {
    const { workspaceId, version } = fact.version;
    for (const table of ["versions", "mergeBases"] as const) {
      await db.deleteFrom(table).where("workspaceId", "=", workspaceId).where("version", "=", version).execute();
    }
  }
  if (fact.type === "carried") await writeCopy(db, fact, null);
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
  const { handoff, salvage, resultTree, lineage } = operation;
  const stored = handoff ?? salvage;
  if (lineage) {
    await rebuildTransitions.cancelIfOpen(tx, operation, "the store does not have the resolution that made it");
  } else if (resultTree && stored) {
    const { verifiedAt, bytesUploaded } = stored;
    const kept = { treeDigest: labelled(resultTree.digest), verifiedAt, bytesUploaded };
    await rebuildTransitions.failIfCommitIsUnrecorded(tx, operation, kept);
  } else {
    await rebuildTransitions.requeueIfStartIsUnrecorded(tx, operation);
  }
}
