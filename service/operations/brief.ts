import { sql } from "kysely";
import { MIB } from "../../exporters/format/limits.js";
import type { Operation } from "../api/operation.js";
import type { Context } from "../app/context.js";
import type { OperationRow } from "../ledger/tables.js";
import { kindOf } from "./kinds/index.js";

const REQUEST_BYTES_AT_ONCE = 4 * MIB;

/** The column that `viewBriefly` needs of each operation, beside its id. */
export const requestBytes = sql<number>`octet_length(request)`.as("bytes");

/** Views these operations without the content in their requests. Few large requests are in memory at any time. */
export async function viewBriefly(
  context: Context,
  wanted: { id: string; bytes: number }[],
  viewRows: (rows: OperationRow[]) => Promise<Operation[]>,
): Promise<Operation[]> {
  const { db, dialect } = context.ledger;
  const groups: string[][] = [];
  let room = 0;
  for (const { id, bytes } of wanted) {
    if (bytes > room) {
      groups.push([]);
      room = REQUEST_BYTES_AT_ONCE;
    }
    groups.at(-1)?.push(id);
    room -= bytes;
  }
  const views: Operation[] = [];
  for (const ids of groups) {
    const query = db.selectFrom("operations").selectAll().where("id", "in", dialect.among(ids)).orderBy("id", "desc");
    for (const view of await viewRows(await query.execute())) {
      const { withoutContent: request } = kindOf(view);
      views.push(request ? { ...view, request, contentOmitted: true } : view);
    }
  }
  return views;
}
