import { join as shellWords } from "shlex";
import { isWithin } from "../../../exporters/format/names.js";
import type { RequestOf } from "../../api/requests.js";
import type { ActionKind } from "./kind.js";
import { refusal, targetAt } from "./refusals.js";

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
    async propose(draft) {
      const { editor, base } = draft;
      if (isWithin(destination, source) || isWithin(source, destination)) {
        throw refusal("invalid_path", source, `is, contains or is inside ${JSON.stringify(destination)}`);
      }
      await targetAt(draft, destination, overwrite);
      // A source that is not stored may still be in the sandbox, as an excluded path.
      const entry = await editor.reader.lookup(base, source);
      return entry ? editor.put(base, destination, entry) : null;
    },
  };
}
