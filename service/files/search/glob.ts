import type { Content } from "../../../exporters/content.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import type { TreeEntry } from "../../api/files.js";
import type { Page } from "../../api/resources.js";
import { describeEntry } from "../listing.js";
import { openWalk, PAGE_MS, type WalkQuery } from "./walk.js";

/** One page of the entries, at any depth, that a glob matches. */
export async function globTree(content: Content, tree: TreeRef, query: WalkQuery): Promise<Page<TreeEntry>> {
  const deadline = performance.now() + PAGE_MS;
  const { groups, cursorAt } = await openWalk(content, tree, query);
  const items: TreeEntry[] = [];
  let nextCursor: string | null = null;
  for await (const { entries, last } of groups) {
    for (const { path, entry } of entries) {
      if (nextCursor) return { items, nextCursor };
      if (items.push(describeEntry(path, entry)) === query.limit) nextCursor = cursorAt({ path });
    }
    if (performance.now() > deadline) return { items, nextCursor: nextCursor ?? cursorAt({ path: last }) };
  }
  return { items, nextCursor: null };
}
