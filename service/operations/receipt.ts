import type { Failure } from "../../common/errors.js";
import { isoTime } from "../../common/time.js";
import { overLimitFailure } from "../../exporters/directory/scan/over-limit.js";
import { labelled } from "../../exporters/format/digest.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import { type Exit, MAX_LOG_BYTES, type Seal } from "../../sandbox-adapters/runner/protocol.js";
import type { Execution } from "../api/operation.js";
import type { OperationRow, SandboxRow } from "../ledger/tables.js";
import { exitFailure } from "../sandboxes/exit.js";
import { isolationOf } from "../sandboxes/isolation.js";
import { processIdOf } from "../sandboxes/processes/rows.js";
import { type FoundOutput, outputsFailure, paired } from "./guards/outputs.js";
import { actionKindOf } from "./kinds/index.js";
import type { ActionKind, Kind } from "./kinds/kind.js";

/** What fails an action of any kind, whatever its outputs are. */
function actionFailure(kind: ActionKind, seal: Seal): Failure | null {
  const { successExitCodes = [0], timeoutSeconds } = kind;
  const exited = kind.exitFailure ? kind.exitFailure(seal) : exitFailure(seal.exit, successExitCodes, timeoutSeconds);
  const leftOut = overLimitFailure(seal.skipped);
  return exited && leftOut ? { ...exited, message: `${exited.message}; ${leftOut.message}` } : (exited ?? leftOut);
}

/** The receipt of a kind that runs no action. */
export function plainReceipt(
  { outputs = [] }: Kind,
  found: {
    tree: TreeRef;
    outputs: readonly FoundOutput[];
    skipped: Seal["skipped"];
    alongside?: Seal["alongside"];
    startedAt: number;
    endedAt: number;
  },
  sandbox?: SandboxRow,
): Execution {
  const error = overLimitFailure(found.skipped) ?? outputsFailure(outputs, found.outputs);
  return {
    outcome: error ? "failed" : "succeeded",
    error,
    exitCode: null,
    signal: null,
    sandbox: sandbox?.id ?? null,
    sandboxFresh: false,
    environment: sandbox?.environment ?? null,
    // Handoff confined nothing that ran in a caller's own sandbox.
    isolation: sandbox && !sandbox.attached ? sandbox.isolation : null,
    startedAt: isoTime(found.startedAt),
    endedAt: isoTime(found.endedAt),
    treeDigest: labelled(found.tree.digest),
    outputs: paired(outputs, found.outputs).map(([{ path }, output]) => {
      const { digest = null, size = 0, fresh = false } = output ?? {};
      return { path, digest: digest && labelled(digest), size, fresh };
    }),
    logs: null,
    proof: null,
    killed: [],
    skipped: found.skipped,
    ...(found.alongside && { alongside: found.alongside }),
  };
}

function outcomeOf(exit: Exit, error: Execution["error"]): Execution["outcome"] {
  if (exit.kind === "cancelled") return "cancelled";
  return error ? "failed" : "succeeded";
}

export function receiptOf(operation: OperationRow, seal: Seal, sandbox: SandboxRow): Execution {
  const { exit, logs } = seal;
  const kind = actionKindOf(operation);
  const { maxOutputBytes: limit } = kind;
  const failed = actionFailure(kind, seal);
  const { error, proof } = !failed && kind.judge ? kind.judge(seal) : { error: failed, proof: null };
  const streamOf = ({ written }: { written: number }, limit: number) => ({
    bytes: written,
    truncated: written > Math.min(limit, MAX_LOG_BYTES),
  });
  return {
    ...plainReceipt(kind, seal, sandbox),
    outcome: outcomeOf(exit, error),
    error,
    exitCode: exit.kind === "exited" ? exit.code : null,
    signal: exit.kind === "signalled" ? exit.signal : null,
    sandboxFresh: operation.start?.fresh ?? false,
    ...(sandbox.carried && { carried: sandbox.carried }),
    isolation: isolationOf(seal, sandbox),
    logs: limit ? { stdout: streamOf(logs.stdout, limit), stderr: streamOf(logs.stderr, limit) } : null,
    proof,
    killed: seal.killed,
    ...(seal.process && kind.starts && { process: { ...seal.process, id: processIdOf(operation.id) } }),
    ...((seal.process || seal.alongside) && { onFailure: "keep" }),
  };
}
