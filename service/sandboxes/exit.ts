import type { Failure } from "../../common/errors.js";
import type { Exit } from "../../sandbox-adapters/runner/protocol.js";

/** Anything but a recorded, expected exit code fails. */
export function exitFailure(exit: Exit, successCodes: readonly number[], timeoutSeconds?: number): Failure | null {
  switch (exit.kind) {
    case "exited":
      return successCodes.includes(exit.code)
        ? null
        : { code: "exit_code", message: `the command exited with ${exit.code}` };
    case "signalled": {
      const hint = exit.signal === "SIGKILL" ? ", as happens when memory runs out" : "";
      return { code: "signal", message: `the command was killed by ${exit.signal}${hint}` };
    }
    case "timeout":
      return { code: "timeout", message: `the command was still running after ${timeoutSeconds} seconds` };
    case "cancelled":
      return { code: "cancelled", message: "it was cancelled while it ran" };
    case "refused":
      return exit.failure;
    case "lost":
      return { code: "exit_lost", message: "its supervisor died before recording how it ended" };
  }
}
