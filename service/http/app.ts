import type { HttpBindings } from "@hono/node-server";
import { Hono, type Context as HonoContext } from "hono";
import { z } from "zod";
import { HandoffError } from "../../common/errors.js";
import type { Actor, Service } from "../app/service.js";
import { Exchange, type Shared } from "./exchange.js";
import { Gate } from "./gate.js";
import { parseQuery, percentDecoded, validated } from "./input.js";
import { parseJson } from "./json-body.js";
import { pathParameters } from "./parameters.js";
import { problemOf, problemResponse } from "./problems.js";
import { describeAccess, mayCall, placeholdersOf, type Route } from "./route.js";
import { routes as allRoutes } from "./routes/index.js";
import { Uploads } from "./uploads.js";

export type App = Hono<{ Bindings: Partial<HttpBindings> }>;

export interface AppOptions {
  /** Trusts every request to be from this identity, with no key and no rate limit. Never for a listening server. */
  actor?: Actor;
  /** Ends waits and event streams when aborted. */
  closing?: AbortSignal;
  /** Default: the whole API. */
  routes?: readonly Route[];
}

/** Routes match the path as it was sent, so that a file's name is decoded exactly once. */
function sentPath(request: Request): string {
  return new URL(request.url).pathname;
}

export function createApp(service: Service, { actor, closing, routes = allRoutes }: AppOptions = {}): App {
  const { context } = service;
  const uploads = new Uploads(context.config.limits.packUploads);
  const shared: Shared = { context, gate: new Gate(context, actor), uploads, closing };
  const app: App = new Hono({ getPath: sentPath });

  async function answer(
    c: HonoContext,
    label: string,
    work: (exchange: Exchange) => Promise<Response>,
  ): Promise<Response> {
    const started = performance.now();
    const exchange = new Exchange(shared, c.req.raw, c.env);
    let code: string | undefined;
    const response = await work(exchange).catch((error: unknown) => {
      const problem = problemOf(error);
      code = problem.code;
      if (problem.status >= 500) context.log.error({ error, route: label }, "request failed");
      // An unforeseen message can quote a query or a path on the server, which is not for a remote caller.
      if (code === "internal_error" && !actor) problem.detail = "the service failed; its log has the cause";
      return problemResponse(problem);
    });
    response.headers.set("x-content-type-options", "nosniff");
    if (!response.headers.has("cache-control")) response.headers.set("cache-control", "no-store");
    // The route's pattern and never the URL, which can hold a link's token or a file's name.
    context.log[actor || !label.startsWith("/v1") ? "debug" : "info"](
      {
        method: c.req.method,
        route: label,
        status: response.status,
        code,
        ms: Math.round(performance.now() - started),
        tenant: exchange.pass?.actor.tenant,
        keyId: exchange.pass?.keyId,
        address: exchange.address,
      },
      "request",
    );
    return response;
  }

  for (const path of new Set(routes.map((route) => route.path))) {
    const rows = routes.filter((route) => route.path === path);
    app.all(path.replace("{path}", ":path{.+}").replace(/\{(\w+)\}/g, ":$1"), (c) =>
      answer(c, path, async (exchange) => dispatch(service, rowFor(rows, c.req.method), exchange)),
    );
  }
  app.notFound((c) =>
    answer(c, "unknown", async () => {
      throw new HandoffError("route_not_found", "there is no such route; /openapi.json lists them");
    }),
  );
  return app;
}

function rowFor(rows: Route[], method: string): Route {
  const row = rows.find((route) => route.method === (method === "HEAD" ? "GET" : method));
  if (row) return row;
  const allow = rows.map((route) => route.method).join(", ");
  throw new HandoffError("method_not_allowed", `this route takes ${allow}, not ${method}`, { details: { allow } });
}

// The key and the role come first, so that a stranger can make the service neither read nor parse anything.
async function dispatch(service: Service, route: Route, exchange: Exchange): Promise<Response> {
  if (route.access !== "public") {
    exchange.pass = await exchange.gate.admit(exchange.header("authorization"), exchange.address);
    const { actor } = exchange.pass;
    if (!mayCall(actor, route.access)) {
      throw new HandoffError("forbidden", `this needs ${describeAccess(route.access)}; yours is ${actor.role}`);
    }
  }
  const url = new URL(exchange.request.url);
  const params = paramsOf(route.path, url.pathname);
  // Mail and chat programs add parameters to the links that pass through them.
  const sent = route.access === "public" ? {} : parseQuery(url.search);
  const query = validated(z.strictObject(route.query ?? {}), sent, "parameter");
  const body = route.method === "GET" || route.uploads ? undefined : await bodyOf(service, route, exchange);
  const result = await route.handle({ service, exchange, actor: exchange.pass?.actor, params, query, body });
  return result instanceof Response ? result : Response.json(result, { status: route.status ?? 200 });
}

function paramsOf(pattern: string, pathname: string): unknown {
  const segments = pathname.split("/");
  const shape = placeholdersOf(pattern).map((name) => [name, pathParameters[name]] as const);
  const values = shape.map(([name]) => {
    const at = pattern.split("/").indexOf(`{${name}}`);
    return [name, percentDecoded(segments.slice(at, name === "path" ? undefined : at + 1).join("/"), name)];
  });
  return validated(z.object(Object.fromEntries(shape)), Object.fromEntries(values), "parameter");
}

async function bodyOf(service: Service, route: Route, exchange: Exchange): Promise<unknown> {
  const bytes = await exchange.wholeBody(service.context.config.limits.jsonBodyBytes);
  // A client sets the pace of its body, and so could hold a request open across its key's revocation.
  await exchange.confirm();
  return validated(route.body ?? z.strictObject({}), parseJson(bytes), "field");
}
