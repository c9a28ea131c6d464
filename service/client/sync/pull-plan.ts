import type { Contents } from "../../../exporters/directory/families/family-data.js";
import { unversioned } from "../../../exporters/directory/ignore/carried.js";
import {
  exclusionsInRepository,
  exclusionsOf,
  exclusionsSparingGit,
} from "../../../exporters/directory/ignore/exclusions.js";
import { isWithin } from "../../../exporters/format/names.js";
import { type Entry, type FolderEntry, sameContent, type TreeRef } from "../../../exporters/format/tree.js";
import { type Change, contentOf } from "../../../exporters/format/tree-diff.js";
import { childPath, findEntry, rootEntry, type TreeReader } from "../../../exporters/format/tree-reader.js";
import { HALF_WRITTEN } from "./folder.js";
import { FamilyJudge, type Listings, type Verdict } from "./pull-families.js";

export interface PullSides {
  local: TreeRef;
  target: TreeRef;
  /** The last sync, then the targets of unfinished pulls. A local entry that matches any of them is no edit. */
  bases: TreeRef[];
  /** Paths of the last sync that the folder did not hold. */
  absent: ReadonlySet<string>;
  /** Paths that exist locally but were not scanned. */
  unscanned: string[];
  overwrite: boolean;
  /** Whether a missing file was deleted on purpose. */
  keepDeletions: boolean;
  /** The workspace's patterns. A local change to a cache is not work, and neither is what a push would leave out. */
  settings: { cache: string[]; exclude: string[]; carry?: string[] };
}

export interface PullPlan {
  /** By depth, so a folder precedes its content, with removals first. */
  changes: Change[][];
  /** Local work that the pull would destroy. */
  conflicts: string[];
  /** Local edits and deletions of paths that the target did not change. */
  kept: string[];
  /** Paths that would be one where case or Unicode form is ignored. */
  collisions: string[][];
}

type Side = Entry | undefined;

const isHalfWritten = exclusionsOf([HALF_WRITTEN]);

/** The three-way comparison. It only reads; nothing on the disk changes. */
export async function planPull(contents: Contents, sides: PullSides): Promise<PullPlan> {
  const planner = new Planner(contents, sides);
  const inside = await planner.children(
    "",
    rootEntry(sides.local),
    rootEntry(sides.target),
    sides.bases.map(rootEntry),
  );
  const changes: Change[][] = [];
  for (const change of inside.sort((a, b) => Number(Boolean(a.after)) - Number(Boolean(b.after)))) {
    const depth = change.path.split("/").length - 1;
    changes[depth] ??= [];
    changes[depth].push(change);
  }
  return {
    changes,
    conflicts: [...planner.conflicts].sort(),
    kept: planner.kept.sort(),
    collisions: planner.collisions,
  };
}

class Planner {
  readonly conflicts = new Set<string>();
  readonly kept: string[] = [];
  readonly collisions: string[][] = [];
  readonly #reader: TreeReader;
  readonly #sides: PullSides;
  readonly #resuming: boolean;
  readonly #isCache: (path: string, isFolder: boolean) => boolean;
  readonly #isExcluded: (path: string, isFolder: boolean) => boolean;
  readonly #judge: FamilyJudge;
  /** Folders in a family that becomes the target's, whatever the folder has there. */
  readonly #taken = new Set<string>();

