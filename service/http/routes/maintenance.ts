import { gcRequest, scrubRequest } from "../../api/requests.js";
import { deletion, doctorReport, gcReport, rebuildReport, scrubReport } from "../../api/resources.js";
import { type Route, route } from "../route.js";

export const maintenanceRoutes: Route[] = [
  route({
    method: "DELETE",
    path: "/v1/tenants/{tenant}",
    id: "deleteTenant",
    summary: "Delete a tenant with its workspaces and keys",
    access: "administrator",
    answer: deletion,
    handle: ({ service, actor, params }) => service.maintenance.deleteTenant(actor, params.tenant),
  }),
  route({
    method: "POST",
    path: "/v1/maintenance/gc",
    id: "collectGarbage",
    summary: "Apply retention, and free what nothing needs",
    access: "administrator",
    body: gcRequest,
    answer: gcReport,
    handle: ({ service, body }) => service.maintenance.gc(body),
  }),
  route({
    method: "POST",
    path: "/v1/maintenance/scrub",
    id: "scrubStore",
    summary: "Read the store again and name what is damaged",
    access: "administrator",
    body: scrubRequest,
    answer: scrubReport,
    handle: ({ service, body }) => service.maintenance.scrub(body),
  }),
  route({
    method: "POST",
    path: "/v1/maintenance/rebuild",
    id: "rebuildLedger",
    summary: "Bring the ledger up to date from the store",
    access: "administrator",
    answer: rebuildReport,
    handle: ({ service }) => service.maintenance.rebuild(),
  }),
  route({
    method: "GET",
    path: "/v1/maintenance/doctor",
    id: "runDoctor",
    summary: "Check the ledger, the queue, the store and each environment",
    access: "administrator",
    answer: doctorReport,
    handle: ({ service }) => service.maintenance.doctor(),
  }),
];
