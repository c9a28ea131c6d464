import { labelled, sha256 } from "../../../exporters/format/digest.js";
import { MIB } from "../../../exporters/format/limits.js";
import type { RequestOf } from "../../api/requests.js";
import { exitFailure } from "../../sandboxes/exit.js";
import type { ActionKind } from "./kind.js";

const MAX_ANSWER_BYTES = 16 * MIB;
const SUMMARY_LENGTH = 200;

export function inputKind(request: RequestOf<"input">): ActionKind {
  const { kind, process: name, content, encoding, close, waitMs, approvalPaths } = request;
  const bytes = (): Buffer => Buffer.from(content, encoding);
  const shown = content.length > SUMMARY_LENGTH ? `${content.slice(0, SUMMARY_LENGTH)}…` : content;
  return {
    runs: "action",
    summary: `${kind} ${name}: ${encoding === "base64" ? "base64 " : ""}${JSON.stringify(shown)}${close ? ", then close" : ""}`,
    operands: [name, shown],
    withoutContent: { ...request, content: "" },
    targets: approvalPaths ?? ["."],
    guarded: () => approvalPaths ?? [],
    approvedLike: ["exec"],
    bound: () => ({ content: labelled(sha256(bytes())) }),
    environment: undefined,
    writesTo: name,
    maxOutputBytes: MAX_ANSWER_BYTES,
    launch: () => ({ action: { kind, name, close, waitMs, maxOutputBytes: MAX_ANSWER_BYTES }, body: bytes() }),
    exitFailure: ({ exit }) =>
      exit.kind === "exited" && exit.code !== 0
        ? {
            code: "input_blocked",
            message: `process ${name} stopped reading its input; the log says how much was written`,
          }
        : exitFailure(exit, [0]),
  };
}
