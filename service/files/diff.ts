import { isUtf8 } from "node:buffer";
import { setImmediate } from "node:timers/promises";
import { FILE_HEADERS_ONLY, formatPatch, type StructuredPatch, structuredPatch } from "diff";
import type { Content } from "../../exporters/content.js";
import type { Digest } from "../../exporters/format/digest.js";
import { MIB } from "../../exporters/format/limits.js";
import { digestOf, type Entry, type FileEntry } from "../../exporters/format/tree.js";
import type { Change } from "../../exporters/format/tree-diff.js";
import type { DiffEntry } from "../api/files.js";
import type { Page } from "../api/resources.js";
import { type ChangeQuery, pageOfChanges } from "./changes.js";
import { describeEntry } from "./listing.js";

const MAX_PATCHED_FILE_BYTES = MIB;
/** A page with patches ends early once it has read this much. */
const PATCHED_BYTES_PER_PAGE = 4 * MIB;
// The search for the shortest patch is quadratic. Past either bound, the patch replaces the whole text.
const SEARCH = { maxEditLength: 2000, timeout: 1000, context: 3 };

export async function diffPage(
  content: Content,
  query: Omit<ChangeQuery, "recursive"> & { patch: boolean },
): Promise<Page<DiffEntry>> {
  const page = await pageOfChanges(content.reader, { ...query, recursive: true });
  const changes = query.patch ? withinBudget(page.changes) : page.changes;
  const digests = query.patch ? changes.flatMap(filesToRead).map((file) => file.digest) : [];
  const objects = await content.read([...new Set(digests)]);
  const items: DiffEntry[] = [];
  for (const change of changes) {
    items.push({
      ...describeChange(change),
      ...(query.patch && bytesDiffer(change) ? await patchOf(change, objects) : {}),
    });
  }
  const last = changes.at(-1);
  return { items, nextCursor: last && (page.more || last !== page.changes.at(-1)) ? page.cursorPast(last) : null };
}

export function describeChange(change: Change): DiffEntry {
  const { path, before, after } = change;
  return {
    path,
    change: kindOf(change),
    before: before ? describeEntry(path, before) : null,
    after: after ? describeEntry(path, after) : null,
  };
}

function kindOf({ before, after }: Change): DiffEntry["change"] {
  if (!after) return "removed";
  return before ? "modified" : "added";
}

function withinBudget(changes: Change[]): Change[] {
  let bytes = 0;
  const last = changes.findIndex((change) => {
    for (const file of filesToRead(change)) bytes += file.size;
    return bytes >= PATCHED_BYTES_PER_PAGE;
  });
  return last < 0 ? changes : changes.slice(0, last + 1);
}

function bytesDiffer({ before, after }: Change): boolean {
  const identify = (entry?: Entry): string => (entry && entry.type !== "folder" ? entry.type + digestOf(entry) : "");
  return identify(before) !== identify(after);
}

function isTooLarge({ before, after }: Change): boolean {
  return [before, after].some((entry) => entry?.type === "file" && entry.size > MAX_PATCHED_FILE_BYTES);
}

function filesToRead(change: Change): FileEntry[] {
  if (!bytesDiffer(change) || isTooLarge(change)) return [];
  return [change.before, change.after].filter((entry) => entry?.type === "file").filter((file) => file.size > 0);
}

async function patchOf(
  change: Change,
  objects: Map<Digest, Buffer>,
): Promise<Pick<DiffEntry, "patch" | "patchOmitted">> {
  if (isTooLarge(change)) return { patchOmitted: "too_large" };
  const [old, next] = [textOf(change.before, objects), textOf(change.after, objects)];
  if (old === undefined || next === undefined) return { patchOmitted: "binary" };
  // Lets other requests run between the files of a long page.
  await setImmediate();
  const label = (entry: Entry | undefined, side: string): string =>
    entry && entry.type !== "folder" ? `${side}/${change.path}` : "/dev/null";
  const names = [label(change.before, "a"), label(change.after, "b")] as const;
  const patch = structuredPatch(...names, old, next, undefined, undefined, SEARCH) ?? replacement(names, old, next);
  return { patch: formatPatch(patch, FILE_HEADERS_ONLY) };
}

/** Undefined for bytes that are not text. */
function textOf(entry: Entry | undefined, objects: Map<Digest, Buffer>): string | undefined {
  if (entry?.type === "link") return entry.target;
  if (entry?.type !== "file" || entry.size === 0) return "";
  const bytes = objects.get(entry.digest) as Buffer;
  return isUtf8(bytes) && !bytes.includes(0) ? bytes.toString() : undefined;
}

function replacement(
  [oldFileName, newFileName]: readonly [string, string],
  old: string,
  next: string,
): StructuredPatch {
  const side = (sign: string, text: string): { count: number; lines: string[] } => {
    const lines = text.split("\n").map((line) => sign + line);
    const unfinished = lines.at(-1) !== sign;
    if (!unfinished) lines.pop();
    return { count: lines.length, lines: unfinished ? [...lines, "\\ No newline at end of file"] : lines };
  };
  const [removed, added] = [side("-", old), side("+", next)];
  const lines = removed.lines.concat(added.lines);
  const hunks = [{ oldStart: 1, oldLines: removed.count, newStart: 1, newLines: added.count, lines }];
  return { oldFileName, newFileName, oldHeader: undefined, newHeader: undefined, hunks };
}
