import type { Compilable } from "kysely";
import type { Db } from "./database.js";
import { newId } from "./ids.js";
import type { UsageRow } from "./tables.js";

export const DAY_MS = 86_400_000;

/** What a tenant used on one day. It is kept apart from workspaces, so that deleting one does not undo it. */
export type Used = Omit<UsageRow, "recorded">;

export const NOTHING_USED = { operations: 0, sandboxMs: 0, peakBytes: 0 };

export function dayOf(time: number): string {
  return new Date(time).toISOString().slice(0, 10);
}

export function oneOperation(tenant: string, now: number): Used {
  return { ...NOTHING_USED, tenant, day: dayOf(now), operations: 1 };
}

/** A sandbox's time, split at each midnight. */
export function sandboxTime(tenant: string, from: number, until: number): Used[] {
  const days: Used[] = [];
  for (let start = from; start < until; ) {
    const end = Math.min(until, (Math.floor(start / DAY_MS) + 1) * DAY_MS);
    days.push({ ...NOTHING_USED, tenant, day: dayOf(start), sandboxMs: end - start });
    start = end;
  }
  return days;
}

function addingTenant(db: Db, tenant: string): Compilable {
  const insert = db.insertInto("tenants").values({ tenant, id: newId("tn") });
  return insert.onConflict((conflict) => conflict.doNothing());
}

export async function ensureTenant(db: Db, tenant: string): Promise<void> {
  await db.executeQuery(addingTenant(db, tenant));
}

export function addingUsage(db: Db, used: Used): Compilable[] {
  const adding = db
    .insertInto("usage")
    .values({ ...used, recorded: 0 })
    .onConflict((conflict) =>
      conflict.columns(["tenant", "day"]).doUpdateSet((row) => ({
        operations: row("usage.operations", "+", used.operations),
        sandboxMs: row("usage.sandboxMs", "+", used.sandboxMs),
        recorded: 0,
      })),
    );
  return [addingTenant(db, used.tenant), adding];
}

/** Every figure only grows, so of two accounts of one day the higher is the later. */
export async function raiseUsage(db: Db, used: Used, recorded: UsageRow["recorded"]): Promise<void> {
  const insert = db.insertInto("usage").values({ ...used, recorded });
  await insert.onConflict((conflict) => conflict.doNothing()).execute();
  for (const figure of ["operations", "sandboxMs", "peakBytes"] as const) {
    if (used[figure] === 0) continue;
    await db
      .updateTable("usage")
      .set({ [figure]: used[figure], ...(!recorded && { recorded }) })
      .where((row) => row.and({ tenant: used.tenant, day: used.day }))
      .where(figure, "<", used[figure])
      .execute();
  }
}
