import { HandoffError, hasCode, messageOf } from "../../../common/errors.js";
import { exportTree } from "../../../exporters/export.js";
import { judgeOutput } from "../../../sandbox-adapters/runner/actions/outputs.js";
import type { SandboxRow, WorkspaceRow } from "../../ledger/tables.js";
import { connect, viewOf } from "../../sandboxes/connection.js";
import { settingsOf } from "../../workspaces/rows.js";
import { scopeOf } from "../../workspaces/scope.js";
import { filled } from "../filled.js";
import { kindOf } from "../kinds/index.js";
import type { LeasedOperation } from "../leased.js";
import { plainReceipt } from "../receipt.js";
import { commit } from "./commit.js";

const SCANS = 4;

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
  const kind = kindOf(operation);
  const paths = (kind.outputs ?? []).map(({ path }) => path);
  const { exclude, include } = await scopeOf(content.reader, settingsOf(workspace), [base]);
  const view = viewOf(await connect(context, sandbox, signal));

  for (let scans = 1; ; scans++) {
    try {
      const scan = await view.scan({ exclude, include: [...include, ...paths], partial: true });
      const tree = scan.tree.digest === base.digest ? base : scan.tree;
      const result = await exportTree(content, {
        base,
        tree,
        outputs: paths,
        signal,
        source: view.source({ search: false }),
      });
      // Freshness here is measured against the version last synced.
      const outputs = await Promise.all(paths.map((path) => judgeOutput(content.reader, base, tree, path)));
      const found = { tree, outputs, skipped: scan.skipped, startedAt, endedAt: context.now() };
      return await commit(context, leased, { result, execution: plainReceipt(kind, found, sandbox) });
    } catch (error) {
      if (!hasCode(error, "tree_changing", "artifact_lost")) throw error;
      if (scans < SCANS) continue;
      const message = `files kept changing through ${SCANS} scans (${messageOf(error)}); pause the writer and checkpoint again`;
      throw new HandoffError("tree_changing", message, { cause: error, details: { final: true } });
    }
  }
}
