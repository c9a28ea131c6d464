import { HandoffError } from "../../common/errors.js";
import { EMPTY_TREE, refOf } from "../../exporters/format/tree.js";
import { isTag, type SettingsRequest, type VersionRef } from "../api/requests.js";
import type { WorkspaceSettings } from "../api/resources.js";
import { SERVICE_IDENTITY } from "../app/service.js";
import type { Db } from "../ledger/database.js";
import { newId } from "../ledger/ids.js";
import type { Tx } from "../ledger/ledger.js";
import type { TagRow, VersionRow, WorkspaceRow } from "../ledger/tables.js";

const DEFAULT_SETTINGS: WorkspaceSettings = {
  environment: null,
  approval: null,
  exclude: [],
  carry: [],
  carryAcrossEnvironments: false,
  cache: [
    "__pycache__/",
    "*.pyc",
    ".pytest_cache/",
    ".mypy_cache/",
    ".ruff_cache/",
    "**/node_modules/.cache/",
    "**/node_modules/.vite/",
    "**/.next/cache/",
    ".parcel-cache/",
    ".turbo/",
    ".eslintcache",
    "*.tsbuildinfo",
  ],
  merge: "paths",
  resolver: "operator",
  retention: null,
};

export function settingsOf(workspace: Pick<WorkspaceRow, "settings">): WorkspaceSettings {
  return { ...DEFAULT_SETTINGS, ...workspace.settings };
}

/** A setting that `changes` leaves out keeps its value, and null removes it. */
export function changedSettings(
  settings: WorkspaceRow["settings"],
  changes: SettingsRequest,
): WorkspaceRow["settings"] {
  const given = Object.entries(changes).filter(([, value]) => value !== undefined);
  const all = Object.entries({ ...settings, ...Object.fromEntries(given) });
  return Object.fromEntries(all.filter(([, value]) => value !== null));
}

function named(db: Db, tenant: string, name: string) {
  return db.selectFrom("workspaces").selectAll().where("tenant", "=", tenant).where("name", "=", name);
}

export function workspaceNotFound(name: string): HandoffError {
  return new HandoffError("workspace_not_found", `there is no workspace named ${JSON.stringify(name)}`);
}

export async function findWorkspace(db: Db, tenant: string, name: string): Promise<WorkspaceRow> {
  return named(db, tenant, name).executeTakeFirstOrThrow(() => workspaceNotFound(name));
}

export function workspaceOf(db: Db, owned: { workspaceId: string; workspace: string }): Promise<WorkspaceRow> {
  return db
    .selectFrom("workspaces")
    .selectAll()
    .where("id", "=", owned.workspaceId)
    .executeTakeFirstOrThrow(() => workspaceNotFound(owned.workspace));
}

/** Every transaction about a workspace takes this lock first, so they take turns. */
export function lockWorkspace(tx: Tx, id: string): Promise<WorkspaceRow | undefined> {
  return tx.dialect.locked(tx.db.selectFrom("workspaces").selectAll().where("id", "=", id)).executeTakeFirst();
}

export function lockNamedWorkspace(tx: Tx, tenant: string, name: string): Promise<WorkspaceRow> {
  return tx.dialect.locked(named(tx.db, tenant, name)).executeTakeFirstOrThrow(() => workspaceNotFound(name));
}

/** Undefined if the name is taken. */
export async function insertWorkspace(
  tx: Tx,
  fields: Pick<WorkspaceRow, "tenant" | "name"> & Partial<WorkspaceRow>,
): Promise<WorkspaceRow | undefined> {
  const workspace = await tx.db
    .insertInto("workspaces")
    .values({ id: newId("ws"), head: 0, tree: EMPTY_TREE, settings: {}, createdAt: tx.now, ...fields })
    .onConflict((conflict) => conflict.doNothing())
    .returningAll()
    .executeTakeFirst();
  if (workspace) announce(tx, workspace, "workspace.created");
  return workspace;
}

