import { eachAhead } from "../../../common/concurrency.js";
import type { Deletion } from "../../api/resources.js";
import type { Context } from "../../app/context.js";
import { type Actor, DEFAULT_TENANT } from "../../app/service.js";
import type { Db } from "../../ledger/database.js";
import type { Tx } from "../../ledger/ledger.js";
import { NO_WORKSPACE } from "../../ledger/records.js";
import type { SandboxRow, WorkspaceRow } from "../../ledger/tables.js";
import { sandboxTime } from "../../ledger/usage.js";
import { removeRunner } from "../../lifecycle/attach.js";
import { releaseSandbox } from "../../lifecycle/release.js";
import { importersOf } from "../../operations/source.js";
import { tenantNotFound } from "../../tenants/tenants.js";
import { handDownLinks } from "../../workspaces/forks/links.js";
import { findWorkspace, lockWorkspace, workspaceNotFound } from "../../workspaces/rows.js";
import { addPendingWork } from "../pending-work.js";
import { emptyWriteAheadLog, eraseRecords, eraseWorkspaces, type Tombstone } from "./erase.js";
import { assertOwnFork } from "./own-fork.js";

const SANDBOXES_AT_ONCE = 8;
/** How long a deletion stays to see its sandboxes destroyed. Workers finish the rest. */
const DESTROY_WAIT_SECONDS = 30;

interface Removed extends Omit<Deletion, "sandboxes"> {
  sandboxes: SandboxRow[];
  /** The workspaces that were given its merge bases. */
  heirs?: string[];
}

export function deleteWorkspace(context: Context, actor: Actor, name: string): Promise<Deletion> {
  const { tenant } = actor;
  return carryOut(context, "workspace.delete", async (tx) => {
    const workspace = await lockWorkspace(tx, (await findWorkspace(tx.db, tenant, name)).id);
    if (!workspace) throw workspaceNotFound(name);
    if (actor.role !== "operator") await assertOwnFork(tx, actor, workspace);
    const survivingForks = await forksOf(tx.db, workspace);
    const heirs = await handDownLinks(tx, workspace);
    const importedBy = await importersOf(tx.db, workspace);
    const sandboxes = await remove(tx, tenant, [workspace], { keyIds: [] });
    for (const { attached, countedUntil, createdAt } of sandboxes) {
      if (!attached) tx.usage.push(...sandboxTime(tenant, countedUntil ?? createdAt, tx.now));
    }
    tx.emit({ tenant, workspaceId: null, workspace: name, operationId: null, type: "workspace.deleted", data: {} });
    return { workspaces: [name], survivingForks, ...(importedBy.length > 0 && { importedBy }), sandboxes, heirs };
  });
}

export function deleteTenant(context: Context, tenant: string): Promise<Deletion> {
  return carryOut(context, "tenant.delete", async (tx) => {
    const { db } = tx;
    const owned = tx.dialect.locked(db.selectFrom("workspaces").selectAll().where("tenant", "=", tenant).orderBy("id"));
    // Twice, to see a fork that was being made while the first look waited for its source.
    await owned.execute();
    const workspaces = await owned.execute();
    const keys = await db.selectFrom("apiKeys").selectAll().where("tenant", "=", tenant).execute();
    const webhooks = await db.selectFrom("webhooks").select("id").where("tenant", "=", tenant).execute();
    const pack = await db.selectFrom("packs").select("id").where("tenant", "=", tenant).limit(1).executeTakeFirst();
    const events = await db.deleteFrom("events").where("tenant", "=", tenant).executeTakeFirstOrThrow();
    const own = await tx.dialect.locked(db.selectFrom("tenants").select("id").where("tenant", "=", tenant)).execute();
    const owns = workspaces.length + keys.length + Number(events.numDeletedRows) > 0 || pack || own.length > 0;
    if (!owns && tenant !== DEFAULT_TENANT) throw tenantNotFound(tenant);
    const doomed = keys.filter((key) => !(tenant === DEFAULT_TENANT && key.role === "operator" && !key.revokedAt));
    const keyIds = doomed.map(({ id }) => id);
    const sandboxes = await remove(tx, tenant, [...workspaces, ...own], {
      keyIds,
      webhookIds: webhooks.map(({ id }) => id),
    });
    return { workspaces: workspaces.map(({ name }) => name).sort(), survivingForks: [], sandboxes };
  });
}

