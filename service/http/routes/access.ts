import { HandoffError, hasCode } from "../../../common/errors.js";
import { isoTime } from "../../../common/time.js";
import { parsePath } from "../../../exporters/format/names.js";
import { createdKey, identity, keyRequest, link, linkRequest } from "../../api/access.js";
import { name } from "../../api/requests.js";
import { apiKey } from "../../api/resources.js";
import type { Actor } from "../../app/service.js";
import { fileAt } from "../../files/listing.js";
import { createKey, isLive, listKeys, revokeKey } from "../../keys/keys.js";
import { grantOf, tokenFor } from "../../keys/links.js";
import { keepForLink } from "../../workspaces/kept-versions.js";
import { pageOf, paging } from "../parameters.js";
import { OPERATORS, READERS, type Route, route } from "../route.js";

function deadLink(): HandoffError {
  return new HandoffError("link_not_found", "this link is incomplete, was withdrawn, or its file was deleted");
}

export const accessRoutes: Route[] = [
  route({
    method: "GET",
    path: "/v1/whoami",
    id: "whoami",
    summary: "Name the caller's tenant, identity and role",
    access: READERS,
    answer: identity,
    handle: async ({ actor: { tenant, name, role } }) => ({ tenant, name, role }),
  }),
  route({
    method: "GET",
    path: "/v1/keys",
    id: "listKeys",
    summary: "List API keys, without the keys themselves",
    access: OPERATORS,
    query: { tenant: name.optional(), ...paging },
    answer: pageOf(apiKey),
    handle: ({ service, actor, query }) => listKeys(service.context, actor, query),
  }),
  route({
    method: "POST",
    path: "/v1/keys",
    id: "createKey",
    summary: "Make an API key and show it this once",
    access: OPERATORS,
    body: keyRequest,
    status: 201,
    answer: createdKey,
    handle: ({ service, actor, body }) => createKey(service.context, actor, body),
  }),
  route({
    method: "DELETE",
    path: "/v1/keys/{id}",
    id: "revokeKey",
    summary: "Revoke an API key, and with it its links",
    access: OPERATORS,
    answer: apiKey,
    handle: ({ service, actor, params }) => revokeKey(service.context, actor, params.id),
  }),
  route({
    method: "POST",
    path: "/v1/links",
    id: "createLink",
    summary: "Make an expiring link to one file of one version",
    access: READERS,
    body: linkRequest,
    status: 201,
    answer: link,
    async handle({ service, actor, body, exchange }) {
      const { context, workspaces } = service;
      const path = parsePath(body.path);
      const { version, tree } = await workspaces.version(actor, body.workspace, body.version);
      await fileAt(service.content(actor).reader, tree, path);
      const expiresAtMs = context.now() + Math.ceil(body.ttlSeconds * 1000);
      const kept = { workspace: body.workspace, version: version.version, keptUntil: expiresAtMs };
      const { workspaceId } = await keepForLink(context, actor.tenant, kept);
      const token = await tokenFor(context, {
        tenant: actor.tenant,
        workspace: body.workspace,
        workspaceId,
        version: version.version,
        path,
        keyId: exchange.pass?.keyId ?? null,
        expiresAtMs,
      });
      const base = context.config.publicUrl?.replace(/\/$/, "") ?? new URL(exchange.request.url).origin;
      return { url: `${base}/v1/links/${token}`, expiresAt: isoTime(expiresAtMs) };
    },
  }),
  route({
    method: "GET",
    path: "/v1/links/{token}",
    id: "openLink",
    summary: "Download the file that a link names",
    access: "public",
    downloads: "*/*",
    async handle({ service, params, exchange }) {
      const { context, workspaces } = service;
      const grant = await grantOf(context, params.token);
      if (!grant) {
        await exchange.gate.countFailure(exchange.address);
        throw deadLink();
      }
      // Counted apart from the key, so that a link passed around cannot use up its maker's allowance.
      await exchange.gate.countRequest(`links of ${grant.keyId}`);
      if (context.now() >= grant.expiresAtMs) throw new HandoffError("link_expired", "this link has expired");
      if (grant.keyId !== null && !(await isLive(context, grant.keyId))) throw deadLink();
      const visitor: Actor = { tenant: grant.tenant, name: "link", role: "reader", local: false };
      try {
        const { tree } = await workspaces.version(visitor, grant.workspace, grant.version);
        // Checked last: a workspace replaced between the two reads then fails here.
        if ((await workspaces.get(visitor, grant.workspace)).id !== grant.workspaceId) throw deadLink();
        const content = service.content(visitor);
        const file = await fileAt(content.reader, tree, grant.path);
        return await (await import("../download.js")).sendFile(exchange, content, file);
      } catch (error) {
        throw hasCode(error, "workspace_not_found", "version_not_found", "content_pruned") ? deadLink() : error;
      }
    },
  }),
];
