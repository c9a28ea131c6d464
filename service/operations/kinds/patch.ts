import { join as shellWords } from "shlex";
import { hasCode } from "../../../common/errors.js";
import { labelled, sha256 } from "../../../exporters/format/digest.js";
import type { OperationRequest, RequestOf } from "../../api/requests.js";
import { type Patch, parsePatch, type Section } from "../editing/parse-patch.js";
import { planPatch } from "../editing/plan-patch.js";
import { planned } from "../editing/planned-kind.js";
import type { ActionKind } from "./kind.js";

const SHOWN_PATHS = 5;
/** The kind that would make the same change. A rename or a copy that also changes the file is a write as well. */
const SAME_CHANGE = { create: "write", change: "write", delete: "delete", rename: "move", copy: "copy" } as const;

/** Every step asks for a request's kind, and a patch can be megabytes long. */
const parsed = new WeakMap<RequestOf<"patch">, Patch>();

export function patchKind(request: RequestOf<"patch">): ActionKind {
  const { kind, environment } = request;
  const readings = readingsOf(request);
  const paths = pathsOf(readings[0] ?? []);
  const targets = pathsOf(readings.flat());
  const more = paths.length > SHOWN_PATHS ? ` and ${paths.length - SHOWN_PATHS} more` : "";
  return {
    runs: "action",
    summary: shellWords([kind, ...paths.slice(0, SHOWN_PATHS)]) + more,
    operands: paths,
    withoutContent: { ...request, patch: "" },
    targets,
    // It names only the lines that it replaces, so another task's change to the rest of a file may merge with it.
    guarded: (approved) => (approved ? targets : []),
    approvedLike: [...new Set(readings[0]?.flatMap(sameChanges))],
    bound: () => ({ patch: labelled(sha256(bytesOf(request))) }),
    environment,
    ...planned(async (reader, base) => planPatch(patchOf(request), reader, base)),
  };
}

function bytesOf({ patch, encoding }: RequestOf<"patch">): Buffer {
  return Buffer.from(patch, encoding);
}

function patchOf(request: RequestOf<"patch">): Patch {
  const patch = parsed.get(request) ?? parsePatch(bytesOf(request));
  parsed.set(request, patch);
  return patch;
}

/** A malformed patch names no file. It fails as an operation, like one that does not match. */
function readingsOf(request: RequestOf<"patch">): Section[][] {
  try {
    return patchOf(request).readings;
  } catch (error) {
    if (!hasCode(error, "patch_rejected")) throw error;
    return [];
  }
}

function pathsOf(sections: Section[]): string[] {
  return [...new Set(sections.flatMap(({ source, path }) => [source, path]))];
}

function sameChanges({ action, hunks, binary, newMode }: Section): OperationRequest["kind"][] {
  const writes = action !== "delete" && (hunks.length > 0 || binary !== undefined || newMode !== undefined);
  return writes ? [SAME_CHANGE[action], "write"] : [SAME_CHANGE[action]];
}