  constructor(contents: Contents, sides: PullSides) {
    this.#reader = contents.reader;
    this.#sides = sides;
    this.#resuming = sides.bases.length > 1;
    this.#isCache = exclusionsSparingGit(sides.settings.cache);
    this.#isExcluded = exclusionsInRepository(unversioned(sides.settings));
    this.#judge = new FamilyJudge(contents, {
      overwrite: sides.overwrite,
      wasDeleted: (path) => sides.keepDeletions && !sides.absent.has(path),
      isLeftOut: (path, isFolder) => this.#isExcluded(path, isFolder) || (this.#resuming && isHalfWritten(path, false)),
      isCache: this.#isCache,
    });
  }

  /** Siblings are visited together, so each level costs one round of loading. */
  async children(folder: string, local: Side, target: Side, bases: Side[]): Promise<Change[]> {
    const [here = [], there = [], ...before] = await Promise.all(
      [local, target, ...bases].map((side) => this.#reader.entries(contentOf(side))),
    );
    const names = [...new Set([...there, ...here].map(({ name }) => name))];
    const { absent } = this.#sides;
    if (absent.size > 0) before[0] = (before[0] ?? []).filter(({ name }) => !absent.has(childPath(folder, name)));
    const actionOf = await this.#judgeFamilies(folder, { local: here, target: there, bases: before });
    const changes = await Promise.all(
      names.map((name) => {
        const path = childPath(folder, name);
        const [own, wanted] = [findEntry(here, name), findEntry(there, name)];
        const known = before.map((entries) => findEntry(entries, name));
        const action = actionOf(name);
        if (action === undefined) return this.#visit(path, own, wanted, known);
        return action === "take" ? this.#take(path, own, wanted, known) : [];
      }),
    );
    const staying = names.filter((name, at) => !isRemoval(changes[at]?.[0]) || findEntry(there, name));
    for (const group of foldedAlike(staying)) {
      if (group.some((name) => findEntry(there, name))) this.collisions.push(group.map((n) => childPath(folder, n)));
    }
    return changes.flat();
  }

  /** Says what becomes of each name that is in a family. */
  async #judgeFamilies(folder: string, listings: Listings): Promise<(name: string) => Verdict["action"] | undefined> {
    if (this.#taken.has(folder)) return () => "take";
    const actions = new Map<string, Verdict["action"]>();
    for (const { path, names, action } of await this.#judge.verdicts(folder, listings)) {
      if (action === "conflict") this.#conflict(path);
      if (action === "keep") this.kept.push(path);
      for (const name of names) actions.set(name, action);
    }
    return (name) => actions.get(name);
  }

  /** Makes a member of a family the target's. One that only the folder has goes, or it would spoil the rest. */
  #take(path: string, local: Side, target: Side, bases: Side[]): Change[] | Promise<Change[]> {
    if (local?.type === "folder") this.#taken.add(path);
    if (local?.type === "folder" && target?.type === "folder") return this.#merge(path, local, target, bases);
    if (sameContent(local, target)) return [];
    if (target) return this.#write(path, local, target);
    if (!bases.some(Boolean) && this.#isExcluded(path, local?.type === "folder")) return [];
    return [{ path, before: local }];
  }

  /** The changes at and below one path, its own first. */
  #visit(path: string, local: Side, target: Side, bases: Side[]): Change[] | Promise<Change[]> {
    const { overwrite, keepDeletions, unscanned } = this.#sides;
    if (local?.type === "folder" && target?.type === "folder") return this.#merge(path, local, target, bases);
    if (sameContent(local, target)) return [];
    if (!target && this.#resuming && isHalfWritten(path, false)) return [{ path, before: local }];
    if (!target) return local && bases.some(Boolean) ? this.#remove(path, local, bases) : [];
    if (!overwrite && (local || keepDeletions) && bases.every((base) => sameContent(base, target))) {
      this.kept.push(path);
      return [];
    }
    if (!local && !overwrite && unscanned.includes(path)) return this.#conflict(path);
    return local ? this.#replace(path, local, target, bases) : this.#write(path, undefined, target);
  }

  async #merge(path: string, local: FolderEntry, target: FolderEntry, bases: Side[]): Promise<Change[]> {
    // An unfinished pull may have written everything but a folder's time.
    const timesDiffer = this.#resuming && (local.node !== target.node || local.mtime !== target.mtime);
    if (sameContent(local, target) && !timesDiffer) return [];
    const inside = await this.children(path, local, target, bases);
    const modeIsOurs = bases.every((base) => base?.type === "folder" && base.mode === target.mode);
    const mode = modeIsOurs && !this.#sides.overwrite && !this.#resuming ? local.mode : target.mode;
    if (inside.length === 0 && mode === local.mode && !timesDiffer) return [];
    return [{ path, before: local, after: { ...target, mode } }, ...inside];
  }

  /** Removes what was synced. A folder stays for as long as it holds anything else. */
  async #remove(path: string, local: Entry, bases: Side[]): Promise<Change[]> {
    const whole = [{ path, before: local }];
    const known = bases.some((base) => sameContent(base, local));
    if (local.type !== "folder") {
      return known || this.#sides.overwrite || this.#isCache(path, false) ? whole : this.#conflict(path);
    }
    if (!bases.some((base) => base?.type === "folder")) return [];
    const shelters = this.#sides.unscanned.some((hidden) => isWithin(hidden, path));
    if (known && !shelters) return whole;
    const inside = await this.children(path, local, undefined, bases);
    const removed = inside.filter((change) => isRemoval(change) && !change.path.includes("/", path.length + 1));
    if (!shelters && removed.length === (await this.#reader.entries(local)).length) return whole;
    return inside.length > 0 ? [{ path, before: local, after: local }, ...inside] : [];
  }

  async #replace(path: string, local: Entry, target: Entry, bases: Side[]): Promise<Change[]> {
    const free = this.#sides.overwrite || isRemoval((await this.#remove(path, local, bases))[0]);
    if (free) return this.#write(path, local, target);
    return local.type === "folder" ? this.#conflict(path) : [];
  }

  #write(path: string, before: Side, after: Entry): Change[] | Promise<Change[]> {
    const own = { path, before, after };
    if (after.type !== "folder") return [own];
    return this.children(path, undefined, after, [undefined]).then((inside) => [own, ...inside]);
  }

  #conflict(path: string): Change[] {
    this.conflicts.add(path);
    return [];
  }
}

function isRemoval(change: Change | undefined): boolean {
  return change !== undefined && change.after === undefined;
}

/** What is left of a name where case and Unicode form are ignored. */
export function folded(name: string): string {
  return name.normalize().toLowerCase();
}

function foldedAlike(names: string[]): string[][] {
  const groups = new Map<string, string[]>();
  for (const name of names) {
    const key = folded(name);
    const group = groups.get(key);
    if (group) group.push(name);
    else groups.set(key, [name]);
  }
  return [...groups.values()].filter((group) => group.length > 1);
}
