import { tagRequest } from "../../api/requests.js";
import { tag } from "../../api/resources.js";
import { pageOf, paging } from "../parameters.js";
import { AGENTS, READERS, type Route, route } from "../route.js";

export const tagRoutes: Route[] = [
  route({
    method: "GET",
    path: "/v1/workspaces/{workspace}/tags",
    id: "listTags",
    summary: "List tags, by name",
    access: READERS,
    query: paging,
    answer: pageOf(tag),
    handle: ({ service, actor, params, query }) => service.tags.list(actor, params.workspace, query),
  }),
  route({
    method: "PUT",
    path: "/v1/workspaces/{workspace}/tags/{tag}",
    id: "setTag",
    summary: "Name a version, and keep it from retention",
    access: AGENTS,
    body: tagRequest,
    answer: tag,
    handle: ({ service, actor, params, body }) => service.tags.put(actor, params.workspace, params.tag, body),
  }),
  route({
    method: "DELETE",
    path: "/v1/workspaces/{workspace}/tags/{tag}",
    id: "deleteTag",
    summary: "Remove a tag; retention may then remove its version",
    access: AGENTS,
    answer: tag,
    handle: ({ service, actor, params }) => service.tags.delete(actor, params.workspace, params.tag),
  }),
];
