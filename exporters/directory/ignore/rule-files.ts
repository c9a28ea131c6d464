import { closeSync, fstatSync, readlinkSync, type Stats } from "node:fs";
import { hasCode } from "../../../common/errors.js";
import { diskPath, joinPath, nameFromBytes, splitPath } from "../../format/names.js";
import {
  type DiskPath,
  isAbsent,
  isDenied,
  isNotAFile,
  lstatIfPresent,
  openToRead,
  readInto,
  unreadable,
} from "../disk.js";
import { leavesRoot, type ReadFile } from "./repositories.js";

/** Reads the files that decide what a scan sees: ignore files, git's indexes, and the start of a database. */
export class RuleFiles {
  readonly #root: string;
  readonly #untouched: boolean;
  readonly #beyondRoot: boolean;

  constructor(root: string, { untouched = false, beyondRoot = false }) {
    this.#root = root;
    this.#untouched = untouched;
    this.#beyondRoot = beyondRoot;
  }

  stat(path: string): Stats | undefined {
    return lstatIfPresent(this.#disk(path));
  }

  linkTarget(path: string): string | undefined {
    return this.stat(path)?.isSymbolicLink() ? nameFromBytes(readlinkSync(this.#disk(path), "buffer")) : undefined;
  }

  /** Undefined unless it is a file of at most `maxBytes`. Throws `unreadable`. */
  whole(path: string, maxBytes: number): Buffer | undefined {
    return this.#read(path, (size) => (size <= maxBytes ? size : undefined));
  }

  /** Undefined unless it is a file that can be read. */
  start(path: string, length: number): Buffer | undefined {
    return ifReachable(() => this.#read(path, () => length));
  }

  /** For paths that a repository names, which can be anything. */
  readonly ofRepository: ReadFile = async (path, maxBytes) =>
    ifReachable(() => (this.#beyondRoot || this.#staysInside(path) ? this.whole(path, maxBytes) : undefined));

  #staysInside(path: string): boolean {
    if (leavesRoot(path)) return false;
    let folder = "";
    for (const name of splitPath(path).slice(0, -1)) {
      folder = joinPath(folder, name);
      if (!this.stat(folder)?.isDirectory()) return false;
    }
    return true;
  }

  #disk(path: string): DiskPath {
    return path.startsWith("/") ? diskPath("", path.slice(1)) : diskPath(this.#root, path);
  }

  #read(path: string, lengthFor: (size: number) => number | undefined): Buffer | undefined {
    let fd: number;
    try {
      fd = openToRead(this.#disk(path), this.#untouched);
    } catch (error) {
      if (isAbsent(error) || isNotAFile(error)) return undefined;
      throw isDenied(error) ? unreadable(path, error) : error;
    }
    try {
      const stats = fstatSync(fd);
      const length = stats.isFile() ? lengthFor(stats.size) : undefined;
      return length === undefined ? undefined : readInto(Buffer.allocUnsafe(length), fd, 0);
    } finally {
      closeSync(fd);
    }
  }
}

export function ifReachable<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (isDenied(error) || hasCode(error, "unreadable", "ENAMETOOLONG", "ELOOP")) return undefined;
    throw error;
  }
}
