import type { Failure } from "../../../common/errors.js";

export type Flag = 0 | 1;

/** Work that a worker may take once `dueAt` has passed. While it is leased, `dueAt` is when the lease ends. */
export interface Leasable {
  dueAt: number | null;
  leaseToken: string | null;
  leaseHolder: string | null;
  /** Faults in a row at the present step. */
  attempts: number;
  waiting: (Failure & { since: number }) | null;
}

export const JSON_COLUMNS: ReadonlySet<string> = new Set([
  "approval",
  "availability",
  "baseTree",
  "binding",
  "carried",
  "data",
  "definition",
  "error",
  "execution",
  "forkedFrom",
  "handle",
  "handoff",
  "homeTree",
  "beside",
  "inputTree",
  "lastLook",
  "lineage",
  "logStart",
  "logTree",
  "mergedFrom",
  "recovery",
  "request",
  "restoringTo",
  "resultTree",
  "review",
  "salvage",
  "seal",
  "settings",
  "source",
  "spec",
  "start",
  "storedTree",
  "syncedTree",
  "tree",
  "types",
  "waiting",
]);

export const UNLEASED: Leasable = { dueAt: null, leaseToken: null, leaseHolder: null, attempts: 0, waiting: null };

export function withoutLease<Row extends Leasable>(row: Row): Omit<Row, keyof Leasable> {
  const {
    dueAt: _due,
    leaseToken: _token,
    leaseHolder: _holder,
    attempts: _attempts,
    waiting: _waiting,
    ...rest
  } = row;
  return rest;
}
