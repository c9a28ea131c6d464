import { setTimeout as delay } from "node:timers/promises";
import type { Frame } from "../../../exporters/format/frame.js";
import { killFamily, type Member } from "../system/process-family.js";
import { signalProcess } from "../system/processes.js";
import type { InstantParts } from "./instant.js";
import { STOP_GRACE_MS } from "./keeper.js";
import { readLog } from "./log.js";
import { DEFAULT_PAUSE_MS, type ProcessCalls } from "./protocol.js";
import { familyOfProcess, processKey } from "./table.js";
import { isOwn } from "./terminal.js";
import { writesOf } from "./writes.js";

type Request<K extends keyof ProcessCalls> = ProcessCalls[K]["request"];
type Reply<K extends keyof ProcessCalls> = ProcessCalls[K]["reply"];

const POLL_MS = 20;
const LOG_POLL_MS = 50;
/** After its grace a process is killed, and one that is stuck in the kernel is given up after as long again. */
const STOP_DEADLINE_MS = 3 * STOP_GRACE_MS;

export async function listProcesses(
  { records, table }: InstantParts,
  { writes, forget }: Request<"processes">,
): Promise<Reply<"processes">> {
  if (forget) await records.lock.hold(() => table.forget(forget));
  const processes = table.statuses().map((status) => ({
    ...status,
    ...(writes && !status.end && { writes: writesOf(records, table, table.find(status.id)) }),
  }));
  return { processes };
}

export async function stopProcesses(
  { records, table, pause }: InstantParts,
  { ids, reason, ownsPause }: Request<"stop">,
): Promise<Reply<"stop">> {
  const chosen = () => table.live().filter(({ id }) => ids?.includes(id) ?? true);
  // Ending another caller's pause would make it scan again, or cost it its ticket.
  const patientUntil = performance.now() + (ownsPause ? 0 : DEFAULT_PAUSE_MS);
  const ask = (): boolean => {
    const paused = records.read("pause");
    if (chosen().length === 0) return true;
    if (paused && !paused.problem && performance.now() < patientUntil) return false;
    if (!paused?.problem) pause.end();
    for (const record of chosen()) {
      const name = `${processKey(record.id)}.stop` as const;
      if (records.has(name)) continue;
      records.write(name, reason);
      // The workspace has the only copy of what was sealed, so the process may not run again even to tidy up.
      if (paused?.problem) killFamily(familyOfProcess(record));
      else askToEnd(table.membersOf(record).filter(isOwn), record.tty);
    }
    return true;
  };
  while (!(await records.lock.hold(ask))) await delay(POLL_MS);
  const deadline = performance.now() + STOP_DEADLINE_MS;
  while (chosen().length > 0 && performance.now() < deadline) await delay(POLL_MS);
  return { processes: table.statuses() };
}

/** An interactive shell ignores SIGTERM, and a suspended job would not see it. */
function askToEnd(members: Member[], tty: boolean): void {
  const signals: NodeJS.Signals[] = tty ? ["SIGTERM", "SIGHUP", "SIGCONT"] : ["SIGTERM", "SIGCONT"];
  for (const { pid } of members) for (const signal of signals) signalProcess(pid, signal);
}

export async function processLog(
  { table }: InstantParts,
  { id, offsets, waitMs }: Request<"processLog">,
  abandoned: () => boolean,
): Promise<Frame> {
  const record = table.find(id);
  const folders = table.logsOf(id);
  for (const deadline = performance.now() + waitMs; ; await delay(LOG_POLL_MS)) {
    // The end is read before the logs, so a reply that has it never misses their last bytes.
    const ended = table.endOf(record) !== undefined;
    const [stdout, stderr] = [readLog(folders.stdout, offsets.stdout), readLog(folders.stderr, offsets.stderr)];
    const body = Buffer.concat([stdout.bytes, stderr.bytes]);
    if (!ended && body.length === 0 && performance.now() < deadline && !abandoned()) continue;
    const logBytes = { stdout: stdout.bytes.length, stderr: stderr.bytes.length };
    return {
      header: { from: { stdout: stdout.from, stderr: stderr.from }, logBytes, ended } satisfies Reply<"processLog">,
      body,
    };
  }
}
