import { z } from "zod";
import { type Route, route } from "../route.js";
import { accessRoutes } from "./access.js";
import { attestationRoutes } from "./attestations.js";
import { eventRoutes } from "./events.js";
import { healthRoutes } from "./health.js";
import { holdRoutes } from "./holds.js";
import { importRoutes } from "./imports.js";
import { maintenanceRoutes } from "./maintenance.js";
import { mergeRoutes } from "./merges.js";
import { objectRoutes } from "./objects.js";
import { operationRoutes } from "./operations.js";
import { previewRoutes } from "./previews.js";
import { processRoutes } from "./processes.js";
import { sandboxRoutes } from "./sandboxes.js";
import { tagRoutes } from "./tags.js";
import { tenantRoutes } from "./tenants.js";
import { treeRoutes } from "./trees.js";
import { webhookRoutes } from "./webhooks.js";
import { workspaceRoutes } from "./workspaces.js";

let description: Promise<object> | undefined;

/** The whole API. */
export const routes: readonly Route[] = [
  ...workspaceRoutes,
  ...tagRoutes,
  ...importRoutes,
  ...operationRoutes,
  ...treeRoutes,
  ...holdRoutes,
  ...mergeRoutes,
  ...eventRoutes,
  ...webhookRoutes,
  ...attestationRoutes,
  ...sandboxRoutes,
  ...processRoutes,
  ...previewRoutes,
  ...accessRoutes,
  ...tenantRoutes,
  ...objectRoutes,
  ...maintenanceRoutes,
  ...healthRoutes,
  route({
    method: "GET",
    path: "/openapi.json",
    id: "getOpenApi",
    summary: "Describe the API",
    access: "public",
    answer: z.looseObject({ openapi: z.string() }),
    async handle(): Promise<Response> {
      description ??= import("../openapi.js").then(({ describeApi }) => describeApi(routes));
      return Response.json(await description);
    },
  }),
];
