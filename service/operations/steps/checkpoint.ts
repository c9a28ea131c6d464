import { HandoffError, hasCode, messageOf } from "../../../common/errors.js";
import { STAGED_PATTERN } from "../../../exporters/directory/restore/apply.js";
import { exportTree } from "../../../exporters/export.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import { judgeOutput } from "../../../sandbox-adapters/runner/actions/outputs.js";
import type { Db } from "../../ledger/database.js";
import type { ProcessRow, SandboxRow, WorkspaceRow } from "../../ledger/tables.js";
import { connect, viewOf } from "../../sandboxes/connection.js";
import { hasNews, noteStatuses } from "../../sandboxes/processes/rows.js";
import { stopWriters } from "../../sandboxes/processes/writers.js";
import { settingsOf } from "../../workspaces/rows.js";
import { scopeOf } from "../../workspaces/scope.js";
import { filled } from "../filled.js";
import { kindOf } from "../kinds/index.js";
import type { LeasedOperation } from "../leased.js";
import { pauseMsOf } from "../processes/pauses.js";
import { plainReceipt } from "../receipt.js";
import { commit } from "./commit.js";

const SCANS = 4;

/** Stores what is in the sandbox now. It changes nothing there, so it needs no ticket and opens no hold for a fault. */
export async function runCheckpoint(
  leased: LeasedOperation,
  workspace: WorkspaceRow,
  sandbox: SandboxRow,
  processes: ProcessRow[],
): Promise<void> {
  const { context, operation, signal } = leased;
  const startedAt = context.now();
  await context.journal.assertCurrent();
  const content = context.content(operation.tenant);
  const base = filled(operation.baseTree, "base");
  const kind = kindOf(operation);
  const paths = (kind.outputs ?? []).map(({ path }) => path);
  const { exclude, include } = await scopeOf(content.reader, settingsOf(workspace), [base]);
  const connection = await connect(context, sandbox, signal);
  const view = viewOf(connection);
  // What a restore had begun to write is nobody's work.
  const scope = {
    exclude: sandbox.restoringTo ? [...exclude, STAGED_PATTERN] : exclude,
    include: [...include, ...paths],
    partial: true,
  };
  const pauseMs = kind.runs === "scan" && kind.keepsPause ? await pauseMsOf(leased) : undefined;

  for (let scans = 1; ; scans++) {
    try {
      // After a miss the runner takes nothing for stored, and copies all of it aside.
      const beside = { stored: scans === 1 ? base.digest : undefined, pauseMs };
      let scan = await view.scan(scope, beside);
      if (scan.unused && (await isMadeAnew(context.ledger.db, sandbox, scan.tree, base))) {
        throw new HandoffError("sandbox_gone", `sandbox ${sandbox.id} was lost, and an unused one has its name`);
      }
      // What they write while they stop has to be in the tree that is merged.
      if (scan.alongside && (await stopWriters(connection, content.reader, { from: base, to: workspace.tree }))) {
        scan = await view.scan(scope, beside);
      }
      const statuses = scan.processes;
      if (hasNews(processes, statuses))
        await leased.write("operation.processes", (tx) => noteStatuses(tx, processes, statuses));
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
      const found = {
        tree,
        outputs,
        skipped: scan.skipped,
        alongside: scan.alongside,
        startedAt,
        endedAt: context.now(),
      };
      return await commit(context, leased, { result, execution: plainReceipt(kind, found, sandbox) });
    } catch (error) {
      if (!hasCode(error, "tree_changing", "artifact_lost")) throw error;
      if (scans < SCANS) continue;
      const message = `files kept changing through ${SCANS} scans (${messageOf(error)}); pause the writer and checkpoint again`;
      throw new HandoffError("tree_changing", message, { cause: error, details: { final: true } });
    }
  }
}

/**
 * For a disk on which no action has started. A `create` that arrives late can make a lost sandbox anew, and what that
 * lacks is nobody's deletion. Whatever it does hold is stored as salvage when it is reclaimed.
 */
async function isMadeAnew(db: Db, sandbox: SandboxRow, found: TreeRef, base: TreeRef): Promise<boolean> {
  if (sandbox.attached || found.digest === base.digest) return false;
  if (found.count === 0) return true;
  const { id: sandboxId, workspaceId, task } = sandbox;
  const ran = db
    .selectFrom("operations")
    .select("id")
    .where((row) => row.and({ workspaceId, task, sandboxId }));
  return (await ran.where("start", "is not", null).where("effect", "=", "occurred").limit(1).execute()).length > 0;
}
