import type { Period, QuotasRequest, Tenant, TenantScope, Usage } from "../api/tenants.js";
import { type ApiConnection, type Listing, type Paging, route } from "./connection.js";

/** An administrator's calls. Other operators may `get` their own tenant and read its `usage`. */
export class Tenants {
  readonly #api: ApiConnection;

  constructor(api: ApiConnection) {
    this.#api = api;
  }

  list(paging?: Paging): Listing<Tenant> {
    return this.#api.list("/tenants", paging);
  }

  get(name: string): Promise<Tenant> {
    return this.#api.get(route`/tenants/${name}`);
  }

  /** Creates it if need be. A quota that is left out keeps its value, and null removes it. */
  set(name: string, quotas: QuotasRequest = {}): Promise<Tenant> {
    return this.#api.json("PUT", route`/tenants/${name}`, { json: quotas, repeatable: true });
  }

  /** One item for each tenant that the caller may see. */
  usage(filter: Paging & Period & TenantScope = {}): Listing<Usage> {
    return this.#api.list("/usage", filter);
  }
}
