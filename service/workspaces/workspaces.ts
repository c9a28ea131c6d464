import { HandoffError } from "../../common/errors.js";
import { isoTime } from "../../common/time.js";
import { labelled } from "../../exporters/format/digest.js";
import type { Version, Workspace } from "../api/resources.js";
import type { Context } from "../app/context.js";
import { usingReserve } from "../app/disk.js";
import type { Service } from "../app/service.js";
import { numericCursor, pageOf } from "../ledger/paging.js";
import type { VersionRow, WorkspaceRow } from "../ledger/tables.js";
import { discardCopies, inheritCopies } from "./carried.js";
import { dryRun, incomingTrees } from "./forks/preview.js";
import {
  appendVersion,
  changedSettings,
  findVersion,
  findWorkspace,
  insertWorkspace,
  lockNamedWorkspace,
  lockOrCreateWorkspace,
  saveSettings,
  settingsOf,
} from "./rows.js";

export function workspacesOf(context: Context, beforeFork: (sourceId: string) => Promise<void>): Service["workspaces"] {
  const { ledger, journal } = context;
  const { db } = ledger;
  return {
    async list({ tenant }, paging) {
      const after = db
        .selectFrom("workspaces")
        .selectAll()
        .where("name", ">", paging.cursor ?? "");
      const page = await pageOf(after.where("tenant", "=", tenant).orderBy("name"), paging, (row) => row.name);
      return { ...page, items: page.items.map(viewWorkspace) };
    },

    get: async ({ tenant }, name) => viewWorkspace(await findWorkspace(db, tenant, name)),

    async put({ tenant }, name, changes) {
      if (changes.environment) context.environments.resolve(changes.environment, tenant);
      const save = async (): Promise<Workspace> => {
        const workspace = await ledger.write("workspace.put", async (tx) => {
          const locked = await lockOrCreateWorkspace(tx, tenant, name, context.config.workspaceDefaults);
          await saveSettings(tx, locked, changedSettings(locked.settings, changes));
          if (settingsOf(locked).carry.length === 0) await discardCopies(tx, locked.id);
          return locked;
        });
        await journal.tryFlush(workspace.id);
        return viewWorkspace(workspace);
      };
      // Retention is how a full disk is emptied without deleting a workspace.
      return changes.retention ? usingReserve(context.settings, save) : save();
    },

    async fork(actor, name, request) {
      await beforeFork((await findWorkspace(db, actor.tenant, name)).id);
      const fork = await ledger.write("workspace.fork", async (tx) => {
        // Locked, so that retention cannot let the version go before the fork holds it.
        const source = await lockNamedWorkspace(tx, actor.tenant, name);
        const { version, tree } = await findVersion(tx.db, source, request.version ?? source.head);
        // The settings come along, or an agent could shed an approval policy by forking.
        const made = await insertWorkspace(tx, {
          tenant: actor.tenant,
          name: request.name,
          settings: source.settings,
          forkedFrom: { id: source.id, workspace: name, version, by: actor.name },
        });
        if (!made) throw new HandoffError("workspace_exists", `a workspace named ${request.name} already exists`);
        if (version > 0) await appendVersion(tx, made, { tree, operationId: null, kind: "fork", by: actor.name });
        await inheritCopies(tx, source.id, made.id);
        return made;
      });
      await journal.tryFlush(fork.id);
      return viewWorkspace(fork);
    },

    dryRun: ({ tenant }, name, from) => dryRun(context, tenant, name, from),
    incoming: ({ tenant }, name, from) => incomingTrees(context, tenant, name, from),

    async versions({ tenant }, name, paging) {
      const workspace = await findWorkspace(db, tenant, name);
      const before = Math.min(paging.cursor ? numericCursor(paging.cursor) : Infinity, workspace.head + 1);
      const query = db.selectFrom("versions").selectAll().where("workspaceId", "=", workspace.id);
      const page = await pageOf(
        query.where("version", "<", before).orderBy("version", "desc"),
        paging,
        (row) => row.version,
      );
      return { ...page, items: page.items.map((row) => viewVersion(name, row)) };
    },

    async version({ tenant }, name, ref) {
      const workspace = await findWorkspace(db, tenant, name);
      const row = await findVersion(db, workspace, ref);
      return { version: viewVersion(name, row), tree: row.tree };
    },
  };
}

function viewWorkspace(row: WorkspaceRow): Workspace {
  const { id, name, head, tree, forkedFrom } = row;
  return {
    id,
    name,
    head,
    treeDigest: labelled(tree.digest),
    files: tree.count,
    bytes: tree.size,
    settings: settingsOf(row),
    forkedFrom: forkedFrom && { workspace: forkedFrom.workspace, version: forkedFrom.version },
    createdAt: isoTime(row.createdAt),
  };
}

function viewVersion(workspace: string, { version, tree, operationId, kind, by, createdAt }: VersionRow): Version {
  return {
    workspace,
    version,
    treeDigest: labelled(tree.digest),
    treeNode: labelled(tree.node),
    files: tree.count,
    bytes: tree.size,
    operation: operationId,
    kind,
    by,
    createdAt: isoTime(createdAt),
  };
}
