import { HandoffError } from "../../../common/errors.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import type { RequestOf } from "../../api/requests.js";
import type { Db } from "../../ledger/database.js";
import type { WorkspaceRow } from "../../ledger/tables.js";
import { findVersion, findWorkspace } from "../rows.js";
import type { NamedVersion } from "./merge-base.js";

export function headOf({ id, name, head }: WorkspaceRow): NamedVersion {
  return { workspaceId: id, workspace: name, version: head };
}

/** The one version that a merge into `target` names. */
export async function findSource(
  db: Db,
  target: WorkspaceRow,
  from: RequestOf<"merge">["from"],
): Promise<NamedVersion & { tree: TreeRef }> {
  const source = await findWorkspace(db, target.tenant, from.workspace);
  if (source.id === target.id) {
    throw new HandoffError("invalid_request", `${target.name} cannot merge from itself; revert returns to a version`);
  }
  const { version, tree } = await findVersion(db, source, from.version ?? source.head);
  return { ...headOf(source), version, tree };
}
