import { randomBytes } from "node:crypto";
import { readlinkSync } from "node:fs";
import { hostname } from "node:os";
import { type Failure, HandoffError, hasCode } from "../../common/errors.js";
import type { Context } from "../app/context.js";
import type { Leasable, Tables } from "./tables.js";

export type LeasedTable = "operations" | "sandboxes" | "webhooks";

export interface Lease {
  token: string;
  /** Fires when the lease is lost or the worker stops. It only saves work: the token is what fences. */
  signal: AbortSignal;
}

/** What a worker lends to one piece of work. */
export interface Slot {
  /** Fires when the worker stops. */
  stop: AbortSignal;
  /** Says that the work now only waits for a sandbox, so that other work may have its place. */
  leave(): void;
  /** Trades the slot for one of the places that the worker keeps for `setup`, and waits until one is free. */
  moveToSetup?(): Promise<void>;
}

const FIRST_DELAY_MS = 250;
const RENEWALS_PER_LEASE = 3;
const AFTER_ERROR_MS = 1000;

/** Containers can share a host name, so the process namespace is part of where a pid means something. */
function machine(): string {
  try {
    return `${hostname()} ${readlinkSync("/proc/self/ns/pid")} `;
  } catch {
    return `${hostname()} `;
  }
}
export const THIS_MACHINE: string = machine();

/**
 * Tokens of leases that no work is using, but that the ledger may still show because it failed during the claim or
 * the return. Upkeep frees them once it answers; otherwise their work would wait for the whole lease.
 */
export function unreturnedLeases({ ledger }: Pick<Context, "ledger">): Set<string> {
  const tokens = unreturned.get(ledger) ?? new Set();
  unreturned.set(ledger, tokens);
  return tokens;
}
const unreturned = new WeakMap<object, Set<string>>();

export function leaseLost(): HandoffError {
  return new HandoffError("lease_lost", "another worker or an operator has taken this work over");
}

/** Gives up the lease. The work is due again at `dueAt`, or when something wakes it. */
export function parked(dueAt: number | null): Pick<Leasable, "dueAt" | "leaseToken" | "leaseHolder"> {
  return { dueAt, leaseToken: null, leaseHolder: null };
}

export function waitingFor(row: Leasable, failure: Failure, now: number): Leasable["waiting"] {
  return { ...failure, since: row.waiting?.code === failure.code ? row.waiting.since : now };
}

/** Counts a fault and backs off. */
export function afterFault(row: Leasable, failure: Failure, now: number, longestMs: number): Leasable {
  const delay = Math.min(FIRST_DELAY_MS * 2 ** row.attempts, longestMs);
  const since = row.attempts > 0 && row.waiting ? row.waiting.since : now;
  return { ...parked(now + delay), attempts: row.attempts + 1, waiting: { ...failure, since } };
}

/** Runs `work` if the row is due, renewing its lease meanwhile. Work that throws or is stopped is due again. */
export async function withLease<Table extends LeasedTable>(
  context: Context,
  table: Table,
  id: string,
  stop: AbortSignal,
  work: (row: Tables[Table], lease: Lease) => Promise<void>,
): Promise<void> {
  const { ledger, settings } = context;
  const token = randomBytes(12).toString("hex");
  const returnLater = (error: unknown): never => {
    unreturnedLeases(context).add(token);
    throw error;
  };
  const claiming = ledger.write("lease.claim", ({ db, now }) =>
    db
      .updateTable<LeasedTable>(table)
      .set({ leaseToken: token, leaseHolder: THIS_MACHINE + process.pid, dueAt: now + settings.leaseMs })
      .where("id", "=", id)
      .where("dueAt", "<=", now)
      .returningAll()
      .executeTakeFirst(),
  );
  const row = await claiming.catch(returnLater);
  if (!row) return;

  const changeIfLeased = (name: string, changes: (now: number) => Partial<Leasable>): Promise<boolean> =>
    ledger.write(name, async ({ db, now }) => {
      const update = db.updateTable<LeasedTable>(table).set(changes(now));
      const result = await update.where("id", "=", id).where("leaseToken", "=", token).executeTakeFirstOrThrow();
      return result.numUpdatedRows > 0n;
    });
  const ended = new AbortController();
  const onStop = (): void => ended.abort(stop.reason);
  stop.addEventListener("abort", onStop);
  const renewal = setInterval(async () => {
    // A ledger that cannot be reached has not taken the lease away.
    const kept = await changeIfLeased("lease.renew", (now) => ({ dueAt: now + settings.leaseMs })).catch(() => true);
    if (!kept) ended.abort(leaseLost());
  }, settings.leaseMs / RENEWALS_PER_LEASE);

  try {
    stop.throwIfAborted();
    await work(row as unknown as Tables[Table], { token, signal: ended.signal });
  } catch (error) {
    if (hasCode(error, "lease_lost")) return;
    await changeIfLeased("lease.return", (now) => parked(stop.aborted ? now : now + AFTER_ERROR_MS)).catch(returnLater);
    if (!ended.signal.aborted) throw error;
  } finally {
    clearInterval(renewal);
    stop.removeEventListener("abort", onStop);
    ended.abort(leaseLost());
  }
}
