import { join as shellWords } from "shlex";
import type { RequestOf } from "../../api/requests.js";
import type { ActionKind } from "./kind.js";
import { refusal } from "./refusals.js";

export function deleteKind({ kind, path, recursive, environment }: RequestOf<"delete">): ActionKind {
  return {
    runs: "action",
    summary: shellWords([kind, path]),
    operands: [path],
    targets: [path],
    guarded: () => [path],
    environment,
    launch: () => ({ action: { kind, path, recursive } }),
    async propose({ editor, base }) {
      const entry = await editor.reader.lookup(base, path);
      if (!recursive && entry?.type === "folder" && entry.count > 0) {
        throw refusal("not_empty", path, "is not empty; set recursive to delete it");
      }
      return editor.put(base, path, undefined);
    },
  };
}
