import { type Failure, failureOf, hasCode } from "../../../common/errors.js";
import type { ProcessStatus } from "../../../sandbox-adapters/runner/processes/protocol.js";
import type { Context } from "../../app/context.js";
import { stampPacks } from "../../ledger/catalog.js";
import type { Tx } from "../../ledger/ledger.js";
import type { ProcessRow, SandboxRow } from "../../ledger/tables.js";
import { connect, type SandboxConnection } from "../../sandboxes/connection.js";
import { hasNews, isLive, noteStatuses, processesIn } from "../../sandboxes/processes/rows.js";
import { processTransitions } from "../../sandboxes/processes/transitions.js";
import { lockSandbox } from "../../sandboxes/rows.js";
import { sandboxTransitions } from "../../sandboxes/transitions.js";
import { lockWorkspace } from "../../workspaces/rows.js";
import { enqueueCheckpoint } from "./ahead.js";
import { exportProcessLog } from "./logs.js";

/**
 * Brings the ledger up to date with a sandbox's processes, after stopping some or all of them if `stop` says so.
 * For each that has ended it stores the log and asks for a checkpoint. Anyone may do this, any number of times.
 */
export async function observeProcesses(
  context: Context,
  sandbox: SandboxRow,
  signal: AbortSignal,
  stop?: { ids?: string[]; reason: Failure },
): Promise<void> {
  const open = async (): Promise<ProcessRow[]> =>
    (await processesIn(context.ledger.db, sandbox)).filter((each) => each.open);
  const known = await open();
  if (known.length === 0) return;
  try {
    const connection = await connect(context, sandbox, signal);
    const ask = async (): Promise<ProcessStatus[]> => (await connection.call("processes", {})).reply.processes;
    let statuses = stop ? (await connection.call("stop", stop)).reply.processes : await ask();
    // With no operation in the sandbox, what it waited for has been stored or given up.
    if (sandbox.operationId === null && statuses.some(({ paused }) => paused)) {
      await connection.call("resume", { epoch: sandbox.epoch });
      statuses = await ask();
    }
    if (hasNews(known, statuses))
      await change(context, "process.observe", sandbox, (tx) => noteStatuses(tx, known, statuses));
    const ended = (await open()).filter((each) => !isLive(each));
    if (ended.length === 0) return;
    await close(context, connection, sandbox, ended);
    await connection.call("processes", { forget: ended.map(({ id }) => id) });
  } catch (error) {
    if (!hasCode(error, "sandbox_gone")) throw error;
    await change(context, "process.lose", sandbox, async (tx, locked) => {
      const end = { exitCode: null, signal: null, error: failureOf(error, "sandbox_gone") };
      for (const process of await processesIn(tx.db, locked)) {
        if (isLive(process)) await processTransitions.loseIfLive(tx, process, end);
        if (process.open) await processTransitions.storeLogIfEnded(tx, process, { logTree: null, logStart: null });
      }
      // Its release finds it gone, or stores what it has if it is back by then.
      if (!locked.retire) await sandboxTransitions.retireIfOpen(tx, locked);
    });
  }
}

async function close(
  context: Context,
  connection: SandboxConnection,
  sandbox: SandboxRow,
  ended: ProcessRow[],
): Promise<void> {
  const logs = new Map<string, Awaited<ReturnType<typeof exportProcessLog>>>();
  for (const process of ended) {
    const stored = await exportProcessLog(context, connection, process).catch((error: unknown) => {
      // The disk was rolled back, or another worker has finished with this process.
      if (!hasCode(error, "process_not_found")) throw error;
      return undefined;
    });
    logs.set(process.id, stored);
  }
  await change(context, "process.close", sandbox, async (tx, locked) => {
    const closing = (await processesIn(tx.db, locked)).filter(({ id, open }) => open && logs.has(id));
    for (const process of closing) {
      const stored = logs.get(process.id);
      if (stored) await stampPacks(tx, stored.log.packs);
      await processTransitions.storeLogIfEnded(tx, process, {
        logTree: stored?.log.tree ?? null,
        logStart: stored?.start ?? null,
      });
    }
    // A release asks for its own.
    const unstored = closing.filter((each) => each.unstored);
    if (unstored.length > 0 && !locked.retire) await enqueueCheckpoint(tx, unstored, "last");
  });
}

async function change(
  context: Context,
  name: string,
  { id, workspaceId }: SandboxRow,
  work: (tx: Tx, sandbox: SandboxRow) => Promise<void>,
): Promise<void> {
  await context.journal.assertCurrent();
  await context.ledger.write(name, async (tx) => {
    const sandbox = (await lockWorkspace(tx, workspaceId)) && (await lockSandbox(tx, id));
    if (sandbox?.open) await work(tx, sandbox);
  });
  await context.journal.tryFlush(workspaceId);
}
