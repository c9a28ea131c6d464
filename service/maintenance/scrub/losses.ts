import { hasCode } from "../../../common/errors.js";
import type { Content } from "../../../exporters/content.js";
import { Pacer } from "../../../exporters/directory/pacer.js";
import type { Digest } from "../../../exporters/format/digest.js";
import { joinPath } from "../../../exporters/format/names.js";
import { chunksOf, EMPTY_TREE, type Entry } from "../../../exporters/format/tree.js";
import { foldersAhead } from "../../../exporters/format/tree-reader.js";
import type { Want } from "../../../exporters/format/wants.js";
import type { Context } from "../../app/context.js";
import { surveyPacks } from "../gc/pack-plan.js";
import { reach } from "../gc/reach.js";
import { type OwnedTree, readOwnedTrees, readRoots } from "../gc/roots.js";
import { packsOf } from "../packs.js";

const MAX_PATHS_PER_TREE = 100;

/** What a tenant's trees name and the store has no sound copy of. */
export interface Losses {
  /** Each with one place where a tree has it. */
  objects: Map<Digest, Want>;
  nodes: Set<Digest>;
  /** A folder whose own record is lost is named instead of its files. */
  trees: (OwnedTree & { paths: string[] })[];
}

/** Goes by what the ledger has recorded of damage; only folder nodes are read. Undefined if nothing is lost. */
export async function findLosses(
  context: Pick<Context, "ledger" | "content">,
  tenant: string,
): Promise<Losses | undefined> {
  const { ledger } = context;
  const content = context.content(tenant).uncached();
  const roots = await readRoots(ledger, tenant);
  const found = await reach(content, roots);
  const live = (await packsOf(ledger, tenant)).filter(({ state }) => state === "live");
  const { present, lost } = await surveyPacks(ledger, live, found);
  if (lost === 0) return undefined;

  // The survey takes a while, so what it did not see is looked up again: compaction may have moved it.
  const doubtful = (digests: Digest[]): Promise<Digest[]> =>
    content.missing(digests.filter((digest) => digest !== EMPTY_TREE.node && !present.has(digest)));
  const finder = new PathFinder(content, doubtful);
  for (const owned of await readOwnedTrees(ledger, tenant)) {
    const paths = await finder.below(owned.tree.node, "");
    if (paths.length > 0) finder.losses.trees.push({ ...owned, paths: paths.map((path) => path || ".") });
  }
  // Bases and sandboxes have trees of their own, which nobody can ask for but which are worth healing.
  for (const node of roots.whole) await finder.below(node, "");
  const { losses } = finder;
  return losses.objects.size + losses.nodes.size > 0 ? losses : undefined;
}

class PathFinder {
  readonly losses: Losses = { objects: new Map(), nodes: new Set(), trees: [] };
  /** Relative to each node, so that a folder that many versions share is looked at once. */
  readonly #paths = new Map<Digest, string[]>();
  readonly #pacer = new Pacer();

  constructor(
    private readonly content: Content,
    private readonly lostAmong: (digests: Digest[]) => Promise<Digest[]>,
  ) {}

  async below(node: Digest, at: string): Promise<string[]> {
    const known = this.#paths.get(node);
    if (known) return known;
    if (this.#pacer.due) await this.#pacer.rest();
    const entries = (await this.#read(node))?.entries ?? [];
    const chunks = entries.flatMap((entry) => (entry.type === "file" ? chunksOf(entry) : []));
    const lost = new Set(await this.lostAmong([node, ...chunks.map(({ digest }) => digest)]));

    const paths = lost.has(node) ? [""] : [];
    if (lost.has(node)) this.losses.nodes.add(node);
    let loaded = 0;
    for (const [index, entry] of entries.entries()) {
      if (index === loaded) loaded = await this.#loadAhead(entries, index);
      const path = joinPath(at, entry.name);
      if (entry.type === "folder") {
        for (const inner of await this.below(entry.node, path)) paths.push(joinPath(entry.name, inner));
      }
      const wants = entry.type === "file" ? chunksOf(entry).filter(({ digest }) => lost.has(digest)) : [];
      for (const want of wants) this.losses.objects.set(want.digest, { ...want, path });
      if (wants.length > 0) paths.push(entry.name);
      paths.length = Math.min(paths.length, MAX_PATHS_PER_TREE);
    }
    this.#paths.set(node, paths);
    return paths;
  }

  /** Returns the index up to which the folders are loaded. */
  async #loadAhead(entries: Entry[], start: number): Promise<number> {
    const { folders, end } = foldersAhead(entries, start);
    await Promise.all(folders.filter(({ node }) => !this.#paths.has(node)).map(({ node }) => this.#read(node)));
    return end;
  }

  #read(node: Digest) {
    return this.content.reader.node(node).catch((error: unknown) => {
      if (!hasCode(error, "content_missing")) throw error;
      return undefined;
    });
  }
}
