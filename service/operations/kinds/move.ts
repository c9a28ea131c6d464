import type { RequestOf } from "../../api/requests.js";
import { copyKind } from "./copy.js";
import type { ActionKind } from "./kind.js";

/** A move binds and guards the same paths as a copy. */
export function moveKind(request: RequestOf<"move">): ActionKind {
  const { source, destination } = request;
  return {
    ...copyKind(request),
    async propose({ editor, base }) {
      const entry = await editor.reader.lookup(base, source);
      return entry ? editor.put(await editor.put(base, source, undefined), destination, entry) : null;
    },
  };
}
