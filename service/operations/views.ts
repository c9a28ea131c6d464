import type { Failure } from "../../common/errors.js";
import { isoTime } from "../../common/time.js";
import { labelled } from "../../exporters/format/digest.js";
import type { Hold, Operation, OperationState } from "../api/operation.js";
import type { Context } from "../app/context.js";
import type { Db } from "../ledger/database.js";
import type { HoldRow, OperationRow } from "../ledger/tables.js";
import { frontOf } from "../ledger/task-order.js";
import { deadlineOf } from "../sandboxes/expiry.js";
import { stalenessNow } from "./guards/binding.js";
import { headInMessage } from "./holds/choices.js";
import { allowedFor, blockersOf, type HoldBody, openHolds, stopsOf, viewResolution } from "./holds/holds.js";
import { conflictsWith } from "./holds/seen-conflicts.js";
import { kindOf } from "./kinds/index.js";
import { salvageOf } from "./salvage.js";

export const NOT_STARTED: OperationState[] = ["queued", "awaiting_approval", "preparing"];
const MAX_BLOCKED = 1000;

export interface Detail {
  /** A hold then lists only the conflicts that it stores. */
  brief?: boolean;
}

export async function viewOperations(
  context: Context,
  rows: OperationRow[],
  detail: Detail = {},
): Promise<Operation[]> {
  const { db } = context.ledger;
  const mayBeBlocked = (row: OperationRow): boolean => NOT_STARTED.includes(row.state);
  const blockers = await openHolds(db, [...new Set(rows.filter(mayBeBlocked).map((row) => row.workspaceId))]);
  const digests = rows.flatMap((row) => row.holdDigest ?? []);
  const held =
    digests.length > 0 ? await db.selectFrom("holds").selectAll().where("digest", "in", digests).execute() : [];
  const holds = new Map((await viewHolds(context, held, detail)).map((hold) => [hold.operation, hold]));
  const behind = await reasonsForWaiting(db, rows);

  const views = rows.map(async (row): Promise<Operation> => {
    const { approval, mergedFrom } = row;
    const { summary, operands } = kindOf(row);
    // A store that is down must not hide the operation. Approving checks again.
    const stale = row.state === "awaiting_approval" && (await stalenessNow(context, row).catch(() => null));
    const salvaged = await salvageOf(db, row);
    const waiting = row.waiting ?? behind.get(row.id);
    const operationDigest = row.operationDigest && labelled(row.operationDigest);
    // A commit is not a handoff until the store has its records.
    const settled = !row.open || row.state === "held";
    return {
      id: row.id,
      workspace: row.workspace,
      task: row.task,
      request: row.request,
      summary,
      operands,
      state: row.state,
      effect: row.effect,
      operationDigest,
      binding: row.binding,
      baseVersion: row.baseVersion,
      ...(mergedFrom && { mergedFrom: { workspace: mergedFrom.workspace, version: mergedFrom.version } }),
      ...(row.start?.incoming && { incoming: row.start.incoming }),
      ...(row.source && { source: row.source }),
      error: row.open ? null : row.error,
      blockedBy: mayBeBlocked(row) ? blockersOf(blockers, row) : [],
      waiting: waiting ? { code: waiting.code, message: waiting.message } : null,
      approval:
        approval && operationDigest
          ? {
              ...approval,
              digest: operationDigest,
              expiresAt: isoTime(approval.expiresAt),
              at: approval.at === null ? null : isoTime(approval.at),
              ...(stale && { stale: true as const, staleReason: stale.message }),
            }
          : null,
      execution: row.execution,
      handoff: settled ? row.handoff : null,
      salvage: settled ? row.salvage : null,
      ...(salvaged && { salvagedAs: { state: salvaged.state, operation: salvaged.salvage?.id ?? null } }),
      availability: row.availability,
      review: row.review,
      hold: holds.get(row.id) ?? null,
      cancelRequested: row.cancelRequested === 1,
      supersedes: row.lineage?.supersedes ?? null,
      supersededBy: row.supersededBy,
      submittedBy: row.submittedBy,
      createdAt: isoTime(row.createdAt),
      endedAt: row.open || row.endedAt === null ? null : isoTime(row.endedAt),
    };
  });
  return Promise.all(views);
}

/** Tells each queued operation that is not at the front of its task what is. */
async function reasonsForWaiting(db: Db, rows: OperationRow[]): Promise<Map<string, Failure>> {
  const fronts = new Map<string, Awaited<ReturnType<typeof frontOf>>>();
  const reasons = new Map<string, Failure>();
  for (const row of rows.filter(({ state, dueAt }) => state === "queued" && dueAt === null)) {
    const task = `${row.workspaceId} ${row.task}`;
    const front = fronts.get(task) ?? (await frontOf(db, row));
    fronts.set(task, front);
    if (!front || front.id === row.id) continue;
    const message = `task ${row.task} is busy with ${front.id}, which is ${front.state.replace("_", " ")}`;
    reasons.set(row.id, { code: "in_line", message });
  }
  return reasons;
}

export async function viewOperation(context: Context, row: OperationRow): Promise<Operation> {
  return (await viewOperations(context, [row]))[0] as Operation;
}

export async function viewHolds(context: Context, rows: HoldRow[], { brief }: Detail): Promise<Hold[]> {
  const holds = await Promise.all(rows.map((row) => viewHold(context, row)));
  if (brief) return holds;
  // Released clients choose for every path that an open hold lists, so it has to list them all.
  for (const [at, row] of rows.entries()) {
    const hold = holds[at] as Hold;
    if (!row.open || hold.conflicts.length === hold.conflictCount) continue;
    // A store that is down must not hide the hold.
    hold.conflicts = await conflictsWith(context, row).catch(() => hold.conflicts);
    hold.conflictCount = Math.max(hold.conflictCount, hold.conflicts.length);
  }
  return holds;
}

async function viewHold({ ledger: { db } }: Context, row: HoldRow): Promise<Hold> {
  // A later release may write kinds, and so bodies, that this one does not know.
  const body: Partial<HoldBody> = JSON.parse(row.body);
  const stops = stopsOf(row.kind);
  let waiting = db
    .selectFrom("operations")
    .select("id")
    .where("workspaceId", "=", row.workspaceId)
    .where("open", "=", 1);
  if (stops === "task") waiting = waiting.where("task", "=", row.task);
  const blocked = row.open ? await waiting.where("state", "in", NOT_STARTED).limit(MAX_BLOCKED).execute() : [];
  const resolutions = db.selectFrom("resolutions").selectAll().where("holdDigest", "=", row.digest);
  const resolution = row.open ? undefined : await resolutions.executeTakeFirst();
  return {
    kind: row.kind,
    digest: labelled(row.digest),
    allowed: row.open ? allowedFor(row.kind) : [],
    operation: row.operationId,
    workspace: body.workspace ?? "",
    task: row.task,
    sandbox: row.sandboxId,
    openedAt: isoTime(row.openedAt),
    ...(await deadlineOf(db, row)),
    cause: body.cause ?? { code: row.kind, message: "this build does not know this kind of hold" },
    stops,
    blocks: blocked.map(({ id }) => id).sort(),
    ...(row.kind === "conflict" && body.cause && { head: headInMessage(body.cause.message) }),
    conflicts: body.conflicts ?? [],
    conflictCount: body.conflictCount ?? body.conflicts?.length ?? 0,
    lastLook: row.lastLook && { ...row.lastLook, at: isoTime(row.lastLook.at) },
    resolution: resolution ? viewResolution(resolution) : null,
  };
}