async function remove(
  tx: Tx,
  tenant: string,
  workspaces: (Pick<WorkspaceRow, "id"> & Partial<WorkspaceRow>)[],
  more: Pick<Tombstone, "keyIds" | "webhookIds">,
): Promise<SandboxRow[]> {
  const deleted = workspaces.map(({ id, forkedFrom }) => ({ id, parentId: forkedFrom?.id ?? null }));
  const tombstone: Tombstone = { type: "tombstone", workspaces: deleted, ...more };
  const { sandboxes, records } = await eraseWorkspaces(tx, tombstone);
  await addPendingWork(tx.db, "purge", tenant);
  tx.record(NO_WORKSPACE, tombstone);
  tx.record(NO_WORKSPACE, { type: "void", records });
  return sandboxes;
}

/** The names of a workspace's living descendants, also by way of forks that are deleted, and of what merged it. */
async function forksOf(db: Db, { id, tenant }: WorkspaceRow): Promise<string[]> {
  const forks = db.selectFrom("workspaces").select(["id", "name", "forkedFrom"]).where("tenant", "=", tenant);
  const living = await forks.where("forkedFrom", "is not", null).execute();
  const deleted = await db.selectFrom("tombstones").selectAll().where("parentId", "is not", null).execute();
  const children = new Map<string | null | undefined, string[]>();
  for (const fork of [...living.map(({ id, forkedFrom }) => ({ id, parentId: forkedFrom?.id })), ...deleted]) {
    const siblings = children.get(fork.parentId) ?? [];
    siblings.push(fork.id);
    children.set(fork.parentId, siblings);
  }
  const family = new Set([id]);
  for (const member of family) for (const child of children.get(member) ?? []) family.add(child);
  const descendants = living.filter((fork) => fork.id !== id && family.has(fork.id));
  const merges = db.selectFrom("mergeBases").select("workspaceId").where("sourceId", "=", id);
  const mergers = await db.selectFrom("workspaces").select("name").where("id", "in", merges).execute();
  return [...new Set([...descendants, ...mergers].map(({ name }) => name))].sort();
}

/** The ledger decides, in one transaction. Whatever fails after that, workers and `gc` finish. */
async function carryOut(context: Context, name: string, decide: (tx: Tx) => Promise<Removed>): Promise<Deletion> {
  const { ledger, journal, log } = context;
  await journal.assertCurrent();
  const { sandboxes, heirs = [], ...names } = await ledger.write(name, decide);
  const leaving = (what: string) => (error: unknown) => log.warn({ error }, `a deletion left ${what}`);
  for (const id of heirs) await journal.tryFlush(id);
  await journal
    .flush(NO_WORKSPACE)
    .then(() => eraseRecords(context, 0))
    .catch(leaving("records in the store until the next gc"));
  await dismiss(context, sandboxes).catch(leaving("sandboxes for a worker to destroy"));
  await emptyWriteAheadLog(ledger).catch(leaving("rows in the ledger's log until the next gc"));
  return { ...names, sandboxes: sandboxes.map(({ id }) => id).sort() };
}

/** Done here too, because a command that runs the service in process may be the last for a long while. */
async function dismiss(context: Context, sandboxes: SandboxRow[]): Promise<void> {
  const { db, dialect, changes } = context.ledger;
  const stop = AbortSignal.timeout(DESTROY_WAIT_SECONDS * 1000);
  await eachAhead(sandboxes, SANDBOXES_AT_ONCE, async (sandbox) => {
    if (sandbox.attached) return removeRunner(context, sandbox);
    // A failure is kept on the sandbox's row, where a worker finds it.
    if (!stop.aborted) await releaseSandbox(context, sandbox.id, { stop, leave: () => {} }).catch(() => {});
  });
  const taken = db
    .selectFrom("sandboxes")
    .select("id")
    .where("id", "in", dialect.among(sandboxes.map(({ id }) => id)))
    .where("leaseToken", "is not", null);
  const waiting = { seconds: DESTROY_WAIT_SECONDS, signal: stop };
  await changes.until(
    [],
    waiting,
    () => taken.execute(),
    (rows) => rows.length === 0,
  );
}
