import { join as shellWords } from "shlex";
import { HandoffError } from "../../../common/errors.js";
import { labelled, sha256 } from "../../../exporters/format/digest.js";
import type { Seal } from "../../../sandbox-adapters/runner/protocol.js";
import type { Execution } from "../../api/operation.js";
import { type RequestOf, treePath } from "../../api/requests.js";
import { confinementOf } from "../../sandboxes/isolation.js";
import { processIdOf } from "../../sandboxes/processes/rows.js";
import { incompleteFailure, outputsFailure } from "../guards/outputs.js";
import type { ActionKind } from "./kind.js";

const PROOF_LIMIT = "The outputs are new, not empty and stored. That does not vouch for what their content means.";

export function execKind(request: RequestOf<"exec">): ActionKind {
  const { kind, command, approvalPaths, outputs, timeoutSeconds, maxOutputBytes, stdin } = request;
  const keeps = request.background === "keep";
  const bytes = (): Buffer | undefined => stdin && Buffer.from(stdin.content, stdin.encoding);
  return {
    runs: "action",
    summary: shellWords(command),
    operands: command,
    withoutContent: stdin && { ...request, stdin: { ...stdin, content: "" } },
    targets: approvalPaths ?? ["."],
    // Guarding the whole tree would make a conflict of any two commands.
    guarded: () => approvalPaths ?? [],
    bound: () => ({ mustSalvage: undefined, stdin: stdin && labelled(sha256(bytes() ?? "")) }),
    outputs,
    environment: request.environment,
    secrets: request.secrets,
    timeoutSeconds,
    successExitCodes: request.successExitCodes,
    maxOutputBytes,
    keepsFailedRun: request.onFailure === "keep",
    mustSalvage: request.mustSalvage,
    needsNewRunner: keeps || stdin !== undefined,
    starts: keeps ? { command, port: null, tty: false, restart: false, restarts: null } : undefined,
    launch: (sandbox, { operationId }) => ({
      body: bytes(),
      action: {
        kind,
        command,
        cwd: treePath(request.cwd),
        env: { ...sandbox.definition.env, ...request.env },
        timeoutSeconds,
        maxOutputBytes,
        outputs: outputs.map(({ path, clean }) => ({ path, clean })),
        ...(keeps && { keep: { id: processIdOf(operationId), name: `bg-${operationId.slice(-6)}` } }),
        ...confinementOf(sandbox),
      },
    }),
    judge: (seal) => judge(request, seal),
  };
}

/** The request as it is stored. The default is filled in as it always was, so that its digests stay the same. */
export function storedExec(request: RequestOf<"exec">): RequestOf<"exec"> {
  if (request.onFailure !== "salvage") return { ...request, onFailure: request.onFailure ?? "salvage" };
  if (request.background !== "keep") return { ...request, mustSalvage: true };
  throw new HandoffError(
    "processes_running",
    'a run that leaves a process cannot be rolled back; leave onFailure out, or use background "kill"',
  );
}

function judge(request: RequestOf<"exec">, seal: Seal): Pick<Execution, "error" | "proof"> {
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
  if (seal.alongside || seal.process)
    return overLimit(", and beside a process no output proves that the command wrote it");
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
