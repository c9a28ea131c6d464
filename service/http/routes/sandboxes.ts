import { z } from "zod";
import { environmentSummary } from "../../api/access.js";
import { attachRequest, discardRequest, drainRequest, name } from "../../api/requests.js";
import { drainReport, sandbox } from "../../api/resources.js";
import { isAdministrator } from "../../app/service.js";
import { flag, pageOf, paging, tenantScope, wait } from "../parameters.js";
import { AGENTS, OPERATORS, READERS, type Route, route } from "../route.js";

export const sandboxRoutes: Route[] = [
  route({
    method: "GET",
    path: "/v1/sandboxes",
    id: "listSandboxes",
    summary: "List live sandboxes, or all",
    access: READERS,
    query: {
      workspace: name.optional(),
      environment: name.optional(),
      all: flag.optional(),
      ...tenantScope,
      ...paging,
    },
    answer: pageOf(sandbox),
    handle: ({ service, actor, query }) => service.sandboxes.list(actor, query),
  }),
  route({
    method: "POST",
    path: "/v1/sandboxes",
    id: "attachSandbox",
    summary: "Attach a sandbox of your own to a task",
    access: AGENTS,
    body: attachRequest,
    status: 201,
    answer: sandbox,
    handle: ({ service, actor, body }) => service.sandboxes.attach(actor, body),
  }),
  route({
    method: "GET",
    path: "/v1/sandboxes/{id}",
    id: "getSandbox",
    summary: "Read a sandbox",
    access: READERS,
    answer: sandbox,
    handle: ({ service, actor, params }) => service.sandboxes.get(actor, params.id),
  }),
  route({
    method: "POST",
    path: "/v1/sandboxes/{id}/replace",
    id: "replaceSandbox",
    summary: "Release a sandbox, so that its task's next operation gets a fresh one",
    access: OPERATORS,
    query: { wait: wait(60), discardCarried: flag.optional().describe("Also discard its task's carried paths") },
    answer: sandbox,
    handle: ({ service, actor, params, query, exchange }) =>
      exchange.waitFor(query.wait, (waiting) => service.sandboxes.replace(actor, params.id, waiting, query)),
  }),
  route({
    method: "POST",
    path: "/v1/sandboxes/{id}/discard",
    id: "discardSandbox",
    summary: "Give up a sandbox whose release is stuck, and what its `discardLoses` names",
    access: OPERATORS,
    query: { wait: wait(60) },
    body: discardRequest,
    answer: sandbox,
    handle: ({ service, actor, params, query, exchange }) =>
      exchange.waitFor(query.wait, (waiting) => service.sandboxes.discard(actor, params.id, waiting)),
  }),
  route({
    method: "POST",
    path: "/v1/sandboxes/{id}/detach",
    id: "detachSandbox",
    summary: "Stop using an attached sandbox, and leave it as it is",
    access: AGENTS,
    answer: sandbox,
    handle: ({ service, actor, params }) => service.sandboxes.detach(actor, params.id),
  }),
  route({
    method: "GET",
    path: "/v1/environments",
    id: "listEnvironments",
    summary: "List the environments that your tenant may use",
    access: READERS,
    query: { removed: flag.optional().describe("Also those that have left the config and still have sandboxes") },
    answer: pageOf(environmentSummary),
    async handle({ service, actor, query }) {
      const { environments, defaultEnvironment } = service.context.config;
      const items = Object.entries(environments)
        .filter(([, { tenants }]) => isAdministrator(actor) || (tenants?.includes(actor.tenant) ?? true))
        .map(([name, { adapter }]) => ({ name, adapter, default: name === defaultEnvironment }));
      const removed = query.removed ? await service.sandboxes.removedEnvironments(actor) : [];
      return { items: [...items, ...removed], nextCursor: null };
    },
  }),
  route({
    method: "GET",
    path: "/v1/environments/{environment}/drain",
    id: "getDrainProgress",
    summary: "Say how far a drain has come; this changes nothing",
    access: OPERATORS,
    query: {
      since: z.string().describe("A cursor of the event feed from before the drain"),
      to: name.optional().describe("Also list the workspaces that now point here"),
    },
    answer: drainReport,
    handle: ({ service, actor, params, query }) => service.sandboxes.drainProgress(actor, params.environment, query),
  }),
  route({
    method: "POST",
    path: "/v1/environments/{environment}/drain",
    id: "drainEnvironment",
    summary: "Make one pass at moving work off an environment",
    access: OPERATORS,
    query: { wait: wait(30) },
    body: drainRequest,
    answer: drainReport,
    handle: ({ service, actor, params, query, body, exchange }) =>
      exchange.waitFor(query.wait, (waiting) => service.sandboxes.drain(actor, params.environment, body, waiting)),
  }),
];
