import { join as shellWords } from "shlex";
import type { RequestOf } from "../../api/requests.js";
import type { ActionKind } from "./kind.js";

export function deleteKind({ kind, path, recursive, environment }: RequestOf<"delete">): ActionKind {
  return {
    runs: "action",
    summary: shellWords([kind, path]),
    operands: [path],
    targets: [path],
    guarded: () => [path],
    environment,
    launch: () => ({ action: { kind, path, recursive } }),
    propose: ({ editor, base }) => editor.put(base, path, undefined),
  };
}
