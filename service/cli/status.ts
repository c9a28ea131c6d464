import { HandoffError } from "../../exporters/format/errors.js";
import type { Operation } from "../api/operation.js";
import { needsPerson } from "../api/states.js";

export const EXIT = { done: 0, failed: 1, usage: 2, needsPerson: 3 } as const;

export function exitStatusOf(operation: Operation): number {
  if (operation.state === "completed") return EXIT.done;
  return needsPerson(operation) ? EXIT.needsPerson : EXIT.failed;
}

export function usageError(message: string): HandoffError {
  return new HandoffError("usage", message);
}
