import type { ApprovalPage } from "../api/operation.js";
import type { Context } from "../app/context.js";
import type { Paging } from "../app/service.js";
import { limitOf } from "../ledger/paging.js";
import { requestBytes, viewBriefly } from "./brief.js";
import { viewOperations } from "./views.js";

const TIME_DIGITS = 16;

/** What awaits approval, soonest to expire first. That is at most one operation a task, so it is sorted here. */
export async function listApprovals(context: Context, tenant: string, paging: Paging): Promise<ApprovalPage> {
  const rows = await context.ledger.db
    .selectFrom("operations")
    .select(["id", "approval", requestBytes])
    .where("tenant", "=", tenant)
    .where("state", "=", "awaiting_approval")
    .execute();
  const later = rows
    .map((row) => ({ ...row, place: `${String(row.approval?.expiresAt).padStart(TIME_DIGITS, "0")}.${row.id}` }))
    .filter(({ place }) => place > (paging.cursor ?? ""))
    .sort((a, b) => (a.place < b.place ? -1 : 1));
  const wanted = later.slice(0, limitOf(paging));
  const views = await viewBriefly(context, wanted, (some) => viewOperations(context, some, { brief: true }));
  const byId = new Map(views.map((view) => [view.id, view]));
  return {
    total: rows.length,
    items: wanted.flatMap(({ id }) => byId.get(id) ?? []),
    nextCursor: later.length > wanted.length ? (wanted.at(-1)?.place ?? null) : null,
  };
}
