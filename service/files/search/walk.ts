import { z } from "zod";
import { HandoffError, hasCode } from "../../../common/errors.js";
import type { Content } from "../../../exporters/content.js";
import { isDigest } from "../../../exporters/format/digest.js";
import { comparePaths, isWithin } from "../../../exporters/format/names.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import { childPath, type Located, type TreeReader } from "../../../exporters/format/tree-reader.js";
import { entryAt } from "../listing.js";
import { matchAside } from "./matcher.js";

const GROUP_ENTRIES = 2048;
/** A folder with at most this many entries below it has its nodes read at once. A reader's cache holds several such. */
const PRELOADED_ENTRIES = 40_000;
/** A page ends after this long even if it is not full, so that no request outlasts a proxy's patience. */
export const PAGE_MS = 10_000;

/** Where a page ends: after `path`, or with `inside`, after a line of the piece that starts at `offset`. */
const place = z.object({
  path: z.string(),
  inside: z.object({ offset: z.int().min(0), firstLine: z.int().min(1), afterLine: z.int().min(0) }).optional(),
});
export type Place = z.output<typeof place>;

const cursorFields = place.extend({ node: z.string().refine(isDigest) });

export interface WalkQuery {
  path: string;
  glob?: string;
  cursor?: string;
  limit: number;
}

export interface Group {
  /** Those that the glob matches. */
  entries: Located[];
  /** The last path that was looked at. */
  last: string;
}

export interface Walk {
  from: Place;
  groups: AsyncGenerator<Group>;
  cursorAt(place: Place): string;
}

/** Walks depth first in name order from the cursor, which names its tree so that later pages stay on it. */
export async function openWalk(content: Content, given: TreeRef, { path, glob, cursor }: WalkQuery): Promise<Walk> {
  const { reader } = content;
  const { tree, from } = cursor ? await openCursor(reader, cursor) : { tree: given, from: { path: "" } };
  const top = await entryAt(reader, tree, path);
  const entersGit = /^(?!!)(?:.*\/)?\.git(?:\/|$)/s.test(glob ?? "");
  const isAhead = (other: string): boolean => comparePaths(other, from.path) >= ("inside" in from ? 0 : 1);
  let group: Located[] = top.type !== "folder" && isAhead(path) ? [{ path, entry: top }] : [];

  async function matching(entries: Located[]): Promise<Group> {
    const last = entries.at(-1)?.path ?? from.path;
    if (!glob) return { entries, last };
    const start = top.type === "folder" ? path.length + Number(path !== "") : path.lastIndexOf("/") + 1;
    const paths = entries.map((located) => located.path.slice(start));
    const matches = await matchAside(content.catalog.tenant, "paths", { glob, paths }, paths);
    return { entries: entries.filter((_, at) => matches[at]), last };
  }

  async function* below(folder: TreeRef, folderPath: string, preloaded: boolean): AsyncGenerator<Group> {
    const preloads = !preloaded && folder.count <= PRELOADED_ENTRIES;
    if (preloads) await preload(reader, folder);
    for (const entry of await reader.entries(folder)) {
      if (entry.name === ".git" && !entersGit) continue;
      const inner = childPath(folderPath, entry.name);
      const ahead = isAhead(inner);
      if (ahead && group.push({ path: inner, entry }) === GROUP_ENTRIES) {
        yield await matching(group);
        group = [];
      }
      if (entry.type === "folder" && (ahead || isWithin(from.path, inner)))
        yield* below(entry, inner, preloaded || preloads);
    }
  }

  async function* groups(): AsyncGenerator<Group> {
    if (top.type === "folder") yield* below(top, path, false);
    if (group.length > 0) yield await matching(group);
  }

  return {
    from,
    groups: groups(),
    cursorAt: (end) => Buffer.from(JSON.stringify({ node: tree.node, ...end })).toString("base64url"),
  };
}

/** Costs one read for each level, where a walk would make one for each folder. */
async function preload(reader: TreeReader, folder: TreeRef): Promise<void> {
  const folders = (await reader.entries(folder)).filter((entry) => entry.type === "folder");
  await Promise.all(folders.map((inner) => inner.name === ".git" || preload(reader, inner)));
}

async function openCursor(reader: TreeReader, cursor: string): Promise<{ tree: TreeRef; from: Place }> {
  try {
    const { node, ...from } = cursorFields.parse(JSON.parse(Buffer.from(cursor, "base64url").toString()));
    return { tree: (await reader.node(node)).ref, from };
  } catch (error) {
    const malformed = error instanceof SyntaxError || error instanceof z.ZodError;
    if (!malformed && !hasCode(error, "content_missing", "invalid_tree")) throw error;
    throw new HandoffError("invalid_cursor", "cursor: is not a nextCursor of this listing; start again without it");
  }
}
