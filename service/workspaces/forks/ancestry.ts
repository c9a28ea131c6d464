// Versions form a graph. Each contains the one before it, and a fork or a merge also makes one contain a version of
// another workspace. Such a link only ever comes with a new version, so the graph has no circles.
import { inGroups } from "../../../common/concurrency.js";
import { EMPTY_TREE, type TreeRef } from "../../../exporters/format/tree.js";
import type { Db } from "../../ledger/database.js";
import type { MergeBaseRow, VersionId, WorkspaceRow } from "../../ledger/tables.js";

const IDS_AT_ONCE = 1000;

/** A fork's link to its source is no row of its own. Its tree is the fork's first version. */
export function forkLink({ id, forkedFrom }: Pick<WorkspaceRow, "id" | "forkedFrom">): MergeBaseRow[] {
  if (!forkedFrom) return [];
  const { id: sourceId, version: sourceVersion } = forkedFrom;
  return [{ workspaceId: id, version: Math.min(sourceVersion, 1), sourceId, sourceVersion, tree: null }];
}

/** Of one workspace's links, the newest to each source that this version of it has. */
export function linksAt(links: readonly MergeBaseRow[], version: number): MergeBaseRow[] {
  const newest = new Map<string, MergeBaseRow>();
  for (const link of links) {
    const rival = newest.get(link.sourceId);
    if (link.version <= version && (!rival || rival.sourceVersion < link.sourceVersion))
      newest.set(link.sourceId, link);
  }
  return [...newest.values()];
}

/** Answers which versions contain which. It reads each workspace's links once. */
export class Ancestry {
  readonly #links = new Map<string, MergeBaseRow[]>();
  readonly #forks = new Set<MergeBaseRow>();

  constructor(private readonly db: Db) {}

  async linksOf(workspaceId: string): Promise<MergeBaseRow[]> {
    await this.#load([workspaceId]);
    return this.#links.get(workspaceId) ?? [];
  }

  /** The versions that both sides contain, except those that another such version contains. */
  async bases(a: VersionId[], b: VersionId[]): Promise<VersionId[]> {
    const [inA, inB] = [await this.#contained(a), await this.#contained(b)];
    const common = [...inA].flatMap(([workspaceId, version]) => {
      const other = inB.get(workspaceId);
      return other === undefined ? [] : { workspaceId, version: Math.min(version, other) };
    });
    const older = await this.#contained(common.flatMap((id) => this.#sourcesOf(id)));
    return common
      .filter(({ workspaceId, version }) => (older.get(workspaceId) ?? -1) < version)
      .sort((x, y) => (x.workspaceId < y.workspaceId ? -1 : 1));
  }

  /** The tree of a version that `bases` or a link named. Undefined if nothing keeps it. */
  async treeOf({ workspaceId, version }: VersionId): Promise<TreeRef | undefined> {
    if (version === 0) return EMPTY_TREE;
    const links = [...this.#links.values()]
      .flat()
      .filter(({ sourceId, sourceVersion }) => sourceId === workspaceId && sourceVersion === version);
    const kept = links.find(({ tree }) => tree)?.tree;
    if (kept) return kept;
    for (const id of [{ workspaceId, version }, ...links.filter((link) => this.#forks.has(link))]) {
      const query = this.db.selectFrom("versions").select("tree").where("workspaceId", "=", id.workspaceId);
      const row = await query.where("version", "=", id.version).executeTakeFirst();
      if (row) return row.tree;
    }
    return undefined;
  }

  /** For each workspace, the newest version that one of these is or contains. */
  async #contained(start: VersionId[]): Promise<Map<string, number>> {
    const newest = new Map<string, number>();
    for (let level = start; level.length > 0; ) {
      const raised = new Map<string, number>();
      for (const { workspaceId, version } of level) {
        if ((newest.get(workspaceId) ?? -1) >= version) continue;
        newest.set(workspaceId, version);
        raised.set(workspaceId, version);
      }
      await this.#load([...raised.keys()]);
      level = [...raised].flatMap(([workspaceId, version]) => this.#sourcesOf({ workspaceId, version }));
    }
    return newest;
  }

  #sourcesOf({ workspaceId, version }: VersionId): VersionId[] {
    const links = linksAt(this.#links.get(workspaceId) ?? [], version);
    return links.map(({ sourceId, sourceVersion }) => ({ workspaceId: sourceId, version: sourceVersion }));
  }

  async #load(workspaceIds: string[]): Promise<void> {
    const unread = workspaceIds.filter((id) => !this.#links.has(id));
    for (const ids of inGroups(unread, IDS_AT_ONCE)) {
      const workspaces = this.db.selectFrom("workspaces").select(["id", "forkedFrom"]).where("id", "in", ids);
      const forks = (await workspaces.execute()).flatMap(forkLink);
      const merges = await this.db.selectFrom("mergeBases").selectAll().where("workspaceId", "in", ids).execute();
      for (const id of ids) this.#links.set(id, []);
      for (const link of [...forks, ...merges]) this.#links.get(link.workspaceId)?.push(link);
      for (const link of forks) this.#forks.add(link);
    }
  }
}
