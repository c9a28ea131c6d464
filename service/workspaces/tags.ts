import { HandoffError } from "../../common/errors.js";
import { isoTime } from "../../common/time.js";
import type { Tag } from "../api/resources.js";
import type { Context } from "../app/context.js";
import { usingReserve } from "../app/disk.js";
import type { Actor, Service } from "../app/service.js";
import type { Db } from "../ledger/database.js";
import type { Tx } from "../ledger/ledger.js";
import { pageOf } from "../ledger/paging.js";
import type { TagRow, WorkspaceRow } from "../ledger/tables.js";
import { findTag, findVersion, findWorkspace, lockNamedWorkspace, subjectOf, tagNamed } from "./rows.js";

export function tagsOf({ ledger, journal, settings }: Context): Service["tags"] {
  /** Locked, so that retention cannot let a version go while it is being tagged. */
  const change = async (
    name: string,
    actor: Actor,
    workspaceName: string,
    work: (tx: Tx, workspace: WorkspaceRow) => Promise<TagRow>,
  ): Promise<Tag> => {
    const tag = await ledger.write(name, async (tx) =>
      work(tx, await lockNamedWorkspace(tx, actor.tenant, workspaceName)),
    );
    await journal.tryFlush(tag.workspaceId);
    return viewTag(workspaceName, tag);
  };

  return {
    async list({ tenant }, name, paging) {
      const { id } = await findWorkspace(ledger.db, tenant, name);
      const tags = ledger.db.selectFrom("tags").selectAll().where("workspaceId", "=", id);
      const page = await pageOf(tags.where("name", ">", paging.cursor ?? "").orderBy("name"), paging, (t) => t.name);
      return { ...page, items: page.items.map((tag) => viewTag(name, tag)) };
    },

    put: (actor, workspaceName, name, request) =>
      change("tag.put", actor, workspaceName, async (tx, workspace) => {
        const { version } = await findVersion(tx.db, workspace, request.version);
        const old = await tagNamed(tx.db, workspace, name).executeTakeFirst();
        if (old?.version === version) return old;
        if (old && !request.move) {
          const message = `tag ${name} names version ${old.version}; ask for a move to make it name ${version}`;
          throw new HandoffError("tag_exists", message, { details: { version: old.version } });
        }
        const movedFrom = old?.version ?? null;
        const tag = { workspaceId: workspace.id, name, version, movedFrom, by: actor.name, at: tx.now };
        await saveTag(tx.db, tag);
        tx.record(workspace.id, { type: "tag", tag });
        announce(tx, workspace, old ? "tag.moved" : "tag.created", tag);
        return tag;
      }),

    // A tag may be all that keeps a full disk full.
    delete: (actor, workspaceName, name) =>
      usingReserve(settings, () =>
        change("tag.delete", actor, workspaceName, async (tx, workspace) => {
          const tag = await findTag(tx.db, workspace, name);
          await removeTag(tx.db, tag);
          tx.record(workspace.id, { type: "untagged", workspaceId: workspace.id, name, by: actor.name });
          announce(tx, workspace, "tag.deleted", { ...tag, movedFrom: null, by: actor.name });
          return tag;
        }),
      ),
  };
}

export async function saveTag(db: Db, tag: TagRow): Promise<void> {
  await db
    .insertInto("tags")
    .values(tag)
    .onConflict((conflict) => conflict.columns(["workspaceId", "name"]).doUpdateSet(tag))
    .execute();
}

export async function removeTag(db: Db, { workspaceId, name }: Pick<TagRow, "workspaceId" | "name">): Promise<void> {
  await db
    .deleteFrom("tags")
    .where((row) => row.and({ workspaceId, name }))
    .execute();
}

function announce(
  tx: Tx,
  workspace: WorkspaceRow,
  type: "tag.created" | "tag.moved" | "tag.deleted",
  { name, version, movedFrom, by }: TagRow,
): void {
  tx.emit({ ...subjectOf(workspace), operationId: null, type, data: { tag: name, version, movedFrom, by } });
}

function viewTag(workspace: string, { name, version, movedFrom, by, at }: TagRow): Tag {
  return { workspace, name, version, movedFrom, by, at: isoTime(at) };
}
