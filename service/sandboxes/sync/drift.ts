import { hasCode } from "../../../common/errors.js";
import { isStagedName } from "../../../exporters/directory/restore/apply.js";
import { exportTree, type Verified } from "../../../exporters/export.js";
import { sameContent, type TreeRef } from "../../../exporters/format/tree.js";
import { findEntry, type TreeReader } from "../../../exporters/format/tree-reader.js";
import type { Context } from "../../app/context.js";
import type { SandboxRow } from "../../ledger/tables.js";
import type { SandboxView } from "../connection.js";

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
