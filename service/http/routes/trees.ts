import { HandoffError } from "../../../common/errors.js";
import { labelled } from "../../../exporters/format/digest.js";
import { EMPTY_TREE, type TreeRef } from "../../../exporters/format/tree.js";
import { diffEntry, match, operationTrees, type TreeSummary, treeEntry } from "../../api/files.js";
import type { VersionRef } from "../../app/service.js";
import { entryAt, fileAt, listTree } from "../../files/listing.js";
import { flag, glob, pageOf, pathInTree, searching, treePaging, versionRef } from "../parameters.js";
import { type Call, READERS, type Route, route } from "../route.js";

const VERSION = "/v1/workspaces/{workspace}/versions/{version}";
const OPERATION = "/v1/operations/{id}";

/** A tree that a URL names, and what to call an archive of it. */
interface Named {
  tree: TreeRef;
  name: string;
}

async function versionTree({
  service,
  actor,
  params,
}: Call<{ workspace: string; version: VersionRef }>): Promise<Named & { number: number }> {
  const { tree, version } = await service.workspaces.version(actor, params.workspace, params.version);
  return { tree, name: `${params.workspace}-${version.version}`, number: version.version };
}

async function operationTree({ service, actor, params }: Call<{ id: string }>): Promise<Named & { base: TreeRef }> {
  const { base, result, proposed } = await service.operations.trees(actor, params.id);
  const tree = result ?? proposed;
  if (!tree) throw new HandoffError("no_result", `${params.id} has stored no result and proposes none`);
  return { tree, name: params.id, base };
}

function summaryOf(tree: TreeRef | null): TreeSummary | null {
  return (
    tree && { treeNode: labelled(tree.node), treeDigest: labelled(tree.digest), files: tree.count, bytes: tree.size }
  );
}

/** Versions and operations are read through the same routes. */
function readingRoutes<P>(root: string, noun: string, treeOf: (call: Call<P>) => Promise<Named>): Route[] {
  const open = (call: Call): Promise<Named> => treeOf(call as Call<P>);
  const common = { method: "GET", access: READERS } as const;
  return [
    route({
      ...common,
      path: `${root}/tree`,
      id: `list${noun}Tree`,
      summary: "List a folder, or everything below it",
      query: { ...treePaging, recursive: flag.default(false), glob },
      answer: pageOf(treeEntry),
      async handle(call) {
        const content = call.service.content(call.actor);
        const { tree } = await open(call);
        if (call.query.glob === undefined) return listTree(content.reader, tree, call.query);
        return (await import("../../files/search/glob.js")).globTree(content, tree, call.query);
      },
    }),
    route({
      ...common,
      path: `${root}/search`,
      id: `search${noun}`,
      summary: "List the lines of text files that match a pattern",
      query: { ...searching, ...treePaging },
      answer: pageOf(match),
      async handle(call) {
        const { searchTree } = await import("../../files/search/search.js");
        return searchTree(call.service.content(call.actor), (await open(call)).tree, call.query);
      },
    }),
    route({
      ...common,
      path: `${root}/files/{path}` as "/files/{path}",
      id: `get${noun}File`,
      summary: "Download a file, or a range of it",
      downloads: "*/*",
      async handle(call) {
        const content = call.service.content(call.actor);
        const file = await fileAt(content.reader, (await open(call)).tree, call.params.path);
        return (await import("../download.js")).sendFile(call.exchange, content, file);
      },
    }),
    route({
      ...common,
      path: `${root}/archive`,
      id: `get${noun}Archive`,
      summary: "Download a folder's content as a tar or tar.gz",
      query: {
        path: treePaging.path,
        gzip: flag.default(false),
        prefix: pathInTree.optional().describe("A folder to put it all in"),
      },
      downloads: "application/x-tar",
      async handle(call) {
        const content = call.service.content(call.actor);
        const { tree, name } = await open(call);
        const entry = await entryAt(content.reader, tree, call.query.path);
        return (await import("../download.js")).sendArchive(call.exchange, content, entry, { name, ...call.query });
      },
    }),
  ];
}

const diffQuery = {
  ...treePaging,
  patch: flag.default(false),
  gitAsOne: flag.default(false).describe("List a changed `.git` as one entry"),
};

export const treeRoutes: Route[] = [
  ...readingRoutes(VERSION, "Version", versionTree),
  route({
    method: "GET",
    path: `${VERSION}/diff`,
    id: "diffVersion",
    summary: "List the paths that differ from another version",
    access: READERS,
    query: { from: versionRef.optional().describe("Default: the version before"), ...diffQuery },
    answer: pageOf(diffEntry),
    async handle(call) {
      const { service, actor, params, query } = call;
      const { tree: after, number } = await versionTree(call);
      const from = query.from ?? Math.max(number - 1, 0);
      const before = from === 0 ? EMPTY_TREE : (await service.workspaces.version(actor, params.workspace, from)).tree;
      return (await import("../../files/diff.js")).diffPage(service.content(actor), { ...query, before, after });
    },
  }),
  ...readingRoutes(OPERATION, "Operation", operationTree),
  route({
    method: "GET",
    path: `${OPERATION}/diff`,
    id: "diffOperation",
    summary: "List the paths that an operation changed, or would change",
    access: READERS,
    query: diffQuery,
    answer: pageOf(diffEntry),
    async handle(call) {
      const { base: before, tree: after } = await operationTree(call);
      const { diffPage } = await import("../../files/diff.js");
      return diffPage(call.service.content(call.actor), { ...call.query, before, after });
    },
  }),
  route({
    method: "GET",
    path: `${OPERATION}/trees`,
    id: "getOperationTrees",
    summary: "Name the trees that an operation started from, left and proposes",
    access: READERS,
    answer: operationTrees,
    async handle({ service, actor, params }) {
      const { base, result, proposed, refusal } = await service.operations.trees(actor, params.id);
      return { base: summaryOf(base), result: summaryOf(result), proposed: summaryOf(proposed), refusal };
    },
  }),
];
