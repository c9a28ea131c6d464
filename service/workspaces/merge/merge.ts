import { type Family, familiesIn, folderFamily, REPOSITORY } from "../../../exporters/directory/families/families.js";
import type { Contents } from "../../../exporters/directory/families/family-data.js";
import { byMember, FamilyFinder, sameData, type Unit } from "../../../exporters/directory/families/family-finder.js";
import { exclusionsSparingGit } from "../../../exporters/directory/ignore/exclusions.js";
import { isWithin, joinPath, splitPath } from "../../../exporters/format/names.js";
import { type Entry, type FolderEntry, refOf, sameContent, type TreeRef } from "../../../exporters/format/tree.js";
import { contentOf, diffTrees, pairByName } from "../../../exporters/format/tree-diff.js";
import { findEntry, rootEntry } from "../../../exporters/format/tree-reader.js";
import type { Conflict, MergeNote } from "../../api/operation.js";
import type { TreeEditor } from "../tree-editor.js";
import type { LoadChunks } from "./git/files.js";
import { Repositories } from "./git/repositories.js";
import { LineMerger } from "./lines.js";
import type { Side, Sides } from "./sides.js";

export type { Side, Sides };
/** Only a file can merge by line or be given other bytes. */
export type Choice = Side | "lines" | { bytes: Buffer };

export interface MergeRules {
  /** Gitignore patterns for paths that go to the last writer. */
  cache: string[];
  /** Paths that the operation relied on: any change to them or their families at the head is a conflict. */
  guarded: string[];
  /** Whether the workspace says `merge: "lines"`. */
  lines?: boolean;
  /** Declared outputs. A receipt has their digests, so like guarded paths they never merge by line. */
  outputs?: string[];
  /** Settles a conflict, or leaves it open. */
  choose?(path: string): Choice | undefined;
  read: Contents["read"];
  /** For repositories, which are read in ranges and many small files at a time. */
  load: LoadChunks;
}

export interface Merged {
  /** Meaningful only without conflicts. */
  tree: TreeRef;
  conflicts: Conflict[];
  /** Each place where a rule or a choice dropped one side's change, or made bytes that neither side has. */
  notes: MergeNote[];
}

export const BOTH_ADDED = "both sides added it, differently";

/**
 * Merges three ways by path, with a family as one path. Every change survives, or is named in `conflicts` or `notes`.
 */
export async function mergeTrees(editor: TreeEditor, trees: Sides<TreeRef>, rules: MergeRules): Promise<Merged> {
  const merge = new Merge(editor, trees, rules);
  const roots = { base: rootEntry(trees.base), operation: rootEntry(trees.operation), head: rootEntry(trees.head) };
  let tree = refOf(contentOf(await merge.entry("", roots)));
  for (const path of new Set(rules.guarded.toSorted())) tree = await merge.guard(tree, path);
  tree = await merge.repositories(tree);
  const byPath = (a: { path: string }, b: { path: string }): number => (a.path < b.path ? -1 : Number(a.path > b.path));
  return { tree, conflicts: merge.conflicts.sort(byPath), notes: merge.notes.sort(byPath) };
}

class Merge {
  readonly conflicts: Conflict[] = [];
  readonly notes: MergeNote[] = [];
  readonly #decided = new Set<string>();
  /** Repositories to merge once the files are merged. */
  #deferred: string[] = [];
  /** Folders that both sides have and of which one side was chosen whole. */
  readonly #chosenFolders = new Map<string, Side>();
  readonly #isCache: (path: string, isFolder: boolean) => boolean;
  readonly #contents: Contents;
  readonly #finder: FamilyFinder;
  readonly #lines: LineMerger;

  constructor(
    private readonly editor: TreeEditor,
    private readonly trees: Sides<TreeRef>,
    private readonly rules: MergeRules,
  ) {
    this.#isCache = exclusionsSparingGit(rules.cache);
    this.#contents = { reader: editor.reader, read: rules.read };
    this.#finder = new FamilyFinder(editor.reader, Object.values(trees));
    this.#lines = new LineMerger(editor, rules.read);
  }

