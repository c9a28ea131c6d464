import { failureOf, hasCode } from "../../../common/errors.js";
import type { ContentReader } from "../../../exporters/content.js";
import { labelled } from "../../../exporters/format/digest.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import type { ActionKind } from "../kinds/kind.js";
import { actionOf, digestOfPlanned, type Plan, treeOf } from "./plan.js";

/** These follow from the request and the tree alone. Any other error is a fault, and is tried again. */
function isRefusal(error: unknown): boolean {
  const ofEdits = hasCode(error, "edit_not_found", "edit_ambiguous", "source_missing", "not_a_file");
  return ofEdits || hasCode(error, "patch_rejected", "limit_exceeded");
}

/**
 * For a kind whose result the service works out from the stored base. What is bound, what an approver is shown and
 * what the sandbox is given all come from the one `plan`, so they cannot differ (P5).
 */
export function planned(
  plan: (reader: ContentReader, base: TreeRef) => Promise<Plan>,
): Pick<ActionKind, "foresee" | "launch" | "propose"> {
  return {
    async foresee(reader, head) {
      try {
        const { changes } = await plan(reader, head);
        return {
          results: new Map(changes.map(({ path, after }) => [path, after ? labelled(digestOfPlanned(after)) : null])),
        };
      } catch (error) {
        if (!isRefusal(error)) throw error;
        return { refusal: failureOf(error, "internal_error") };
      }
    },
    launch: async (_sandbox, { reader, base }) => actionOf(await plan(reader, base)),
    async propose(draft) {
      try {
        return await treeOf(await plan(draft.content.reader, draft.base), draft);
      } catch (error) {
        if (!isRefusal(error)) throw error;
        return null;
      }
    },
  };
}
