import { eachAhead } from "../../common/concurrency.js";
import { type Failure, HandoffError, hasCode } from "../../common/errors.js";
import { isoTime } from "../../common/time.js";
import type { Process } from "../api/process.js";
import type { Context } from "../app/context.js";
import type { Service } from "../app/service.js";
import { pageOf } from "../ledger/paging.js";
import type { ProcessRow } from "../ledger/tables.js";
import { frontOf } from "../ledger/task-order.js";
import { blockersOf, openHolds } from "../operations/holds/holds.js";
import { readLiveLog, readStoredLog } from "../operations/processes/logs.js";
import { observeProcesses } from "../operations/processes/observe.js";
import { connect } from "../sandboxes/connection.js";
import { findProcess, isLive } from "../sandboxes/processes/rows.js";
import { LIVE, processTransitions } from "../sandboxes/processes/transitions.js";
import { findSandbox } from "../sandboxes/rows.js";
import { findWorkspace, lockWorkspace } from "../workspaces/rows.js";

const SANDBOXES_AT_ONCE = 8;
/** A read shows what the ledger last knew of a sandbox that takes longer than this. */
const READ_PATIENCE_MS = 5000;
/** Covers a pause that has to run out, a process's grace, and storing its log. */
const PATIENCE_MS = 120_000;
/** How late an exit may be noticed when nobody asks. Each look is a call to the sandbox. */
const LOOK_EVERY_MS = 5000;
const LONGEST_LOG_WAIT_MS = 20_000;

export function processesOf(context: Context): Service["processes"] {
  const { ledger } = context;
  const { db } = ledger;
  const viewOne = async (row: ProcessRow): Promise<Process> => (await viewProcesses(context, [row]))[0] as Process;
  return {
    async list({ tenant }, filter) {
      let query = db.selectFrom("processes").selectAll().where("tenant", "=", tenant).orderBy("id", "desc");
      if (filter.workspace)
        query = query.where("workspaceId", "=", (await findWorkspace(db, tenant, filter.workspace)).id);
      if (filter.task) query = query.where("task", "=", filter.task);
      if (filter.name) query = query.where("name", "=", filter.name);
      if (filter.cursor) query = query.where("id", "<", filter.cursor);
      if (!filter.all) query = query.where((row) => row.or([row("state", "in", LIVE), row("restartDue", "=", 1)]));
      const read = () => pageOf(query, filter, (row) => row.id);
      const first = await read();
      const page = (await look(context, first.items, READ_PATIENCE_MS)) ? await read() : first;
      return { ...page, items: await viewProcesses(context, page.items) };
    },

    async get({ tenant }, id) {
      const first = await findProcess(db, tenant, id);
      return viewOne((await look(context, [first], READ_PATIENCE_MS)) ? await findProcess(db, tenant, id) : first);
    },

    async logs({ tenant }, id, query, waiting) {
      const process = await findProcess(db, tenant, id);
      if (!process.open) return readStoredLog(context, process, query);
      const signal = waiting?.signal ?? AbortSignal.timeout(PATIENCE_MS);
      const connection = await connect(context, await findSandbox(db, process.sandboxId, tenant), signal);
      const waitMs = Math.min(Math.ceil((waiting?.seconds ?? 0) * 1000), LONGEST_LOG_WAIT_MS);
      try {
        return await readLiveLog(connection, process, query, waitMs);
      } catch (error) {
        const next = { stdout: query.stdout, stderr: query.stderr };
        if (waiting?.signal?.aborted) return { stdout: "", stderr: "", next, done: false };
        if (!hasCode(error, "process_not_found", "sandbox_gone")) throw error;
        // It has ended meanwhile, and the store has whatever there is of its log.
        await look(context, [process], READ_PATIENCE_MS);
        return readStoredLog(context, await findProcess(db, tenant, id), query);
      }
    },

    async stop({ tenant, name }, id, waiting) {
      const find = (): Promise<ProcessRow> => findProcess(db, tenant, id);
      const { workspaceId, sandboxId, open } = await find();
      if (open) {
        await context.journal.assertCurrent();
        const reason: Failure = { code: "stop_requested", message: `${name} stopped it` };
        const sandbox = await findSandbox(db, sandboxId, tenant);
        await observeProcesses(context, sandbox, AbortSignal.timeout(PATIENCE_MS), { ids: [id], reason });
      }
      const stopped = await find();
      if (isLive(stopped))
        throw new HandoffError("still_running", `process ${stopped.name} has not ended, although it was killed`);
      if (stopped.restartDue) {
        await ledger.write("process.stay", async (tx) => {
          await lockWorkspace(tx, workspaceId);
          await processTransitions.clearRestartIfEnded(tx, await findProcess(tx.db, tenant, id));
        });
        await context.journal.tryFlush(workspaceId);
      }
      await ledger.changes.until(
        [workspaceId],
        waiting,
        () => isBeingStored(context, stopped),
        (busy) => !busy,
      );
      return viewOne(await find());
    },
  };
}

