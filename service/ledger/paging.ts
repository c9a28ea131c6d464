import { HandoffError } from "../../common/errors.js";
import type { Page } from "../api/resources.js";
import type { Paging } from "../app/service.js";

const DEFAULT_PAGE_ITEMS = 100;
export const MAX_PAGE_ITEMS = 1000;

export function limitOf({ limit = DEFAULT_PAGE_ITEMS }: Paging): number {
  return Math.min(limit, MAX_PAGE_ITEMS);
}

/** Runs a query for one row more than the page holds, to learn whether another page follows. */
export async function pageOf<Row>(
  query: { limit(rows: number): { execute(): Promise<Row[]> } },
  paging: Paging,
  cursorOf: (row: Row) => string | number,
): Promise<Page<Row>> {
  const limit = limitOf(paging);
  const rows = await query.limit(limit + 1).execute();
  const last = rows.length > limit ? rows[limit - 1] : undefined;
  return { items: rows.slice(0, limit), nextCursor: last === undefined ? null : String(cursorOf(last)) };
}

export function numericCursor(cursor: string): number {
  if (!/^\d{1,15}$/.test(cursor))
    throw new HandoffError("invalid_request", "the cursor is not one that this list gave");
  return Number(cursor);
}
