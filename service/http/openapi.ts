import { OpenAPIHono, type RouteConfig } from "@hono/zod-openapi";
import { z } from "zod";
import { problem } from "../api/access.js";
import { idempotencyKey, pathParameters } from "./parameters.js";
import { describeAccess, placeholdersOf, type Route } from "./route.js";

const BYTES = { schema: { type: "string", format: "binary" } } as const;

export function describeApi(routes: readonly Route[]): object {
  const api = new OpenAPIHono();
  api.openAPIRegistry.registerComponent("securitySchemes", "apiKey", { type: "http", scheme: "bearer" });
  for (const route of routes) api.openAPIRegistry.registerPath(describeRoute(route));
  return api.getOpenAPI31Document({
    openapi: "3.1.0",
    info: {
      title: "Handoff",
      version: "1",
      description:
        "Guarded operations in replaceable sandboxes, complete only once their files are verified in storage",
    },
  });
}

function describeRoute(route: Route): RouteConfig {
  const { access, answer, body, downloads, uploads } = route;
  const content = {
    ...(answer && { "application/json": { schema: answer } }),
    ...(downloads && { [downloads]: BYTES }),
  };
  const sent = uploads ? { [uploads]: BYTES } : body && { "application/json": { schema: body } };
  return {
    method: route.method.toLowerCase() as RouteConfig["method"],
    path: route.path,
    operationId: route.id,
    summary: route.summary,
    description: access === "public" ? "Needs no key." : `Needs ${describeAccess(access)}.`,
    tags: [route.path.startsWith("/v1/") ? (route.path.split("/")[2] as string) : "service"],
    security: access === "public" ? [] : [{ apiKey: [] }],
    request: {
      params: z.object(Object.fromEntries(placeholdersOf(route.path).map((name) => [name, pathParameters[name]]))),
      query: z.object(route.query ?? {}),
      headers: route.idempotent ? z.object({ "Idempotency-Key": idempotencyKey }) : undefined,
      body: sent && { content: sent, required: !body?.safeParse({}).success },
    },
    responses: {
      ...(route.idempotent && { 200: { description: "The operation that this key already made", content } }),
      [route.status ?? 200]: { description: "Success", content: route.status === 204 ? undefined : content },
      default: { description: "A refusal or a failure", content: { "application/problem+json": { schema: problem } } },
    },
  };
}
