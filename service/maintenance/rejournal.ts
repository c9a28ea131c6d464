import type { Tx } from "../ledger/ledger.js";
import { NO_WORKSPACE } from "../ledger/records.js";
import { recordOperation } from "../operations/rows.js";
import { recordSandbox } from "../sandboxes/rows.js";
import { recordTenant } from "../tenants/usage.js";
import { copiesOf, recordCopy } from "../workspaces/carried.js";
import { lockWorkspace } from "../workspaces/rows.js";

/** Journals all that the ledger knows of a workspace, so that a rebuild needs none of its earlier records. */
export async function rejournal(tx: Tx, workspaceId: string): Promise<void> {
  const { db } = tx;
  if (workspaceId === NO_WORKSPACE) return rejournalInstallation(tx);
  const workspace = await lockWorkspace(tx, workspaceId);
  if (!workspace) return rejournalTenant(tx, workspaceId);
  tx.record(workspaceId, { type: "workspace", workspace });

  const versions = db.selectFrom("versions").selectAll().where("workspaceId", "=", workspaceId);
  const pruned = new Set(Array.from({ length: workspace.head }, (_, index) => index + 1));
  for (const version of await versions.orderBy("version").execute()) {
    tx.record(workspaceId, { type: "version", version });
    pruned.delete(version.version);
  }
  if (pruned.size > 0) tx.record(workspaceId, { type: "pruned", workspaceId, versions: [...pruned], operations: [] });
  const mergeBases = db.selectFrom("mergeBases").selectAll().where("workspaceId", "=", workspaceId);
  for (const mergeBase of await mergeBases.execute()) tx.record(workspaceId, { type: "mergeBase", mergeBase });
  const tags = db.selectFrom("tags").selectAll().where("workspaceId", "=", workspaceId);
  for (const tag of await tags.orderBy("name").execute()) tx.record(workspaceId, { type: "tag", tag });

  const sandboxes = db.selectFrom("sandboxes").selectAll().where("workspaceId", "=", workspaceId);
  for (const sandbox of await sandboxes.orderBy("id").execute()) recordSandbox(tx, sandbox);
  for (const copy of await copiesOf(db, workspaceId)) await recordCopy(tx, copy, copy);
  const processes = db.selectFrom("processes").selectAll().where("workspaceId", "=", workspaceId);
  for (const process of await processes.orderBy("id").execute()) tx.record(workspaceId, { type: "process", process });
  const holds = db.selectFrom("holds").selectAll().where("workspaceId", "=", workspaceId);
  for (const { open: _open, lastLook: _lastLook, ...hold } of await holds.orderBy("id").execute()) {
    tx.record(workspaceId, { type: "hold", hold });
  }
  const resolutions = db.selectFrom("resolutions").selectAll().where("workspaceId", "=", workspaceId);
  for (const resolution of await resolutions.execute()) tx.record(workspaceId, { type: "resolution", resolution });
  const operations = db.selectFrom("operations").selectAll().where("workspaceId", "=", workspaceId);
  for (const operation of await operations.orderBy("id").execute()) {
    // One that has only waited so far is not the store's business yet.
    if (operation.recorded || !operation.open) await recordOperation(tx, { ...operation, recorded: 0 });
  }
  const checks = db.selectFrom("checks").selectAll().where("workspaceId", "=", workspaceId);
  for (const check of await checks.orderBy("id").execute()) tx.record(workspaceId, { type: "check", check });
}

async function rejournalTenant(tx: Tx, id: string): Promise<void> {
  const tenant = await tx.dialect
    .locked(tx.db.selectFrom("tenants").selectAll().where("id", "=", id))
    .executeTakeFirst();
  if (!tenant) return;
  recordTenant(tx, tenant, await tx.db.selectFrom("usage").selectAll().where("tenant", "=", tenant.tenant).execute());
}

async function rejournalInstallation(tx: Tx): Promise<void> {
  const { db } = tx;
  const workspaces = await db.selectFrom("tombstones").selectAll().orderBy("id").execute();
  tx.record(NO_WORKSPACE, { type: "tombstone", workspaces, keyIds: [] });
  const keys = db.selectFrom("signingKeys").select(["id", "publicKey", "createdAt"]).orderBy("createdAt");
  for (const signingKey of await keys.execute()) tx.record(NO_WORKSPACE, { type: "signingKey", signingKey });
  const used = db.selectFrom("journal").select("seq").where("erasedAt", "is", null).where("seq", ">", 0);
  const records: number[] = [];
  let next = 1;
  for (const { seq } of await used.orderBy("seq").execute()) {
    while (next < seq) records.push(next++);
    next++;
  }
  tx.record(NO_WORKSPACE, { type: "void", records });
}
