import { sql } from "kysely";
import { HandoffError } from "../../../common/errors.js";
import type { Db } from "../../ledger/database.js";
import type { Tx } from "../../ledger/ledger.js";
import type { MergeBaseRow, WorkspaceRow } from "../../ledger/tables.js";
import { Ancestry, forkLink, linksAt } from "./ancestry.js";

/** A merge into one workspace and the deletion of its source hold different rows, so they take turns by this. */
const LINKS = "merge bases";
/** Each heir gets a row for each, so a workspace with many forks and many merges would otherwise leave millions. */
const MAX_INHERITED = 100;

export function sourceDeleted(name: string): HandoffError {
  const message = `workspace ${name} was deleted before it was merged`;
  return new HandoffError("workspace_not_found", message, { details: { final: true } });
}

export async function workspaceExists(db: Db, id: string): Promise<boolean> {
  return (await db.selectFrom("workspaces").select("id").where("id", "=", id).executeTakeFirst()) !== undefined;
}

/** Saving a link again replaces its tree. */
export async function saveLink(db: Db, link: MergeBaseRow): Promise<void> {
  await db
    .insertInto("mergeBases")
    .values(link)
    .onConflict((conflict) =>
      conflict.columns(["workspaceId", "version", "sourceId", "sourceVersion"]).doUpdateSet({ tree: link.tree }),
    )
    .execute();
}

/** Records what a new version has merged. Throws if the source, here named for the message, has been deleted. */
export async function recordMerge(tx: Tx, link: MergeBaseRow, source: string): Promise<void> {
  await tx.dialect.exclusive(tx.db, LINKS);
  if (!(await workspaceExists(tx.db, link.sourceId))) throw sourceDeleted(source);
  await recordLink(tx, link);
}

export async function recordLink(tx: Tx, mergeBase: MergeBaseRow): Promise<void> {
  await saveLink(tx.db, mergeBase);
  tx.record(mergeBase.workspaceId, { type: "mergeBase", mergeBase });
}

/** The links that lead to a workspace, which may have been deleted: those of its forks, and of merges from it. */
export async function linksTo(db: Db, tenant: string, id: string): Promise<MergeBaseRow[]> {
  const workspaces = db.selectFrom("workspaces").select(["id", "forkedFrom"]).where("tenant", "=", tenant);
  const forks = await workspaces.where(sql<string>`"forkedFrom"`, "like", `%"id":"${id}"%`).execute();
  const merges = await db.selectFrom("mergeBases").selectAll().where("sourceId", "=", id).execute();
  return [...forks.flatMap(forkLink), ...merges];
}

/**
 * Before a workspace is deleted, gives its links to the workspaces that contain a version of it. They can then still
 * merge with its other relatives. Returns the ids of those that gained any.
 */
export async function handDownLinks(tx: Tx, { id, tenant }: WorkspaceRow): Promise<string[]> {
  await tx.dialect.exclusive(tx.db, LINKS);
  const ancestry = new Ancestry(tx.db);
  const own = (await ancestry.linksOf(id)).sort((a, b) => a.version - b.version);
  const heirs = (await linksTo(tx.db, tenant, id)).sort((a, b) => a.version - b.version);
  const gainers = new Set<string>();
  for (const { workspaceId, version, sourceVersion } of own.length > 0 ? heirs : []) {
    const has = await ancestry.linksOf(workspaceId);
    const known = new Map(linksAt(has, version).map((link) => [link.sourceId, link.sourceVersion]));
    const [origin, ...merges] = linksAt(own, sourceVersion);
    for (const link of origin ? [origin, ...merges.slice(-MAX_INHERITED)] : []) {
      if (link.sourceId === workspaceId || (known.get(link.sourceId) ?? -1) >= link.sourceVersion) continue;
      const tree = (await ancestry.treeOf({ workspaceId: link.sourceId, version: link.sourceVersion })) ?? null;
      const inherited = { ...link, workspaceId, version, tree };
      await recordLink(tx, inherited);
      has.push(inherited);
      gainers.add(workspaceId);
    }
  }
  return [...gainers];
}
