import { joinPath, splitPath } from "../../format/names.js";
import { type Entry, sameContent, type TreeRef } from "../../format/tree.js";
import { contentOf } from "../../format/tree-diff.js";
import type { TreeReader } from "../../format/tree-reader.js";
import { type Family, familiesIn, folderFamily } from "./families.js";
import { type Contents, sameFileData, sameFolderData } from "./family-data.js";

/** What moves together with a path: its family, or else the path alone. */
export interface Unit {
  /** Stands for it in a conflict or a choice: a family's main file or folder. */
  path: string;
  /** Every member, `path` first. A folder stands for all that it holds. */
  paths: string[];
  /** Absent for a path alone. */
  kind?: string;
  /** Present for a family of files. */
  files?: { folder: string; family: Family };
}

interface Surveyed {
  kind: string | undefined;
  byMember: Map<string, Family>;
}

export function byMember(families: Family[]): Map<string, Family> {
  return new Map(families.flatMap((family) => family.members.map((name) => [name, family] as const)));
}

/** Finds families across several versions of one tree. */
export class FamilyFinder {
  readonly #folders = new Map<string, Promise<Surveyed>>();

  constructor(
    private readonly reader: TreeReader,
    private readonly trees: readonly TreeRef[],
  ) {}

  /** Where families nest, as a submodule's git folder does in `.git`, the outermost counts. */
  async unitOf(path: string): Promise<Unit> {
    let folder = "";
    const names = splitPath(path);
    for (const [depth, name] of names.entries()) {
      const { kind, byMember } = await this.#survey(folder);
      if (kind) return { path: folder, paths: [folder], kind };
      const family = byMember.get(name);
      if (family) {
        const paths = family.members.map((member) => joinPath(folder, member));
        return { path: joinPath(folder, family.main), paths, kind: family.kind, files: { folder, family } };
      }
      folder = names.slice(0, depth + 1).join("/");
    }
    return { path, paths: [path], kind: (await this.#survey(path)).kind };
  }

  #survey(folder: string): Promise<Surveyed> {
    const survey = async (): Promise<Surveyed> => {
      const versions = await Promise.all(this.trees.map((tree) => entriesAt(this.reader, tree, folder)));
      const entries = versions.flat();
      const kind = entries.length > 0 ? folderFamily(splitPath(folder).at(-1) ?? "", entries) : undefined;
      return { kind, byMember: byMember(kind ? [] : familiesIn(entries)) };
    };
    const surveyed = this.#folders.get(folder) ?? survey();
    this.#folders.set(folder, surveyed);
    return surveyed;
  }
}

/** Whether two trees hold a unit alike, apart from what reading it does. */
export async function sameData(contents: Contents, { path, kind, files }: Unit, a: TreeRef, b: TreeRef) {
  const { reader } = contents;
  if (files) {
    const sides = await Promise.all([entriesAt(reader, a, files.folder), entriesAt(reader, b, files.folder)]);
    return sameFileData(contents, files.folder, files.family, sides);
  }
  const sides = await Promise.all([reader.lookup(a, path), reader.lookup(b, path)]);
  return kind ? sameFolderData(contents, path, kind, sides) : sameContent(...sides);
}

async function entriesAt(reader: TreeReader, tree: TreeRef, folder: string): Promise<Entry[]> {
  return reader.entries(contentOf(await reader.lookup(tree, folder)));
}
