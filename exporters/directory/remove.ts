import { randomUUID } from "node:crypto";
import { renameSync, rmdirSync, unlinkSync } from "node:fs";
import { hasCode } from "../../common/errors.js";
import { byteLength, diskPath, joinPath } from "../format/names.js";
import { borrow, isAbsent, listNames, lstatIfPresent, TO_EDIT } from "./disk.js";
import { Pacer } from "./pacer.js";

/**
 * Removes whatever is at `root`, or at the escaped path `top` under it, however deep or read-only.
 * A link is removed, not followed. Nothing being there is success.
 */
export async function removeTree(root: string, top = ""): Promise<void> {
  const pacer = new Pacer();
  const pending: { path: string; emptied?: boolean }[] = [{ path: top }];
  const hoisted: typeof pending = [];
  for (let next = pending.pop(); next; next = pending.pop()) {
    if (pacer.due) await pacer.rest();
    const { path, emptied } = next;
    if (path === top && hoisted.length > 0) {
      pending.push(next, hoisted.pop() as typeof next);
      continue;
    }
    const disk = diskPath(root, path);
    try {
      if (emptied) {
        rmdirSync(disk);
        continue;
      }
      const stats = lstatIfPresent(disk);
      if (stats?.isDirectory()) {
        borrow(disk, stats.mode, TO_EDIT);
        pending.push({ path, emptied: true });
        for (const name of listNames(disk)) pending.push({ path: joinPath(path, name) });
      } else if (stats) {
        unlinkSync(disk);
      }
    } catch (error) {
      if (isAbsent(error)) continue;
      // Programs can nest folders deeper than a path can name. Moving the parent up brings its content in reach.
      const parent = pending.findLastIndex((waiting) => waiting.emptied);
      const [from, to] = [pending[parent]?.path ?? "", joinPath(top, randomUUID())];
      if (!hasCode(error, "ENAMETOOLONG") || byteLength(from) <= byteLength(to)) throw error;
      renameSync(diskPath(root, from), diskPath(root, to));
      pending.length = parent;
      hoisted.push({ path: to });
    }
  }
}
