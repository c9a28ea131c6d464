import { splitPath } from "../../exporters/format/names.js";
import type { Operation } from "../api/operation.js";
import type { Source } from "../client/files.js";
import { treeHref } from "./links.js";
import { type DiffLinks, FILES_PER_PAGE } from "./parts/diff.js";

/** What to ask `files.diff` for, and where the paths in its answer lead. */
export interface Comparison {
  source: Source;
  query: { from?: number; patch: true; gitAsOne: boolean; limit: number };
  links: DiffLinks;
}

export function versionsCompared(workspace: string, from: number, version: number): Comparison {
  const source = { workspace, version };
  const alone = (path: string): string => treeHref(source, "changes", { path, from });
  return {
    source,
    query: { from, patch: true, gitAsOne: true, limit: FILES_PER_PAGE },
    links: { newer: source, older: { workspace, version: from }, workspace, alone },
  };
}

/** What an operation changed. After a merge that is what its version changed, since its own side may have lost. */
export function operationCompared({ id, workspace, baseVersion, handoff, binding }: Operation): Comparison {
  if (handoff?.merge) return versionsCompared(workspace, handoff.merge.head, handoff.version);
  const source = { operation: id };
  // Whoever approves a write inside a repository has to see it.
  const gitAsOne = !binding?.targets.some(({ path }) => splitPath(path).includes(".git"));
  const older = baseVersion === null ? undefined : { workspace, version: baseVersion };
  return {
    source,
    query: { patch: true, gitAsOne, limit: FILES_PER_PAGE },
    links: { newer: source, older, workspace, alone: (path) => treeHref(source, "changes", { path }) },
  };
}
