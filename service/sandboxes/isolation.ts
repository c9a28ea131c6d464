import type { Seal } from "../../sandbox-adapters/runner/protocol.js";
import type { SandboxRow } from "../ledger/tables.js";

/** Other adapters confine the runner itself, in ways that it knows nothing of. */
function isConfinedByRunner({ definition }: SandboxRow): boolean {
  return definition.adapter === "local" || definition.adapter === "ssh";
}

/** For a command's launch: a sandbox that was made under bubblewrap runs nothing without it. */
export function confinementOf(sandbox: SandboxRow): { confined?: true } {
  return isConfinedByRunner(sandbox) && sandbox.isolation === "bubblewrap" ? { confined: true } : {};
}

/** What really confined an action, for its receipt. */
export function isolationOf({ exit, isolation }: Seal, sandbox: SandboxRow): string | null {
  if (exit.kind === "refused" && exit.failure.code === "isolation_failed") return null;
  return (isConfinedByRunner(sandbox) && isolation) || sandbox.isolation;
}
