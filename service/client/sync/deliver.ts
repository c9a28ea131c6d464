import { lstatSync, type Stats } from "node:fs";
import { HandoffError } from "../../../common/errors.js";
import { discard } from "../../../common/scratch.js";
import { listNames } from "../../../exporters/directory/disk.js";
import { logsOf } from "../../../exporters/directory/families/families.js";
import {
  applyBatch,
  applyOpened,
  type OpenBatch,
  openBatch,
  stagedPath,
} from "../../../exporters/directory/restore/apply.js";
import { batchesFor } from "../../../exporters/directory/restore/plan.js";
import { RunningHashes } from "../../../exporters/directory/restore/running-hashes.js";
import type { Step } from "../../../exporters/directory/restore/steps.js";
import { diskPath, joinPath } from "../../../exporters/format/names.js";
import type { ObjectSource } from "../../../exporters/format/pack.js";
import type { Entry } from "../../../exporters/format/tree.js";
import type { Change } from "../../../exporters/format/tree-diff.js";
import { type Folder, whenAbsent } from "./folder.js";

interface Delivery {
  /** When the folder's scan began. If given, a file edited since then stops the delivery. */
  scannedAt: number | undefined;
  onBytes(bytes: number): void;
}

/** Downloads and decodes each batch while the one before it is written. */
export async function deliver(
  folder: Folder,
  changes: Change[][],
  source: ObjectSource,
  delivery: Delivery,
): Promise<void> {
  const { scannedAt, onBytes } = delivery;
  const scanned = new Map(scannedAt === undefined ? [] : changes.flat().map(({ path, before }) => [path, before]));
  const batches = batchesFor(changes, source, { keepTimes: true });
  const openNext = async (): Promise<OpenBatch | undefined> => {
    const next = await batches.next();
    return next.done ? undefined : openBatch(next.value);
  };
  const hashes = new RunningHashes();
  let bytes = 0;
  try {
    for (let batch = await openNext(); batch; ) {
      const coming = openNext();
      // The rejection is delivered when its turn comes.
      coming.catch(() => {});
      if (scannedAt !== undefined) {
        refuseLateEdits(folder.root, batch.steps, scanned, scannedAt);
        refuseLateLogs(folder.root, batch.steps, scanned, scannedAt);
      }
      await applyOpened(folder.root, batch, { cache: folder.cache, hashes });
      discard(batch.pack);
      for (const step of batch.steps) if ("size" in step && step.op !== "finish") bytes += step.size;
      onBytes(bytes);
      batch = await coming;
    }
  } catch (error) {
    // Best effort, since the next pull clears these away too.
    await discardStaged(folder.root, changes).catch(() => {});
    throw error;
  } finally {
    await batches.return(undefined);
  }
}

function discardStaged(root: string, changes: Change[][]): Promise<void> {
  const large = changes.flat().filter(({ after }) => after?.type === "file" && after.chunks);
  const steps = large.map(({ path }): Step => ({ op: "remove", path: stagedPath(path) }));
  return applyBatch(root, { steps, pack: Buffer.alloc(0) });
}

/** A download can take minutes, and people keep typing. */
function refuseLateEdits(
  root: string,
  steps: Step[],
  scanned: Map<string, Entry | undefined>,
  scannedAt: number,
): void {
  for (const { op, path } of steps) {
    if (op === "attributes" || op === "chunk" || op === "keep") continue;
    const stats = statsAt(root, path);
    const before = scanned.get(path);
    if (stats?.isDirectory()) {
      if (op === "folder" || !changedSince(root, path, scannedAt)) continue;
    } else {
      if (!stats?.isFile()) continue;
      const same =
        before?.type === "file"
          ? before.size === stats.size && Math.abs(before.mtime / 1000 - stats.mtimeMs) < 1
          : stats.ctimeMs < scannedAt;
      if (same) continue;
    }
    throw editedLate(path);
  }
}

/** A database can gain rows while its main file stays as it was. A log that the pull changes is checked as any file is. */
function refuseLateLogs(root: string, steps: Step[], scanned: Map<string, Entry | undefined>, scannedAt: number): void {
  for (const { path } of steps) {
    const before = scanned.get(path);
    if (before?.type !== "file") continue;
    for (const log of logsOf(path, before.size)) {
      const stats = scanned.has(log) ? undefined : statsAt(root, log);
      if (stats?.isFile() && stats.size > 0 && stats.ctimeMs >= scannedAt) throw editedLate(path);
    }
  }
}

function editedLate(path: string): HandoffError {
  const message = `${path} was edited during the pull, which stopped there; pull again to see what is left`;
  return new HandoffError("local_changes", message, { details: { paths: [path] } });
}

/** For a folder that is about to go with all that it holds. */
function changedSince(root: string, path: string, time: number): boolean {
  const stats = statsAt(root, path);
  if (!stats?.isDirectory()) return stats !== undefined && stats.ctimeMs >= time;
  return listNames(diskPath(root, path)).some((name) => changedSince(root, joinPath(path, name), time));
}

function statsAt(root: string, path: string): Stats | undefined {
  try {
    return lstatSync(diskPath(root, path), { throwIfNoEntry: false });
  } catch (error) {
    return whenAbsent(error);
  }
}
