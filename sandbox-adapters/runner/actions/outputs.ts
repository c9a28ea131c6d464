import { HandoffError, hasCode } from "../../../common/errors.js";
import { parsePath } from "../../../exporters/format/names.js";
import { digestOf, type Entry, type TreeRef } from "../../../exporters/format/tree.js";
import { diffTrees } from "../../../exporters/format/tree-diff.js";
import type { TreeReader } from "../../../exporters/format/tree-reader.js";
import type { Seal } from "../protocol.js";
import { Places, removeAt } from "./places.js";

const OWNER_READ = 0o400;

/** Removes an output. One that lies behind a link or a file counts as missing, and is left alone. */
export async function cleanOutput(workspace: string, declared: string): Promise<void> {
  const path = parsePath(declared);
  if (path === "") throw new HandoffError("invalid_path", "the whole workspace cannot be cleaned; name a path in it");
  const places = new Places(workspace);
  try {
    const place = places.find(path);
    if (place) await removeAt(place.at);
  } catch (error) {
    if (!hasCode(error, "invalid_path")) throw error;
  } finally {
    places.close();
  }
}

/** Compares an output with the tree from before an action or a checkpoint. Without that tree nothing is fresh. */
export async function judgeOutput(
  reader: TreeReader,
  before: TreeRef | undefined,
  after: TreeRef,
  declared: string,
): Promise<Seal["outputs"][number]> {
  const path = normalised(declared);
  const entry = path === undefined ? undefined : await reader.lookup(after, path);
  if (path === undefined || !entry) return { path: declared, digest: null, size: 0, fresh: false, readable: false };
  const fresh = before !== undefined && (await isFresh(reader, await reader.lookup(before, path), entry));
  const size = entry.type === "link" ? 0 : entry.size;
  return { path: declared, digest: digestOf(entry), size, fresh, readable: await isReadable(reader, entry) };
}

/** Nothing for a path that `parsePath` refuses. */
export function normalised(path: string): string | undefined {
  try {
    return parsePath(path);
  } catch {
    return undefined;
  }
}

function hasNewBytes(before: Entry | undefined, after: Entry): boolean {
  return before?.type !== after.type || digestOf(before) !== digestOf(after);
}

async function isFresh(reader: TreeReader, before: Entry | undefined, after: Entry): Promise<boolean> {
  if (before?.type !== "folder" || after.type !== "folder") return hasNewBytes(before, after);
  for await (const changes of diffTrees(reader, before, after)) {
    if (changes.some((change) => change.after?.type === "file" && hasNewBytes(change.before, change.after)))
      return true;
  }
  return false;
}

/** By mode and not by trying, so that the answer is the same for root. */
async function isReadable(reader: TreeReader, output: Entry): Promise<boolean> {
  const allows = (entry: Entry): boolean => entry.type === "link" || (entry.mode & OWNER_READ) !== 0;
  if (!allows(output) || output.type !== "folder") return allows(output);
  for await (const { entry } of reader.walk(output)) if (!allows(entry)) return false;
  return true;
}
