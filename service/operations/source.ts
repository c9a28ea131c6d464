import { HandoffError } from "../../common/errors.js";
import type { Content } from "../../exporters/content.js";
import { familiesIn } from "../../exporters/directory/families/families.js";
import { parentOf } from "../../exporters/directory/parents.js";
import { labelled } from "../../exporters/format/digest.js";
import { digestOf, type Entry, encodeNode, refOf, type TreeRef } from "../../exporters/format/tree.js";
import { contentOf } from "../../exporters/format/tree-diff.js";
import type { ImportSource } from "../api/operation.js";
import { type ImportFrom, isTag, treePath } from "../api/requests.js";
import type { Db } from "../ledger/database.js";
import { findVersion, findWorkspace } from "../workspaces/rows.js";
import { findOperation } from "./rows.js";

type Origin = Omit<ImportSource, "path" | "type" | "digest">;

/** Finds what an import names among the tenant's stored trees. No bytes are copied: the import shares them. */
export async function locateImport(
  db: Db,
  content: Content,
  from: ImportFrom,
): Promise<{ source: ImportSource; inputTree: TreeRef }> {
  const { tree, origin } = await originOf(db, content.catalog.tenant, from);
  const path = treePath(from.path);
  const entry = await content.reader.lookup(tree, path);
  if (!entry) {
    const where = origin.version === null ? `the result of ${origin.operation}` : `version ${origin.version}`;
    const message = `${where} of workspace ${origin.workspace} has no ${JSON.stringify(from.path)}`;
    throw new HandoffError("path_not_found", message);
  }
  return {
    source: { ...origin, path: from.path, type: entry.type, digest: labelled(digestOf(entry)) },
    inputTree:
      entry.type === "folder"
        ? refOf(entry)
        : await folderHolding(content, await withFamily(content, tree, path, entry)),
  };
}

async function originOf(db: Db, tenant: string, from: ImportFrom): Promise<{ tree: TreeRef; origin: Origin }> {
  if ("operation" in from) {
    const { id, workspace, workspaceId, resultTree, pruned } = await findOperation(db, tenant, from.operation);
    if (pruned) throw new HandoffError("content_pruned", `retention removed the files of ${id}`);
    if (!resultTree) throw new HandoffError("no_result", `${id} has stored no result`);
    return { tree: resultTree, origin: { workspace, workspaceId, version: null, tag: null, operation: id } };
  }
  const workspace = await findWorkspace(db, tenant, from.workspace);
  const { tree, version, workspaceId, operationId } = await findVersion(db, workspace, from.version);
  const tag = isTag(from.version) ? from.version : null;
  return { tree, origin: { workspace: workspace.name, workspaceId, version, tag, operation: operationId } };
}

/** A database without its log lacks rows that were committed. */
async function withFamily({ reader }: Content, tree: TreeRef, path: string, entry: Entry): Promise<Entry[]> {
  const beside = await reader.entries(contentOf(await reader.lookup(tree, parentOf(path))));
  const members = new Set(familiesIn(beside).find(({ main }) => main === entry.name)?.members ?? [entry.name]);
  return beside.filter(({ name }) => members.has(name));
}

/** An import brings a folder, so a single file or link gets one of its own. */
async function folderHolding(content: Content, entries: Entry[]): Promise<TreeRef> {
  const { ref, bytes } = encodeNode(entries);
  const staging = content.stage();
  await staging.addNode(ref.node, bytes);
  await staging.finish();
  return ref;
}

/** The other workspaces that have taken content from this one, and so go on holding it. */
export async function importersOf(db: Db, { id, tenant }: { id: string; tenant: string }): Promise<string[]> {
  const imports = db.selectFrom("operations").select(["workspace", "workspaceId", "source"]);
  const rows = await imports.where("tenant", "=", tenant).where("source", "is not", null).execute();
  const others = rows.filter(({ workspaceId, source }) => source?.workspaceId === id && workspaceId !== id);
  return [...new Set(others.map(({ workspace }) => workspace))].sort();
}
