import { mkdirSync, type Stats, statSync } from "node:fs";
import { HandoffError } from "../../common/errors.js";
import { diskPath, joinPath, splitPath } from "../format/names.js";
import { borrow, giveBack, lstatIfPresent } from "./disk.js";

interface Checked {
  path: string;
  /** The mode to put back, if bits were borrowed. */
  owed?: number;
  children: Map<string, Checked>;
}

export function parentOf(path: string): string {
  return path.slice(0, Math.max(0, path.lastIndexOf("/")));
}

export function baseName(path: string): string {
  return path.slice(path.lastIndexOf("/") + 1);
}

/** Checks, once each, that the folders leading to a path are real ones and let us in. `close` undoes the letting in. */
export class Parents {
  readonly #root: string;
  readonly #bits: number;
  #top?: Checked;
  #latest?: Checked;

  /** `bits` are the owner bits to borrow where they are lacking; 0 changes nothing. */
  constructor(root: string, bits: number) {
    this.#root = root;
    this.#bits = bits;
  }

  /** Whether every name before the last in `path` is a folder, and not a link to one. */
  reach(path: string): boolean {
    return this.#open(parentOf(path), false) !== undefined;
  }

  /** Makes the missing folders that lead to `path`. Throws `invalid_path` if something else is in the way. */
  make(path: string): void {
    if (this.#open(parentOf(path), true)) return;
    const message = `${JSON.stringify(path)} lies behind a link or a file, which is never written through; move it away`;
    throw new HandoffError("invalid_path", message, { details: { path } });
  }

  /** Call before removing, replacing or changing the mode of something that may be a folder. */
  forget(path: string): void {
    const siblings = this.#open(parentOf(path), false)?.children;
    const checked = siblings?.get(baseName(path));
    if (checked) this.#repay(checked);
    siblings?.delete(baseName(path));
  }

  close(): void {
    if (this.#top) this.#repay(this.#top);
    this.#top = undefined;
    this.#latest = undefined;
  }

  #open(folder: string, create: boolean): Checked | undefined {
    if (this.#latest?.path === folder) return this.#latest;
    this.#latest = undefined;
    this.#top ??= this.#check("", statSync(this.#root, { throwIfNoEntry: false }));
    let current = this.#top;
    for (const name of splitPath(folder)) {
      if (!current) return undefined;
      let next = current.children.get(name);
      if (!next) {
        const path = joinPath(current.path, name);
        const disk = diskPath(this.#root, path);
        if (create && !lstatIfPresent(disk)) mkdirSync(disk);
        next = this.#check(path, lstatIfPresent(disk));
        if (next) current.children.set(name, next);
      }
      current = next;
    }
    this.#latest = current;
    return current;
  }

  #check(path: string, stats: Stats | undefined): Checked | undefined {
    if (!stats?.isDirectory()) return undefined;
    const borrowed = borrow(diskPath(this.#root, path), stats.mode, this.#bits);
    return { path, owed: borrowed ? stats.mode : undefined, children: new Map() };
  }

  #repay({ path, owed, children }: Checked): void {
    for (const child of children.values()) this.#repay(child);
    if (owed !== undefined) giveBack(diskPath(this.#root, path), owed);
  }
}
