import { logEncoding } from "../../api/operation.js";
import { process, processLogPage } from "../../api/process.js";
import { name } from "../../api/requests.js";
import { flag, offset, pageOf, paging, wait } from "../parameters.js";
import { AGENTS, READERS, type Route, route } from "../route.js";

export const processRoutes: Route[] = [
  route({
    method: "GET",
    path: "/v1/processes",
    id: "listProcesses",
    summary: "List processes that are live or due to restart, or all; newest first",
    access: READERS,
    query: {
      workspace: name.optional(),
      task: name.optional(),
      name: name.optional(),
      all: flag.optional(),
      ...paging,
    },
    answer: pageOf(process),
    handle: ({ service, actor, query }) => service.processes.list(actor, query),
  }),
  route({
    method: "GET",
    path: "/v1/processes/{id}",
    id: "getProcess",
    summary: "Read a process",
    access: READERS,
    answer: process,
    handle: ({ service, actor, params }) => service.processes.get(actor, params.id),
  }),
  route({
    method: "GET",
    path: "/v1/processes/{id}/logs",
    id: "getProcessLogs",
    summary: "Read a process's log from byte offsets, or wait for more of it",
    access: READERS,
    query: {
      stdout: offset.default(0),
      stderr: offset.default(0),
      encoding: logEncoding.default("utf8").describe("base64 gives the exact bytes; utf8 replaces what is not text"),
      wait: wait(),
    },
    answer: processLogPage,
    handle: ({ service, actor, params, query: { wait, ...query }, exchange }) =>
      exchange.waitFor(wait, (waiting) => service.processes.logs(actor, params.id, query, waiting)),
  }),
  route({
    method: "POST",
    path: "/v1/processes/{id}/stop",
    id: "stopProcess",
    summary: "End a process gently, and wait for the checkpoint of its last writes",
    access: AGENTS,
    query: { wait: wait(30) },
    answer: process,
    handle: ({ service, actor, params, query, exchange }) =>
      exchange.waitFor(query.wait, (waiting) => service.processes.stop(actor, params.id, waiting)),
  }),
];
