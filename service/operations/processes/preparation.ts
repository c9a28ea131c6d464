import { type Failure, foreignCode, HandoffError, hasCode } from "../../../common/errors.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import type { ProcessStatus } from "../../../sandbox-adapters/runner/processes/protocol.js";
import type { ProcessRow, SandboxRow } from "../../ledger/tables.js";
import { connect, type SandboxConnection } from "../../sandboxes/connection.js";
import { hasNews, isLive, noteStatuses, processesIn } from "../../sandboxes/processes/rows.js";
import { stopWriters } from "../../sandboxes/processes/writers.js";
import { sandboxOfTask } from "../../sandboxes/rows.js";
import { hasDrift } from "../../sandboxes/sync/drift.js";
import type { Restorer } from "../../sandboxes/sync/restore.js";
import { type ScopeSettings, scopeOf } from "../../workspaces/scope.js";
import { filled } from "../filled.js";
import { actionKindOf } from "../kinds/index.js";
import type { LeasedOperation } from "../leased.js";
import { endOperation } from "../rows.js";
import { operationTransitions } from "../transitions.js";
import { passesProcesses } from "./admission.js";
import { checkpointAhead, checkpointsAheadOf } from "./ahead.js";
import { pauseMsOf } from "./pauses.js";

/** Each has twice the pause of the one before, so the last outlasts a very slow store. */
const MAX_CHECKPOINTS = 5;

export interface Preparing {
  sandbox: SandboxRow;
  connection: SandboxConnection;
  restorer: Restorer;
  settings: ScopeSettings;
  /** Those whose writes may not all be stored. */
  processes: ProcessRow[];
}

/**
 * Pauses the processes and scans. What they wrote is work, so the operation then waits for a checkpoint of it and is no
 * longer leased. Otherwise the pause goes on, and the ticket is returned if the sandbox already holds the base.
 */
export async function pauseForAction(leased: LeasedOperation, preparing: Preparing): Promise<string | undefined> {
  const { context, operation } = leased;
  const { sandbox, connection, restorer, settings, processes } = preparing;
  const { reader } = context.content(operation.tenant);
  const base = filled(operation.baseTree, "base");
  const synced = sandbox.syncedTree;
  if (!synced) return undefined;
  const scope = await scopeOf(reader, settings, [synced]);
  const request = { fence: restorer.nextFence(), operationId: operation.id, scope, expect: base.digest };
  const { reply } = await connection.call("prepare", { ...request, pauseMs: await pauseMsOf(leased) });
  const { tree, ticket } = reply;
  const isAtBase = tree.digest === base.digest;
  // What an unfinished restore left is the head's, and no process's.
  const isWritten =
    !isAtBase &&
    tree.digest !== synced.digest &&
    (!sandbox.restoringTo || (await hasDrift(restorer.reader(), sandbox, tree)));
  const mustSalvage = actionKindOf(operation).mustSalvage ? reply.processes?.filter(({ end }) => !end) : undefined;
  const stopped =
    isAtBase || isWritten || mustSalvage?.length
      ? undefined
      : await stopWriters(connection, reader, { from: synced, to: base });
  const statuses = stopped ?? reply.processes;
  if (mustSalvage?.length || isWritten || stopped || hasNews(processes, statuses)) {
    await leased.write("operation.processes", async (tx, locked) => {
      await noteStatuses(tx, processes, statuses);
      const refusal = mustSalvage?.length
        ? cannotSalvage(mustSalvage)
        : (isWritten || stopped) && (await tooManyCheckpoints(tx.db, locked));
      if (refusal) await endOperation(tx, locked, operationTransitions.failIfUnstarted, refusal);
      else if (isWritten || stopped) await checkpointAhead(tx, locked, processes);
      else await passesProcesses(tx, locked, processes, false);
    });
  }
  return (isAtBase && ticket) || undefined;
}

function cannotSalvage(live: ProcessStatus[]): Failure {
  const names = live.map(({ name }) => name).join(", ");
  const message = `a failed run cannot be rolled back beside ${names}, whose writes cannot be told from its own; leave onFailure out, stop the process, or use another task`;
  return { code: "processes_running", message };
}

async function tooManyCheckpoints(
  ...[db, operation]: Parameters<typeof checkpointsAheadOf>
): Promise<Failure | undefined> {
  const checkpoints = await checkpointsAheadOf(db, operation);
  const last = checkpoints.at(-1);
  if (last?.error && (last.state === "failed" || last.state === "cancelled")) {
    return {
      code: foreignCode(last.error.code),
      message: `what the task's processes wrote could not be stored first: ${last.error.message}`,
    };
  }
  if (checkpoints.filter(({ state }) => state === "completed").length < MAX_CHECKPOINTS) return undefined;
  const message = `${MAX_CHECKPOINTS} checkpoints in a row took longer than the task's processes may be paused; raise limits.pauseSeconds`;
  return { code: "tree_changing", message };
}

/**
 * For a kind that needs no sandbox: stops the task's own processes that write what it changes, and waits for a
 * checkpoint of their last writes. Otherwise those would be in conflict with it. Returns whether it has to wait.
 */
export async function waitsForWriters(
  leased: LeasedOperation,
  change: { from: TreeRef; to: TreeRef },
): Promise<boolean> {
  const { context, operation, signal } = leased;
  const { db } = context.ledger;
  const sandbox = await sandboxOfTask(db, operation).executeTakeFirst();
  const processes =
    sandbox?.phase === "live" ? (await processesIn(db, sandbox)).filter(({ unstored }) => unstored) : [];
  if (!sandbox || processes.length === 0 || (await checkpointsAheadOf(db, operation)).length > 0) return false;
  let statuses: ProcessStatus[] | undefined;
  try {
    statuses = await stopWriters(
      await connect(context, sandbox, signal),
      context.content(operation.tenant).reader,
      change,
    );
  } catch (error) {
    // The next action stops them instead.
    if (hasCode(error, "sandbox_gone", "sandbox_unreachable", "provider_busy")) return false;
    throw error;
  }
  if (!statuses && processes.every(isLive)) return false;
  await leased.write("operation.processes", async (tx, locked) => {
    if (statuses) await noteStatuses(tx, processes, statuses);
    await checkpointAhead(tx, locked, processes);
  });
  return true;
}

/** A runner from before processes would ignore what it does not know, such as `stdin`. */
export async function assertNewRunner(connection: SandboxConnection, sandbox: SandboxRow): Promise<void> {
  await connection.call("processes", {}).catch((error: unknown) => {
    if (!hasCode(error, "invalid_request")) throw error;
    const message = `the runner in sandbox ${sandbox.id} is too old for processes and stdin; its adapter must install this release's runnerScript()`;
    throw new HandoffError("runner_outdated", message, { cause: error, details: { final: true } });
  });
}
