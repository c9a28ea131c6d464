import type { VersionRef } from "../../api/requests.js";
import type { Db } from "../../ledger/database.js";
import type { WorkspaceRow } from "../../ledger/tables.js";
import { findVersion } from "../../workspaces/rows.js";
import type { Pinned } from "./kind.js";

/** The base that a request names with `baseVersion`. */
export async function baseAt(db: Db, workspace: WorkspaceRow, ref: VersionRef): Promise<Pinned> {
  const { version, tree } = await findVersion(db, workspace, ref);
  return { baseVersion: version, baseTree: tree };
}
