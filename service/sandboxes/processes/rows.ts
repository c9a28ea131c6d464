import { type Failure, HandoffError } from "../../../common/errors.js";
import type { ProcessStatus } from "../../../sandbox-adapters/runner/processes/protocol.js";
import type { Context } from "../../app/context.js";
import type { Db } from "../../ledger/database.js";
import type { Tx } from "../../ledger/ledger.js";
import type { ProcessRow, SandboxRow } from "../../ledger/tables.js";
import type { TaskOf } from "../../ledger/task-order.js";
import { sandboxTransitions } from "../transitions.js";
import { LIVE, processTransitions } from "./transitions.js";

const RESTARTED: Failure = {
  code: "exit_lost",
  message: "its sandbox was restarted, or its supervisor died",
};

/** An operation starts at most one process, so a repeated launch cannot name another. */
export function processIdOf(operationId: string): string {
  return operationId.replace(/^op_/, "pr_");
}

export function isLive({ state }: Pick<ProcessRow, "state">): boolean {
  return LIVE.includes(state);
}

export function findProcess(db: Db, tenant: string, id: string): Promise<ProcessRow> {
  return db
    .selectFrom("processes")
    .selectAll()
    .where((row) => row.and({ id, tenant }))
    .executeTakeFirstOrThrow(() => new HandoffError("process_not_found", `there is no process ${JSON.stringify(id)}`));
}

/** Those that a task's next operation has to reckon with: live, with writes or a log to store, or due to restart. */
export function activeProcesses(db: Db, { workspaceId, task }: TaskOf): Promise<ProcessRow[]> {
  return db
    .selectFrom("processes")
    .selectAll()
    .where((row) => row.and({ workspaceId, task }))
    .where((row) => row.or({ open: 1, unstored: 1, restartDue: 1 }))
    .orderBy("id")
    .execute();
}

export async function processesIn(db: Db, sandbox: SandboxRow): Promise<ProcessRow[]> {
  return (await activeProcesses(db, sandbox)).filter(({ sandboxId }) => sandboxId === sandbox.id);
}

/** The sandboxes that have a live process, as the right side of `in`. */
export function sandboxesWithProcesses(db: Db) {
  return db.selectFrom("processes").select("sandboxId").where("open", "=", 1).where("state", "in", LIVE);
}

/** Counts as a use of the process's sandbox, for the idle limit. */
export function keepInUse({ ledger }: Context, { sandboxId }: ProcessRow): Promise<void> {
  return ledger.write("sandbox.use", async (tx) => {
    const sandbox = await tx.dialect
      .locked(tx.db.selectFrom("sandboxes").selectAll().where("id", "=", sandboxId))
      .executeTakeFirst();
    if (sandbox?.open) await sandboxTransitions.noteUseIfOpen(tx, sandbox);
  });
}

/** Whether a runner's list says anything that these rows do not. */
export function hasNews(rows: ProcessRow[], statuses: ProcessStatus[] = []): boolean {
  return rows.filter(isLive).some(({ id, state }) => {
    const status = statuses.find((each) => each.id === id);
    return !status || status.end !== undefined || (status.paused !== undefined) !== (state === "paused");
  });
}

/**
 * Records what a runner said. `known` were read before it was asked, so one that it does not list is lost.
 * The workspace must be locked.
 */
export async function noteStatuses(tx: Tx, known: ProcessRow[], statuses: ProcessStatus[] = []): Promise<void> {
  for (const { id } of known.filter(isLive)) {
    const process = await tx.db.selectFrom("processes").selectAll().where("id", "=", id).executeTakeFirst();
    if (!process || !isLive(process)) continue;
    const status = statuses.find((each) => each.id === id);
    const { end, paused } = status ?? {};
    const exit = { exitCode: end?.code ?? null, signal: end?.signal ?? null };
    if (end?.stop) await processTransitions.stopIfLive(tx, process, { ...exit, error: end.stop });
    else if (!status || end?.lost) await processTransitions.loseIfLive(tx, process, { ...exit, error: RESTARTED });
    else if (end) await processTransitions.exitIfLive(tx, process, { ...exit, error: null });
    else if (paused && process.state === "running") await processTransitions.pauseIfRunning(tx, process, paused);
    else if (!paused && process.state === "paused") await processTransitions.resumeIfPaused(tx, process);
  }
}

/** For a sandbox that its task will not use again. The workspace must be locked. */
export async function loseProcesses(tx: Tx, sandbox: SandboxRow, error: Failure): Promise<void> {
  for (const process of await processesIn(tx.db, sandbox)) {
    if (isLive(process)) await processTransitions.loseIfLive(tx, process, { exitCode: null, signal: null, error });
    if (process.open) await processTransitions.storeLogIfEnded(tx, process, { logTree: null, logStart: null });
    if (process.unstored) await processTransitions.settleIfEnded(tx, process, { storedVersion: sandbox.syncedVersion });
  }
}

/** After a commit of all that the sandbox held. Only `writing` can have written since that was scanned. */
export async function settleProcesses(tx: Tx, sandbox: SandboxRow, writing: { id: string }[]): Promise<void> {
  for (const process of await processesIn(tx.db, sandbox)) {
    if (!process.unstored || isLive(process) || writing.some(({ id }) => id === process.id)) continue;
    await processTransitions.settleIfEnded(tx, process, { storedVersion: sandbox.syncedVersion });
  }
}
