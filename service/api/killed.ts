import type { Execution } from "./operation.js";

/** Killed processes in the order to show them, so that a list that is cut short keeps those that may have lost work. */
export function writersFirst(killed: Execution["killed"] = []): Execution["killed"] {
  return [...killed].sort((a, b) => (b.writing?.length ?? 0) - (a.writing?.length ?? 0));
}
