import { HandoffError } from "../../common/errors.js";
import { labelled } from "../../exporters/format/digest.js";
import { byteLength } from "../../exporters/format/names.js";
import { digestOf, EMPTY_TREE, type Entry, type FileEntry, type TreeRef } from "../../exporters/format/tree.js";
import type { TreeReader } from "../../exporters/format/tree-reader.js";
import type { TreeEntry } from "../api/files.js";
import type { Page } from "../api/resources.js";
import { type ChangeQuery, pageOfChanges } from "./changes.js";

// A tree can hold any time, but a timestamp has four digits for the year.
const EARLIEST_MS = Date.parse("0001-01-01T00:00:00Z");
const LATEST_MS = Date.parse("9999-12-31T23:59:59Z");

export function describeEntry(path: string, entry: Entry): TreeEntry {
  const isLink = entry.type === "link";
  return {
    path,
    type: entry.type,
    mode: isLink ? null : entry.mode,
    size: isLink ? byteLength(entry.target) : entry.size,
    digest: labelled(digestOf(entry)),
    target: isLink ? entry.target : null,
    modifiedAt: new Date(Math.min(Math.max(entry.mtime / 1000, EARLIEST_MS), LATEST_MS)).toISOString(),
  };
}

export async function listTree(
  reader: TreeReader,
  tree: TreeRef,
  query: Omit<ChangeQuery, "before" | "after">,
): Promise<Page<TreeEntry>> {
  const page = await pageOfChanges(reader, { ...query, before: EMPTY_TREE, after: tree });
  if (!page.found) throw notFound(query.path);
  const last = page.changes.at(-1);
  return {
    items: page.changes.flatMap(({ path, after }) => (after ? [describeEntry(path, after)] : [])),
    nextCursor: page.more && last ? page.cursorPast(last) : null,
  };
}

export async function entryAt(reader: TreeReader, tree: TreeRef, path: string): Promise<Entry> {
  const entry = await reader.lookup(tree, path);
  if (!entry) throw notFound(path);
  return entry;
}

export async function fileAt(reader: TreeReader, tree: TreeRef, path: string): Promise<FileEntry> {
  const entry = await entryAt(reader, tree, path);
  if (entry.type === "file") return entry;
  const what =
    entry.type === "link"
      ? `a link to ${JSON.stringify(entry.target)}, and links are never followed`
      : "a folder; list it or download it as an archive";
  throw new HandoffError("not_a_file", `${JSON.stringify(path || ".")} is ${what}`);
}

function notFound(path: string): HandoffError {
  return new HandoffError("path_not_found", `there is no ${JSON.stringify(path)} in this tree`);
}
