import type { ErrorCode } from "../../../common/codes.js";
import type { Failure } from "../../../common/errors.js";
import { isWithin } from "../../../exporters/format/names.js";
import type { Seal } from "../../../sandbox-adapters/runner/protocol.js";
import type { RequestOf } from "../../api/requests.js";

export type Output = RequestOf<"checkpoint">["outputs"][number];
export type FoundOutput = Seal["outputs"][number];

const SHOWN_COMMAND_LENGTH = 200;

function outputFailure(output: Output, found: FoundOutput | undefined): Failure | null {
  const fail = (code: ErrorCode, why: string): Failure => ({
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
export function paired(outputs: readonly Output[], found: readonly FoundOutput[]): [Output, FoundOutput | undefined][] {
  const byPath = new Map(found.map((output) => [output.path, output]));
  return outputs.map((output) => [output, byPath.get(output.path)]);
}

/** The first declared output that is missing, unreadable, empty or old (P8). */
export function outputsFailure(outputs: readonly Output[], found: readonly FoundOutput[]): Failure | null {
  const failures = paired(outputs, found).map((pair) => outputFailure(...pair));
  return failures.find((failure) => failure) ?? null;
}

/** The file may look whole, so nothing relaxes this and no proof overcomes it. */
export function incompleteFailure(outputs: readonly Output[], killed: Seal["killed"]): Failure | null {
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
