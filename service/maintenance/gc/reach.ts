import { ownTurn } from "../../../common/concurrency.js";
import { HandoffError } from "../../../common/errors.js";
import type { Content } from "../../../exporters/content.js";
import { objectsOf } from "../../../exporters/export-plan.js";
import type { Digest } from "../../../exporters/format/digest.js";
import { decodeNode, EMPTY_TREE, type Entry } from "../../../exporters/format/tree.js";
import { ENTRIES_AT_ONCE, NODES_AT_ONCE } from "../bounds.js";
import { DigestTable } from "./digest-table.js";
import type { Roots } from "./roots.js";

/** How an object is needed: by a whole tree, or only by a partial one. */
export const REQUIRED = 1;
const WANTED = 2;

/** Every object that some root leads to. */
export interface Reach {
  needed: DigestTable;
  /** Those that are folder nodes. */
  nodes: DigestTable;
  /** How many are `REQUIRED`. */
  required: number;
  /** Nodes of whole trees that cannot be read. While there is one, nobody knows all that is needed. */
  unreadable: Set<Digest>;
}

/** Reads each node once, from the store itself. */
export async function reach(content: Content, roots: Roots): Promise<Reach> {
  const found: Reach = { needed: new DigestTable(), nodes: new DigestTable(), required: 0, unreadable: new Set() };
  await walk(content, found, roots.whole, REQUIRED);
  found.required = found.needed.size;
  await walk(content, found, roots.partial, WANTED);
  return found;
}

async function walk(content: Content, found: Reach, roots: Set<Digest>, need: number): Promise<void> {
  const pending = [...roots];
  let seen = 0;
  while (pending.length > 0) {
    const batch = new Set(pending.splice(-NODES_AT_ONCE).filter((node) => !found.nodes.has(node)));
    batch.delete(EMPTY_TREE.node);
    const { objects } = await content.tryRead([...batch]);
    for (const node of batch) {
      found.needed.add(node, need);
      const entries = entriesOf(node, objects.get(node));
      if (entries) found.nodes.add(node);
      else if (need === REQUIRED) found.unreadable.add(node);
      for (const entry of entries ?? []) {
        if (++seen % ENTRIES_AT_ONCE === 0) await ownTurn();
        if (entry.type !== "folder") for (const digest of objectsOf(entry)) found.needed.add(digest, need);
        else if (!found.nodes.has(entry.node)) pending.push(entry.node);
      }
    }
  }
}

function entriesOf(node: Digest, bytes: Buffer | undefined): Entry[] | undefined {
  try {
    return bytes && decodeNode(node, bytes).entries;
  } catch (error) {
    // An upload can name any object as a folder.
    if (error instanceof HandoffError) return undefined;
    throw error;
  }
}
