import { preview, previewRequest, revokedPreviews } from "../../api/preview.js";
import { AGENTS, type Route, route } from "../route.js";

export const previewRoutes: Route[] = [
  route({
    method: "POST",
    path: "/v1/processes/{id}/previews",
    id: "createPreview",
    summary: "Make an expiring address that carries HTTP and WebSockets to one port of a process",
    access: AGENTS,
    body: previewRequest,
    status: 201,
    answer: preview,
    handle({ service, actor, params, body, exchange }) {
      const maker = { actor, keyId: exchange.pass?.keyId ?? null, serviceUrl: exchange.request.url };
      return service.previews.create(maker, params.id, body);
    },
  }),
  route({
    method: "DELETE",
    path: "/v1/processes/{id}/previews",
    id: "revokePreviews",
    summary: "Revoke every preview of a process",
    access: AGENTS,
    answer: revokedPreviews,
    handle: ({ service, actor, params }) => service.previews.revoke(actor, params.id),
  }),
];
