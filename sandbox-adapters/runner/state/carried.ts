import { existsSync, mkdirSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, relative } from "node:path";
import { HandoffError } from "../../../common/errors.js";
import { borrow, giveBack, listNames, lstatIfPresent, TO_EDIT } from "../../../exporters/directory/disk.js";
import { AREAS, type Area, CarriedPaths, carriedFilter } from "../../../exporters/directory/ignore/carried.js";
import { packObjects } from "../../../exporters/directory/pack-objects.js";
import { removeTree } from "../../../exporters/directory/remove.js";
import { applyBatch, stagedPath } from "../../../exporters/directory/restore/apply.js";
import type { Batch } from "../../../exporters/directory/restore/steps.js";
import { type Scan, scanDirectory } from "../../../exporters/directory/scan/scan.js";
import { StatCache } from "../../../exporters/directory/scan/stat-cache.js";
import type { Digest } from "../../../exporters/format/digest.js";
import { diskPath, joinPath } from "../../../exporters/format/names.js";
import { PackBuilder } from "../../../exporters/format/pack.js";
import { EMPTY_TREE } from "../../../exporters/format/tree.js";
import type { Want } from "../../../exporters/format/wants.js";
import type { RunnerConfig } from "../config.js";
import { isInside } from "../isolation/mounts.js";
import type { Calls } from "../protocol.js";
import { decodeNodes, encodeNodes } from "./trees.js";

/** A copy is written here, inside each area so that no rename crosses a mount. Such a name is never drift. */
const STAGED = stagedPath("carried");

type ScanRequest = Calls["scanCarried"]["request"];

export interface ScanTiming {
  /** Runs `work` while nothing else may change the sandbox. */
  atRest<T>(work: () => Promise<T>): Promise<T>;
  isClosing(): boolean;
}

/** Reads and writes a sandbox's carried paths. It shares no cache or record with turns, so that it slows none. */
export class CarriedFiles {
  readonly #config: RunnerConfig;
  readonly #folder: string;

  constructor(config: RunnerConfig) {
    this.#config = config;
    this.#folder = join(config.state, "carried");
  }

  async scan(request: ScanRequest, { atRest, isClosing }: ScanTiming): Promise<Calls["scanCarried"]["reply"]> {
    // A sandbox can be removed during a scan, and nothing here may bring its folders back.
    if (!existsSync(this.#folder)) mkdirSync(this.#folder);
    const caches = { workspace: await this.#cache("workspace"), home: await this.#cache("home") };
    const scan = (area: Area, untouched: boolean): Promise<Pick<Scan, "tree" | "nodes">> => {
      const paths = new CarriedPaths(request.carry, area);
      const root = this.#root(area);
      if (!paths.mayLieIn("") || !statSync(root, { throwIfNoEntry: false }))
        return Promise.resolve({ tree: EMPTY_TREE, nodes: new Map() });
      const filter = carriedFilter(paths, [STAGED, ...(area === "home" ? this.#ownInHome() : request.stored)]);
      const onFolder = (): void => {
        if (isClosing()) throw new HandoffError("runner_failed", "the runner is closing");
      };
      return scanDirectory(root, {
        filter,
        cache: caches[area],
        partial: true,
        untouched,
        onFolder,
        onProgress: onFolder,
      });
    };
    // The hashing is done first, beside any turn. Only the second scan counts, and it finds nearly all in the cache.
    for (const area of AREAS) await scan(area, true).catch(() => {});
    try {
      const found = await atRest(async () => ({
        workspace: await scan("workspace", false),
        home: await scan("home", false),
      }));
      for (const area of AREAS) {
        const file = join(this.#folder, `${area}.nodes`);
        writeFileSync(`${file}.${process.pid}`, encodeNodes(found[area].nodes), { mode: 0o600 });
        renameSync(`${file}.${process.pid}`, file);
      }
      return { workspace: found.workspace.tree, home: found.home.tree };
    } finally {
      for (const area of AREAS) if (existsSync(this.#folder)) await caches[area].save(this.#cacheFile(area));
    }
  }

  nodes(area: Area, digests: Digest[]): Promise<Buffer> {
    const nodes = decodeNodes(readFileSync(join(this.#folder, `${area}.nodes`)));
    const builder = new PackBuilder();
    for (const digest of digests) {
      const bytes = nodes.get(digest);
      if (bytes && !builder.full) builder.add(digest, bytes);
    }
    return builder.finish();
  }

  /** Without `untouched` it needs the lock. */
  objects(area: Area, wants: Want[], untouched: boolean): ReturnType<typeof packObjects> {
    return packObjects(this.#root(area), wants, { untouched });
  }

  /** Needs the lock. */
  async stage(area: Area, batch: Batch): Promise<void> {
    const cache = await this.#cache(area);
    await applyBatch(join(this.#root(area), STAGED), batch, { cache });
    await cache.save(this.#cacheFile(area));
  }

  /** Moves what was staged into place if `keep`, and removes the rest. Needs the lock. */
  async settle(keep: boolean): Promise<void> {
    for (const area of AREAS) {
      const root = this.#root(area);
      const staged = join(root, STAGED);
      const own = area === "home" ? this.#ownInHome() : [];
      for (const name of keep && lstatIfPresent(staged) ? listNames(staged) : []) {
        if (!own.includes(name)) await moveOver(staged, root, name);
      }
      await removeTree(staged);
    }
  }

  #root(area: Area): string {
    const { workspace, state, inheritEnv } = this.#config;
    if (area === "workspace") return workspace;
    return inheritEnv ? homedir() : join(state, "home");
  }

  /** In a container, the workspace and the runner are themselves in the home folder. */
  #ownInHome(): string[] {
    const home = this.#root("home");
    const inside = [this.#config.workspace, this.#config.state].filter((folder) => isInside(folder, home));
    return inside.map((folder) => relative(home, folder).split("/")[0] as string);
  }

  #cacheFile(area: Area): string {
    return join(this.#folder, `${area}.stat-cache`);
  }

  #cache(area: Area): Promise<StatCache> {
    return StatCache.load(this.#cacheFile(area));
  }
}

/** Two folders are united, so that what an image keeps in `~/.cache` stays. Anything else is replaced. */
async function moveOver(staged: string, root: string, path: string): Promise<void> {
  const [from, to] = [diskPath(staged, path), diskPath(root, path)];
  const [moved, there] = [lstatIfPresent(from), lstatIfPresent(to)];
  if (!moved) return;
  // Moving a folder, or anything out of it, needs the right to write it.
  const borrowed = moved.isDirectory() && borrow(from, moved.mode, TO_EDIT);
  if (moved.isDirectory() && there?.isDirectory()) {
    const opened = borrow(to, there.mode, TO_EDIT);
    for (const name of listNames(from)) await moveOver(staged, root, joinPath(path, name));
    if (opened) giveBack(to, there.mode);
    return;
  }
  if (there) await removeTree(root, path);
  renameSync(from, to);
  if (borrowed) giveBack(to, moved.mode);
}