  /** Asks for a decision if the head changed the path or its family, and applies it to `merged`. */
  async guard(merged: TreeRef, path: string): Promise<TreeRef> {
    const { editor, trees } = this;
    const unit = await this.#finder.unitOf(path);
    if (this.#decided.has(unit.path)) return merged;
    const at = (side: keyof Sides<TreeRef>, where: string) => editor.reader.lookup(trees[side], where);
    const untouched = sameContent(await at("base", path), await at("head", path));
    if (untouched && (await sameData(this.#contents, unit, trees.base, trees.head))) return merged;
    const given = !unit.kind && this.#given(path, await at("operation", path), await at("head", path));
    if (given) return editor.put(merged, path, given);
    const side = this.#decide(unit.path, `the head changed a ${unit.kind ?? "path"} that this operation relied on`);
    // This decision replaces any that was made inside the path.
    this.#deferred = this.#deferred.filter((inner) => !isWithin(inner, unit.path));
    for (const inner of this.#chosenFolders.keys()) if (isWithin(inner, unit.path)) this.#chosenFolders.delete(inner);
    if (!side) return merged;
    if ((await at(side, unit.path))?.type === "folder") this.#chosenFolders.set(unit.path, side);
    let tree = merged;
    for (const member of unit.paths) {
      tree = await editor.put(tree, member, await this.#take(side, await at("head", member), await at(side, member)));
    }
    return tree;
  }

  /** Merges the repositories that waited for their files, and keeps the commits of those that a choice dropped. */
  async repositories(merged: TreeRef): Promise<TreeRef> {
    const { editor, trees } = this;
    const repositories = new Repositories(editor, trees, this.rules.load);
    let tree = merged;
    for (const path of this.#deferred.sort((a, b) => splitPath(b).length - splitPath(a).length)) {
      const result = await repositories.merge(tree, path);
      if ("tree" in result) tree = result.tree;
      else this.#decide(path, result.conflict);
    }
    for (const [path, side] of this.#chosenFolders) tree = await repositories.keep(tree, path, side);
    for (const note of repositories.notes) this.notes.push(note);
    return tree;
  }

  async entry(path: string, sides: Sides<Entry | undefined>): Promise<Entry | undefined> {
    const { base, operation, head } = sides;
    if (sameContent(operation, base) || sameContent(operation, head)) return head;
    if (sameContent(head, base)) return this.editor.replacing(head, operation);

    const [inBase, inOperation, inHead] = await Promise.all([
      this.editor.entriesOf(base),
      this.editor.entriesOf(operation),
      this.editor.entriesOf(head),
    ]);
    const name = [base, operation, head].find((entry) => entry?.type === "folder")?.name;
    const kind = name === undefined ? undefined : folderFamily(name, [...inBase, ...inOperation, ...inHead]);
    if (!kind && operation?.type === "folder" && head?.type === "folder") {
      const content = await this.#folder(path, { base: inBase, operation: inOperation, head: inHead });
      return { ...head, ...content, mode: this.#mode(path, base, operation, head), mtime: this.editor.mtime };
    }
    const side =
      (kind ? await this.#byReadRule({ path, paths: [path], kind }) : undefined) ??
      (name === ".git" ? undefined : await this.#byCacheRule(path, sides));
    if (side) return this.#take(side, head, operation);
    const areFolders = operation?.type === "folder" && head?.type === "folder";
    if (kind === REPOSITORY && areFolders && this.#mergesRepository(path, base)) {
      this.#deferred.push(path);
      return head;
    }
    const made = kind ? undefined : (this.#given(path, operation, head) ?? (await this.#byLine(path, sides)));
    if (typeof made === "object") return made;
    const chosen = this.#decide(path, made ?? reasonFor(sides, kind));
    if (chosen && areFolders) this.#chosenFolders.set(path, chosen);
    return this.#take(chosen, head, operation);
  }

  #mergesRepository(path: string, base: Entry | undefined): boolean {
    const { lines, outputs = [], choose } = this.rules;
    const choice = choose?.(path || ".");
    const isOutput = outputs.some((output) => isWithin(path, output) || isWithin(output, path));
    return base?.type === "folder" && !isOutput && (choice === undefined ? Boolean(lines) : choice === "lines");
  }

  /** The file that a choice brought, unless it would replace a folder. */
  #given(path: string, operation: Entry | undefined, head: Entry | undefined): Entry | undefined {
    const choice = this.rules.choose?.(path);
    const name = (operation ?? head)?.name;
    if (typeof choice !== "object" || operation?.type === "folder" || head?.type === "folder") return undefined;
    this.#decided.add(path);
    this.notes.push({ path, rule: "chosen", kept: "given" });
    return this.editor.file(name ?? "", choice.bytes, [operation, head].find((side) => side?.type === "file")?.mode);
  }

  /** The merged file, or why there is none. Undefined if it is not to merge by line. */
  async #byLine(path: string, sides: Sides<Entry | undefined>): Promise<Entry | string | undefined> {
    const { lines, guarded, outputs = [], choose } = this.rules;
    const choice = choose?.(path);
    if (choice === undefined ? !lines : choice !== "lines") return undefined;
    const { base, operation, head } = sides;
    if (base?.type !== "file" || operation?.type !== "file" || head?.type !== "file") return undefined;
    const covers = (paths: string[]): boolean => paths.some((folder) => isWithin(path, folder));
    if (covers(guarded)) return "both sides changed it, and a guarded path never merges by line";
    if (covers(outputs)) return "both sides changed it, and a declared output never merges by line";
    const merged = await this.#lines.merge(path, { base, operation, head });
    if (typeof merged === "object") this.notes.push({ path, rule: "lines", kept: "both" });
    return merged;
  }

  async #folder(path: string, sides: Sides<Entry[]>): Promise<TreeRef> {
    const families = familiesIn(Object.values(sides).flat());
    const members = byMember(families);
    const alone = [...pairByName(sides.operation, sides.head)]
      .filter(([name]) => !members.has(name))
      .map(([name, operation, head]) =>
        this.entry(joinPath(path, name), { base: findEntry(sides.base, name), operation, head }),
      );
    const together = families.map((family) => this.#family(path, family, sides));
    return this.editor.tree((await Promise.all([...alone, ...together])).flat());
  }

  async #family(folder: string, family: Family, sides: Sides<Entry[]>): Promise<(Entry | undefined)[]> {
    const { base, operation, head } = sides;
    const { kind, main, members } = family;
    const path = joinPath(folder, main);
    const same = (a: Entry[], b: Entry[]) =>
      members.every((name) => sameContent(findEntry(a, name), findEntry(b, name)));
    let side: Side | undefined;
    if (same(operation, base) || same(operation, head)) side = "head";
    else if (same(head, base)) side = "operation";
    else {
      const mains = { base: findEntry(base, main), operation: findEntry(operation, main), head: findEntry(head, main) };
      const paths = members.map((name) => joinPath(folder, name));
      side =
        (await this.#byReadRule({ path, paths, kind, files: { folder, family } })) ??
        (this.#isCache(path, false)
          ? this.#note(path, "cache", "operation")
          : this.#decide(path, reasonFor(mains, kind)));
    }
    return Promise.all(members.map((name) => this.#take(side, findEntry(head, name), findEntry(operation, name))));
  }

  async #take(side: Side | undefined, head: Entry | undefined, operation: Entry | undefined) {
    return side === "operation" ? this.editor.replacing(head, operation) : head;
  }

  #decide(path: string, reason: string): Side | undefined {
    const shown = path || ".";
    const choice = this.rules.choose?.(shown);
    const side = choice === "operation" || choice === "head" ? choice : undefined;
    this.#decided.add(path);
    if (side) this.notes.push({ path: shown, rule: "chosen", kept: side });
    else this.conflicts.push({ path: shown, reason });
    return side;
  }

  #mode(path: string, base: Entry | undefined, operation: FolderEntry, head: FolderEntry): number {
    const original = base?.type === "folder" ? base.mode : undefined;
    if (operation.mode === original || operation.mode === head.mode) return head.mode;
    if (head.mode === original) return operation.mode;
    const side = this.#isCache(path, true)
      ? this.#note(path, "cache", "operation")
      : this.#decide(path, "both sides gave this folder other permissions");
    return side === "operation" ? operation.mode : head.mode;
  }

  /** `git status` and a query both rewrite files, and a side that did no more than that has nothing to lose. */
  async #byReadRule(unit: Unit): Promise<Side | undefined> {
    const { base, operation, head } = this.trees;
    const same = (a: TreeRef, b: TreeRef): Promise<boolean> => sameData(this.#contents, unit, a, b);
    const rule = unit.kind === REPOSITORY ? "git_index" : "database_read";
    if (await same(base, operation)) return this.#note(unit.path, rule, "head");
    if (await same(base, head)) return this.#note(unit.path, rule, "operation");
    return (await same(operation, head)) ? this.#note(unit.path, rule, "head") : undefined;
  }

  async #byCacheRule(path: string, { base, operation, head }: Sides<Entry | undefined>): Promise<Side | undefined> {
    const isCache = (entry: Entry | undefined): boolean => !entry || this.#isCache(path, entry.type === "folder");
    if (isCache(operation) && isCache(head)) return this.#note(path, "cache", "operation");
    // A folder that one side removed is not kept alive by caches that the other wrote into it.
    if (await this.#changedOnlyCaches(path, base, head)) return this.#note(path, "cache", "operation");
    if (await this.#changedOnlyCaches(path, base, operation)) return this.#note(path, "cache", "head");
    return undefined;
  }

  async #changedOnlyCaches(folder: string, base: Entry | undefined, side: Entry | undefined): Promise<boolean> {
    if (base?.type !== "folder" || side?.type !== "folder" || base.mode !== side.mode) return false;
    for await (const changes of diffTrees(this.editor.reader, base, side)) {
      for (const { path, before, after } of changes) {
        if (before?.type === "folder" && after?.type === "folder" && before.mode === after.mode) continue;
        // A pattern such as `*.log` does not make a cache of one file of a database.
        const unit = await this.#finder.unitOf(joinPath(folder, path));
        const isCache = (entry: Entry | undefined): boolean =>
          !entry || this.#isCache(unit.path, unit.kind ? !unit.files : entry.type === "folder");
        if (!isCache(before) || !isCache(after)) return false;
      }
    }
    return true;
  }

  #note(path: string, rule: string, kept: Side): Side {
    this.notes.push({ path: path || ".", rule, kept });
    return kept;
  }
}

function reasonFor({ base, operation, head }: Sides<Entry | undefined>, kind: string | undefined): string {
  if (!base) return BOTH_ADDED;
  if (!operation) return "this operation deleted it and the head changed it";
  if (!head) return "the head deleted it and this operation changed it";
  if ((operation.type === "folder") !== (head.type === "folder")) return "it is a folder on one side only";
  return kind ? `both sides changed this ${kind}, which merges as one unit` : "both sides changed it, differently";
}
