import { exclusionsOf } from "../../exporters/directory/exclusions.js";
import { joinPath } from "../../exporters/format/names.js";
import { type Entry, type FolderEntry, sameContent, type TreeRef } from "../../exporters/format/tree.js";
import { contentOf, diffTrees, pairByName } from "../../exporters/format/tree-diff.js";
import { findEntry } from "../../exporters/format/tree-reader.js";
import type { Conflict, MergeNote } from "../api/operation.js";
import type { TreeEditor } from "./tree-editor.js";

export type Side = MergeNote["kept"];

export interface Sides<T> {
  base: T;
  operation: T;
  head: T;
}

export interface MergeRules {
  /** Gitignore patterns for paths that go to the last writer. */
  cache: string[];
  /** Paths that the operation relied on: any change to them at the head is a conflict. */
  guarded: string[];
  /** Settles a conflict, or leaves it open. */
  choose?(path: string): Side | undefined;
}

export interface Merged {
  /** Meaningful only without conflicts. */
  tree: TreeRef;
  conflicts: Conflict[];
  /** Each place where a rule or a choice dropped one side's change. */
  notes: MergeNote[];
}

export const BOTH_ADDED = "both sides added it, differently";

/** Merges three ways by path. Every change survives, or is named in `conflicts` or `notes`. */
export async function mergeTrees(editor: TreeEditor, trees: Sides<TreeRef>, rules: MergeRules): Promise<Merged> {
  const merge = new Merge(editor, rules);
  let tree = await merge.folders("", trees);
  for (const path of new Set(rules.guarded.toSorted())) {
    const [base, operation, head] = await Promise.all(
      [trees.base, trees.operation, trees.head].map((side) => editor.reader.lookup(side, path)),
    );
    if (sameContent(base, head) || merge.decided.has(path)) continue;
    const side = merge.decide(path, "the head changed a path that this operation relied on");
    if (side) tree = await editor.put(tree, path, side === "head" ? head : await editor.replacing(head, operation));
  }
  const byPath = (a: { path: string }, b: { path: string }): number => (a.path < b.path ? -1 : 1);
  return { tree, conflicts: merge.conflicts.sort(byPath), notes: merge.notes.sort(byPath) };
}

class Merge {
  readonly conflicts: Conflict[] = [];
  readonly notes: MergeNote[] = [];
  readonly decided = new Set<string>();
  readonly #isCache: (path: string, isFolder: boolean) => boolean;

  constructor(
    private readonly editor: TreeEditor,
    private readonly rules: MergeRules,
  ) {
    this.#isCache = exclusionsOf(rules.cache);
  }

  decide(path: string, reason: string): Side | undefined {
    const shown = path || ".";
    const side = this.rules.choose?.(shown);
    this.decided.add(path);
    if (side) this.notes.push({ path: shown, rule: "chosen", kept: side });
    else this.conflicts.push({ path: shown, reason });
    return side;
  }

  async folders(path: string, trees: Sides<TreeRef>): Promise<TreeRef> {
    const { reader } = this.editor;
    const [base, ours, theirs] = await Promise.all([
      reader.entries(trees.base),
      reader.entries(trees.operation),
      reader.entries(trees.head),
    ]);
    const merged = [...pairByName(ours, theirs)].map(([name, operation, head]) =>
      this.#entry(joinPath(path, name), { base: findEntry(base, name), operation, head }),
    );
    return this.editor.tree(await Promise.all(merged));
  }

  async #entry(path: string, sides: Sides<Entry | undefined>): Promise<Entry | undefined> {
    const { base, operation, head } = sides;
    if (sameContent(operation, base) || sameContent(operation, head)) return head;
    if (sameContent(head, base)) return this.editor.replacing(head, operation);

    const isGit = [base, operation, head].some((entry) => entry?.type === "folder" && entry.name === ".git");
    if (!isGit && operation?.type === "folder" && head?.type === "folder") {
      const content = await this.folders(path, { base: contentOf(base), operation, head });
      return { ...head, ...content, mode: this.#mode(path, base, operation, head), mtime: this.editor.mtime };
    }
    const side =
      (isGit ? await this.#byGitRule(path, sides) : await this.#byCacheRule(path, sides)) ??
      this.decide(path, reasonFor(sides, isGit));
    return side === "operation" ? this.editor.replacing(head, operation) : head;
  }

  #mode(path: string, base: Entry | undefined, operation: FolderEntry, head: FolderEntry): number {
    const original = base?.type === "folder" ? base.mode : undefined;
    if (operation.mode === original || operation.mode === head.mode) return head.mode;
    if (head.mode === original) return operation.mode;
    const side = this.#isCache(path, true)
      ? this.#note(path, "cache", "operation")
      : this.decide(path, "both sides gave this folder other permissions");
    return side === "operation" ? operation.mode : head.mode;
  }

  /** `git status` rewrites the index, and a side that did no more than that has nothing to lose. */
  async #byGitRule(path: string, sides: Sides<Entry | undefined>): Promise<Side | undefined> {
    const isIndex = (inner: string): boolean => inner === "index";
    if (await this.#changedOnly(sides.base, sides.operation, isIndex)) return this.#note(path, "git_index", "head");
    if (await this.#changedOnly(sides.base, sides.head, isIndex)) return this.#note(path, "git_index", "operation");
    return undefined;
  }

  async #byCacheRule(path: string, { base, operation, head }: Sides<Entry | undefined>): Promise<Side | undefined> {
    const isCache = (entry: Entry | undefined): boolean => !entry || this.#isCache(path, entry.type === "folder");
    if (isCache(operation) && isCache(head)) return this.#note(path, "cache", "operation");
    // A folder that one side removed is not kept alive by caches that the other wrote into it.
    const inCache = (inner: string, isFolder: boolean): boolean => this.#isCache(joinPath(path, inner), isFolder);
    if (await this.#changedOnly(base, head, inCache)) return this.#note(path, "cache", "operation");
    if (await this.#changedOnly(base, operation, inCache)) return this.#note(path, "cache", "head");
    return undefined;
  }

  async #changedOnly(
    base: Entry | undefined,
    side: Entry | undefined,
    allowed: (path: string, isFolder: boolean) => boolean,
  ): Promise<boolean> {
    if (base?.type !== "folder" || side?.type !== "folder" || base.mode !== side.mode) return false;
    for await (const changes of diffTrees(this.editor.reader, base, side)) {
      for (const { path, before, after } of changes) {
        if (before?.type === "folder" && after?.type === "folder" && before.mode === after.mode) continue;
        if (![before, after].every((entry) => !entry || allowed(path, entry.type === "folder"))) return false;
      }
    }
    return true;
  }

  #note(path: string, rule: string, kept: Side): Side {
    this.notes.push({ path, rule, kept });
    return kept;
  }
}

function reasonFor({ base, operation, head }: Sides<Entry | undefined>, isGit: boolean): string {
  if (!base) return BOTH_ADDED;
  if (!operation) return "this operation deleted it and the head changed it";
  if (!head) return "the head deleted it and this operation changed it";
  if ((operation.type === "folder") !== (head.type === "folder")) return "it is a folder on one side only";
  return isGit ? "both sides changed this repository, which merges as one unit" : "both sides changed it, differently";
}
