import { join as shellWords } from "shlex";
import type { RequestOf } from "../../api/requests.js";
import type { ActionKind } from "./kind.js";

export function copyKind(request: RequestOf<"copy" | "move">): ActionKind {
  const { kind, source, destination, overwrite, environment } = request;
  const paths = [source, destination];
  return {
    runs: "action",
    summary: shellWords([kind, ...paths]),
    operands: paths,
    targets: paths,
    guarded: () => paths,
    environment,
    launch: () => ({ action: { kind, source, destination, overwrite } }),
    async propose({ editor, base }) {
      const entry = await editor.reader.lookup(base, source);
      return entry ? editor.put(base, destination, entry) : null;
    },
  };
}
