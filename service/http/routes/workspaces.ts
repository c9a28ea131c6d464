import { carriedCopy, discarded } from "../../api/carried.js";
import { listedVersion } from "../../api/files.js";
import { forkRequest, settingsRequest } from "../../api/requests.js";
import { deletion, version, workspace } from "../../api/resources.js";
import { flag, pageOf, paging, pathInTree } from "../parameters.js";
import { AGENTS, OPERATORS, READERS, type Route, route } from "../route.js";

export const workspaceRoutes: Route[] = [
  route({
    method: "GET",
    path: "/v1/workspaces",
    id: "listWorkspaces",
    summary: "List workspaces",
    access: READERS,
    query: paging,
    answer: pageOf(workspace),
    handle: ({ service, actor, query }) => service.workspaces.list(actor, query),
  }),
  route({
    method: "GET",
    path: "/v1/workspaces/{workspace}",
    id: "getWorkspace",
    summary: "Read a workspace's head and settings",
    access: READERS,
    answer: workspace,
    handle: ({ service, actor, params }) => service.workspaces.get(actor, params.workspace),
  }),
  route({
    method: "PUT",
    path: "/v1/workspaces/{workspace}",
    id: "setWorkspace",
    summary: "Create a workspace or change its settings",
    access: OPERATORS,
    body: settingsRequest,
    answer: workspace,
    handle: ({ service, actor, params, body }) => service.workspaces.put(actor, params.workspace, body),
  }),
  route({
    method: "DELETE",
    path: "/v1/workspaces/{workspace}",
    id: "deleteWorkspace",
    summary: "Delete a workspace with its history and sandboxes; an agent only a fork that holds nobody else's work",
    access: AGENTS,
    answer: deletion,
    handle: ({ service, actor, params }) => service.maintenance.deleteWorkspace(actor, params.workspace),
  }),
  route({
    method: "POST",
    path: "/v1/workspaces/{workspace}/forks",
    id: "forkWorkspace",
    summary: "Start a new workspace from a version",
    access: AGENTS,
    body: forkRequest,
    status: 201,
    answer: workspace,
    handle: ({ service, actor, params, body }) => service.workspaces.fork(actor, params.workspace, body),
  }),
  route({
    method: "GET",
    path: "/v1/workspaces/{workspace}/versions",
    id: "listVersions",
    summary: "List versions, newest first",
    access: READERS,
    query: {
      ...paging,
      path: pathInTree.optional().describe("Only those that changed this file or folder"),
      commands: flag.optional().describe("Give each its `task` and `command`, as `path` does"),
    },
    answer: pageOf(listedVersion),
    async handle({ service, actor, params: { workspace }, query: { path, commands, ...paging } }) {
      if (path === undefined && !commands) return service.workspaces.versions(actor, workspace, paging);
      const { historyOfPath, withCommands } = await import("../../files/history.js");
      if (path !== undefined) return historyOfPath(service, actor, { workspace, path }, paging);
      const page = await service.workspaces.versions(actor, workspace, paging);
      return { ...page, items: await withCommands(service, page.items) };
    },
  }),
  route({
    method: "GET",
    path: "/v1/workspaces/{workspace}/versions/{version}",
    id: "getVersion",
    summary: "Read a version",
    access: READERS,
    answer: version,
    handle: async ({ service, actor, params }) =>
      (await service.workspaces.version(actor, params.workspace, params.version)).version,
  }),
  route({
    method: "GET",
    path: "/v1/workspaces/{workspace}/carried",
    id: "listCarried",
    summary: "List each task's stored copy of its carried paths",
    access: READERS,
    query: paging,
    answer: pageOf(carriedCopy),
    handle: ({ service, actor, params, query }) => service.carried.list(actor, params.workspace, query),
  }),
  route({
    method: "DELETE",
    path: "/v1/workspaces/{workspace}/carried/{task}",
    id: "discardCarried",
    summary: "Discard a task's carried paths and release its sandbox, so that it starts clean",
    access: OPERATORS,
    answer: discarded,
    handle: ({ service, actor, params }) => service.carried.discard(actor, params.workspace, params.task),
  }),
];
