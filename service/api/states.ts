import type { Operation, OperationState } from "./operation.js";

// Apart from the schemas, so that the client can use these without loading a schema library.

export const OPEN_STATES: readonly OperationState[] = [
  "queued",
  "awaiting_approval",
  "preparing",
  "running",
  "exporting",
  "held",
];

export function hasEnded({ state }: Pick<Operation, "state">): boolean {
  return !OPEN_STATES.includes(state);
}

export function needsPerson({ state, blockedBy }: Pick<Operation, "state" | "blockedBy">): boolean {
  return state === "held" || state === "awaiting_approval" || blockedBy.length > 0;
}

/** Whether waiting longer is pointless unless someone acts. */
export function isSettled(operation: Pick<Operation, "state" | "blockedBy">): boolean {
  return hasEnded(operation) || needsPerson(operation);
}
