import { day, quotasRequest, tenant, usage } from "../../api/tenants.js";
import { getTenant, listTenants, setQuotas } from "../../tenants/tenants.js";
import { listUsage } from "../../tenants/usage.js";
import { pageOf, paging, tenantScope } from "../parameters.js";
import { OPERATORS, type Route, route } from "../route.js";

export const tenantRoutes: Route[] = [
  route({
    method: "GET",
    path: "/v1/tenants",
    id: "listTenants",
    summary: "List tenants by name, with what each uses now and its quotas",
    access: "administrator",
    query: paging,
    answer: pageOf(tenant),
    handle: ({ service, query }) => listTenants(service.context, query),
  }),
  route({
    method: "GET",
    path: "/v1/tenants/{tenant}",
    id: "getTenant",
    summary: "Read what your tenant uses now and its quotas; an administrator reads any tenant's",
    access: OPERATORS,
    answer: tenant,
    handle: ({ service, actor, params }) => getTenant(service.context, actor, params.tenant),
  }),
  route({
    method: "PUT",
    path: "/v1/tenants/{tenant}",
    id: "setTenant",
    summary: "Set quotas, creating the tenant if need be; one that is left out stays, and null removes it",
    access: "administrator",
    body: quotasRequest,
    answer: tenant,
    handle: ({ service, actor, params, body }) => setQuotas(service.context, actor, params.tenant, body),
  }),
  route({
    method: "GET",
    path: "/v1/usage",
    id: "listUsage",
    summary: "List your tenant's usage by day; an administrator gets every tenant's",
    access: OPERATORS,
    query: {
      from: day.optional().describe("The first day, in UTC. Default: the first of the last day's month"),
      to: day.optional().describe("The last day. Default: today"),
      ...tenantScope,
      ...paging,
    },
    answer: pageOf(usage),
    handle: ({ service, actor, query }) => listUsage(service.context, actor, query),
  }),
];
