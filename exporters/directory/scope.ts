import { closeSync, fstatSync, readFileSync } from "node:fs";
import { MIB } from "../format/limits.js";
import { diskPath, joinPath, parsePath, splitPath } from "../format/names.js";
import { isAbsent, isDenied, isNotAFile, lstatIfPresent, openToRead, unreadable } from "./disk.js";
import { exclusionsOf, IgnoreFiles } from "./exclusions.js";

/** Git, too, passes over a larger ignore file. */
const MAX_IGNORE_FILE_BYTES = 100 * MIB;

export interface ScopeOptions {
  /** Gitignore patterns. */
  exclude?: string[];
  /** Paths that are scanned whole, with the folders leading to them, whatever excludes them. */
  include?: string[];
  /** Also honour `.gitignore` files and `.git/info/exclude`. */
  gitignore?: boolean;
  /** Change nothing on the disk, not even a mode for a moment. What cannot be read throws `unreadable`. */
  untouched?: boolean;
}

/** How much of one folder a scan sees. A passage is excluded, and entered only on the way to an included path. */
export type View = { kind: "whole" | "passage" } | { kind: "filtered"; ignoreFiles?: IgnoreFiles };

const WHOLE: View = { kind: "whole" };
const PASSAGE: View = { kind: "passage" };
const PATTERNS_ONLY: View = { kind: "filtered" };

/** Decides which entries of a folder belong to a scan. */
export class Scope {
  readonly top: View;
  readonly #root: string;
  readonly #untouched: boolean;
  readonly #excludes: (path: string, isFolder: boolean) => boolean;
  readonly #included: Set<string>;
  readonly #leading = new Set<string>();

  constructor(root: string, { exclude = [], include = [], gitignore = false, untouched = false }: ScopeOptions) {
    this.#root = root;
    this.#untouched = untouched;
    this.#excludes = exclusionsOf(exclude);
    this.#included = new Set(include.map(parsePath));
    for (const path of this.#included) {
      let folder = "";
      for (const name of splitPath(path).slice(0, -1)) {
        folder = joinPath(folder, name);
        this.#leading.add(folder);
      }
    }
    if (this.#included.has("") || (exclude.length === 0 && !gitignore)) this.top = WHOLE;
    else this.top = gitignore ? { kind: "filtered", ignoreFiles: new IgnoreFiles() } : PATTERNS_ONLY;
  }

  /** Takes in the ignore files among a folder's `names`. */
  enter(view: View, folder: string, names: readonly string[]): View {
    if (view.kind !== "filtered" || !view.ignoreFiles) return view;
    let { ignoreFiles } = view;
    // A repository answers only to its own ignore files.
    if (names.includes(".git")) ignoreFiles = new IgnoreFiles().with(folder, this.#repositoryExcludes(folder));
    if (names.includes(".gitignore"))
      ignoreFiles = ignoreFiles.with(folder, this.#read(joinPath(folder, ".gitignore")));
    return { kind: "filtered", ignoreFiles };
  }

  /** The view of an entry, given that of its folder. Undefined if the entry is left out. */
  admit(view: View, path: string, isFolder: boolean): View | undefined {
    if (view.kind === "whole" || this.#included.has(path)) return WHOLE;
    if (view.kind === "filtered" && !this.#excludes(path, isFolder)) {
      const { ignoreFiles } = view;
      if (!ignoreFiles || path === ".git" || path.endsWith("/.git")) return PATTERNS_ONLY;
      if (!ignoreFiles.ignores(path, isFolder)) {
        return isFolder ? { kind: "filtered", ignoreFiles: ignoreFiles.inside(path) } : view;
      }
    }
    return isFolder && this.#leading.has(path) ? PASSAGE : undefined;
  }

  #repositoryExcludes(folder: string): Buffer | undefined {
    const isFolder = (path: string) => lstatIfPresent(diskPath(this.#root, joinPath(folder, path)))?.isDirectory();
    return isFolder(".git") && isFolder(".git/info") ? this.#read(joinPath(folder, ".git/info/exclude")) : undefined;
  }

  #read(path: string): Buffer | undefined {
    let fd: number;
    try {
      fd = openToRead(diskPath(this.#root, path), this.#untouched);
    } catch (error) {
      if (isAbsent(error) || isNotAFile(error)) return undefined;
      throw isDenied(error) ? unreadable(path, error) : error;
    }
    try {
      const stats = fstatSync(fd);
      return stats.isFile() && stats.size <= MAX_IGNORE_FILE_BYTES ? readFileSync(fd) : undefined;
    } finally {
      closeSync(fd);
    }
  }
}
