import { buffer } from "node:stream/consumers";
import { hasCode } from "../../../common/errors.js";
import { MIB } from "../../format/limits.js";
import { joinPath } from "../../format/names.js";
import { type Entry, type FileEntry, sameContent } from "../../format/tree.js";
import { diffTrees } from "../../format/tree-diff.js";
import { findEntry, type TreeReader } from "../../format/tree-reader.js";
import { NOTHING_STAGED, stagedDigest } from "../ignore/git-index.js";
import { type Family, holdsNoData, REPOSITORY, SQLITE } from "./families.js";
import { checkpointedDigest, committedIn } from "./sqlite-wal.js";

/** A larger git index or write-ahead log is not parsed, so any difference in it counts as a change. */
const MAX_PARSED_BYTES = 128 * MIB;

/** Folders and the bytes of files. */
export interface Contents {
  reader: TreeReader;
  read(file: FileEntry, path: string): AsyncIterable<Buffer>;
}

type Side = Entry | undefined;

/** A member as a folder's entries have it, unless it holds no data. */
export function dataOf(family: Family, entries: readonly Entry[], name: string): Side {
  const entry = findEntry(entries, name);
  return entry?.type === "file" && holdsNoData(family, name, entry.size) ? undefined : entry;
}

/** Whether two versions of a folder hold a family alike, apart from what reading it does. When unsure, they do not. */
export async function sameFileData(
  contents: Contents,
  folder: string,
  family: Family,
  sides: [readonly Entry[], readonly Entry[]],
): Promise<boolean> {
  const pairOf = (name: string): Side[] => sides.map((entries) => dataOf(family, entries, name));
  const differing = family.members.filter((name) => {
    const [a, b] = pairOf(name);
    return !sameContent(a, b);
  });
  if (differing.length === 0) return true;

  // The last reader to close a SQLite database copies the log into it and removes the log.
  const logName = `${family.main}-wal`;
  if (family.kind !== SQLITE || differing.join("/") !== `${family.main}/${logName}`) return false;
  const logs = pairOf(logName);
  if (logs.every(Boolean)) return false;
  const log = logs.find(Boolean);
  const [before, after] = logs[0] ? pairOf(family.main) : pairOf(family.main).reverse();
  if (before?.type !== "file" || after?.type !== "file" || before.mode !== after.mode) return false;
  const bytes = await bytesOf(contents, log, joinPath(folder, logName));
  const committed = bytes && committedIn(bytes);
  if (committed?.size !== after.size) return false;
  const database = contents.read(before, joinPath(folder, family.main));
  return (await checkpointedDigest(database, committed).catch(whenUnreadable)) === after.digest;
}

/** The same for a folder that is one family. */
export async function sameFolderData(contents: Contents, path: string, kind: string, [a, b]: [Side, Side]) {
  if (sameContent(a, b)) return true;
  if (kind !== REPOSITORY || a?.type !== "folder" || b?.type !== "folder" || a.mode !== b.mode) return false;
  for await (const changes of diffTrees(contents.reader, a, b)) {
    for (const { path: inner, before, after } of changes) {
      if (before?.type === "folder" && after?.type === "folder" && before.mode === after.mode) continue;
      if (!(await stagesTheSame(contents, joinPath(path, inner), [before, after]))) return false;
    }
  }
  return true;
}

/** Whether a path in a repository is an index, its own or a submodule's or a worktree's, that was only refreshed. */
export async function stagesTheSame(contents: Contents, path: string, sides: [Side, Side]): Promise<boolean> {
  if (!/(?:^|\/)index$/.test(path)) return false;
  const [a, b] = await Promise.all(
    sides.map(async (entry) => {
      if (!entry) return NOTHING_STAGED;
      const bytes = await bytesOf(contents, entry, path);
      return bytes && stagedDigest(bytes);
    }),
  );
  return a !== undefined && a === b;
}

async function bytesOf(contents: Contents, entry: Side, path: string): Promise<Buffer | undefined> {
  if (entry?.type !== "file" || entry.size > MAX_PARSED_BYTES) return undefined;
  return buffer(contents.read(entry, path)).catch(whenUnreadable);
}

/** An old version that is lost or damaged proves nothing, and must not stop the work that replaces it. */
function whenUnreadable(error: unknown): undefined {
  if (!hasCode(error, "content_missing", "content_corrupt")) throw error;
}
