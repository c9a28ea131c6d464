import { buffer } from "node:stream/consumers";
import { hasCode } from "../../common/errors.js";
import type { ContentReader } from "../../exporters/content.js";
import { MIB } from "../../exporters/format/limits.js";
import { joinPath } from "../../exporters/format/names.js";
import { type Entry, sameContent, type TreeRef } from "../../exporters/format/tree.js";
import { contentOf, pairByName } from "../../exporters/format/tree-diff.js";
import type { Incoming } from "../api/operation.js";
import type { Context } from "../app/context.js";
import type { OperationRow } from "../ledger/tables.js";

/** It is stored with every turn, and read by a model. */
const MAX_PATHS = 100;
const MAX_REF_FILE_BYTES = 16 * MIB;
const MAX_REF_CHARACTERS = 1024;
const COMMIT = /^(?:[0-9a-f]{40}|[0-9a-f]{64})\b/;

type CheckedOut = Incoming["heads"][number]["before"];

/** How a turn's base differs from what its task last left in a sandbox. Undefined if it does not, or this is the first. */
export async function incomingOf(
  context: Context,
  { id, tenant, workspaceId, task }: OperationRow,
  base: TreeRef,
): Promise<Incoming | undefined> {
  const last = await context.ledger.db
    .selectFrom("operations")
    .select(["id", "baseTree", "resultTree", "handoff"])
    .where((row) => row.and({ workspaceId, task }))
    .where("id", "!=", id)
    .where("sandboxId", "is not", null)
    .where((row) => row.or([row("start", "is not", null), row("handoff", "is not", null)]))
    .orderBy("id", "desc")
    .limit(1)
    .executeTakeFirst();
  // What a failed run left is rolled back, and that is nobody else's change.
  const seen = last?.handoff ? last.resultTree : last?.baseTree;
  if (!last || !seen || seen.digest === base.digest) return undefined;

  const { reader } = context.content(tenant);
  const incoming: Incoming = { since: last.id, paths: [], morePaths: false, heads: [] };
  async function compare(folder: string, a: TreeRef, b: TreeRef): Promise<void> {
    const pairs = [...pairByName(...(await Promise.all([reader.entries(a), reader.entries(b)])))];
    const changed = pairs.filter(([, before, after]) => !sameContent(before, after));
    // First, so that a long list of paths does not hide it.
    const [, gitBefore, gitAfter] = changed.find(([name]) => name === ".git") ?? [];
    if (gitBefore || gitAfter) {
      const [before, after] = await Promise.all([checkedOut(reader, gitBefore), checkedOut(reader, gitAfter)]);
      const moved = before.ref !== after.ref || before.commit !== after.commit;
      if (moved) incoming.heads.push({ repository: folder || ".", before, after });
    }
    for (const [name, before, after] of changed.filter(([name]) => name !== ".git")) {
      incoming.morePaths ||= incoming.paths.length === MAX_PATHS;
      if (incoming.morePaths) return;
      const path = joinPath(folder, name);
      const isOpened = after?.type === "folder" && after.count > 0;
      if (isOpened && contentOf(before).digest !== after.digest) await compare(path, contentOf(before), after);
      else incoming.paths.push(path);
    }
  }
  await compare("", seen, base).catch((error: unknown) => {
    // Retention may have let the last turn's files go, which must not stop this one.
    if (!hasCode(error, "content_missing", "content_corrupt")) throw error;
    incoming.morePaths = true;
  });
  return incoming.paths.length + incoming.heads.length > 0 || incoming.morePaths ? incoming : undefined;
}

/** Read from the stored files, since git never runs here. Whatever is odd counts as unknown. */
async function checkedOut(reader: ContentReader, git: Entry | undefined): Promise<CheckedOut> {
  const read = async (path: string): Promise<string> => {
    const file = await reader.lookup(contentOf(git), path);
    return file?.type === "file" && file.size <= MAX_REF_FILE_BYTES ? String(await buffer(reader.readFile(file))) : "";
  };
  const head = await read("HEAD");
  const ref = head.length <= MAX_REF_CHARACTERS ? /^ref: *(refs\/[^\0\s]+)/.exec(head)?.[1] : undefined;
  if (!ref) return { ref: null, commit: COMMIT.exec(head)?.[0] ?? null };
  const line = (await read(ref)) || (await read("packed-refs")).split("\n").find((each) => each.endsWith(` ${ref}`));
  return { ref, commit: COMMIT.exec(line ?? "")?.[0] ?? null };
}
