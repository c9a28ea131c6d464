import type { Operation, OperationState } from "./operation.js";
import type { Process } from "./process.js";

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

/** Whether operations of this kind have a log. */
export function hasLog({ request: { kind } }: Pick<Operation, "request">): boolean {
  return kind === "exec" || kind === "start" || kind === "input";
}

/** The process that a `start` left running, or that an `exec` kept. */
export function startedProcess({ request, state, execution }: Operation): { id: string; name: string } | undefined {
  return request.kind === "exec" || (request.kind === "start" && state === "completed")
    ? execution?.process
    : undefined;
}

export function isAlive({ state }: Pick<Process, "state">): boolean {
  return state === "running" || state === "paused";
}

/** The message of a rejected operation, which is the only record of who rejected it. */
export function rejection(by: string, reason?: string): string {
  return `${by} rejected it${reason ? `: ${reason}` : ""}`;
}
