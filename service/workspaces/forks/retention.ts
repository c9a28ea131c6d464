import { OPEN_STATES } from "../../api/states.js";
import type { Db } from "../../ledger/database.js";
import type { MergeBaseRow, WorkspaceRow } from "../../ledger/tables.js";
import { forkLink, linksAt } from "./ancestry.js";
import { linksTo, workspaceExists } from "./links.js";

/** The open operations that merge from a workspace, and the version that each takes. */
export async function openMergesFrom(db: Db, { id, tenant }: WorkspaceRow): Promise<{ id: string; version: number }[]> {
  const open = db.selectFrom("operations").select(["id", "mergedFrom"]).where("tenant", "=", tenant);
  const merges = await open.where("state", "in", OPEN_STATES).where("mergedFrom", "is not", null).execute();
  return merges.flatMap(({ id: operation, mergedFrom }) =>
    mergedFrom?.workspaceId === id ? { id: operation, version: mergedFrom.version } : [],
  );
}

/**
 * Decides which of a workspace's merge bases may go, given the versions that retention keeps. A base stays while it is
 * the newest from its source for one of those, or for a version that another workspace contains.
 */
export async function planBases(
  db: Db,
  workspace: WorkspaceRow,
  versions: { kept: number[]; gone: number[] },
): Promise<{ released: MergeBaseRow[]; keepsFirstVersion: boolean }> {
  const { id, tenant } = workspace;
  const [origin] = forkLink(workspace);
  const merges = await db.selectFrom("mergeBases").selectAll().where("workspaceId", "=", id).execute();
  const bySource = new Map<string, MergeBaseRow[]>();
  for (const link of origin ? [origin, ...merges] : merges) {
    bySource.set(link.sourceId, [...(bySource.get(link.sourceId) ?? []), link]);
  }

  let contained: number[] | undefined;
  const isNeeded = async (link: MergeBaseRow): Promise<boolean> => {
    const { sourceId } = link;
    // A deleted source is a base only between two workspaces that each have something of it.
    const isShared = async () => (await linksTo(db, tenant, sourceId)).some(({ workspaceId }) => workspaceId !== id);
    if (!(await workspaceExists(db, sourceId)) && !(await isShared())) return false;
    const isNewestAt = (version: number): boolean => linksAt(bySource.get(sourceId) ?? [], version)[0] === link;
    if (versions.kept.some(isNewestAt)) return true;
    contained ??= (await linksTo(db, tenant, id)).flatMap((into) =>
      // A merge whose own base has gone will not be merged from again. A fork's link never has a tree.
      into.tree || into.version <= 1 ? into.sourceVersion : [],
    );
    return contained.some(isNewestAt);
  };

  const released: MergeBaseRow[] = [];
  for (const link of merges) if (link.tree && !(await isNeeded(link))) released.push({ ...link, tree: null });
  const isAtStake = origin?.version === 1 && versions.gone.includes(1);
  return { released, keepsFirstVersion: isAtStake && (await isNeeded(origin)) };
}
