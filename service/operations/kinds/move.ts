import type { RequestOf } from "../../api/requests.js";
import { copyKind } from "./copy.js";
import type { ActionKind } from "./kind.js";

/** A move binds and guards the same paths as a copy. */
export function moveKind(request: RequestOf<"move">): ActionKind {
  const copy = copyKind(request);
  return {
    ...copy,
    async propose(draft) {
      const copied = await copy.propose?.(draft);
      return copied ? draft.editor.put(copied, request.source, undefined) : null;
    },
  };
}
