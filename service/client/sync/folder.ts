import { mkdir, readFile, realpath, stat } from "node:fs/promises";
import { basename, dirname, join, relative, resolve } from "node:path";
import { HandoffError, hasCode } from "../../../common/errors.js";
import { type Scan, type ScanOptions, scanDirectory } from "../../../exporters/directory/scan/scan.js";
import { StatCache } from "../../../exporters/directory/scan/stat-cache.js";
import { sha256 } from "../../../exporters/format/digest.js";
import { hasEnded } from "../../api/states.js";
import { homeOf } from "../../app/settings.js";
import { ifFound } from "../errors.js";
import { saveWhole } from "../save.js";
import type { Base, Peer } from "./remote.js";

export interface Progress {
  phase: "scan" | "upload" | "download";
  bytes: number;
  totalBytes: number;
}

/** What a folder and a workspace last had in common. */
export interface Synced {
  /** What the folder was made to hold, or sent. */
  base: Base;
  /** What a push merges from, where that differs: salvage never reached the head, so all of it counts as edits. */
  pushBase?: Base | null;
  /** Topmost paths of `base` that the folder lacked then. One that it held and a push merely left out is not here. */
  absent: string[];
  /** Those of them that it has never held. */
  unseen: string[];
  /** Tells a folder made anew at the same path, whose missing files nobody deleted. */
  identity: string;
}

export interface Memory {
  synced?: Synced;
  /** A push that had not ended. It becomes `synced` if it completes. One without a base names the head that it saw. */
  pushing?: Synced & { base: { operation: string }; head?: number };
  /** Targets of unfinished pulls. What they wrote is no local edit. */
  pulling?: Base[];
}

const MEMORY_FORMAT = 1;
/** The pattern of the files that an interrupted pull leaves. */
export const HALF_WRITTEN = `.handoff-${"[0-9a-f]".repeat(16)}.part`;

/** A local folder, and what is remembered about it elsewhere. */
export class Folder {
  readonly root: string;
  /** Handoff's own home, if it lies inside. */
  readonly homeInside: string | undefined;
  readonly cache: StatCache;
  readonly #records: string;

  private constructor(root: string, home: string, records: string, cache: StatCache) {
    const inside = relative(root, home);
    if (inside === "") throw new HandoffError("invalid_path", `${root} is Handoff's own home; name another folder`);
    this.root = root;
    this.homeInside = inside === ".." || inside.startsWith("../") ? undefined : inside;
    this.cache = cache;
    this.#records = records;
  }

  /** The folder need not exist yet. */
  static async open(path: string, givenHome: string | undefined): Promise<Folder> {
    const root = await realPathOf(path);
    const home = await realPathOf(givenHome || homeOf(process.env));
    const records = join(home, "folders", sha256(root));
    return new Folder(root, home, records, await StatCache.load(join(records, "stat-cache")));
  }

  async exists(): Promise<boolean> {
    const stats = await stat(this.root).catch(whenAbsent);
    if (stats && !stats.isDirectory()) throw new HandoffError("invalid_path", `${this.root} is not a folder`);
    return stats !== undefined;
  }

  async identity(): Promise<string> {
    const { ino, birthtimeMs } = await stat(this.root);
    return `${ino}:${birthtimeMs}`;
  }

  /** The first `exclude` is Handoff's own and spares nothing. The user's patterns go in `rules`. */
  scan(
    { exclude, include }: { exclude: string[]; include?: string[] },
    { onProgress }: { onProgress?: (progress: Progress) => void },
    rules: Pick<ScanOptions, "exclude" | "gitignore" | "onFolder" | "onDamagedIndex"> = {},
  ): Promise<Scan> {
    return scanDirectory(this.root, {
      ...rules,
      cache: this.cache,
      untouched: true,
      beyondRoot: true,
      include,
      omit: this.homeInside ? [...exclude, literalPattern(this.homeInside)] : exclude,
      onProgress: onProgress && (({ bytes, totalBytes }) => onProgress({ phase: "scan", bytes, totalBytes })),
    });
  }

  /** Forgetting is safe: without a base, push and pull refuse to replace anything. */
  async recall(peer: Peer, workspaceId: string): Promise<Memory> {
    const memory = parseMemory(await readFile(this.#memoryFile(workspaceId), "utf8").catch(whenAbsent));
    if (!memory.pushing) return memory;
    const operation = await ifFound(peer.operations.get(memory.pushing.base.operation));
    const { head = operation?.baseVersion, ...synced } = memory.pushing;
    // On a newer head its result has files that the folder never held, and that `unseen` does not list.
    if (operation?.state === "completed" && head === operation.baseVersion) return { synced };
    return operation && !hasEnded(operation) ? memory : { ...memory, pushing: undefined };
  }

  async remember(workspaceId: string, memory: Memory): Promise<void> {
    await mkdir(this.#records, { recursive: true, mode: 0o700 });
    await saveWhole(this.#memoryFile(workspaceId), JSON.stringify({ format: MEMORY_FORMAT, ...memory }));
  }

  baseCopyFile(workspaceId: string): string {
    return join(this.#records, `${sha256(workspaceId)}.base`);
  }

  saveCache(): Promise<void> {
    return this.cache.save(join(this.#records, "stat-cache"));
  }

  // A workspace's id is random, so it names the service too, at whatever address that is reached.
  #memoryFile(workspaceId: string): string {
    return join(this.#records, `${sha256(workspaceId)}.json`);
  }
}

/** The gitignore pattern that matches one path and nothing else. */
export function literalPattern(path: string): string {
  return `/${path.replace(/[\\*?[\] ]/g, "\\$&").replace(/[\r\n]/g, "?")}`;
}

function parseMemory(text: string | undefined): Memory {
  try {
    const { format, ...memory } = JSON.parse(text ?? "{}");
    return format === MEMORY_FORMAT ? memory : {};
  } catch {
    return {};
  }
}

async function realPathOf(path: string): Promise<string> {
  if (path === "") throw new HandoffError("invalid_path", "the folder's name is empty; use . for the current one");
  const real = await realpath(path).catch(whenAbsent);
  return real ?? join(await realPathOf(dirname(resolve(path))), basename(resolve(path)));
}

export function whenAbsent(error: unknown): undefined {
  if (!hasCode(error, "ENOENT", "ENOTDIR")) throw error;
}
