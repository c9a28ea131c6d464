import { join as shellWords } from "shlex";
import type { Failure } from "../../../common/errors.js";
import { MIB } from "../../../exporters/format/limits.js";
import type { Seal } from "../../../sandbox-adapters/runner/protocol.js";
import { type RequestOf, treePath } from "../../api/requests.js";
import { exitFailure } from "../../sandboxes/exit.js";
import { confinementOf } from "../../sandboxes/isolation.js";
import { processIdOf } from "../../sandboxes/processes/rows.js";
import type { ActionKind } from "./kind.js";

/** Of what a process prints while it starts. Its own log has the rest. */
const MAX_OUTPUT_BYTES = 4 * MIB;
/** Without a port, a command that fails within this long fails its start, which is where people look for the cause. */
const SETTLE_MS = 100;

export function startKind(request: RequestOf<"start">): ActionKind {
  const { kind, name, command, port, tty, restart, restarts, approvalPaths, timeoutSeconds } = request;
  return {
    runs: "action",
    summary: `${restarts ? "restart" : kind} ${name}: ${shellWords(command)}`,
    operands: [name, ...command],
    targets: approvalPaths ?? ["."],
    guarded: () => approvalPaths ?? [],
    approvedLike: ["exec"],
    environment: request.environment,
    secrets: request.secrets,
    timeoutSeconds,
    maxOutputBytes: MAX_OUTPUT_BYTES,
    needsNewRunner: true,
    starts: { command, port: port ?? null, tty, restart, restarts: restarts ?? null },
    launch: (sandbox, { operationId }) => ({
      action: {
        kind,
        process: { id: processIdOf(operationId), name },
        command,
        cwd: treePath(request.cwd),
        env: { ...sandbox.definition.env, ...request.env },
        port,
        tty,
        settleMs: SETTLE_MS,
        timeoutSeconds,
        maxOutputBytes: MAX_OUTPUT_BYTES,
        ...confinementOf(sandbox),
      },
    }),
    exitFailure: (seal) => startFailure(request, seal),
  };
}

function startFailure({ name, port, timeoutSeconds }: RequestOf<"start">, { exit, process }: Seal): Failure | null {
  if (process) return null;
  if (exit.kind === "timeout") {
    return {
      code: "timeout",
      message: `nothing listened on port ${port} within ${timeoutSeconds} seconds, so ${name} was ended`,
    };
  }
  if (exit.kind !== "exited" && exit.kind !== "signalled") return exitFailure(exit, []);
  const how = exit.kind === "exited" ? `exited with ${exit.code}` : `was killed by ${exit.signal}`;
  const when = port === undefined ? "as soon as it had started" : `before it listened on port ${port}`;
  return { code: "process_exited", message: `${name} ${how} ${when}; its log may say why` };
}
