import { overLimitFailure } from "../../exporters/directory/over-limit.js";
import { labelled } from "../../exporters/format/digest.js";
import type { Failure } from "../../exporters/format/errors.js";
import { isWithin } from "../../exporters/format/names.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import { type Exit, MAX_LOG_BYTES, type Seal } from "../../sandbox-adapters/runner/protocol.js";
import type { Execution } from "../api/operation.js";
import type { OperationRequest, RequestOf } from "../api/requests.js";
import type { OperationRow, SandboxRow } from "../ledger/tables.js";
import { isoTime } from "../time.js";

export type Output = RequestOf<"checkpoint">["outputs"][number];
type FoundOutput = Seal["outputs"][number];

const SHOWN_COMMAND_LENGTH = 200;
const PROOF_LIMIT = "The outputs are new, not empty and stored. That does not vouch for what their content means.";

export function outputsOf(request: OperationRequest): Output[] {
  return "outputs" in request ? request.outputs : [];
}

/** Anything but a recorded, expected exit code fails. */
export function exitFailure(exit: Exit, successCodes: readonly number[], timeoutSeconds?: number): Failure | null {
  switch (exit.kind) {
    case "exited":
      return successCodes.includes(exit.code)
        ? null
        : { code: "exit_code", message: `the command exited with ${exit.code}` };
    case "signalled":
      return { code: "signal", message: `the command was killed by ${exit.signal}` };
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

function outputFailure(output: Output, found: FoundOutput | undefined): Failure | null {
  const fail = (code: string, why: string): Failure => ({
    code,
    message: `the output ${JSON.stringify(output.path)} ${why}`,
  });
  if (!found?.digest) return output.optional ? null : fail("output_missing", "does not exist");
  if (!found.readable) return fail("output_unreadable", "is not readable");
  if (found.size === 0 && !output.allowEmpty) return fail("output_empty", "is empty");
  if (!found.fresh && !output.allowUnchanged) {
    return fail(
      "output_not_fresh",
      "was there before, with the same bytes; use clean or allowUnchanged if that is expected",
    );
  }
  return null;
}

/** By path, because that is how the export checks a sandbox's word about each output. */
function paired(outputs: readonly Output[], found: readonly FoundOutput[]): [Output, FoundOutput | undefined][] {
  const byPath = new Map(found.map((output) => [output.path, output]));
  return outputs.map((output) => [output, byPath.get(output.path)]);
}

function outputsFailure(outputs: readonly Output[], found: readonly FoundOutput[]): Failure | null {
  const failures = paired(outputs, found).map((pair) => outputFailure(...pair));
  return failures.find((failure) => failure) ?? null;
}

/** What fails an action of any kind, whatever its outputs are. */
function actionFailure(request: OperationRequest, { exit, skipped }: Seal): Failure | null {
  const exited =
    request.kind === "exec"
      ? exitFailure(exit, request.successExitCodes, request.timeoutSeconds)
      : exitFailure(exit, [0]);
  const leftOut = overLimitFailure(skipped);
  return exited && leftOut ? { ...exited, message: `${exited.message}; ${leftOut.message}` } : (exited ?? leftOut);
}

/** The file may look whole, so nothing relaxes this and no proof overcomes it. */
function incompleteFailure(outputs: readonly Output[], killed: Seal["killed"]): Failure | null {
  for (const { command, writing } of killed) {
    const file = writing?.find((open) => outputs.some(({ path }) => isWithin(open, path)));
    if (file === undefined) continue;
    const writer = JSON.stringify(command.slice(0, SHOWN_COMMAND_LENGTH));
    const message =
      `the output ${JSON.stringify(file)} was still being written by ${writer}, which outlived the command and was ` +
      "killed; make the command wait for it, or stop it";
    return { code: "output_incomplete", message };
  }
  return null;
}

function judgeExec(request: RequestOf<"exec">, seal: Seal): Pick<Execution, "error" | "proof"> {
  const { outputs, maxOutputBytes } = request;
  const incomplete = incompleteFailure(outputs, seal.killed);
  if (incomplete) return { error: incomplete, proof: null };
  const error = outputsFailure(outputs, seal.outputs);
  if (Math.max(seal.logs.stdout.written, seal.logs.stderr.written) <= maxOutputBytes) return { error, proof: null };

  const overLimit = (why: string): Pick<Execution, "error" | "proof"> => ({
    error: { code: "output_limit", message: `the command printed more than ${maxOutputBytes} bytes${why}` },
    proof: null,
  });
  if (!request.tolerate.includes("output_limit")) return overLimit("");
  if (error) return { error, proof: null };
  const required = outputs.filter(({ optional }) => !optional).map(({ path }) => path);
  if (required.length === 0) return overLimit(", and no required output proves that it did its work");
  const strict = outputs.map((output) =>
    output.optional ? output : { ...output, allowEmpty: false, allowUnchanged: false },
  );
  const unproven = outputsFailure(strict, seal.outputs);
  if (unproven) return overLimit(`, and there is no proof of its work: ${unproven.message}`);
  return {
    error: null,
    proof: { kind: "fresh_outputs", tolerated: "output_limit", outputs: required, limit: PROOF_LIMIT },
  };
}

/** The receipt of something that ran no action: an import, a revert or a checkpoint. */
export function plainReceipt(
  request: OperationRequest,
  found: {
    tree: TreeRef;
    outputs: readonly FoundOutput[];
    skipped: Seal["skipped"];
    startedAt: number;
    endedAt: number;
  },
  sandbox?: SandboxRow,
): Execution {
  const outputs = outputsOf(request);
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
  };
}

function outcomeOf(exit: Exit, error: Failure | null): Execution["outcome"] {
  if (exit.kind === "cancelled") return "cancelled";
  return error ? "failed" : "succeeded";
}

/** Other adapters confine the runner itself, in ways that it knows nothing of. */
function isConfinedByRunner({ definition }: SandboxRow): boolean {
  return definition.adapter === "local" || definition.adapter === "ssh";
}

/** For a command's launch: a sandbox that was made under bubblewrap runs nothing without it. */
export function confinementOf(sandbox: SandboxRow): { confined?: true } {
  return isConfinedByRunner(sandbox) && sandbox.isolation === "bubblewrap" ? { confined: true } : {};
}

function isolationOf({ exit, isolation }: Seal, sandbox: SandboxRow): string | null {
  if (exit.kind === "refused" && exit.failure.code === "isolation_failed") return null;
  return (isConfinedByRunner(sandbox) && isolation) || sandbox.isolation;
}

export function receiptOf({ request, start }: OperationRow, seal: Seal, sandbox: SandboxRow): Execution {
  const { exit, logs } = seal;
  const failed = actionFailure(request, seal);
  const { error, proof } =
    !failed && request.kind === "exec" ? judgeExec(request, seal) : { error: failed, proof: null };
  const streamOf = ({ written }: { written: number }, limit: number) => ({
    bytes: written,
    truncated: written > Math.min(limit, MAX_LOG_BYTES),
  });
  return {
    ...plainReceipt(request, seal, sandbox),
    outcome: outcomeOf(exit, error),
    error,
    exitCode: exit.kind === "exited" ? exit.code : null,
    signal: exit.kind === "signalled" ? exit.signal : null,
    sandboxFresh: start?.fresh ?? false,
    isolation: isolationOf(seal, sandbox),
    logs:
      request.kind === "exec"
        ? {
            stdout: streamOf(logs.stdout, request.maxOutputBytes),
            stderr: streamOf(logs.stderr, request.maxOutputBytes),
          }
        : null,
    proof,
    killed: seal.killed,
  };
}
