import { HandoffError } from "../../common/errors.js";
import type { Operation } from "../api/operation.js";
import { needsPerson } from "../api/states.js";
import { ApiError } from "../client/errors.js";

export const EXIT = { done: 0, failed: 1, usage: 2, needsPerson: 3 } as const;

export function exitStatusOf(operation: Operation): number {
  if (operation.state === "completed") return EXIT.done;
  return needsPerson(operation) ? EXIT.needsPerson : EXIT.failed;
}

export function usageError(message: string): HandoffError {
  return new HandoffError("usage", message);
}

/** Whether a failure lies in the command line `words`, whichever of the CLI, the client and the service found it. */
export function isUsageError(error: unknown, words: readonly string[]): boolean {
  if (!(error instanceof HandoffError)) return false;
  switch (error.code) {
    case "usage":
    case "invalid_request":
    case "invalid_cursor":
    case "unknown_secret":
      return true;
    case "invalid_path":
      // A path inside an archive, or one that a folder's content makes unusable, was not typed.
      return error instanceof ApiError ? "errors" in error.details : !("path" in error.details);
    case "unknown_environment":
      // Unless one was typed, the name came from the workspace's settings.
      return words.some((word) => /^(drain|--environment(=.*)?)$/s.test(word));
    default:
      return false;
  }
}
