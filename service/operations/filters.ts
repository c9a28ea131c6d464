import { type Expression, type ExpressionBuilder, type SqlBool, sql } from "kysely";
import type { OperationFilter } from "../app/service.js";
import type { Tables } from "../ledger/tables.js";
import { NOT_STARTED } from "./views.js";

type Row = ExpressionBuilder<Tables, "operations">;

function contains(column: "workspace" | "task", part: string): Expression<SqlBool> {
  return sql<SqlBool>`lower(${sql.ref(column)}) like ${`%${part.toLowerCase().replace(/[!%_]/g, "!$&")}%`} escape '!'`;
}

/** The rule of `blockersOf`, as a condition. */
function isBlocked(row: Row): Expression<SqlBool> {
  const blockers = row
    .selectFrom("holds")
    .select("holds.id")
    .where("holds.open", "=", 1)
    .whereRef("holds.workspaceId", "=", "operations.workspaceId")
    .where((hold) =>
      hold.or([hold("holds.kind", "!=", "conflict"), hold("holds.task", "=", hold.ref("operations.task"))]),
    );
  return row.and([row("state", "in", NOT_STARTED), row.exists(blockers)]);
}

/** What a list asks of each operation, apart from whose it is and where. */
export function matching(row: Row, filter: OperationFilter): Expression<SqlBool> {
  const { task, state, salvage, blocked, workspaceContains, taskContains, cursor } = filter;
  const conditions = [
    task && row("task", "=", task),
    state && row("state", "=", state),
    salvage && row("salvage", "is not", null),
    blocked && isBlocked(row),
    workspaceContains && contains("workspace", workspaceContains),
    taskContains && contains("task", taskContains),
    cursor && row("id", "<", cursor),
  ];
  return row.and(conditions.flatMap((condition) => condition || []));
}
