import { MIB } from "../../format/limits.js";
import { joinPath, nameFromBytes, parsePath, splitPath } from "../../format/names.js";
import { type Family, familiesIn, folderFamily, type Listed } from "../families/families.js";
import { type Excludes, exclusionsInRepository, exclusionsOf, IgnoreFiles } from "./exclusions.js";
import type { ParsedIndexes } from "./parsed-indexes.js";
import { Repositories, trackedIn } from "./repositories.js";
import { ifReachable, RuleFiles } from "./rule-files.js";

/** Git, too, passes over a larger ignore file. */
const MAX_IGNORE_FILE_BYTES = 100 * MIB;
/** How the main file of a SQLite or a DuckDB database starts. */
const DATABASE_HEADER = /^(?:SQLite format 3|.{8}DUCK)/s;
const DATABASE_HEADER_BYTES = 16;

export interface ScopeOptions {
  /** Gitignore patterns. They spare repositories and what those track, and split no family. */
  exclude?: string[];
  /** Gitignore patterns that spare nothing, for Handoff's own use. */
  omit?: string[];
  /** Paths that are scanned whole, with the folders leading to them, whatever excludes or omits them. */
  include?: string[];
  /** Also honour `.gitignore` files and `.git/info/exclude`, as `exclude` is. */
  gitignore?: boolean;
  /** Read the index of a repository that lies outside the root, or above it. Only for a user's own folder. */
  beyondRoot?: boolean;
  /** Change nothing on the disk, not even a mode for a moment. What cannot be read throws `unreadable`. */
  untouched?: boolean;
  /** For a process that scans one folder again and again. */
  gitIndexes?: ParsedIndexes;
  /** Told of each work tree whose index was needed and is damaged. */
  onDamagedIndex?: (workTree: string) => void;
}

/**
 * How much of one folder a scan sees. A unit is a git folder or a database's, in which only patterns about `.git`
 * count. A passage is excluded, and entered only on the way to an included or tracked path.
 */
export type View = { kind: "whole" } | Restricted;

interface Restricted {
  kind: "filtered" | "unit" | "passage";
  repositories: Repositories;
  ignoreFiles?: IgnoreFiles;
  /** Whether each file that follows its family, and not the patterns, is kept. */
  companions?: Map<string, boolean>;
  /** The folder is excluded, and seen only because a repository tracks it. */
  isSubmodule?: boolean;
}

const WHOLE: View = { kind: "whole" };
const UNIT: Restricted = { kind: "unit", repositories: new Repositories() };

export type Filter = Pick<PathFilter, "top" | "enter" | "admit">;

/** Whether an entry was admitted by the patterns alone, and not for the sake of an include, an index or a family. */
export function followsPatterns(folder: View, entry: View): boolean {
  if (folder.kind === "whole") return true;
  return !folder.companions && entry.kind !== "whole" && entry.kind !== "passage" && !entry.isSubmodule;
}

/** Decides which entries of a folder belong to a scan. */
export class PathFilter {
  readonly top: View;
  readonly #root: string;
  readonly #options: ScopeOptions;
  readonly #files: RuleFiles;
  readonly #hasRules: boolean;
  readonly #excludes: Excludes;
  readonly #excludesInUnit: Excludes;
  readonly #omits: Excludes;
  readonly #included: Set<string>;
  readonly #leading = new Set<string>();

  constructor(root: string, options: ScopeOptions) {
    const { exclude = [], omit = [], include = [], gitignore = false } = options;
    this.#root = root;
    this.#options = options;
    this.#files = new RuleFiles(root, options);
    this.#hasRules = exclude.length > 0 || gitignore;
    this.#excludes = exclusionsOf(exclude);
    this.#excludesInUnit = exclusionsInRepository(exclude);
    this.#omits = exclusionsOf(omit);
    this.#included = new Set(include.map(parsePath));
    for (const path of this.#included) {
      let folder = "";
      for (const name of splitPath(path).slice(0, -1)) {
        folder = joinPath(folder, name);
        this.#leading.add(folder);
      }
    }
    const seesAll = this.#included.has("") || (!this.#hasRules && omit.length === 0);
    this.top = seesAll ? WHOLE : this.#afresh(new Repositories());
  }

