import type { Salvage } from "../../api/operation.js";
import { OPEN_STATES } from "../../api/states.js";
import { type OperationRow, UNLEASED } from "../../ledger/tables.js";
import { transitionsOf } from "../../ledger/transitions.js";

type Place = Pick<OperationRow, "position" | "dueAt">;

const transition = transitionsOf("operations", () => {});

/**
 * What only a rebuild does to an operation, to bring the ledger back in line with the store. A frozen ledger makes no
 * records, so the workspace has to be journalled again afterwards.
 */
export const rebuildTransitions = {
  resumeIfOpen: transition<Place>({ from: OPEN_STATES, sets: (place) => ({ ...UNLEASED, ...place }) }),
  requeueIfPreparing: transition<Place>({
    from: ["preparing"],
    to: "queued",
    sets: (place) => ({ ...UNLEASED, ...place }),
  }),
  cancelIfOpen: transition<string>({
    from: OPEN_STATES,
    to: "cancelled",
    sets: (message, _, now) => ({ ...UNLEASED, open: 0, endedAt: now, error: { code: "cancelled", message } }),
  }),
  requeueIfStartIsUnrecorded: transition({
    from: OPEN_STATES,
    to: "queued",
    sets: (_, { approval }) => ({
      approval: approval && { ...approval, used: false },
      start: null,
      holdDigest: null,
      recorded: 0,
      effect: "none",
    }),
  }),
  failIfCommitIsUnrecorded: transition<Salvage>({
    from: OPEN_STATES,
    to: "failed",
    sets(salvage, _, now) {
      const message = "it was committed to a ledger that was behind its store; its files are kept as salvage";
      const undone = { outcome: null, holdDigest: null, handoff: null };
      return { ...UNLEASED, ...undone, open: 0, endedAt: now, error: { code: "store_ahead", message }, salvage };
    },
  }),
};
