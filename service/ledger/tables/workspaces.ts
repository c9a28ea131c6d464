import type { TreeRef } from "../../../exporters/format/tree.js";
import type { Workspace, WorkspaceSettings } from "../../api/resources.js";

export interface WorkspaceRow {
  id: string;
  tenant: string;
  name: string;
  head: number;
  tree: TreeRef;
  /** Only what an operator set. */
  settings: Partial<WorkspaceSettings>;
  /** A fork made in format 1 has no `by`. */
  forkedFrom: (NonNullable<Workspace["forkedFrom"]> & { id: string; by?: string }) | null;
  createdAt: number;
}

export interface VersionRow {
  workspaceId: string;
  version: number;
  tree: TreeRef;
  operationId: string | null;
  kind: string;
  by: string;
  createdAt: number;
}

export type VersionId = Pick<VersionRow, "workspaceId" | "version">;

/** From `version` on, a workspace contains a version of another, which later merges start from. */
export interface MergeBaseRow extends VersionId {
  sourceId: string;
  sourceVersion: number;
  /** That version's tree, until retention finds that no merge can need it. */
  tree: TreeRef | null;
}

export interface TagRow {
  workspaceId: string;
  name: string;
  version: number;
  movedFrom: number | null;
  by: string;
  at: number;
}

/** All that is left of a deleted workspace. */
export interface TombstoneRow {
  id: string;
  /** The workspace that it was forked from. */
  parentId: string | null;
}
