import { OPEN_STATES } from "../../api/states.js";
import type { Db } from "../../ledger/database.js";
import type { MergeBaseRow, WorkspaceRow } from "../../ledger/tables.js";
import { Ancestry, forkLink } from "./ancestry.js";
import { linksTo, workspaceExists } from "./links.js";

/** The open operations that merge from a workspace, and the version that each takes. */
export async function openMergesFrom(
  db: Db,
  { id, tenant }: Pick<WorkspaceRow, "id" | "tenant">,
): Promise<{ id: string; version: number }[]> {
  const open = db.selectFrom("operations").select(["id", "mergedFrom"]).where("tenant", "=", tenant);
  const merges = await open.where("state", "in", OPEN_STATES).where("mergedFrom", "is not", null).execute();
  return merges.flatMap(({ id: operation, mergedFrom }) =>
    mergedFrom?.workspaceId === id ? { id: operation, version: mergedFrom.version } : [],
  );
}

/**
 * Decides which of a workspace's merge bases may go, given the versions that retention keeps. A base stays while it is
 * the newest from its source for one of those, or for a version that the head of a third workspace contains.
 */
export async function planBases(
  db: Db,
  workspace: WorkspaceRow,
  versions: { kept: number[]; gone: number[] },
): Promise<{ released: MergeBaseRow[]; keepsFirstVersion: boolean }> {
  const { id, tenant } = workspace;
  const ancestry = new Ancestry(db);
  const into = new Map<string, Promise<MergeBaseRow[]>>();
  const linksInto = (sourceId: string): Promise<MergeBaseRow[]> => {
    const links = into.get(sourceId) ?? linksTo(db, tenant, sourceId);
    into.set(sourceId, links);
    return links;
  };

  /** The versions of its workspace for which a link is the newest from its source. */
  async function spanOf(link: MergeBaseRow): Promise<(version: number) => boolean> {
    const newer = (await ancestry.linksOf(link.workspaceId)).filter(
      ({ sourceId, sourceVersion }) => sourceId === link.sourceId && sourceVersion > link.sourceVersion,
    );
    const end = newer.reduce((first, { version }) => Math.min(first, version), Number.POSITIVE_INFINITY);
    return (version) => version >= link.version && version < end;
  }

  async function isNeeded(base: MergeBaseRow): Promise<boolean> {
    const { sourceId } = base;
    // A deleted source is a base only between two workspaces that each have something of it.
    const isShared = async () => (await linksInto(sourceId)).some(({ workspaceId }) => workspaceId !== id);
    if (!(await workspaceExists(db, sourceId)) && !(await isShared())) return false;
    if (versions.kept.some(await spanOf(base))) return true;
    // Whatever reaches it through its source or its own workspace has a newer one. Without that rule, merges back and
    // forth would each keep the one before.
    const leading = new Set([base]);
    for (const link of leading) {
      const spans = await spanOf(link);
      if (link !== base) {
        const merging = () => openMergesFrom(db, { id: link.workspaceId, tenant });
        if (spans(Number.MAX_SAFE_INTEGER) || (await merging()).some(({ version }) => spans(version))) return true;
      }
      for (const next of await linksInto(link.workspaceId)) {
        if (spans(next.sourceVersion) && next.workspaceId !== id && next.workspaceId !== sourceId) leading.add(next);
      }
    }
    return false;
  }

  const released: MergeBaseRow[] = [];
  for (const link of await ancestry.linksOf(id)) {
    if (link.tree && !(await isNeeded(link))) released.push({ ...link, tree: null });
  }
  const [origin] = forkLink(workspace);
  const isAtStake = origin?.version === 1 && versions.gone.includes(1);
  return { released, keepsFirstVersion: isAtStake && (await isNeeded(origin)) };
}
