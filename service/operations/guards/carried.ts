import { labelled } from "../../../exporters/format/digest.js";
import type { Binding } from "../../api/operation.js";
import type { Context } from "../../app/context.js";
import type { OperationRow, SandboxRow, WorkspaceRow } from "../../ledger/tables.js";
import { scanCarried, storeCopy } from "../../sandboxes/carry/store.js";
import type { SandboxConnection } from "../../sandboxes/connection.js";
import { sandboxOfTask } from "../../sandboxes/rows.js";
import { digestOfCopy, findCopy } from "../../workspaces/carried.js";
import { settingsOf } from "../../workspaces/rows.js";
import { kindOf } from "../kinds/index.js";
import type { LeasedOperation } from "../leased.js";
import { endOperation } from "../rows.js";
import { operationTransitions } from "../transitions.js";

// What a command does depends on `node_modules` as much as on the version, so an approval binds the copy too (P5).

function seesCarriedPaths(operation: OperationRow, workspace: WorkspaceRow): boolean {
  return settingsOf(workspace).carry.length > 0 && kindOf(operation).runs === "action";
}

/** Nothing unless the workspace carries something, so that other digests are as they always were. */
export async function boundCopy(
  { ledger }: Context,
  operation: OperationRow,
  workspace: WorkspaceRow,
): Promise<Pick<Binding, "carried">> {
  if (!seesCarriedPaths(operation, workspace)) return {};
  const { carry: paths, carryAcrossEnvironments: acrossEnvironments } = settingsOf(workspace);
  const copy = await findCopy(ledger.db, operation);
  return { carried: { paths, acrossEnvironments, digest: copy ? labelled(digestOfCopy(copy)) : null } };
}

/** Brings the copy up to date before it is put up for approval. If that fails, `copyIsAsApproved` finds out later. */
export async function storeCopyForApproval(leased: LeasedOperation, workspace: WorkspaceRow): Promise<void> {
  const { context, operation, signal } = leased;
  if (!seesCarriedPaths(operation, workspace)) return;
  const sandbox = await sandboxOfTask(context.ledger.db, operation).executeTakeFirst();
  if (!sandbox) return;
  await storeCopy(context, sandbox, { signal }).catch((error: unknown) => {
    signal.throwIfAborted();
    context.log.warn({ sandbox: sandbox.id, error }, "carried paths were not stored before an approval");
  });
}

/** Ends an approved operation as stale unless its sandbox has the carried paths that were bound. */
export async function copyIsAsApproved(
  leased: LeasedOperation,
  workspace: WorkspaceRow,
  sandbox: SandboxRow,
  connection: SandboxConnection,
): Promise<boolean> {
  const { context, operation } = leased;
  const approved = operation.approval && operation.binding?.carried;
  if (!approved) return true;
  let found: string | null;
  if (sandbox.used) {
    const scanned = await scanCarried(context.content(sandbox.tenant), connection, sandbox, settingsOf(workspace));
    const { workspace: tree, home: homeTree } = scanned;
    found = tree.count + homeTree.count > 0 ? labelled(digestOfCopy({ tree, homeTree })) : null;
  } else {
    found = sandbox.carried?.state === "lost" ? null : (sandbox.carried?.digest ?? null);
  }
  if (found === approved.digest) return true;
  const message = "the task's carried paths changed after it was put up for approval";
  await leased.write("operation.stale", (tx, locked) =>
    endOperation(tx, locked, operationTransitions.staleIfUnstarted, { code: "approval_stale", message }),
  );
  return false;
}
