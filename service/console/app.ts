import { readFile } from "node:fs/promises";
import { Hono } from "hono";
import { etag } from "hono/etag";
import { HandoffError } from "../../common/errors.js";
import { problemOf } from "../http/problems.js";
import { type AccessOptions, addAccess } from "./access.js";
import { addFeed } from "./feed.js";
import { HOME } from "./links.js";
import { addAttention } from "./pages/attention.js";
import { addChanges } from "./pages/changes.js";
import { addConflicts } from "./pages/conflicts.js";
import { addDecisions } from "./pages/decisions.js";
import { addDrain } from "./pages/drain.js";
import { errorPage } from "./pages/error.js";
import { addForkMerge } from "./pages/fork-merge.js";
import { addMerge } from "./pages/merge.js";
import { addOperation } from "./pages/operation.js";
import { addOperations } from "./pages/operations.js";
import { addProcesses } from "./pages/processes.js";
import { addSandboxes } from "./pages/sandboxes.js";
import { addSearch } from "./pages/search.js";
import { addTenants } from "./pages/tenants.js";
import { addTrees } from "./pages/trees.js";
import { addWorkspaces } from "./pages/workspaces.js";
import type { Env, Routes } from "./visit.js";

export interface ConsoleOptions extends AccessOptions {
  /** Aborted when the server starts to close. */
  closing: AbortSignal;
  /** Hears of what went wrong in the console itself. The API logs its own faults. */
  onFault(error: unknown): void;
}

const POLICY = [
  "default-src 'none'",
  ...["script", "style", "img", "connect"].map((kind) => `${kind}-src 'self'`),
  "form-action 'self'",
  "base-uri 'none'",
  "frame-ancestors 'none'",
].join("; ");

/** A route's own value for one of these wins. */
const HEADERS = {
  "content-security-policy": POLICY,
  "x-content-type-options": "nosniff",
  "x-frame-options": "DENY",
  "cross-origin-resource-policy": "same-origin",
  // `no-referrer` would also blank the Origin of our own forms.
  "referrer-policy": "same-origin",
  "cache-control": "no-store",
};

/** Each is the named files, joined. They are beside this module, in the source and in the build. */
const ASSETS: [name: string, type: string, files?: string[]][] = [
  ["console.css", "text/css", ["base.css", "parts.css", "tables.css", "decisions.css", "content.css"]],
  ["live.js", "text/javascript"],
  ["patch.js", "text/javascript"],
  ["icon.svg", "image/svg+xml"],
];

const PAGES = [
  addAttention,
  addOperations,
  addOperation,
  addDecisions,
  addMerge,
  addConflicts,
  addWorkspaces,
  addTrees,
  addChanges,
  addSearch,
  addForkMerge,
  addProcesses,
  addSandboxes,
  addDrain,
  addTenants,
];

/** The console, to be mounted at the server's root. */
export function createConsole(options: ConsoleOptions): Routes {
  const root = new Hono<Env>();
  root.get("/", (c) => c.redirect(HOME));
  root.get(`${HOME}/`, (c) => c.redirect(HOME));

  const routes = new Hono<Env>();
  routes.use(async (c, next) => {
    await next();
    for (const [name, value] of Object.entries(HEADERS)) if (!c.res.headers.has(name)) c.res.headers.set(name, value);
  });
  routes.onError((error, c) => {
    const problem = problemOf(error);
    if (error instanceof HandoffError) return errorPage(c, problem);
    options.onFault(error);
    return errorPage(c, { ...problem, detail: "the console failed; the service's log has the cause" });
  });
  for (const [name, type, files = [name]] of ASSETS) {
    routes.get(`/assets/${name}`, etag(), async (c) => {
      const texts = await Promise.all(
        files.map((file) => readFile(new URL(`assets/${file}`, import.meta.url), "utf8")),
      );
      return c.body(texts.join("\n"), 200, { "content-type": `${type}; charset=utf-8`, "cache-control": "no-cache" });
    });
  }

  addAccess(routes, options);
  addFeed(routes, options.closing);
  for (const add of PAGES) add(routes);
  routes.all("*", () => {
    throw new HandoffError("page_not_found", "the console has no such page");
  });
  return root.route(HOME, routes);
}
