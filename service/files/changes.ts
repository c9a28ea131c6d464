import { z } from "zod";
import { HandoffError, hasCode } from "../../common/errors.js";
import { isDigest } from "../../exporters/format/digest.js";
import { splitPath } from "../../exporters/format/names.js";
import { type Entry, sameContent, type TreeRef } from "../../exporters/format/tree.js";
import { type Change, contentOf, pairByName } from "../../exporters/format/tree-diff.js";
import { childPath, type TreeReader } from "../../exporters/format/tree-reader.js";

export interface ChangeQuery {
  before: TreeRef;
  after: TreeRef;
  /** Only this file, or what this folder holds. The root is "". */
  path: string;
  recursive: boolean;
  /** Lists a `.git` below `path` as one entry, so that its objects do not crowd out the files. What git runs stays listed. */
  gitAsOne?: boolean;
  limit: number;
  cursor?: string;
}

export interface ChangePage {
  changes: Change[];
  more: boolean;
  /** Whether `path` exists on the newer side. */
  found: boolean;
  /** The cursor that continues after one of `changes`. */
  cursorPast(change: Change): string;
}

const FOLDERS_AHEAD = 64;
/** These can name commands, so whoever approves a change has to see them. */
const RUN_BY_GIT = ["config", "hooks"];

// A cursor names both trees, so later pages stay on them when the head moves.
const cursorFields = z.tuple([z.string().refine(isDigest), z.string().refine(isDigest), z.string()]);

/**
 * One page of the paths that differ, depth first in name order. It opens only the folders that lead to the cursor
 * and those on the page. A folder is listed when it appears, goes or changes mode, not because its content changed.
 */
export async function pageOfChanges(reader: TreeReader, query: ChangeQuery): Promise<ChangePage> {
  const { path, recursive, limit, cursor } = query;
  const trees = cursor ? await openCursor(reader, cursor) : { ...query, past: "" };
  const changes: Change[] = [];

  async function visit(
    change: Change,
    listed: boolean,
    past: string[],
    descend: boolean,
    inOne = false,
  ): Promise<void> {
    const isOne = query.gitAsOne && change.path !== path && (change.after ?? change.before)?.name === ".git";
    if (listed && (isOne || !onlyContentDiffers(change))) changes.push(change);
    if (!descend || contentOf(change.before).digest === contentOf(change.after).digest) return;
    const [resume = "", ...deeper] = past;
    const isWanted = (name: string): boolean =>
      name >= resume && (isOne ? RUN_BY_GIT.includes(name) : !(inOne && name.endsWith(".sample")));
    const children = await differingChildren(reader, change, isWanted, limit + 2 - changes.length);
    for (const [index, child] of children.entries()) {
      if (changes.length > limit) return;
      if (recursive && index % FOLDERS_AHEAD === 0) await openAll(reader, children.slice(index, index + FOLDERS_AHEAD));
      const resumed = (child.after ?? child.before)?.name === resume;
      await visit(child, !resumed, resumed ? deeper : [], recursive, inOne || isOne);
    }
  }

  const [before, after] = await Promise.all([reader.lookup(trees.before, path), reader.lookup(trees.after, path)]);
  const isLeaf = [before, after].some((entry) => entry && entry.type !== "folder");
  const listed = isLeaf && !cursor && !sameContent(before, after);
  await visit({ path, before, after }, listed, splitPath(trees.past).slice(splitPath(path).length), true);
  return {
    changes: changes.slice(0, limit),
    more: changes.length > limit,
    found: after !== undefined,
    cursorPast: (change) =>
      Buffer.from(JSON.stringify([trees.before.node, trees.after.node, change.path])).toString("base64url"),
  };
}

function onlyContentDiffers({ before, after }: Change): boolean {
  return before?.type === "folder" && after?.type === "folder" && before.mode === after.mode;
}

async function differingChildren(
  reader: TreeReader,
  parent: Change,
  isWanted: (name: string) => boolean,
  most: number,
): Promise<Change[]> {
  const open = async (entry: Entry | undefined): Promise<Entry[]> =>
    (await reader.entries(contentOf(entry))).filter(({ name }) => isWanted(name));
  const children: Change[] = [];
  for (const [name, before, after] of pairByName(...(await Promise.all([open(parent.before), open(parent.after)])))) {
    if (children.length >= most) break;
    if (!sameContent(before, after)) children.push({ path: childPath(parent.path, name), before, after });
  }
  return children;
}

/** Loads many folders in one round, so that visiting them one by one finds them cached. */
async function openAll(reader: TreeReader, changes: Change[]): Promise<void> {
  const sides = changes.flatMap(({ before, after }) => [before, after]);
  await Promise.all(sides.map((side) => side?.type === "folder" && reader.node(side.node)));
}

async function openCursor(
  reader: TreeReader,
  cursor: string,
): Promise<{ before: TreeRef; after: TreeRef; past: string }> {
  try {
    const [from, to, past] = cursorFields.parse(JSON.parse(Buffer.from(cursor, "base64url").toString()));
    const [before, after] = await Promise.all([reader.node(from), reader.node(to)]);
    return { before: before.ref, after: after.ref, past };
  } catch (error) {
    const malformed = error instanceof SyntaxError || error instanceof z.ZodError;
    if (!malformed && !hasCode(error, "content_missing", "invalid_tree")) throw error;
    throw new HandoffError("invalid_cursor", "cursor: is not a nextCursor of this listing; start again without it");
  }
}