  /** Takes in what a folder's `names` say about it: ignore files, a repository, families. */
  async enter(view: View, folder: string, names: readonly string[]): Promise<View> {
    if (view.kind === "whole" || view.kind === "unit" || !this.#hasRules) return view;
    let { repositories, ignoreFiles } = view;
    if (view.kind === "filtered") {
      if (folderFamily("", this.#typed(folder, names))) return UNIT;
      if (names.includes(".git")) {
        repositories = await this.#withRepository(repositories, folder);
        // A repository answers only to its own ignore files.
        ignoreFiles &&= new IgnoreFiles().with(folder, this.#repositoryExcludes(folder));
      } else if (folder === "" && this.#options.beyondRoot) {
        repositories = await this.#withRepositoryAbove(repositories);
      }
      if (names.includes(".gitignore")) {
        ignoreFiles &&= ignoreFiles.with(folder, this.#ignoreFile(joinPath(folder, ".gitignore")));
      }
    }
    const here = { kind: view.kind, repositories, ignoreFiles };
    return { ...here, companions: this.#companions(here, folder, names) };
  }

  /** The view of an entry, given that of its folder. Undefined if the entry is left out. */
  admit(view: View, path: string, isFolder: boolean): View | undefined {
    if (view.kind === "whole" || this.#included.has(path)) return WHOLE;
    const inner = this.#omits(path, isFolder) ? undefined : this.#byRules(view, path, isFolder);
    if (inner || !isFolder || !this.#leading.has(path)) return inner;
    return { kind: "passage", repositories: view.repositories };
  }

  #byRules(view: Restricted, path: string, isFolder: boolean): View | undefined {
    const { kind, repositories, ignoreFiles } = view;
    const followsFamily = view.companions?.get(path);
    if (followsFamily !== undefined) return followsFamily ? view : undefined;
    if (kind === "unit" || (kind === "filtered" && (path === ".git" || path.endsWith("/.git")))) {
      return this.#excludesInUnit(path, isFolder) ? undefined : UNIT;
    }
    if (kind === "filtered" && !this.#excludes(path, isFolder) && !ignoreFiles?.ignores(path, isFolder)) {
      return isFolder ? { kind, repositories, ignoreFiles: ignoreFiles?.inside(path) } : view;
    }
    const tracking = repositories.track(path, isFolder);
    if (tracking === "submodule") return { ...this.#afresh(repositories), isSubmodule: true };
    return tracking && { kind: "passage", repositories };
  }

  /** The view of a folder to which no ignore file above it applies. */
  #afresh(repositories: Repositories): Restricted {
    return { kind: "filtered", repositories, ignoreFiles: this.#options.gitignore ? new IgnoreFiles() : undefined };
  }

  /** A database's other files are kept or left out with its main file. */
  #companions(view: Restricted, folder: string, names: readonly string[]): Map<string, boolean> | undefined {
    const byName = familiesIn(names.map((name) => ({ name, type: "file" }))).flatMap(({ members }) => members);
    if (byName.length === 0) return undefined;
    const companions = new Map<string, boolean>();
    for (const family of familiesIn(this.#typed(folder, byName))) {
      const kept = this.admit(view, joinPath(folder, family.main), false) !== undefined;
      if (!kept && !this.#isDatabase(folder, family)) continue;
      for (const name of family.members.slice(1)) {
        const path = joinPath(folder, name);
        companions.set(path, kept || view.repositories.track(path, false) !== undefined);
      }
    }
    return companions;
  }

  /** Names are reason enough to keep a file but not to drop one: "travel-journal" need not belong to "travel". */
  #isDatabase(folder: string, { main, members }: Family): boolean {
    if (!members.every((name) => name.startsWith(main))) return false;
    const header = this.#files.start(joinPath(folder, main), DATABASE_HEADER_BYTES);
    return header !== undefined && DATABASE_HEADER.test(header.toString("latin1"));
  }

  /** Each type is looked up only if it is asked for. */
  #typed(folder: string, names: readonly string[]): Listed[] {
    return names.map((name) => new OnDisk(this.#files, folder, name));
  }

  async #withRepository(repositories: Repositories, workTree: string, rootInside?: string): Promise<Repositories> {
    const tracked = await trackedIn(this.#files.ofRepository, workTree, this.#options.gitIndexes?.readerOf(workTree));
    if (tracked === "damaged") this.#options.onDamagedIndex?.(workTree);
    return repositories.with(workTree, tracked, rootInside);
  }

  async #withRepositoryAbove(repositories: Repositories): Promise<Repositories> {
    const names = nameFromBytes(Buffer.from(this.#root)).split("/");
    for (let depth = names.length - 1; depth > 0; depth--) {
      const workTree = names.slice(0, depth).join("/") || "/";
      if (!ifReachable(() => this.#files.stat(joinPath(workTree, ".git")))) continue;
      return this.#withRepository(repositories, workTree, names.slice(depth).join("/"));
    }
    return repositories;
  }

  #repositoryExcludes(folder: string): Buffer | undefined {
    const isFolder = (path: string) => this.#files.stat(joinPath(folder, path))?.isDirectory();
    if (!isFolder(".git") || !isFolder(".git/info")) return undefined;
    return this.#ignoreFile(joinPath(folder, ".git/info/exclude"));
  }

  #ignoreFile(path: string): Buffer | undefined {
    return this.#files.whole(path, MAX_IGNORE_FILE_BYTES);
  }
}

class OnDisk implements Listed {
  constructor(
    private readonly files: RuleFiles,
    private readonly folder: string,
    readonly name: string,
  ) {}

  get type(): string {
    const stats = ifReachable(() => this.files.stat(joinPath(this.folder, this.name)));
    return stats?.isFile() ? "file" : stats?.isDirectory() ? "folder" : "other";
  }
}
