import { exportTree } from "../../exporters/export.js";
import { HandoffError, hasCode, messageOf } from "../../exporters/format/errors.js";
import { digestOf, type Entry, type TreeRef } from "../../exporters/format/tree.js";
import { contentOf, diffTrees } from "../../exporters/format/tree-diff.js";
import type { TreeReader } from "../../exporters/format/tree-reader.js";
import type { SandboxRow, WorkspaceRow } from "../ledger/tables.js";
import { connect, viewOf } from "../sandboxes/connection.js";
import { settingsOf } from "../workspaces/rows.js";
import { scopeOf } from "../workspaces/scope.js";
import { commit } from "./commit.js";
import { filled, type LeasedOperation } from "./leased.js";
import { type FoundOutput, outputsOf, plainReceipt } from "./receipt.js";

const SCANS = 4;
const OWNER_READ = 0o400;

/** Stores what is in the sandbox now. It changes nothing there, so it needs no ticket and opens no hold for a fault. */
export async function runCheckpoint(
  leased: LeasedOperation,
  workspace: WorkspaceRow,
  sandbox: SandboxRow,
): Promise<void> {
  const { context, operation, signal } = leased;
  const startedAt = context.now();
  await context.journal.assertCurrent();
  const content = context.content(operation.tenant);
  const base = filled(operation.baseTree, "base");
  const paths = outputsOf(operation.request).map(({ path }) => path);
  const { exclude, include } = await scopeOf(content.reader, settingsOf(workspace).exclude, [base]);
  const view = viewOf(await connect(context, sandbox, signal));

  for (let scans = 1; ; scans++) {
    try {
      const scan = await view.scan({ exclude, include: [...include, ...paths] });
      const tree = scan.tree.digest === base.digest ? base : scan.tree;
      const result = await exportTree(content, {
        base,
        tree,
        outputs: paths,
        signal,
        source: view.source({ search: false }),
      });
      const outputs = await Promise.all(paths.map((path) => examine(content.reader, base, tree, path)));
      const found = { tree, outputs, skipped: scan.skipped, startedAt, endedAt: context.now() };
      return await commit(context, leased, { result, execution: plainReceipt(operation.request, found, sandbox) });
    } catch (error) {
      if (!hasCode(error, "tree_changing", "artifact_lost")) throw error;
      if (scans < SCANS) continue;
      const message = `files kept changing through ${SCANS} scans (${messageOf(error)}); pause the writer and checkpoint again`;
      throw new HandoffError("tree_changing", message, { cause: error, details: { final: true } });
    }
  }
}

/** Freshness here is measured against the version last synced. */
async function examine(reader: TreeReader, base: TreeRef, tree: TreeRef, path: string): Promise<FoundOutput> {
  const [before, after] = await Promise.all([reader.lookup(base, path), reader.lookup(tree, path)]);
  if (!after) return { path, digest: null, size: 0, fresh: false, readable: false };
  const isNew = (old: Entry | undefined, entry: Entry | undefined): boolean =>
    entry !== undefined && entry.type !== "folder" && (old?.type !== entry.type || digestOf(old) !== digestOf(entry));
  const isReadable = (entry: Entry): boolean => entry.type === "link" || (entry.mode & OWNER_READ) !== 0;
  let fresh = isNew(before, after) || before?.type !== after.type;
  let readable = isReadable(after);
  for await (const changes of diffTrees(reader, contentOf(before), contentOf(after))) {
    fresh ||= changes.some((change) => isNew(change.before, change.after));
  }
  for await (const { entry } of reader.walk(contentOf(after))) readable &&= isReadable(entry);
  return { path, digest: digestOf(after), size: after.type === "link" ? 0 : after.size, fresh, readable };
}
