import { isoTime } from "../../common/time.js";
import type { Verified } from "../../exporters/export.js";
import { labelled } from "../../exporters/format/digest.js";
import { operationRequest } from "../api/requests.js";
import { SERVICE_IDENTITY } from "../app/service.js";
import { stampPacks } from "../ledger/catalog.js";
import type { Db } from "../ledger/database.js";
import type { Tx } from "../ledger/ledger.js";
import type { OperationRow, SandboxRow } from "../ledger/tables.js";
import { announceSandbox } from "../sandboxes/rows.js";
import { sandboxTransitions } from "../sandboxes/transitions.js";
import { announceState } from "./announce.js";
import { newOperation, recordOperation } from "./rows.js";

/** Puts what became of a sandbox's files in its workspace's history, as an operation that nobody had to run. */
export async function recordEndedCheckpoint(
  tx: Tx,
  sandbox: SandboxRow,
  by: string,
  ending: Pick<OperationRow, "state" | "error"> & Partial<OperationRow>,
): Promise<OperationRow> {
  const request = operationRequest.parse({ kind: "checkpoint", task: sandbox.task });
  const operation = newOperation(sandbox, request, by, tx.now, {
    open: 0,
    sandboxId: sandbox.id,
    endedAt: tx.now,
    ...ending,
  });
  await tx.db.insertInto("operations").values(operation).execute();
  await recordOperation(tx, operation);
  announceState(tx, operation);
  return operation;
}

/** Keeps what no operation accounts for as the salvage of an operation of its own, so it can be listed and pulled. */
export async function saveDrift(tx: Tx, sandbox: SandboxRow, { tree, packs }: Verified): Promise<void> {
  const bytesUploaded = await stampPacks(tx, packs);
  const operation = await recordEndedCheckpoint(tx, sandbox, SERVICE_IDENTITY, {
    state: "failed",
    error: {
      code: "drift",
      message: `sandbox ${sandbox.id} held files that no operation made; they are kept as salvage`,
    },
    baseVersion: sandbox.syncedVersion,
    baseTree: sandbox.storedTree,
    resultTree: tree,
    salvage: { treeDigest: labelled(tree.digest), verifiedAt: isoTime(tx.now), bytesUploaded },
  });
  await sandboxTransitions.storeDriftIfOpen(tx, sandbox, { tree, salvageId: operation.id });
  announceSandbox(tx, sandbox, "sandbox.drifted");
}

export interface Salvaged {
  state: "pending" | "stored" | "none";
  salvage?: OperationRow;
}

/** What the release of its sandbox kept, for an operation that was given up before its result was stored. */
export async function salvageOf(db: Db, operation: OperationRow): Promise<Salvaged | undefined> {
  const { state, resultTree, sandboxId, endedAt } = operation;
  if ((state !== "abandoned" && state !== "superseded") || resultTree) return undefined;
  const sandboxes = db.selectFrom("sandboxes").select(["phase", "open", "salvageId"]);
  const sandbox = await sandboxes.where("id", "=", sandboxId ?? "").executeTakeFirst();
  const salvage = await db
    .selectFrom("operations")
    .selectAll()
    .where("id", "=", sandbox?.salvageId ?? "")
    // Earlier salvage is drift from before the operation ran.
    .where("createdAt", ">=", endedAt ?? 0)
    .executeTakeFirst();
  if (salvage) return { state: "stored", salvage };
  return { state: sandbox?.open && sandbox.phase !== "destroying" ? "pending" : "none" };
}