/** Whether the task is at a checkpoint. Behind an action or a hold, the last writes may have long to wait. */
async function isBeingStored({ ledger: { db } }: Context, process: ProcessRow): Promise<boolean> {
  const front = await frontOf(db, process);
  if (!front || front.state === "held") return false;
  const operation = await db.selectFrom("operations").selectAll().where("id", "=", front.id).executeTakeFirst();
  if (operation?.request.kind !== "checkpoint" || !operation.request.processes) return false;
  return blockersOf(await openHolds(db, [process.workspaceId]), operation).length === 0;
}

/** Asks the sandboxes of those that are open. It returns whether there were any, and a fault leaves a row as it is. */
async function look(
  context: Context,
  rows: Pick<ProcessRow, "open" | "sandboxId" | "tenant">[],
  patienceMs: number,
  stop?: AbortSignal,
): Promise<boolean> {
  const tenants = new Map(rows.filter(({ open }) => open).map(({ sandboxId, tenant }) => [sandboxId, tenant]));
  const signal = AbortSignal.any([AbortSignal.timeout(patienceMs), ...(stop ? [stop] : [])]);
  await eachAhead(tenants, SANDBOXES_AT_ONCE, async ([id, tenant]) => {
    try {
      await observeProcesses(context, await findSandbox(context.ledger.db, id, tenant), signal);
    } catch (error) {
      context.log.debug({ sandbox: id, error }, "could not look at the processes of a sandbox");
    }
  });
  return tenants.size > 0;
}

/** Notices the processes that have ended while nobody asked. Workers share the work by marking what they take. */
export async function watchProcesses(context: Context, signal: AbortSignal): Promise<void> {
  const { ledger } = context;
  const cutoff = context.now() - LOOK_EVERY_MS;
  const due = ledger.db.selectFrom("processes").select("id").where("open", "=", 1).where("checkedAt", "<=", cutoff);
  const ids = (
    await due
      .orderBy("checkedAt")
      .limit(16 * SANDBOXES_AT_ONCE)
      .execute()
  ).map(({ id }) => id);
  const taken: ProcessRow[] = [];
  // One row at a time, since a transaction that held several could deadlock with one that changes them.
  for (const id of ids) {
    const take = ledger.write("process.take", ({ db, now }) =>
      db
        .updateTable("processes")
        .set({ checkedAt: now })
        .where("id", "=", id)
        .where("checkedAt", "<=", cutoff)
        .returningAll()
        .execute(),
    );
    taken.push(...(await take));
  }
  await look(context, taken, PATIENCE_MS, signal);
}

async function viewProcesses({ ledger: { db, dialect } }: Context, rows: ProcessRow[]): Promise<Process[]> {
  const sandboxes = db.selectFrom("sandboxes").select(["id", "syncedVersion"]);
  const synced = await sandboxes.where("id", "in", dialect.among(rows.map(({ sandboxId }) => sandboxId))).execute();
  return rows.map((row) => ({
    id: row.id,
    name: row.name,
    workspace: row.workspace,
    task: row.task,
    state: row.state,
    operation: row.operationId,
    exitCode: row.exitCode,
    signal: row.signal,
    ...row.spec,
    sandbox: row.sandboxId,
    reason: row.error,
    storedVersion: row.unstored
      ? (synced.find(({ id }) => id === row.sandboxId)?.syncedVersion ?? null)
      : row.storedVersion,
    startedAt: isoTime(row.startedAt),
    endedAt: row.endedAt === null ? null : isoTime(row.endedAt),
  }));
}
