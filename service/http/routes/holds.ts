import { hold, operation } from "../../api/operation.js";
import { mergeRequest, name, reExecuteRequest, resolveRequest } from "../../api/requests.js";
import { flag, pageOf, paging, pathParameters, tenantScope, wait } from "../parameters.js";
import { AGENTS, OPERATORS, READERS, type Route, route } from "../route.js";
import { action } from "./submission.js";

export const holdRoutes: Route[] = [
  route({
    method: "GET",
    path: "/v1/holds",
    id: "listHolds",
    summary: "List open holds, oldest first, or all that one operation ever had",
    access: READERS,
    query: {
      workspace: name.optional(),
      operation: pathParameters.id.optional(),
      brief: flag.optional().describe("List at most 1,000 conflicts of each"),
      ...tenantScope,
      ...paging,
    },
    answer: pageOf(hold),
    handle: ({ service, actor, query }) => service.holds.list(actor, query),
  }),
  route({
    method: "POST",
    path: "/v1/operations/{id}/recover",
    id: "recoverOperation",
    summary: "Look for a held operation's result; this never runs its action",
    access: AGENTS,
    query: { wait: wait(60) },
    body: resolveRequest,
    answer: operation,
    handle: ({ service, actor, params, query, body, exchange }) =>
      exchange.waitFor(query.wait, (waiting) => service.holds.recover(actor, params.id, body, waiting)),
  }),
  action("re-execute", {
    summary: "Run a held operation's action again, as the new operation that this returns",
    access: OPERATORS,
    body: reExecuteRequest,
    act: ({ service, actor, params, body }) => service.holds.reExecute(actor, params.id, body),
  }),
  action("abandon", {
    summary: "Give up a held operation's result; an agent only of its own conflict, under `resolver: submitter`",
    access: AGENTS,
    body: resolveRequest,
    act: ({ service, actor, params, body }) => service.holds.abandon(actor, params.id, body),
  }),
  action("merge", {
    summary: "Resolve a conflict with a choice for each path; an agent only its own, under `resolver: submitter`",
    access: AGENTS,
    body: mergeRequest,
    act: ({ service, actor, params, body }) => service.holds.merge(actor, params.id, body),
  }),
];
