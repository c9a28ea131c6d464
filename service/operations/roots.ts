import { sql } from "kysely";
import type { RootSource } from "../ledger/roots.js";

/** What each operation brought, started from, left and printed, until retention prunes it. */
export const operationRoots: RootSource = ({ tenant, isKept, pruned }) => {
  const unpruned = sql`from operations o where tenant = ${tenant} and pruned = 0 and id not in ${pruned}`;
  // The base of a finished operation goes with its version, or keeping n versions would keep the bytes of n + 1.
  const needsBase = sql`(open = 1 or handoff is null or review is not null or exists (
    select 1 from versions v where v."workspaceId" = o."workspaceId" and v.version = o."baseVersion" and ${isKept}))`;
  return [
    sql`select 'whole', "resultTree" ${unpruned}`,
    sql`select 'whole', "logTree" ${unpruned}`,
    sql`select 'whole', "baseTree" ${unpruned} and ${needsBase}`,
    sql`select 'partial', "inputTree" ${unpruned}`,
    sql`select 'seal', seal ${unpruned}`,
    // A process's log goes with the operation that started it.
    sql`select 'whole', "logTree" from processes where tenant = ${tenant} and "operationId" in (select id ${unpruned})`,
  ];
};
