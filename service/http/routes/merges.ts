import { diffEntry } from "../../api/files.js";
import { conflictPage, mergePreview } from "../../api/merges.js";
import { name } from "../../api/requests.js";
import { pageOfChanges } from "../../files/changes.js";
import { conflictsPage } from "../../files/conflicts.js";
import { flag, pageOf, treePaging, versionRef } from "../parameters.js";
import { READERS, type Route, route } from "../route.js";

const PREVIEWED_CHANGES = 1000;

const source = {
  from: name.describe("The workspace to merge from"),
  version: versionRef.optional().describe("Its version. Default: its head"),
};

export const mergeRoutes: Route[] = [
  route({
    method: "GET",
    path: "/v1/workspaces/{workspace}/merge",
    id: "previewMerge",
    summary: "Say what a merge from a fork would change and what would conflict; this changes nothing",
    access: READERS,
    query: source,
    answer: mergePreview,
    async handle({ service, actor, params, query: { from, version } }) {
      const dryRun = await service.workspaces.dryRun(actor, params.workspace, { workspace: from, version });
      const { reader, before, after, ...preview } = dryRun;
      const query = { before, after, path: "", recursive: true, gitAsOne: true, limit: PREVIEWED_CHANGES };
      const page = await pageOfChanges(reader, query);
      const { describeChange } = await import("../../files/diff.js");
      return { ...preview, changes: page.changes.map(describeChange), moreChanges: page.more };
    },
  }),
  route({
    method: "GET",
    path: "/v1/workspaces/{workspace}/merge/diff",
    id: "diffMerge",
    summary: "List what a fork has changed since the merge base",
    access: READERS,
    query: { ...source, ...treePaging, patch: flag.default(false) },
    answer: pageOf(diffEntry),
    async handle({ service, actor, params, query: { from, version, ...query } }) {
      const trees = await service.workspaces.incoming(actor, params.workspace, { workspace: from, version });
      return (await import("../../files/diff.js")).diffPage(service.content(actor), {
        ...query,
        ...trees,
        gitAsOne: true,
      });
    },
  }),
  route({
    method: "GET",
    path: "/v1/operations/{id}/conflicts",
    id: "listConflicts",
    summary: "List a held operation's conflicts with the head, each with the base and both sides",
    access: READERS,
    query: {
      ...treePaging,
      brief: flag.default(false).describe("Leave out each side's `text`"),
      diff: flag.default(false).describe("Add each conflict's `differences`"),
    },
    answer: conflictPage,
    handle: async ({ service, actor, params, query }) =>
      conflictsPage(service.content(actor), await service.holds.conflicts(actor, params.id), query),
  }),
];
