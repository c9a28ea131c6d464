import { rmdirSync, unlinkSync } from "node:fs";
import { diskPath, joinPath } from "../format/names.js";
import { borrow, isAbsent, listNames, lstatIfPresent, TO_EDIT } from "./disk.js";
import { Pacer } from "./pacer.js";

/**
 * Removes whatever is at `root`, or at the escaped `path` under it, read-only folders included.
 * A link is removed, not followed. Nothing being there is success.
 */
export function removeTree(root: string, path = ""): Promise<void> {
  return removeAll(root, [path], new Pacer());
}

async function removeAll(root: string, paths: string[], pacer: Pacer): Promise<void> {
  for (const path of paths) {
    if (pacer.due) await pacer.rest();
    const disk = diskPath(root, path);
    const stats = lstatIfPresent(disk);
    try {
      if (stats?.isDirectory()) {
        borrow(disk, stats.mode, TO_EDIT);
        const content = listNames(disk).map((name) => joinPath(path, name));
        await removeAll(root, content, pacer);
        rmdirSync(disk);
      } else if (stats) {
        unlinkSync(disk);
      }
    } catch (error) {
      if (!isAbsent(error)) throw error;
    }
  }
}
