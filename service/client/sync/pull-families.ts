import { type Family, familiesIn, folderFamily, REPOSITORY } from "../../../exporters/directory/families/families.js";
import {
  type Contents,
  dataOf,
  sameFileData,
  stagesTheSame,
} from "../../../exporters/directory/families/family-data.js";
import { joinPath, splitPath } from "../../../exporters/format/names.js";
import { type Entry, sameContent } from "../../../exporters/format/tree.js";
import { contentOf } from "../../../exporters/format/tree-diff.js";
import { findEntry } from "../../../exporters/format/tree-reader.js";

/** The entries of one folder on each side of a pull. */
export interface Listings {
  local: Entry[];
  target: Entry[];
  bases: Entry[][];
}

export interface FamilyRules {
  overwrite: boolean;
  /** Whether the folder's lacking this path is somebody's deletion. */
  wasDeleted(path: string): boolean;
  /** Whether a path that only the folder has is none of the workspace's business. */
  isLeftOut(path: string, isFolder: boolean): boolean;
  isCache(path: string, isFolder: boolean): boolean;
}

/** What a pull does with the whole of one family. */
export interface Verdict {
  path: string;
  names: string[];
  /** "take" makes it the target's. The others change nothing: it is alike, has local work, or has work on both sides. */
  action: "take" | "leave" | "keep" | "conflict";
}

interface Findings {
  /** The folder's copy has the target's data. */
  alike: boolean;
  /** It has work that no side has. */
  edited: boolean;
  /** The target's data differs from the last sync's. */
  moved: boolean;
  /** Replacing it loses nothing that matters. */
  expendable: boolean;
}

type Side = Entry | undefined;

/** No commit, branch or staged change depends on these parts of a repository, so each is pulled like any other path. */
const STANDALONE = new Set(["config", "description", "hooks", "info", "lfs", "FETCH_HEAD"]);

/** Decides about the families in one folder, or about the folder as one family. */
export class FamilyJudge {
  constructor(
    private readonly contents: Contents,
    private readonly rules: FamilyRules,
  ) {}

  async verdicts(folder: string, listings: Listings): Promise<Verdict[]> {
    const { local, target, bases } = listings;
    if (local.length === 0) return [];
    const name = splitPath(folder).at(-1) ?? "";
    const synced = [target, ...bases].filter((entries) => entries.length > 0);
    const kind = folderFamily(name, local);
    if (kind && synced.some((entries) => folderFamily(name, entries)))
      return [await this.#folder(folder, kind, listings)];
    const families = familiesIn([local, ...synced].flat());
    const shared = families.filter(({ main }) => synced.some((entries) => findEntry(entries, main)));
    return Promise.all(shared.map((family) => this.#files(folder, family, listings)));
  }

  async #files(folder: string, family: Family, { local, target, bases }: Listings): Promise<Verdict> {
    const { main, members } = family;
    const path = joinPath(folder, main);
    const like = (entries: Entry[], others: Entry[][]): Promise<boolean[]> =>
      Promise.all(others.map((other) => sameFileData(this.contents, folder, family, [entries, other])));
    // An interrupted pull leaves some members of one version beside some of another.
    const isKnown = (name: string): boolean => {
      const own = dataOf(family, local, name);
      if (!own && !this.rules.wasDeleted(joinPath(folder, name))) return true;
      return [target, ...bases].some((entries) => sameContent(own, dataOf(family, entries, name)));
    };
    if (bases.some((base) => identical(members, local, base))) return { path, names: members, action: "take" };
    const [alike = false] = await like(local, [target]);
    const edited = !alike && !members.every(isKnown) && !(await like(local, bases)).includes(true);
    const moved = edited && (await like(target, bases)).includes(false);
    const expendable = this.rules.isCache(path, false) || !members.some((name) => dataOf(family, local, name));
    return { path, names: members, action: this.#action({ alike, edited, moved, expendable }) };
  }

  async #folder(folder: string, kind: string, { local, target, bases }: Listings): Promise<Verdict> {
    const names = namesIn([local, target, ...bases]).filter((name) => kind !== REPOSITORY || !STANDALONE.has(name));
    const path = folder || ".";
    if (bases.some((base) => identical(names, local, base))) return { path, names, action: "take" };
    const differs = (entries: Entry[], others: Entry[][], counts: Counts): Promise<boolean> =>
      this.#anyNew(folder, names, entries, others, { kind, counts });
    const { wasDeleted, isLeftOut, isCache } = this.rules;
    const isExtra = (at: string, entry: Entry, others: Side[]): boolean =>
      !others.some(Boolean) && isLeftOut(at, entry.type === "folder");
    const alike = !(await differs(local, [target], (at, entry, others) => !entry || !isExtra(at, entry, others)));
    const isWork: Counts = (at, entry, others) => (entry ? !isExtra(at, entry, others) : wasDeleted(at));
    const edited = !alike && (await differs(local, [target, ...bases], isWork));
    const moved =
      edited && (await Promise.all(bases.map((base) => differs(target, [base], () => true)))).includes(true);
    const expendable = kind !== REPOSITORY && isCache(folder, true);
    return { path, names, action: this.#action({ alike, edited, moved, expendable }) };
  }

  #action({ alike, edited, moved, expendable }: Findings): Verdict["action"] {
    if (this.rules.overwrite) return "take";
    if (!edited) return alike ? "leave" : "take";
    if (!moved) return "keep";
    return expendable ? "take" : "conflict";
  }

  /** Whether, at or below these names, `entries` has a file or lacks one in a way that none of the `others` does. */
  async #anyNew(
    folder: string,
    names: string[],
    entries: Entry[],
    others: Entry[][],
    how: { kind: string; counts: Counts },
  ): Promise<boolean> {
    const { reader } = this.contents;
    const isNew = async (name: string): Promise<boolean> => {
      const path = joinPath(folder, name);
      const entry = findEntry(entries, name);
      const versions = others.map((other) => findEntry(other, name));
      if (versions.some((version) => sameContent(version, entry)) || !how.counts(path, entry, versions)) return false;
      if (entry ? entry.type === "folder" : versions.every((version) => version?.type === "folder")) {
        const [own = [], ...theirs] = await Promise.all(
          [entry, ...versions].map((side) => reader.entries(contentOf(side))),
        );
        return this.#anyNew(path, namesIn([own, ...theirs]), own, theirs, how);
      }
      if (how.kind !== REPOSITORY) return true;
      for (const version of versions) if (await stagesTheSame(this.contents, path, [entry, version])) return false;
      return true;
    };
    return (await Promise.all(names.map(isNew))).includes(true);
  }
}

/** Whether a difference at this path matters. */
type Counts = (path: string, entry: Side, others: Side[]) => boolean;

function namesIn(listings: Entry[][]): string[] {
  return [...new Set(listings.flat().map(({ name }) => name))];
}

function identical(names: string[], a: Entry[], b: Entry[]): boolean {
  return names.every((name) => sameContent(findEntry(a, name), findEntry(b, name)));
}
