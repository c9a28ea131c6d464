import type { Operation } from "../api/operation.js";
import { hasEnded, isSettled, OPEN_STATES } from "../api/states.js";
import type { Context } from "../app/context.js";
import type { Service } from "../app/service.js";
import { pageOf } from "../ledger/paging.js";
import { storeAhead } from "../ledger/records.js";
import type { OperationRow } from "../ledger/tables.js";
import { listedTenant, withTenants } from "../tenants/scope.js";
import { findWorkspace } from "../workspaces/rows.js";
import { listApprovals } from "./approvals.js";
import { requestBytes, viewBriefly } from "./brief.js";
import { check, review } from "./check.js";
import { approve, cancel, reject } from "./decisions.js";
import { matching } from "./filters.js";
import { openConflicts } from "./holds/conflicts.js";
import { isBeingRecovered } from "./holds/holds.js";
import { abandonHold, mergeHold, recoverHold, reExecute } from "./holds/resolve.js";
import { readLogs } from "./logs.js";
import { findOperation } from "./rows.js";
import { submitOperation } from "./submit.js";
import { treesOf } from "./trees.js";
import { viewHolds, viewOperation, viewOperations } from "./views.js";

/** Whether only a person can move it on. A hold that is being recovered just now may need nobody. */
async function isAtRest(context: Context, operation: Operation): Promise<boolean> {
  if (hasEnded(operation) || !isSettled(operation)) return hasEnded(operation);
  const ids = operation.state === "held" ? [operation.id] : operation.blockedBy;
  if (ids.length === 0) return true;
  const query = context.ledger.db.selectFrom("operations").select(["state", "dueAt", "leaseToken", "recovery"]);
  const held = await query.where("id", "in", ids).execute();
  return held.some((row) => row.state === "held" && !isBeingRecovered(row, context.now()));
}

export function operationsOf(context: Context): Service["operations"] {
  const { db, changes } = context.ledger;
  const viewed = async (row: Promise<OperationRow>): Promise<Operation> => viewOperation(context, await row);
  return {
    async submit(actor, workspace, request, idempotencyKey) {
      const { operation, created } = await submitOperation(context, actor, workspace, request, idempotencyKey);
      return { operation: await viewOperation(context, operation), created };
    },

    async get({ tenant }, id, waiting) {
      const first = await findOperation(db, tenant, id);
      if (!waiting || !first.open) return viewOperation(context, first);
      const read = async (): Promise<[Operation, boolean]> => {
        const operation = await viewed(findOperation(db, tenant, id));
        if (waiting.seconds > 0 && operation.waiting?.code === "store_ahead") throw storeAhead();
        return [operation, waiting.untilEnded ? hasEnded(operation) : await isAtRest(context, operation)];
      };
      return (await changes.until([id, first.workspaceId], waiting, read, ([, enough]) => enough))[0];
    },

    async list(actor, filter) {
      const tenant = listedTenant(actor, filter);
      let query = db.selectFrom("operations").orderBy("id", "desc");
      if (tenant === undefined) {
        if (filter.workspace) query = query.where("workspace", "=", filter.workspace);
        // Few operations are open, and naming the tenants lets the index by state find them.
        if (filter.state && OPEN_STATES.includes(filter.state))
          query = query.where("tenant", "in", db.selectFrom("workspaces").select("tenant"));
      } else if (filter.workspace === undefined) query = query.where("tenant", "=", tenant);
      else query = query.where("workspaceId", "=", (await findWorkspace(db, tenant, filter.workspace)).id);
      if (filter.state && tenant !== undefined) query = query.where("tenant", "=", tenant);
      query = query.where((row) => matching(row, filter));
      const view = async (rows: OperationRow[]): Promise<Operation[]> =>
        withTenants(filter, rows, await viewOperations(context, rows, filter));
      if (filter.brief) {
        const page = await pageOf(query.select(["id", requestBytes]), filter, (row) => row.id);
        return { ...page, items: await viewBriefly(context, page.items, view) };
      }
      const page = await pageOf(query.selectAll(), filter, (row) => row.id);
      return { ...page, items: await view(page.items) };
    },

    approvals: ({ tenant }, paging) => listApprovals(context, tenant, paging),
    trees: async ({ tenant }, id) => treesOf(context, await findOperation(db, tenant, id)),

    async logs({ tenant }, id, query, waiting) {
      const { workspaceId } = await findOperation(db, tenant, id);
      const read = async () => {
        const row = await findOperation(db, tenant, id);
        const page = await readLogs(context, row, query);
        const news = page.done || page.stdout !== "" || page.stderr !== "";
        if (!news && row.waiting?.code === "store_ahead") throw storeAhead();
        return { page, enough: news || (await isAtRest(context, await viewOperation(context, row))) };
      };
      return (await changes.until([id, workspaceId], waiting, read, ({ enough }) => enough)).page;
    },

    approve: (actor, id, { digest }) => viewed(approve(context, actor, id, digest)),
    reject: (actor, id, { reason }) => viewed(reject(context, actor, id, reason)),
    cancel: (actor, id) => viewed(cancel(context, actor, id)),
    check: (actor, id) => viewed(check(context, actor, id)),
    review: (actor, id, request) => viewed(review(context, actor, id, request)),

    async checks({ tenant }, id, paging) {
      await findOperation(db, tenant, id);
      let query = db.selectFrom("checks").selectAll().where("operationId", "=", id).orderBy("id", "desc");
      if (paging.cursor) query = query.where("id", "<", paging.cursor);
      const page = await pageOf(query, paging, (row) => row.id);
      return { ...page, items: page.items.map((row) => row.availability) };
    },
  };
}

export function holdsOf(context: Context): Service["holds"] {
  const { db } = context.ledger;
  const viewed = async (row: Promise<OperationRow>): Promise<Operation> => viewOperation(context, await row);
  return {
    async list(actor, filter) {
      const tenant = listedTenant(actor, filter);
      const { workspace, operation } = filter;
      let query = db.selectFrom("holds").selectAll().orderBy("id");
      query = operation === undefined ? query.where("open", "=", 1) : query.where("operationId", "=", operation);
      if (tenant !== undefined) {
        query = query.where("tenant", "=", tenant);
        // A name that the tenant does not have is an error, not an empty list.
        if (operation !== undefined) await findOperation(db, tenant, operation);
        if (workspace) await findWorkspace(db, tenant, workspace);
      }
      if (workspace)
        query = query.where(
          "workspaceId",
          "in",
          db.selectFrom("workspaces").select("id").where("name", "=", workspace),
        );
      const page = await pageOf(query.where("id", ">", filter.cursor ?? ""), filter, (row) => row.id);
      return { ...page, items: withTenants(filter, page.items, await viewHolds(context, page.items, filter)) };
    },
    recover: (actor, id, { hold }, waiting) => viewed(recoverHold(context, actor, id, hold, waiting)),
    reExecute: (actor, id, { hold }) => viewed(reExecute(context, actor, id, hold)),
    abandon: (actor, id, { hold }) => viewed(abandonHold(context, actor, id, hold)),
    conflicts: async ({ tenant }, id) => openConflicts(context, await findOperation(db, tenant, id)),
    merge: (actor, id, request) => viewed(mergeHold(context, actor, id, request)),
  };
}
