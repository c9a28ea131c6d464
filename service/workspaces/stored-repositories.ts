import { buffer } from "node:stream/consumers";
import { hasCode } from "../../common/errors.js";
import type { ContentReader } from "../../exporters/content.js";
import { familiesIn } from "../../exporters/directory/families/families.js";
import { leavesRoot, type ReadFile, Repositories, trackedIn } from "../../exporters/directory/ignore/repositories.js";
import { joinPath, splitPath } from "../../exporters/format/names.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import { contentOf } from "../../exporters/format/tree-diff.js";
import type { Located } from "../../exporters/format/tree-reader.js";

/** A scope travels with each call and is kept with each operation, so it stays short. */
const PATHS_FOR_A_FOLDER = 1000;

/** What the repositories in a stored tree track, read from their indexes without running git. */
export class StoredRepositories {
  readonly #byFolder = new Map<string, Promise<Repositories>>();

  constructor(
    private readonly reader: ContentReader,
    private readonly tree: TreeRef,
  ) {}

  /**
   * Paths that cover all that a folder holds, if git accounts for all of it. One tracked `logs/.gitkeep` then does not
   * bring in the rest of `logs`. They are the files themselves or, where those are too many, folders above them.
   * With `regardless`, everything counts as tracked.
   */
  async trackedContent(folder: string, regardless = false): Promise<string[] | undefined> {
    const top = await this.reader.lookup(this.tree, folder);
    if (!top || !(regardless || (await this.#around(parentOf(folder))).track(folder, true))) return undefined;
    const leaves: string[] = [];
    let cover = [folder];
    for (let level: Located[] = [{ path: folder, entry: top }]; level.length > 0; ) {
      const below = await Promise.all(level.map((located) => this.#entriesIfTracked(located, regardless)));
      if (below.includes(undefined)) return undefined;
      level = [];
      for (const located of below.flatMap((entries) => entries ?? [])) {
        if (contentOf(located.entry).count > 0 && located.entry.name !== ".git") level.push(located);
        else leaves.push(located.path);
      }
      if (leaves.length + level.length <= PATHS_FOR_A_FOLDER) cover = [...leaves, ...level.map(({ path }) => path)];
    }
    return cover.length > 0 ? cover : undefined;
  }

  async #entriesIfTracked({ path: folder, entry }: Located, regardless: boolean): Promise<Located[] | undefined> {
    const [entries, repositories] = await Promise.all([this.reader.entries(contentOf(entry)), this.#around(folder)]);
    const companions = new Set(familiesIn(entries).flatMap(({ members }) => members.slice(1)));
    const located = entries.map((entry) => ({ path: joinPath(folder, entry.name), entry }));
    const isTracked = ({ path, entry: { name, type } }: Located): boolean =>
      name === ".git" || companions.has(name) || repositories.track(path, type === "folder") !== undefined;
    return regardless || located.every(isTracked) ? located : undefined;
  }

  /** The repositories at and above a folder. */
  #around(folder: string): Promise<Repositories> {
    const find = async (): Promise<Repositories> => {
      const above = folder === "" ? new Repositories() : await this.#around(parentOf(folder));
      const isWorkTree = await this.reader.lookup(this.tree, joinPath(folder, ".git"));
      return isWorkTree ? above.with(folder, await trackedIn(this.#read, folder)) : above;
    };
    const repositories = this.#byFolder.get(folder) ?? find();
    this.#byFolder.set(folder, repositories);
    return repositories;
  }

  readonly #read: ReadFile = async (path, maxBytes) => {
    try {
      const entry = leavesRoot(path) ? undefined : await this.reader.lookup(this.tree, path);
      return entry?.type === "file" && entry.size <= maxBytes ? await buffer(this.reader.readFile(entry)) : undefined;
    } catch (error) {
      // Without the index the whole folder is scanned, which loses nothing.
      if (hasCode(error, "content_missing", "content_corrupt")) return undefined;
      throw error;
    }
  };
}

function parentOf(path: string): string {
  return splitPath(path).slice(0, -1).join("/");
}
