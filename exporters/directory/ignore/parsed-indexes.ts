import { LRUCache } from "lru-cache";
import { MIB } from "../../format/limits.js";
import { readIndex, type Tracked } from "./git-index.js";

/** Enough for some 150,000 tracked files. What is parsed from them takes as much again. */
const REMEMBERED_BYTES = 16 * MIB;

/** Spares each scan of a folder the parsing of git indexes whose bytes are as they were. */
export class ParsedIndexes {
  readonly #byWorkTree = new LRUCache<string, { bytes: Buffer; tracked: Tracked }>({ maxSize: REMEMBERED_BYTES });

  /** Stands in for `readIndex` in one work tree. */
  readerOf(workTree: string): typeof readIndex {
    return async (bytes, readBeside) => {
      const known = this.#byWorkTree.get(workTree);
      if (known?.bytes.equals(bytes)) return known.tracked;
      // A split index also depends on a second file.
      let isSplit = false;
      const tracked = await readIndex(bytes, (name) => {
        isSplit = true;
        return readBeside(name);
      });
      if (tracked && !isSplit) this.#byWorkTree.set(workTree, { bytes, tracked }, { size: bytes.length });
      return tracked;
    };
  }
}
