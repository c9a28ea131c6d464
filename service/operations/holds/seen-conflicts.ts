import { LRUCache } from "lru-cache";
import type { Conflict } from "../../api/operation.js";
import type { Context } from "../../app/context.js";
import type { HoldRow } from "../../ledger/tables.js";
import { findVersion, workspaceOf } from "../../workspaces/rows.js";
import { filled } from "../filled.js";
import { findOperation } from "../rows.js";
import { mergeWithHead } from "../steps/merge-with-head.js";
import { headInMessage } from "./choices.js";
import type { HoldBody } from "./holds.js";

const KEPT_CONFLICTS = 200_000;

/** A client that waits on a held operation asks for the same list again and again. */
const recent = new LRUCache<string, Conflict[]>({
  maxSize: KEPT_CONFLICTS,
  // The longest lists cost the most to make, so one of any length is kept.
  sizeCalculation: ({ length }) => Math.min(length + 1, KEPT_CONFLICTS),
});

/** All of a conflict hold's conflicts with one version, by default the one that the hold names. */
export async function conflictsWith(context: Context, hold: HoldRow, version?: number): Promise<Conflict[]> {
  const { cause, conflicts: stored, conflictCount }: HoldBody = JSON.parse(hold.body);
  const named = headInMessage(cause.message);
  const head = version ?? named;
  if (head === named && conflictCount === undefined) return stored;
  const known = head === named && recent.get(hold.digest);
  if (known) return known;

  const { db } = context.ledger;
  const operation = await findOperation(db, hold.tenant, hold.operationId);
  const workspace = await workspaceOf(db, operation);
  const asItWas = { ...workspace, head, tree: (await findVersion(db, workspace, head)).tree };
  const { conflicts } = await mergeWithHead(context, operation, asItWas, filled(operation.resultTree, "result"));
  if (head === named) recent.set(hold.digest, conflicts);
  return conflicts;
}
