import { setImmediate as nextTurn } from "node:timers/promises";
import canonicalize from "canonicalize";
import { join as shellWords } from "shlex";
import { HandoffError } from "../../../common/errors.js";
import type { ContentReader } from "../../../exporters/content.js";
import { labelled, sha256 } from "../../../exporters/format/digest.js";
import type { Entry, TreeRef } from "../../../exporters/format/tree.js";
import type { RequestOf } from "../../api/requests.js";
import { assertEditable, bytesOf, type Plan } from "../editing/plan.js";
import { planned } from "../editing/planned-kind.js";
import { replaceIn } from "../editing/replace.js";
import { changedTarget } from "../guards/if-digest.js";
import type { ActionKind } from "./kind.js";

export function editKind(request: RequestOf<"edit">): ActionKind {
  const { kind, path, edits, ifDigest, environment } = request;
  return {
    runs: "action",
    summary: shellWords([kind, path]),
    operands: [path],
    withoutContent: { ...request, edits: [] },
    targets: [path],
    // It names only the text that it replaces, so another task's change to the rest of the file may merge with it.
    guarded: (approved) => (approved || ifDigest ? [path] : []),
    approvedLike: ["write"],
    bound: () => ({ edits: labelled(sha256(canonicalize(edits) as string)) }),
    refusal: (reader, head) => changedTarget(reader, head, request),
    environment,
    ...planned((reader, base) => planEdit(request, reader, base)),
  };
}

async function planEdit({ path, edits }: RequestOf<"edit">, reader: ContentReader, base: TreeRef): Promise<Plan> {
  const before = await reader.lookup(base, path);
  const name = JSON.stringify(path);
  if (before?.type !== "file") throw noFile(name, before);
  const { mode } = before;
  let text = (await bytesOf(reader, { type: "copy", mode, source: path, entry: before })).toString("latin1");
  for (const [index, edit] of edits.entries()) {
    // Each edit passes over the whole file, so other requests get a turn in between.
    if (index > 0) await nextTurn();
    const subject = edits.length === 1 ? `the edit to ${name}` : `edit ${index + 1} to ${name}`;
    text = replaceIn(text, { old: asBytes(edit.old), new: asBytes(edit.new), all: edit.all }, subject);
    assertEditable(text.length, `the result of ${subject}`);
  }
  return {
    changes: [{ path, before, after: { type: "file", mode, bytes: Buffer.from(text, "latin1") } }],
    emptied: [],
  };
}

function asBytes(text: string): string {
  return Buffer.from(text).toString("latin1");
}

function noFile(name: string, entry: Entry | undefined): HandoffError {
  if (!entry) {
    const message = `${name} is not a stored file; write makes a new one, and only a command changes an excluded or carried one`;
    return new HandoffError("source_missing", message);
  }
  const what =
    entry.type === "link" ? `a link to ${JSON.stringify(entry.target)}, which is never followed` : "a folder";
  return new HandoffError("not_a_file", `${name} is ${what}`);
}
