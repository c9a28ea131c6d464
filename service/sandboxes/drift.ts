import { isStagedName } from "../../exporters/directory/apply.js";
import { exportTree, type Verified } from "../../exporters/export.js";
import { labelled } from "../../exporters/format/digest.js";
import { hasCode } from "../../exporters/format/errors.js";
import { sameContent, type TreeRef } from "../../exporters/format/tree.js";
import { findEntry, type TreeReader } from "../../exporters/format/tree-reader.js";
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

/** Whether the scanned disk has changes that neither an operation nor an unfinished restore accounts for. */
export async function hasDrift(reader: TreeReader, sandbox: SandboxRow, scanned: TreeRef): Promise<boolean> {
  const { storedTree, restoringTo } = sandbox;
  if (storedTree && !restoringTo) return scanned.digest !== storedTree.digest;
  try {
    return await hasMoreThan(reader, scanned, [...(storedTree ? [storedTree] : []), ...(restoringTo ?? [])]);
  } catch (error) {
    // With nothing to compare with, everything is kept.
    if (hasCode(error, "content_missing")) return true;
    throw error;
  }
}

/** Whether a folder holds an entry that none of `known` has at the same path. */
async function hasMoreThan(reader: TreeReader, folder: TreeRef, known: TreeRef[]): Promise<boolean> {
  if (known.some(({ digest }) => digest === folder.digest)) return false;
  const listings = await Promise.all(known.map((tree) => reader.entries(tree)));
  for (const entry of await reader.entries(folder)) {
    const same = listings.flatMap((entries) => findEntry(entries, entry.name) ?? []);
    if (isStagedName(entry.name) || same.some((other) => sameContent(entry, other))) continue;
    const folders = same.filter((other) => other.type === "folder");
    if (entry.type !== "folder" || folders.length === 0 || (await hasMoreThan(reader, entry, folders))) return true;
  }
  return false;
}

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
  await updateSandbox(tx, sandbox, { storedTree: tree, restoringTo: null, salvageId: operation.id });
  announceSandbox(tx, sandbox, "drifted");
}
