import { z } from "zod";
import { approvalPage, availability, logEncoding, logPage, operation, operationState } from "../../api/operation.js";
import { approveRequest, name, operationRequest, rejectRequest, reviewRequest } from "../../api/requests.js";
import { flag, offset, pageOf, paging, tenantScope, wait } from "../parameters.js";
import { AGENTS, APPROVERS, CHECKERS, READERS, type Route, route } from "../route.js";
import { action, idempotencyKeyOf, submitted } from "./submission.js";

const namePart = z
  .string()
  .max(100)
  .regex(/^[ -~]+$/, "must be printable ASCII, as names are")
  .optional()
  .describe("Part of the name, in upper or lower case");

export const operationRoutes: Route[] = [
  route({
    method: "POST",
    path: "/v1/workspaces/{workspace}/operations",
    id: "submitOperation",
    summary: "Submit an operation, creating the workspace if need be",
    access: AGENTS,
    idempotent: true,
    query: { wait: wait() },
    body: operationRequest,
    status: 201,
    answer: operation,
    async handle(call) {
      const { service, actor, params, body, exchange } = call;
      return submitted(
        call,
        await service.operations.submit(actor, params.workspace, body, idempotencyKeyOf(exchange)),
      );
    },
  }),
  route({
    method: "GET",
    path: "/v1/operations",
    id: "listOperations",
    summary: "List operations, newest first",
    access: READERS,
    query: {
      workspace: name.optional(),
      task: name.optional(),
      state: operationState.optional(),
      salvage: flag.optional(),
      blocked: flag.optional().describe("Only those that a hold stops from starting"),
      workspaceContains: namePart,
      taskContains: namePart,
      brief: flag.optional().describe("Leave out what is written, typed, edited or patched"),
      ...tenantScope,
      ...paging,
    },
    answer: pageOf(operation),
    handle: ({ service, actor, query }) => service.operations.list(actor, query),
  }),
  route({
    method: "GET",
    path: "/v1/approvals",
    id: "listApprovals",
    summary: "List and count the operations that await approval, soonest to expire first and without their content",
    access: READERS,
    query: paging,
    answer: approvalPage,
    handle: ({ service, actor, query }) => service.operations.approvals(actor, query),
  }),
  route({
    method: "GET",
    path: "/v1/operations/{id}",
    id: "getOperation",
    summary: "Read an operation, or wait until it has ended or needs a person",
    access: READERS,
    query: { wait: wait(), until: z.enum(["settled", "ended"]).default("settled") },
    answer: operation,
    handle: ({ service, actor, params, query, exchange }) =>
      exchange.waitFor(query.wait, (waiting) =>
        service.operations.get(actor, params.id, { ...waiting, untilEnded: query.until === "ended" }),
      ),
  }),
  route({
    method: "GET",
    path: "/v1/operations/{id}/logs",
    id: "getOperationLogs",
    summary: "Read the log from byte offsets, or wait for more of it",
    access: READERS,
    query: {
      stdout: offset.default(0),
      stderr: offset.default(0),
      encoding: logEncoding.default("utf8").describe("base64 gives the exact bytes; utf8 replaces what is not text"),
      wait: wait(),
    },
    answer: logPage,
    handle: ({ service, actor, params, query: { wait, ...query }, exchange }) =>
      exchange.waitFor(wait, (waiting) => service.operations.logs(actor, params.id, query, waiting)),
  }),
  route({
    method: "GET",
    path: "/v1/operations/{id}/checks",
    id: "listChecks",
    summary: "List an operation's delivery checks, newest first",
    access: READERS,
    query: paging,
    answer: pageOf(availability),
    handle: ({ service, actor, params, query }) => service.operations.checks(actor, params.id, query),
  }),
  action("approve", {
    summary: "Approve the operation digest that you saw",
    access: APPROVERS,
    body: approveRequest,
    act: ({ service, actor, params, body }) => service.operations.approve(actor, params.id, body),
  }),
  action("reject", {
    summary: "Reject an operation that awaits approval",
    access: APPROVERS,
    body: rejectRequest,
    act: ({ service, actor, params, body }) => service.operations.reject(actor, params.id, body),
  }),
  action("cancel", {
    summary: "Cancel an operation that has not been committed",
    access: AGENTS,
    act: ({ service, actor, params }) => service.operations.cancel(actor, params.id),
  }),
  action("check", {
    summary: "Read the stored result now and record whether it can be delivered",
    access: CHECKERS,
    act: ({ service, actor, params }) => service.operations.check(actor, params.id),
  }),
  action("review", {
    summary: "Accept or decline someone else's result",
    access: APPROVERS,
    body: reviewRequest,
    act: ({ service, actor, params, body }) => service.operations.review(actor, params.id, body),
  }),
];
