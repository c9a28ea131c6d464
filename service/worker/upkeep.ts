import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import { hasCode } from "../../common/errors.js";
import type { Context } from "../app/context.js";
import { type LeasedTable, parked, THIS_MACHINE, unreturnedLeases } from "../ledger/leases.js";
import { storeIdleCopies } from "../lifecycle/carried.js";
import { reclaimOrphans, retireIdleSandboxes } from "../lifecycle/cleanup.js";
import { watchProcesses } from "../lifecycle/processes.js";
import type { Wakeup } from "../queue/queue.js";
import { recordUsage } from "../tenants/usage.js";
import { Dispatcher } from "../webhooks/dispatcher.js";

const KINDS: [LeasedTable, Wakeup["kind"]][] = [
  ["operations", "operation"],
  ["sandboxes", "sandbox"],
];
const DUE_AT_ONCE = 500;
/** How late a delayed step, an expiry or a lost wake-up may be noticed. */
const DUE_EVERY_MS = 200;
/** How long a wake-up that the queue may have lost waits to be sent again. */
const ANNOUNCE_AGAIN_MS = 3000;
const UNUSED_LEASES_EVERY_MS = 1000;
const RECORDS_EVERY_MS = 2000;
const IDLE_EVERY_MS = 2000;
const ORPHANS_EVERY_MS = 5 * 60_000;
/** How much usage a lost ledger takes with it. Shorter writes more records. */
const USAGE_EVERY_MS = 5 * 60_000;
const FIRST_USAGE_MS = 60_000;

/** The longest-overdue work, from the ledger alone. */
export async function findDue(context: Context): Promise<(Wakeup & { dueAt: number | null })[]> {
  const found = KINDS.map(async ([table, kind]) => {
    const query = context.ledger.db.selectFrom(table).select(["id", "dueAt"]).where("dueAt", "<=", context.now());
    return (await query.orderBy("dueAt").limit(DUE_AT_ONCE).execute()).map((row) => ({ ...row, kind }));
  });
  return (await Promise.all(found)).flat();
}

/** Spares the wait for a lease whose holder is dead, or could not hand it back. A mistake would cost only time. */
async function freeUnusedLeases({ ledger }: Context): Promise<void> {
  const unreturned = unreturnedLeases({ ledger });
  const tokens = new Set(unreturned);
  for (const table of [...KINDS.map(([table]) => table), "webhooks" as const]) {
    const leased = await ledger.db
      .selectFrom(table)
      .select(["id", "leaseToken", "leaseHolder"])
      .where("dueAt", "is not", null)
      .where("leaseHolder", "is not", null)
      .execute();
    for (const { id, leaseToken, leaseHolder } of leased) {
      const isDead = leaseHolder?.startsWith(THIS_MACHINE) && !isAlive(Number(leaseHolder.slice(THIS_MACHINE.length)));
      if (!isDead && !tokens.has(leaseToken ?? "")) continue;
      await ledger.write("lease.free", ({ db, now }) =>
        db.updateTable(table).set(parked(now)).where("id", "=", id).where("leaseToken", "=", leaseToken).execute(),
      );
    }
  }
  for (const token of tokens) unreturned.delete(token);
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return !hasCode(error, "ESRCH");
  }
}

/** Each job has its own loop, so a store that hangs cannot keep due work from being announced. */
export function startUpkeep(context: Context, daemon: boolean, abandon: AbortSignal): () => Promise<unknown> {
  const stopped = new AbortController();
  setMaxListeners(0, stopped.signal);
  const repeat = async (name: string, everyMs: number, firstMs: number, job: () => Promise<void>): Promise<void> => {
    let failing = false;
    for (
      let delay = firstMs;
      await sleep(delay, true, { signal: stopped.signal }).catch(() => false);
      delay = everyMs
    ) {
      try {
        await job();
        failing = false;
      } catch (error) {
        if (!failing && !stopped.signal.aborted) context.log.warn({ chore: name, error }, "upkeep is failing");
        failing = true;
      }
    }
  };
  const announced = new LRUCache<string, true>({ max: 4 * DUE_AT_ONCE, ttl: ANNOUNCE_AGAIN_MS });
  const announceDue = async (): Promise<void> => {
    for (const { kind, id, dueAt } of await findDue(context)) {
      if (announced.has(`${id} ${dueAt}`)) continue;
      await context.queue.announce({ kind, id });
      announced.set(`${id} ${dueAt}`, true);
    }
  };
  const webhooks = new Dispatcher(context, stopped.signal);
  const loops = [
    repeat("unused leases", UNUSED_LEASES_EVERY_MS, 0, () => freeUnusedLeases(context)),
    repeat("due work", DUE_EVERY_MS, 0, announceDue),
    repeat("webhooks", DUE_EVERY_MS, DUE_EVERY_MS, () => webhooks.startDue()).then(() => webhooks.idle()),
    repeat("records", RECORDS_EVERY_MS, RECORDS_EVERY_MS, () => context.journal.flushAll()),
    // Not at once: a command's own operation should find its sandbox before this retires it.
    repeat("idle sandboxes", IDLE_EVERY_MS, IDLE_EVERY_MS, () => retireIdleSandboxes(context)),
    repeat("carried paths", IDLE_EVERY_MS, IDLE_EVERY_MS, () => storeIdleCopies(context, stopped.signal)),
    repeat("processes", IDLE_EVERY_MS, IDLE_EVERY_MS, () => watchProcesses(context, stopped.signal)),
    daemon && repeat("usage", USAGE_EVERY_MS, FIRST_USAGE_MS, () => recordUsage(context)),
    daemon && repeat("orphans", ORPHANS_EVERY_MS, IDLE_EVERY_MS, () => reclaimOrphans(context, abandon)),
  ];
  return () => {
    stopped.abort();
    return Promise.all(loops);
  };
}
