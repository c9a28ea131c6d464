import { HandoffError } from "../../common/errors.js";
import type { Page } from "../api/resources.js";
import type { QuotasRequest, Tenant } from "../api/tenants.js";
import type { Context } from "../app/context.js";
import { type Actor, DEFAULT_TENANT, isAdministrator, type Paging } from "../app/service.js";
import type { Ledger } from "../ledger/ledger.js";
import { pageOf } from "../ledger/paging.js";
import { ensureTenant } from "../ledger/usage.js";
import { NO_QUOTAS, QUEUED_STATES, storedBytesOf } from "./quotas.js";

/** A tenant exists from its first workspace, key or quota until it is deleted. */
export async function tenantNames({ db }: Ledger, filter: Paging & { tenant?: string }): Promise<Page<string>> {
  const tables = ["workspaces", "apiKeys", "tenants"] as const;
  let names = db.selectNoFrom(({ cast, val }) => cast<string>(val(DEFAULT_TENANT), "text").as("tenant"));
  for (const table of tables) names = names.union(db.selectFrom(table).select("tenant"));
  let query = db.selectFrom(names.as("names")).select("tenant").orderBy("tenant");
  if (filter.tenant !== undefined) query = query.where("tenant", "=", filter.tenant);
  if (filter.cursor) query = query.where("tenant", ">", filter.cursor);
  const page = await pageOf(query, filter, (row) => row.tenant);
  return { ...page, items: page.items.map(({ tenant }) => tenant) };
}

export function tenantNotFound(tenant: string): HandoffError {
  return new HandoffError("tenant_not_found", `there is no tenant named ${JSON.stringify(tenant)}`);
}

/** Returns the function that tells what one of these tenants stores. */
export async function storageOf(
  ledger: Ledger,
  tenants: string[],
): Promise<(tenant: string) => Pick<Tenant, "storedBytes" | "carriedBytes">> {
  const stored = await storedBytesOf(ledger, tenants);
  const copies = ledger.db.selectFrom("carried").select(["tenant", "tree", "homeTree"]);
  const carried = new Map<string, number>();
  for (const { tenant, tree, homeTree } of await copies
    .where("tenant", "in", ledger.dialect.among(tenants))
    .execute()) {
    carried.set(tenant, (carried.get(tenant) ?? 0) + tree.size + homeTree.size);
  }
  return (tenant) => ({ storedBytes: stored.get(tenant) ?? 0, carriedBytes: carried.get(tenant) ?? 0 });
}

async function viewTenants(ledger: Ledger, names: string[]): Promise<Tenant[]> {
  const { db, dialect } = ledger;
  const rowsOf = (table: "workspaces" | "sandboxes" | "operations" | "holds") =>
    db
      .selectFrom(table)
      .select(({ fn }) => ["tenant", fn.countAll<number>().as("count")])
      .where("tenant", "in", dialect.among(names))
      .groupBy("tenant");
  const counted = async (query: ReturnType<typeof rowsOf>): Promise<Map<string, number>> =>
    new Map((await query.execute()).map(({ tenant, count }) => [tenant, count]));
  const workspaces = await counted(rowsOf("workspaces"));
  const sandboxes = await counted(rowsOf("sandboxes").where("open", "=", 1).where("attached", "=", 0));
  const queued = await counted(rowsOf("operations").where("state", "in", QUEUED_STATES));
  const running = await counted(rowsOf("operations").where("state", "in", ["running", "exporting"]));
  const holds = await counted(rowsOf("holds").where("open", "=", 1));
  const storage = await storageOf(ledger, names);
  const set = await db.selectFrom("tenants").selectAll().where("tenant", "in", dialect.among(names)).execute();
  const quotas = new Map(set.map(({ tenant, id: _id, ...own }) => [tenant, own]));
  return names.map((name) => ({
    name,
    workspaces: workspaces.get(name) ?? 0,
    ...storage(name),
    sandboxes: sandboxes.get(name) ?? 0,
    queued: queued.get(name) ?? 0,
    running: running.get(name) ?? 0,
    holds: holds.get(name) ?? 0,
    ...(quotas.get(name) ?? NO_QUOTAS),
  }));
}

export async function listTenants({ ledger }: Context, paging: Paging): Promise<Page<Tenant>> {
  const page = await tenantNames(ledger, paging);
  return { ...page, items: await viewTenants(ledger, page.items) };
}

export async function getTenant({ ledger }: Context, actor: Actor, tenant: string): Promise<Tenant> {
  if (tenant !== actor.tenant && !isAdministrator(actor)) throw tenantNotFound(tenant);
  const [found] = await viewTenants(ledger, (await tenantNames(ledger, { tenant })).items);
  if (!found) throw tenantNotFound(tenant);
  return found;
}

/** Makes the tenant if need be, so that it can be limited before it has a key. */
export async function setQuotas(context: Context, actor: Actor, tenant: string, given: QuotasRequest): Promise<Tenant> {
  await context.journal.assertCurrent();
  const { id } = await context.ledger.write("tenant.set", async (tx) => {
    await ensureTenant(tx.db, tenant);
    const update = tx.db
      .updateTable("tenants")
      .set({ tenant, ...given })
      .where("tenant", "=", tenant);
    const row = await update.returningAll().executeTakeFirstOrThrow(() => tenantNotFound(tenant));
    tx.record(row.id, { type: "tenant", tenant: row });
    return row;
  });
  await context.journal.tryFlush(id);
  return getTenant(context, actor, tenant);
}
