import { joinPath, splitPath } from "../../format/names.js";
import { type Excludes, exclusionsOf, exclusionsSparingGit } from "./exclusions.js";
import type { Filter, View } from "./path-filter.js";
import { Repositories } from "./repositories.js";

/** The two folders of a sandbox in which paths can be carried. */
export const AREAS = ["workspace", "home"] as const;
export type Area = (typeof AREAS)[number];

/** The gitignore patterns that the setting `carry` has for one area. `~/x` is `/x` in the home folder. */
function patternsOf(carry: string[], area: Area): { carried: string[]; leftOut: string[] } {
  const inArea = (patterns: string[]): string[] =>
    patterns.flatMap((pattern) => {
      const isHome = pattern.startsWith("~/");
      return isHome === (area === "home") ? pattern.slice(Number(isHome)) : [];
    });
  return {
    carried: inArea(carry.filter((pattern) => !pattern.startsWith("!"))),
    leftOut: inArea(carry.filter((pattern) => pattern.startsWith("!")).map((pattern) => pattern.slice(1))),
  };
}

/** The patterns of all that a workspace keeps out of its versions. A released service reports no `carry`. */
export function unversioned({ exclude, carry = [] }: { exclude: string[]; carry?: string[] }): string[] {
  return [...exclude, ...patternsOf(carry, "workspace").carried];
}

/** What the setting `carry` says about the paths of one area. */
export class CarriedPaths {
  /** Whether a path is at or below a carried one. */
  readonly matches: Excludes;
  /** Whether a pattern that starts with `!` keeps it out of the copy. */
  readonly leavesOut: Excludes;
  readonly #patterns: string[];

  constructor(carry: string[], area: Area) {
    const { carried, leftOut } = patternsOf(carry, area);
    this.#patterns = carried;
    this.matches = area === "home" ? exclusionsOf(carried) : exclusionsSparingGit(carried);
    this.leavesOut = exclusionsOf(leftOut);
  }

  has(path: string, isFolder: boolean): boolean {
    return this.matches(path, isFolder) && !this.leavesOut(path, isFolder);
  }

  /** False only if nothing below the folder can match, which spares walking a whole home folder. */
  mayLieIn(folder: string): boolean {
    const names = splitPath(folder);
    return this.#patterns.some((pattern) => {
      const parts = pattern.trimEnd().replace(/\/$/, "").split("/");
      if (parts.length === 1) return true;
      for (const [depth, part] of parts.filter(Boolean).entries()) {
        if (depth === names.length || part === "**") return true;
        if (part !== names[depth] && !/[*?[\\]/.test(part)) return false;
      }
      return false;
    });
  }
}

const CARRIED: View = { kind: "filtered", repositories: new Repositories() };
const PASSAGE: View = { ...CARRIED, kind: "passage" };
/** A carried folder that has a spared path in it. No pattern matches a `.git` there, and yet that is carried too. */
const SHARED: View = { ...PASSAGE };

/** Lets a scan see what is carried, and the folders that lead to it, except the paths in `spared`. */
export function carriedFilter(paths: CarriedPaths, spared: string[]): Filter {
  const skipped = new Set(spared);
  const leading = new Set<string>();
  for (const path of spared) {
    let folder = "";
    for (const name of splitPath(path).slice(0, -1)) {
      folder = joinPath(folder, name);
      leading.add(folder);
    }
  }
  return {
    top: PASSAGE,
    enter: async (view) => view,
    admit(view, path, isFolder) {
      if (skipped.has(path) || paths.leavesOut(path, isFolder)) return undefined;
      // A folder that holds nothing but spared paths is the version's, and stays out as an empty passage does.
      if (view !== PASSAGE || paths.matches(path, isFolder)) return leading.has(path) ? SHARED : CARRIED;
      return isFolder && paths.mayLieIn(path) ? PASSAGE : undefined;
    },
  };
}
