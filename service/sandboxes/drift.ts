import { exportTree, type Verified } from "../../exporters/export.js";
import { labelled } from "../../exporters/format/digest.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import { operationRequest } from "../api/requests.js";
import type { Context } from "../context.js";
import { stampPacks } from "../ledger/catalog.js";
import type { Tx } from "../ledger/ledger.js";
import type { SandboxRow } from "../ledger/tables.js";
import { announceOperation, newOperation, recordOperation } from "../operations/rows.js";
import { SERVICE_IDENTITY } from "../service.js";
import { isoTime } from "../time.js";
import type { SandboxView } from "./connection.js";
import { announceSandbox, updateSandbox } from "./rows.js";

export function exportDrift(
  context: Context,
  sandbox: SandboxRow,
  view: SandboxView,
  job: { base: TreeRef; tree: TreeRef; signal: AbortSignal },
): Promise<Verified> {
  return exportTree(context.content(sandbox.tenant), { ...job, source: view.source({ search: false }) });
}

/** Keeps what no operation accounts for as the salvage of an operation of its own, so it can be listed and pulled. */
export async function saveDrift(tx: Tx, sandbox: SandboxRow, { tree, packs }: Verified): Promise<void> {
  const bytesUploaded = await stampPacks(tx, packs);
  const request = operationRequest.parse({ kind: "checkpoint", task: sandbox.task });
  const operation = newOperation(sandbox, request, SERVICE_IDENTITY, tx.now, {
    state: "failed",
    open: 0,
    error: {
      code: "drift",
      message: `sandbox ${sandbox.id} held files that no operation made; they are kept as salvage`,
    },
    sandboxId: sandbox.id,
    baseVersion: sandbox.syncedVersion,
    baseTree: sandbox.storedTree,
    resultTree: tree,
    salvage: { treeDigest: labelled(tree.digest), verifiedAt: isoTime(tx.now), bytesUploaded },
    endedAt: tx.now,
  });
  await tx.db.insertInto("operations").values(operation).execute();
  await recordOperation(tx, operation);
  announceOperation(tx, operation, operation.state);
  await updateSandbox(tx, sandbox, { storedTree: tree, salvageId: operation.id });
  announceSandbox(tx, sandbox, "drifted");
}
