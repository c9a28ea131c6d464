import { operationRequest } from "../../api/requests.js";
import { addSigningKey } from "../../attestations/signing-keys.js";
import type { Tx } from "../../ledger/ledger.js";
import type { Fact, OperationFact } from "../../ledger/records.js";
import { type SandboxRow, UNLEASED, type VersionRow, type WorkspaceRow } from "../../ledger/tables.js";
import { raiseUsage } from "../../ledger/usage.js";
import { writeCopy } from "../../workspaces/carried.js";
import { saveLink } from "../../workspaces/forks/links.js";
import { removeTag, saveTag } from "../../workspaces/tags.js";
import { eraseWorkspaces } from "../deletion/erase.js";
import { prune } from "../gc/retention.js";
import { addPendingWork } from "../pending-work.js";
import { rebuildTransitions } from "./transitions.js";

/** What a replay could not put right, by subject, so that a later fact can take the complaint back. */
export type Complaints = Map<string, { workspaceId: string; text: string }>;

/** Makes the ledger agree with one fact from the store. Where the two differ, the store is right. */
export async function applyFact(tx: Tx, fact: Fact, complaints: Complaints): Promise<void> {
  const { db } = tx;
  switch (fact.type) {
    case "workspace":
      return applyWorkspace(tx, fact.workspace, complaints);
    case "version":
      return applyVersion(tx, fact.version, complaints);
    case "mergeBase":
      return saveLink(db, fact.mergeBase);
    case "tag":
      return saveTag(db, fact.tag);
    case "untagged":
      return removeTag(db, fact);
    case "operation":
      return applyOperation(tx, fact.operation, complaints);
    case "sandbox":
      return applySandbox(tx, { ...fact.sandbox, ...UNLEASED });
    case "process":
      await db.deleteFrom("processes").where("id", "=", fact.process.id).execute();
      await db.insertInto("processes").values(fact.process).execute();
      return;
    case "hold": {
      const insert = db.insertInto("holds").values({ ...fact.hold, open: 1 });
      await insert.onConflict((conflict) => conflict.doNothing()).execute();
      return;
    }
    case "resolution": {
      const insert = db.insertInto("resolutions").values(fact.resolution);
      await insert.onConflict((conflict) => conflict.doNothing()).execute();
      return;
    }
    case "check": {
      const { availability, operationId } = fact.check;
      const insert = db.insertInto("checks").values(fact.check);
      await insert.onConflict((conflict) => conflict.doNothing()).execute();
      await db.updateTable("operations").set({ availability }).where("id", "=", operationId).execute();
      return;
    }
    case "carried":
      return writeCopy(db, fact, fact.carried);
    case "pruned":
      return prune(tx, fact);
    case "tombstone":
      await eraseWorkspaces(tx, fact);
      return;
    case "signingKey":
      return addSigningKey(db, fact.signingKey, null);
    case "tenant":
      await db.deleteFrom("tenants").where("tenant", "=", fact.tenant.tenant).execute();
      await db.insertInto("tenants").values(fact.tenant).execute();
      return;
    case "usage":
      return raiseUsage(db, fact.usage, 1);
    case "void":
    case "repacked":
      return;
  }
}

/** The head is left for the end of the replay, when every version is in. */
export async function applyWorkspace({ db }: Tx, workspace: WorkspaceRow, complaints: Complaints): Promise<void> {
  const { id, tenant, name, settings } = workspace;
  const named = db.selectFrom("workspaces").select("id").where("tenant", "=", tenant).where("name", "=", name);
  const rival = await named.where("id", "!=", id).executeTakeFirst();
  const update = db.updateTable("workspaces").set({ settings, ...(!rival && { name }) });
  if ((await update.where("id", "=", id).executeTakeFirstOrThrow()).numUpdatedRows > 0n) {
    complaints.delete(id);
    return;
  }
  if (rival) {
    // Most likely it was deleted, and its tombstone never arrived. That is a guess, so it is kept.
    const aside = `${name.slice(0, 40)}-${rival.id.slice(-12)}`;
    await db.updateTable("workspaces").set({ name: aside }).where("id", "=", rival.id).execute();
    await addPendingWork(db, "rejournal", rival.id);
    const text = `two workspaces of tenant ${tenant} were named ${name}; the one that the store met first is now ${aside}`;
    complaints.set(rival.id, { workspaceId: rival.id, text });
  }
  await db.insertInto("workspaces").values(workspace).execute();
}

async function applyVersion({ db }: Tx, row: VersionRow, complaints: Complaints): Promise<void> {
  const { workspaceId, version, operationId } = row;
  const query = db.selectFrom("versions").select("tree").where("workspaceId", "=", workspaceId);
  const first = await query.where("version", "=", version).executeTakeFirst();
  if (!first) await db.insertInto("versions").values(row).execute();
  else if (first.tree.node !== row.tree.node) {
    const text = `two ledgers wrote version ${version} of ${workspaceId}; the first stands, and the other is the result of ${operationId}`;
    complaints.set(`${workspaceId} ${version}`, { workspaceId, text });
  }
}

async function applyOperation(tx: Tx, fact: OperationFact, complaints: Complaints): Promise<void> {
  const { db } = tx;
  const { id, workspaceId, task, request, logTree } = fact;
  const row = { ...fact, ...UNLEASED, recovery: null, recorded: 1 as const };
  if (request) complaints.delete(id);
  if (logTree) await db.deleteFrom("logs").where("operationId", "=", id).execute();
  await takeKey(tx, fact);
  const updated = await db.updateTable("operations").set(row).where("id", "=", id).executeTakeFirstOrThrow();
  if (updated.numUpdatedRows > 0n) return;
  if (!request) {
    const text = `the request of ${id} is lost, so it shows as a checkpoint; its receipt and idempotency key are kept`;
    complaints.set(id, { workspaceId, text });
  }
  await db
    .insertInto("operations")
    .values({ ...row, request: request ?? operationRequest.parse({ kind: "checkpoint", task }) })
    .execute();
}

/** A backup may have accepted the same idempotency key as another operation, which must then never run. */
async function takeKey(tx: Tx, { id, workspaceId, idempotencyKey }: OperationFact): Promise<void> {
  if (idempotencyKey === null) return;
  const rival = await tx.db
    .updateTable("operations")
    .set({ idempotencyKey: null })
    .where((row) => row.and({ workspaceId, idempotencyKey }))
    .where("id", "!=", id)
    .returningAll()
    .executeTakeFirst();
  if (!rival) return;
  if (rival.open && rival.effect === "none")
    await rebuildTransitions.cancelIfOpen(tx, rival, `the store has this request as ${id}`);
  await addPendingWork(tx.db, "rejournal", workspaceId);
}

async function applySandbox({ db }: Tx, sandbox: SandboxRow): Promise<void> {
  const { id, workspaceId, task } = sandbox;
  if (sandbox.current) {
    await db
      .updateTable("sandboxes")
      .set({ current: 0 })
      .where((row) => row.and({ workspaceId, task, current: 1 }))
      .execute();
  }
  await db.deleteFrom("sandboxes").where("id", "=", id).execute();
  await db.insertInto("sandboxes").values(sandbox).execute();
}
