import type { Failure } from "../../../common/errors.js";
import type { ProcessState } from "../../api/process.js";
import type { Tx } from "../../ledger/ledger.js";
import type { ProcessRow } from "../../ledger/tables.js";
import { transitionsOf } from "../../ledger/transitions.js";

export const LIVE: ProcessState[] = ["running", "paused"];
const ENDED: ProcessState[] = ["exited", "stopped", "lost"];

type Ending = Pick<ProcessRow, "exitCode" | "signal" | "error">;

export function recordProcess(tx: Tx, process: ProcessRow): void {
  tx.record(process.workspaceId, { type: "process", process: { ...process } });
  tx.topics.add(process.workspaceId);
}

export function announceProcess(
  tx: Tx,
  { id, name, task, state, tenant, workspaceId, workspace, operationId }: ProcessRow,
): void {
  const type = state === "running" || state === "paused" ? "process.started" : (`process.${state}` as const);
  tx.emit({ tenant, workspaceId, workspace, operationId, type, data: { process: id, name, task } });
}

const transition = transitionsOf("processes", (tx, before, process) => {
  recordProcess(tx, process);
  if (LIVE.includes(before.state) && !LIVE.includes(process.state)) announceProcess(tx, process);
});

/** A process that ended by itself, or because someone asked, stays ended whatever `restart` says. */
function ending(to: ProcessState) {
  return transition<Ending>({
    from: LIVE,
    to,
    sets: (end, { spec }, now) => ({
      ...end,
      endedAt: now,
      restartDue: spec.restart && end.error && end.error.code !== "stop_requested" ? 1 : 0,
    }),
  });
}

/** Every way in which a process's row changes. Its workspace must be locked. */
export const processTransitions = {
  pauseIfRunning: transition<Failure>({ from: ["running"], to: "paused", sets: (error) => ({ error }) }),
  resumeIfPaused: transition({ from: ["paused"], to: "running", sets: () => ({ error: null }) }),
  exitIfLive: ending("exited"),
  stopIfLive: ending("stopped"),
  loseIfLive: ending("lost"),
  /** Nothing more will be asked of its sandbox about it. */
  storeLogIfEnded: transition<Pick<ProcessRow, "logTree" | "logStart">>({
    from: ENDED,
    sets: (log) => ({ ...log, open: 0 }),
  }),
  /** No later version will have writes of it. */
  settleIfEnded: transition<{ storedVersion: number | null }>({
    from: ENDED,
    sets: ({ storedVersion }) => ({ storedVersion, unstored: 0 }),
  }),
  clearRestartIfEnded: transition({ from: ENDED, sets: () => ({ restartDue: 0 }) }),
};
