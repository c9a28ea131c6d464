import { randomBytes } from "node:crypto";
import { closeSync, constants, lstatSync, mkdirSync, openSync } from "node:fs";
import { HandoffError, hasCode } from "../../../common/errors.js";
import { removeTree } from "../../../exporters/directory/remove.js";
import { nameFromBytes, nameToBytes, splitPath } from "../../../exporters/format/names.js";
import { HAS_PROC } from "../system/processes.js";

/** Linux's flag for opening a folder only to name it, which needs no right to read it. */
const O_PATH = 0o10000000;

/** A name in a folder that was reached without following a link. */
export interface Place {
  /** In the workspace, for messages. */
  path: string;
  /** For `node:fs`. */
  at: Buffer;
  folder: Buffer;
}

export function inFolder(folder: Buffer, name: Buffer): Buffer {
  return Buffer.concat([folder, Buffer.from("/"), name]);
}

/** Removes whatever is there, following no link. */
export function removeAt(at: Buffer): Promise<void> {
  const slash = at.lastIndexOf("/");
  return removeTree(at.toString("utf8", 0, slash), nameFromBytes(at.subarray(slash + 1)));
}

export function hiddenName(): string {
  return `.handoff-${randomBytes(8).toString("hex")}`;
}

/** An unused name in the same folder, so that renaming between the two never crosses a disk. */
export function beside({ folder }: Place): Buffer {
  return inFolder(folder, Buffer.from(hiddenName()));
}

/**
 * Resolves workspace paths one folder at a time. On Linux each folder is held open and named through its
 * descriptor, so that swapping it for a link afterwards redirects nothing.
 */
export class Places {
  readonly #workspace: Buffer;
  readonly #descriptors: number[] = [];

  constructor(workspace: string) {
    this.#workspace = Buffer.from(workspace);
  }

  /** Nothing if a parent is missing. Throws `invalid_path` if one is not a folder. */
  find(path: string): Place | undefined {
    try {
      return this.#resolve(path, false);
    } catch (error) {
      if (hasCode(error, "ENOENT")) return undefined;
      throw error;
    }
  }

  /** Makes missing parents. */
  make(path: string): Place {
    return this.#resolve(path, true);
  }

  close(): void {
    for (const descriptor of this.#descriptors.splice(0)) closeSync(descriptor);
  }

  #resolve(path: string, create: boolean): Place {
    const names = splitPath(path);
    const last = names.pop();
    if (last === undefined) throw new HandoffError("invalid_path", "name a path in the workspace, not the whole of it");
    let folder = this.#workspace;
    for (const [depth, name] of names.entries()) {
      const next = inFolder(folder, nameToBytes(name));
      if (create) makeFolder(next);
      const entered = this.#enter(next);
      if (!entered) {
        const parent = JSON.stringify(names.slice(0, depth + 1).join("/"));
        throw new HandoffError("invalid_path", `${parent} is not a folder, and links are never followed`);
      }
      folder = entered;
    }
    return { path, folder, at: inFolder(folder, nameToBytes(last)) };
  }

  #enter(folder: Buffer): Buffer | undefined {
    if (!HAS_PROC) return lstatSync(folder).isDirectory() ? folder : undefined;
    try {
      const descriptor = openSync(folder, O_PATH | constants.O_DIRECTORY | constants.O_NOFOLLOW);
      this.#descriptors.push(descriptor);
      return Buffer.from(`/proc/self/fd/${descriptor}`);
    } catch (error) {
      if (hasCode(error, "ENOTDIR", "ELOOP")) return undefined;
      throw error;
    }
  }
}

function makeFolder(folder: Buffer): void {
  try {
    mkdirSync(folder);
  } catch (error) {
    if (!hasCode(error, "EEXIST")) throw error;
  }
}
