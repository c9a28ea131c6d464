import { posix } from "node:path";
import { joinPath, nameFromBytes, splitPath } from "../../format/names.js";
import { MAX_INDEX_BYTES, readIndex, type Tracked, type Tracking } from "./git-index.js";

/**
 * Reads a file of a folder or of a stored tree. The path may be absolute or start with "..". Undefined if there is no
 * such file within reach, or it is larger than `maxBytes`.
 */
export type ReadFile = (path: string, maxBytes: number) => Promise<Buffer | undefined>;

const MAX_POINTER_BYTES = 8192;
/** Enough for any layout that people use, and few enough that a hostile pointer costs little. */
const MAX_GIT_FOLDER_DEPTH = 32;

export function leavesRoot(path: string): boolean {
  return path.startsWith("/") || path === ".." || path.startsWith("../");
}

/** Where a path that git wrote in `folder` leads. */
export function resolveFrom(folder: string, written: string): string {
  const path = posix.join(written.startsWith("/") ? "" : folder, written).replace(/(?<=.)\/$/s, "");
  return path === "." ? "" : path;
}

/** Where the `.git` file of a linked worktree or a submodule leads. Undefined if `.git` is no such file. */
export async function pointerOf(read: ReadFile, workTree: string): Promise<string | undefined> {
  const bytes = await read(joinPath(workTree, ".git"), MAX_POINTER_BYTES);
  const written = bytes && /^gitdir: ([^\0\r\n]+)/.exec(nameFromBytes(bytes))?.[1];
  return written === undefined ? undefined : resolveFrom(workTree, written);
}

/** What the repository at `workTree` tracks. Undefined if it has no index. */
export async function trackedIn(
  read: ReadFile,
  workTree: string,
  parse: typeof readIndex = readIndex,
): Promise<Tracked | "damaged" | undefined> {
  const gitFolder = (await pointerOf(read, workTree)) ?? joinPath(workTree, ".git");
  for (const folder of [gitFolder, ...afterMove(gitFolder)]) {
    const readBeside = (name: string) => read(joinPath(folder, name), MAX_INDEX_BYTES);
    const bytes = await readBeside("index");
    if (bytes) return (await parse(bytes, readBeside)) ?? "damaged";
  }
  return undefined;
}

/** Git records a linked worktree by absolute path, and the root has another path in each place that holds it. */
function afterMove(gitFolder: string): string[] {
  if (!gitFolder.startsWith("/") || !/\/(worktrees|modules)\//.test(gitFolder)) return [];
  const names = splitPath(gitFolder.slice(1)).slice(-MAX_GIT_FOLDER_DEPTH);
  return names.slice(0, -1).map((_, start) => names.slice(start).join("/"));
}

interface WorkTree {
  tracked: Tracked;
  /** Turns a path from the root into one from this work tree. */
  relative(path: string): string;
}

/** The repositories whose work trees hold one folder. */
export class Repositories {
  readonly #workTrees: readonly WorkTree[];

  constructor(workTrees: readonly WorkTree[] = []) {
    this.#workTrees = workTrees;
  }

  /** Adds the repository at `workTree`. For one above the root, `rootInside` is the root's path in it. */
  with(workTree: string, tracked: Tracked | "damaged" | undefined, rootInside?: string): Repositories {
    if (!tracked || tracked === "damaged") return this;
    const relative = (path: string): string =>
      rootInside ? joinPath(rootInside, path) : path.slice(workTree === "" ? 0 : workTree.length + 1);
    return new Repositories([{ tracked, relative }, ...this.#workTrees]);
  }

  track(path: string, isFolder: boolean): Tracking | undefined {
    for (const { tracked, relative } of this.#workTrees) {
      const tracking = tracked.of(relative(path), isFolder);
      if (tracking) return tracking;
    }
    return undefined;
  }
}
