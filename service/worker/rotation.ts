import { availableParallelism } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "kysely";
import pLimit from "p-limit";
import type { Context } from "../app/context.js";
import type { Wakeup } from "../queue/queue.js";
import { watchLoad } from "./load.js";

/** After a failure each wake-up gets its own work for this long, so that none is announced again in a tight loop. */
const REST_MS = 1000;
/** A step that has had its slot for longer is taken to be waiting for something, and not computing. */
const COMPUTING_MS = 1000;
/** How soon a slot that is being held back goes to another tenant's new work. */
const LOOK_AGAIN_MS = 15;

interface Slot extends Wakeup {
  tenant?: string;
  since: number;
}

/** What the machine can compute at once. */
export interface Capacity {
  processors: number;
  isFull(): boolean;
}

interface Due extends Wakeup {
  tenant: string;
  dueAt: number;
}

/**
 * Each tenant's longest-overdue operation and release, other than those in `taken`. It steps through the index from
 * tenant to tenant, so that its cost does not grow with the length of their queues.
 */
export async function findFronts({ ledger, now }: Context, taken: string[]): Promise<Due[]> {
  const frontsOf = (table: "operations" | "sandboxes", kind: Wakeup["kind"]) => {
    const scheduled = sql`select tenant from ${sql.table(table)} where "dueAt" is not null`;
    return sql`select * from (
      with recursive owners (name) as (
        select (${scheduled} order by tenant, "dueAt" limit 1)
        union all select (${scheduled} and tenant > owners.name order by tenant, "dueAt" limit 1)
          from owners where name is not null)
      select ${sql.lit(kind)} as kind, id, tenant, "dueAt" from owners join ${sql.table(table)} on id = (
        select id from ${sql.table(table)}
        where tenant = owners.name and "dueAt" <= ${now()} and id not in ${ledger.dialect.among(taken)}
        order by "dueAt" limit 1)) fronts`;
  };
  const query = sql<Due>`${frontsOf("operations", "operation")} union all ${frontsOf("sandboxes", "sandbox")}`;
  return (await query.execute(ledger.db)).rows;
}

/**
 * Shares one worker's slots among tenants. A wake-up only says that a slot is wanted; while several tenants have work
 * due, the ledger says who gets it. So neither queue needs to know of tenants, and nothing is lost with its keys.
 */
export class Rotation {
  readonly #context: Context;
  /** The tenant of each piece of work that has a slot, or was just given one. */
  readonly #slots = new Set<Slot>();
  /** The number of each tenant's latest slot. */
  readonly #served = new Map<string, number>();
  readonly #capacity: Capacity;
  /** While slots are held back, one of them looks for other work on behalf of all. */
  readonly #heldBack = pLimit(1);
  #given = 0;
  #restUntil = 0;

  constructor(context: Context, capacity: Capacity = { processors: availableParallelism(), isFull: watchLoad() }) {
    this.#context = context;
    this.#capacity = capacity;
  }

  /** Runs the work whose turn it is in the slot of `wakeup`. `work` calls `leave` if it gives the slot up early. */
  async serve(wakeup: Wakeup, work: (chosen: Wakeup, leave: () => void) => Promise<void>): Promise<void> {
    const slot = await this.#take(wakeup);
    const leave = (): void => void this.#slots.delete(slot);
    // The wake-up's own work still needs a slot. If the queue is down, upkeep announces it.
    if (slot.id !== wakeup.id) this.#context.ledger.announce(wakeup);
    try {
      await work({ kind: slot.kind, id: slot.id }, leave);
    } catch (error) {
      this.#restUntil = performance.now() + REST_MS;
      throw error;
    } finally {
      leave();
    }
  }

  async #take(wakeup: Wakeup): Promise<Slot> {
    const waitForOne = async (): Promise<Slot> => {
      for (; ; await sleep(LOOK_AGAIN_MS)) {
        const slot = await this.#tryToTake(wakeup);
        if (slot) return slot;
      }
    };
    return (await this.#tryToTake(wakeup)) ?? this.#heldBack(waitForOne);
  }

  /** Nothing if the only work that is due would crowd the machine. */
  async #tryToTake(wakeup: Wakeup): Promise<Slot | undefined> {
    for (;;) {
      const fronts = performance.now() < this.#restUntil ? [] : await findFronts(this.#context, this.#taken());
      const [next] = fronts.filter((front) => !this.#wouldCrowd(front)).sort((a, b) => this.#compare(a, b));
      if (!next && fronts.length > 0) return undefined;
      const isContested = next !== undefined && fronts.some(({ tenant }) => tenant !== next.tenant);
      // Another slot took it while the ledger was answering.
      if (isContested && this.#taken().includes(next.id)) continue;
      const slot = { ...(isContested ? next : wakeup), tenant: next?.tenant, since: performance.now() };
      this.#slots.add(slot);
      if (next) this.#served.set(next.tenant, ++this.#given);
      return slot;
    }
  }

  /** On a full machine, more steps than processors finish none of a tenant's work sooner, and slow every other's. */
  #wouldCrowd({ tenant }: Due): boolean {
    if (this.#served.size < 2 || !this.#capacity.isFull()) return false;
    const recently = performance.now() - COMPUTING_MS;
    const computing = [...this.#slots].filter((slot) => slot.tenant === tenant && slot.since > recently);
    return computing.length >= this.#capacity.processors;
  }

  #taken(): string[] {
    return [...this.#slots].map(({ id }) => id);
  }

  /** Fewest slots first, or slow steps would gather them all. Then whoever was served longest ago. */
  #compare(a: Due, b: Due): number {
    const held = ({ tenant }: Due): number => [...this.#slots].filter((slot) => slot.tenant === tenant).length;
    const served = ({ tenant }: Due): number => this.#served.get(tenant) ?? 0;
    return held(a) - held(b) || served(a) - served(b) || a.dueAt - b.dueAt;
  }
}
