import { failureOf } from "../../../common/errors.js";
import { readerOf, type Scan } from "../../../exporters/directory/scan/scan.js";
import type { Digest } from "../../../exporters/format/digest.js";
import { chunksOf, EMPTY_TREE } from "../../../exporters/format/tree.js";
import { diffTrees } from "../../../exporters/format/tree-diff.js";
import type { Want } from "../../../exporters/format/wants.js";
import type { Scope } from "../protocol.js";
import type { Aside, Role } from "../state/aside.js";
import type { Records } from "../state/records.js";
import type { Trees } from "../state/trees.js";
import { mappedFiles } from "../system/open-files.js";
import type { Pause } from "./pause.js";
import type { ProcessTable } from "./table.js";
import { isOwn } from "./terminal.js";
import { noteWrites } from "./writes.js";

export interface InstantParts {
  records: Records;
  trees: Trees;
  table: ProcessTable;
  pause: Pause;
  aside: Aside;
}

/** Scans just after a pause has begun, so that the tree is of one instant. Needs the lock. */
export function scanPaused({ trees, table }: InstantParts, scope: Scope): Promise<Scan> {
  const mapped = table.live().flatMap((record) => {
    const root = table.rootOf(record);
    return table
      .pausedMembersOf(record)
      .filter(isOwn)
      .flatMap(({ pid }) => mappedFiles(pid, root));
  });
  return trees.scan({ ...scope, mapped: new Set(mapped) });
}

/**
 * Copies aside what a scan found beyond the `stored` tree, so that the processes may go on. If that fails they stay
 * paused, with no deadline, and it returns false. Needs the lock, and comes before the scan is kept.
 */
export async function copyAside(parts: InstantParts, role: Role, scan: Scan, stored?: Digest): Promise<boolean> {
  const { records, trees, table, pause, aside } = parts;
  if (table.live().length === 0) return true;
  try {
    const base = stored === scan.tree.digest ? scan.tree : stored === undefined ? undefined : trees.keptAs(stored);
    const reader = readerOf(scan).including(base ? trees.nodesOf(base.node) : new Map());
    const wants = new Map<Digest, Want>();
    const changed: string[] = [];
    for await (const changes of diffTrees(reader, base ?? EMPTY_TREE, scan.tree)) {
      for (const { path, before, after } of changes) {
        if (after?.type !== "file") continue;
        changed.push(path);
        const old = new Set(before?.type === "file" ? chunksOf(before).map(({ digest }) => digest) : []);
        for (const chunk of chunksOf(after)) if (!old.has(chunk.digest)) wants.set(chunk.digest, { ...chunk, path });
      }
    }
    // What changed during an action may as well be the action's.
    if (base && role === "scan") noteWrites(records, table, changed);
    await aside.copy(role, [...wants.values()], await trees.cache());
    pause.limit();
    return true;
  } catch (error) {
    const { code, message } = failureOf(error, "io_error");
    // Something that is no process of ours is writing, and a longer pause would not stop it.
    if (code === "tree_changing") return true;
    pause.prolong({
      code,
      message: `what was scanned could not be copied aside, so it waits until that is stored: ${message}`,
    });
    return false;
  }
}