/** Makes the workspace on first use, with the config's `workspaceDefaults`. */
export async function lockOrCreateWorkspace(
  tx: Tx,
  tenant: string,
  name: string,
  defaults: SettingsRequest,
): Promise<WorkspaceRow> {
  const locked = tx.dialect.locked(named(tx.db, tenant, name));
  return (
    (await locked.executeTakeFirst()) ??
    (await insertWorkspace(tx, { tenant, name, settings: changedSettings({}, defaults) })) ??
    (await locked.executeTakeFirstOrThrow(() => workspaceNotFound(name)))
  );
}

export async function saveSettings(tx: Tx, workspace: WorkspaceRow, settings: WorkspaceRow["settings"]): Promise<void> {
  if (JSON.stringify(settings) === JSON.stringify(workspace.settings)) return;
  workspace.settings = settings;
  await tx.db.updateTable("workspaces").set({ settings }).where("id", "=", workspace.id).execute();
  announce(tx, workspace, "workspace.updated");
}

function announce(tx: Tx, workspace: WorkspaceRow, type: "workspace.created" | "workspace.updated"): void {
  tx.record(workspace.id, { type: "workspace", workspace: { ...workspace } });
  tx.emit({ ...subjectOf(workspace), operationId: null, type, data: {} });
}

export function subjectOf({ tenant, id, name }: WorkspaceRow): {
  tenant: string;
  workspaceId: string;
  workspace: string;
} {
  return { tenant, workspaceId: id, workspace: name };
}

/** Moves the head of a locked workspace. */
export async function appendVersion(
  tx: Tx,
  workspace: WorkspaceRow,
  fields: Pick<VersionRow, "tree" | "operationId" | "kind" | "by">,
): Promise<void> {
  const tree = refOf(fields.tree);
  const version = { workspaceId: workspace.id, version: workspace.head + 1, ...fields, tree, createdAt: tx.now };
  await tx.db.insertInto("versions").values(version).execute();
  await tx.db.updateTable("workspaces").set({ head: version.version, tree }).where("id", "=", workspace.id).execute();
  Object.assign(workspace, { head: version.version, tree });
  tx.record(workspace.id, { type: "version", version });
  const { operationId } = fields;
  tx.emit({ ...subjectOf(workspace), operationId, type: "version.created", data: { version: version.version } });
}

export function tagNamed(db: Db, { id }: WorkspaceRow, name: string) {
  return db.selectFrom("tags").selectAll().where("workspaceId", "=", id).where("name", "=", name);
}

export function findTag(db: Db, workspace: WorkspaceRow, name: string): Promise<TagRow> {
  return tagNamed(db, workspace, name).executeTakeFirstOrThrow(
    () => new HandoffError("tag_not_found", `workspace ${workspace.name} has no tag ${JSON.stringify(name)}`),
  );
}

/** Version 0 is the empty tree that every workspace starts from. */
export async function findVersion(db: Db, workspace: WorkspaceRow, ref: VersionRef): Promise<VersionRow> {
  const { id: workspaceId, createdAt, head, name } = workspace;
  if (isTag(ref)) return findVersion(db, workspace, (await findTag(db, workspace, ref)).version);
  const version = typeof ref === "number" ? ref : head;
  if (version === 0) {
    return {
      workspaceId,
      version,
      tree: EMPTY_TREE,
      operationId: null,
      kind: "empty",
      by: SERVICE_IDENTITY,
      createdAt,
    };
  }
  const query = db.selectFrom("versions").selectAll().where("workspaceId", "=", workspaceId);
  const row = version <= head ? await query.where("version", "=", version).executeTakeFirst() : undefined;
  if (row) return row;
  const why = version <= head ? "retention removed it" : `its head is ${head}`;
  throw new HandoffError("version_not_found", `workspace ${name} has no version ${version}: ${why}`);
}
