import { hasCode } from "../../../../common/errors.js";
import { folderFamily, REPOSITORY } from "../../../../exporters/directory/families/families.js";
import { joinPath } from "../../../../exporters/format/names.js";
import { type Entry, sameContent, type TreeRef } from "../../../../exporters/format/tree.js";
import type { MergeNote } from "../../../api/operation.js";
import type { TreeEditor } from "../../tree-editor.js";
import { eachSide, OWNERS, type Side, type Sides } from "../sides.js";
import { Files, type LoadChunks, Unmergeable } from "./files.js";
import { keepCommits } from "./keep-commits.js";
import { mergeRepository } from "./merge-repository.js";
import type { Surroundings } from "./merging.js";

const RULE = "repository";

/** The last pass of a merge of trees, which has the merged files to make commits from. */
export class Repositories {
  readonly notes: MergeNote[] = [];
  readonly #files: Files;
  readonly #joined: Surroundings["joined"] = new Map();

  constructor(
    private readonly editor: TreeEditor,
    private readonly trees: Sides<TreeRef>,
    load: LoadChunks,
  ) {
    this.#files = new Files(editor, load);
  }

  /** Merges the git folder at `path` into `merged`, or says why it cannot. Inner repositories must come first. */
  async merge(merged: TreeRef, path: string): Promise<{ tree: TreeRef } | { conflict: string }> {
    const surroundings = this.#surroundings(merged);
    try {
      const folder = await mergeRepository(surroundings, path, await this.#at(path));
      this.#record(surroundings, path);
      return { tree: await this.editor.put(merged, path, folder) };
    } catch (error) {
      return { conflict: `both sides changed this repository, and ${reasonOf(error)}` };
    }
  }

  /** After one side was chosen for `path`, keeps the other's commits in every repository at or under it. */
  async keep(merged: TreeRef, path: string, chosen: Side, inRepository = false): Promise<TreeRef> {
    const { editor } = this;
    const dropped = chosen === "head" ? "operation" : "head";
    const folders = await this.#at(path);
    const { base, [chosen]: own, [dropped]: other } = folders;
    if (other?.type !== "folder" || sameContent(other, base) || sameContent(other, own)) return merged;
    const entries = await editor.entriesOf(other);
    const isRepository = folderFamily(other.name, entries) === REPOSITORY;
    // The git folder of a submodule that the chosen side lacks is unused there, and harms nothing.
    if (!own && inRepository) return editor.put(merged, path, other);
    if (own?.type !== "folder") return merged;
    if (!isRepository) {
      let tree = merged;
      for (const { name, type } of entries) {
        if (type === "folder") tree = await this.keep(tree, joinPath(path, name), chosen, inRepository);
      }
      return tree;
    }
    const surroundings = this.#surroundings(merged);
    let tree = merged;
    try {
      const folder = await keepCommits(surroundings, path, folders, chosen);
      if (folder !== own) tree = await editor.put(merged, path, folder);
      if (surroundings.notes.length > 0) this.#record(surroundings, path);
    } catch (error) {
      const detail = `${OWNERS[dropped]} commits were not kept, because ${reasonOf(error)}`;
      this.notes.push({ path: path || ".", rule: RULE, kept: chosen, detail });
    }
    return this.keep(tree, joinPath(path, "modules"), chosen, true);
  }

  #at(path: string): Promise<Sides<Entry | undefined>> {
    return eachSide(this.trees, (tree) => this.editor.reader.lookup(tree, path));
  }

  #surroundings(merged: TreeRef): Surroundings {
    return { files: this.#files, trees: this.trees, merged, joined: this.#joined, notes: [] };
  }

  #record({ notes }: Surroundings, path: string): void {
    for (const note of notes.length > 0 ? notes : [{ path }]) {
      this.notes.push({ ...note, path: note.path || ".", rule: RULE, kept: "both" });
    }
  }
}

/** A store that is down is no reason: that error goes on, and the merge is tried again. */
function reasonOf(error: unknown): string {
  if (error instanceof Unmergeable) return error.message;
  if (hasCode(error, "content_missing", "content_corrupt", "limit_exceeded")) return (error as Error).message;
  throw error;
}
