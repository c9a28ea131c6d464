import { HandoffError } from "../../common/errors.js";
import type { TenantScope } from "../api/tenants.js";
import { type Actor, isAdministrator } from "../app/service.js";

/** The one tenant that a list is of, or nothing for all of them. */
export function listedTenant(actor: Actor, { tenant, allTenants }: TenantScope): string | undefined {
  if (allTenants && tenant !== undefined) {
    throw new HandoffError("invalid_request", "give either `tenant` or `allTenants`, not both");
  }
  const listed = allTenants ? undefined : (tenant ?? actor.tenant);
  if (listed === actor.tenant || isAdministrator(actor)) return listed;
  throw new HandoffError("forbidden", "only an operator of the default tenant sees other tenants");
}

/** Says whose each item is, if the caller chose the tenants. `views` are in the order of `rows`. */
export function withTenants<View>(scope: TenantScope, rows: { tenant: string }[], views: View[]): View[] {
  if (!scope.allTenants && scope.tenant === undefined) return views;
  return views.map((view, index) => ({ ...view, tenant: rows[index]?.tenant }));
}
