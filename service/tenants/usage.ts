import { HandoffError } from "../../common/errors.js";
import type { Page } from "../api/resources.js";
import type { Period, TenantScope, Usage } from "../api/tenants.js";
import type { Context } from "../app/context.js";
import { type Actor, isAdministrator, type Paging } from "../app/service.js";
import type { Tx } from "../ledger/ledger.js";
import type { TenantRow, UsageRow } from "../ledger/tables.js";
import { DAY_MS, dayOf, ensureTenant, NOTHING_USED, raiseUsage, sandboxTime, type Used } from "../ledger/usage.js";
import { storedBytesOf } from "./quotas.js";
import { listedTenant } from "./scope.js";
import { storageOf, tenantNames, tenantNotFound } from "./tenants.js";

const LONGEST_PERIOD_DAYS = 366;

export function recordTenant(tx: Tx, tenant: TenantRow, days: UsageRow[]): void {
  tx.record(tenant.id, { type: "tenant", tenant });
  for (const { recorded: _recorded, ...usage } of days) tx.record(tenant.id, { type: "usage", usage });
}

/** Samples what each tenant stores, and tells the store of all usage that it has not heard of. */
export async function recordUsage({ ledger, journal }: Context): Promise<void> {
  await journal.assertCurrent();
  const stored = await storedBytesOf(ledger);
  const told = await ledger.write("usage.record", async (tx) => {
    const { db } = tx;
    const tenants = tx.dialect.locked(db.selectFrom("tenants").selectAll().orderBy("tenant"));
    // This waits for a deletion that is under way, whose tenant must not come back.
    await tenants.execute();
    const owners = db.selectFrom("workspaces").select("tenant").distinct();
    const unknown = await owners.where("tenant", "not in", db.selectFrom("tenants").select("tenant")).execute();
    for (const { tenant } of unknown) await ensureTenant(db, tenant);
    const rows = await tenants.execute();
    // Other transactions may add their usage while they hold this row, so the same order spares a deadlock.
    await tx.dialect.locked(db.selectFrom("sequence").select("id")).execute();
    for (const tenant of rows) {
      const peakBytes = stored.get(tenant.tenant) ?? 0;
      if (peakBytes > 0)
        await raiseUsage(db, { ...NOTHING_USED, tenant: tenant.tenant, day: dayOf(tx.now), peakBytes }, 0);
      const unrecorded = db
        .updateTable("usage")
        .set({ recorded: 1 })
        .where((row) => row.and({ tenant: tenant.tenant, recorded: 0 }));
      const days = await unrecorded.returningAll().execute();
      if (days.length > 0) recordTenant(tx, tenant, days);
    }
    return [...tx.facts.keys()];
  });
  for (const id of told) await journal.tryFlush(id);
}

function periodOf(given: Period, today: string): Required<Period> {
  const to = given.to ?? today;
  const from = given.from ?? `${to.slice(0, 8)}01`;
  if (from > to) throw new HandoffError("invalid_request", `from: ${from} is after ${to}`);
  if (Date.parse(to) - Date.parse(from) >= LONGEST_PERIOD_DAYS * DAY_MS) {
    throw new HandoffError("invalid_request", `ask for at most ${LONGEST_PERIOD_DAYS} days at once`);
  }
  return { from, to };
}

/** What is counted in the ledger, and the time so far of sandboxes that are still open. */
async function usedIn({ ledger, now }: Context, tenants: string[], { from, to }: Required<Period>): Promise<Used[]> {
  const among = ledger.dialect.among(tenants);
  const counted = ledger.db
    .selectFrom("usage")
    .select(["tenant", "day", "operations", "sandboxMs", "peakBytes"])
    .select(({ cast, lit }) => cast<number | null>(lit(null), "bigint").as("since"))
    .where("tenant", "in", among)
    .where("day", ">=", from)
    .where("day", "<=", to);
  const open = ledger.db
    .selectFrom("sandboxes")
    .select(({ fn, lit, val }) => [
      "tenant",
      val(from).as("day"),
      lit<number>(0).as("operations"),
      lit<number>(0).as("sandboxMs"),
      lit<number>(0).as("peakBytes"),
      fn.coalesce("countedUntil", "createdAt").$castTo<number | null>().as("since"),
    ])
    .where("open", "=", 1)
    .where("attached", "=", 0)
    // Deleting a workspace counts its sandboxes.
    .where("workspaceId", "in", ledger.db.selectFrom("workspaces").select("id"))
    .where("tenant", "in", among);
  // One statement, so that a sandbox which closes meanwhile is counted exactly once.
  const rows = await counted.unionAll(open).execute();
  const until = Math.min(now(), Date.parse(to) + DAY_MS);
  return rows.flatMap(({ since, ...used }) =>
    since === null ? used : sandboxTime(used.tenant, Math.max(since, Date.parse(from)), until),
  );
}

function byTenantAndDay(used: Used[]): Map<string, Map<string, Used>> {
  const tenants = new Map<string, Map<string, Used>>();
  for (const more of used) {
    const days = tenants.get(more.tenant) ?? new Map<string, Used>();
    const sum = days.get(more.day) ?? NOTHING_USED;
    days.set(more.day, {
      ...more,
      operations: sum.operations + more.operations,
      sandboxMs: sum.sandboxMs + more.sandboxMs,
      peakBytes: Math.max(sum.peakBytes, more.peakBytes),
    });
    tenants.set(more.tenant, days);
  }
  return tenants;
}

/** Without `tenant`, an administrator gets every tenant's. */
export async function listUsage(
  context: Context,
  actor: Actor,
  filter: Paging & Period & TenantScope,
): Promise<Page<Usage>> {
  const allTenants = filter.allTenants ?? (filter.tenant === undefined && isAdministrator(actor));
  const only = listedTenant(actor, { ...filter, allTenants });
  const today = dayOf(context.now());
  const period = periodOf(filter, today);
  const page = await tenantNames(context.ledger, { ...filter, tenant: only });
  if (only !== undefined && !filter.cursor && page.items.length === 0) throw tenantNotFound(only);
  const storage = await storageOf(context.ledger, page.items);
  const used = await usedIn(context, page.items, period);
  for (const tenant of period.from <= today && today <= period.to ? page.items : []) {
    const peakBytes = storage(tenant).storedBytes;
    if (peakBytes > 0) used.push({ ...NOTHING_USED, tenant, day: today, peakBytes });
  }
  const summed = byTenantAndDay(used);
  const items = page.items.map((tenant): Usage => {
    const days = [...(summed.get(tenant)?.values() ?? [])].sort((a, b) => a.day.localeCompare(b.day));
    const total = (figure: keyof typeof NOTHING_USED): number => days.reduce((sum, day) => sum + day[figure], 0);
    return {
      tenant,
      ...period,
      operations: total("operations"),
      sandboxSeconds: total("sandboxMs") / 1000,
      byteDays: total("peakBytes"),
      ...storage(tenant),
      days: days.map(({ day, operations, sandboxMs, peakBytes }) => ({
        day,
        operations,
        sandboxSeconds: sandboxMs / 1000,
        peakBytes,
      })),
    };
  });
  return { ...page, items };
}
