import { hasCode } from "../../../common/errors.js";
import { SandboxRefused } from "../../../sandbox-adapters/adapter.js";
import type { Exit, Report, Scope, Watching } from "../../../sandbox-adapters/runner/protocol.js";
import type { Slot } from "../../ledger/leases.js";
import type { SandboxRow } from "../../ledger/tables.js";
import type { SandboxConnection } from "../connection.js";
import { exitFailure } from "../exit.js";
import { confinementOf } from "../isolation.js";

const WAIT_MS = 20_000;
const LOG_BYTES = 64 * 1024;
const SHOWN_CHARACTERS = 2000;

/** Runs the environment's `setup` under a ticket of its own, so a worker that takes over attaches to it. */
export async function runSetup(
  connection: SandboxConnection,
  sandbox: SandboxRow,
  scope: Scope,
  ticketFor: (operationId: string) => Promise<string>,
  slot: Slot,
): Promise<void> {
  const { id, definition, environment } = sandbox;
  const { setup: command, env, setupTimeoutSeconds: timeoutSeconds } = definition;
  if (!command) return;
  const operationId = `setup_${id}`;
  const ticket = await ticketFor(operationId).catch((error: unknown) => {
    if (hasCode(error, "claimed")) return "spent";
    throw error;
  });
  const watching: Watching = { operationId, ticket, offsets: { stdout: 0, stderr: 0 }, waitMs: WAIT_MS };
  const action = {
    kind: "exec" as const,
    command,
    cwd: "",
    env,
    timeoutSeconds,
    maxOutputBytes: LOG_BYTES,
    outputs: [],
    ...confinementOf(sandbox),
  };
  await slot.moveToSetup?.();

  let printed = "";
  for (
    let answer = await connection.call("launch", { ...watching, scope, action });
    ;
    answer = await connection.call("watch", watching)
  ) {
    const { status, logBytes } = answer.reply;
    watching.offsets.stdout += logBytes.stdout;
    watching.offsets.stderr += logBytes.stderr;
    printed = (printed + answer.body.toString("utf8", 0, logBytes.stdout + logBytes.stderr)).slice(-SHOWN_CHARACTERS);
    if (status.state === "running") continue;
    const failure = exitFailure(exitOf(status), [0], timeoutSeconds);
    if (!failure) return;
    throw new SandboxRefused(
      "setup_failed",
      `the setup of environment ${environment} failed: ${failure.message}\n${printed}`.trim(),
    );
  }
}

function exitOf(status: Report["status"]): Exit {
  if (status.state === "sealed") return status.seal.exit;
  return status.state === "unsealed" ? status.ending.exit : { kind: "lost" };
}
