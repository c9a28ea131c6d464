import { isUtf8 } from "node:buffer";
import { buffer } from "node:stream/consumers";
import { hasCode } from "../../common/errors.js";
import type { Content } from "../../exporters/content.js";
import { MIB } from "../../exporters/format/limits.js";
import { isWithin } from "../../exporters/format/names.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import type { ConflictPage, ConflictSides } from "../api/merges.js";
import { treePath } from "../api/requests.js";
import type { OpenConflicts } from "../app/service.js";
import { describeEntry } from "./listing.js";

const MAX_TEXT_BYTES = MIB;
/** A page ends early once it has read this much. */
const BYTES_PER_PAGE = 4 * MIB;
/** Shared among its conflicts, so that one alone is compared at length. */
const DIFFERENCES_PER_PAGE = 1000;

/** One page of conflicts, each with the base and both sides. */
export async function conflictsPage(
  content: Content,
  open: OpenConflicts,
  query: { path: string; limit: number; cursor?: string; brief: boolean; diff: boolean },
): Promise<ConflictPage> {
  const { hold, head, conflicts, trees, contents } = open;
  const comparer = query.diff ? new (await import("./side-differences.js")).SideComparer(content, open) : undefined;
  const past = query.cursor && Buffer.from(query.cursor, "base64url").toString();
  const wanted = conflicts.filter(({ path }) => isWithin(treePath(path), query.path) && (!past || path > past));
  let bytesRead = 0;
  const sideOf = async (tree: TreeRef, path: string): Promise<ConflictSides["base"]> => {
    const found = await contents.reader.lookup(tree, treePath(path));
    if (!found) return null;
    const entry = describeEntry(path, found);
    if (query.brief || found.type !== "file" || found.size > MAX_TEXT_BYTES) return { entry };
    bytesRead += found.size;
    const bytes = await buffer(contents.read(found, path)).catch((error: unknown) => {
      // The sides that are whole can still be seen and chosen.
      if (!hasCode(error, "content_missing", "content_corrupt")) throw error;
    });
    return bytes && isUtf8(bytes) && !bytes.includes(0) ? { entry, text: bytes.toString() } : { entry };
  };
  const items: ConflictSides[] = [];
  const listed = wanted.slice(0, query.limit);
  for (const conflict of listed) {
    if (bytesRead >= BYTES_PER_PAGE) break;
    const at = (tree: TreeRef) => sideOf(tree, conflict.path);
    const [base, operation, inHead] = await Promise.all([at(trees.base), at(trees.operation), at(trees.head)]);
    const sides = { ...conflict, base, operation, head: inHead };
    const compared = await comparer?.compare(sides, Math.ceil(DIFFERENCES_PER_PAGE / listed.length));
    for (const { before, after, patchOmitted } of compared?.differences ?? []) {
      if (patchOmitted === "too_large") continue;
      for (const entry of [before, after]) if (entry?.type === "file") bytesRead += entry.size;
    }
    items.push({ ...sides, ...compared });
  }
  const last = items.length < wanted.length ? items.at(-1) : undefined;
  const nextCursor = last ? Buffer.from(last.path).toString("base64url") : null;
  return { hold, head, total: conflicts.length, items, nextCursor };
}
