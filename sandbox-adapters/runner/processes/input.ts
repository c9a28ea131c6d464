import { closeSync, constants, openSync, readlinkSync, writeSync } from "node:fs";
import { setTimeout as delay, setImmediate } from "node:timers/promises";
import { HandoffError, hasCode } from "../../../common/errors.js";
import type { CommandContext, Outcome } from "../actions/command.js";
import type { Action } from "../protocol.js";
import type { ProcessRecord } from "../state/records.js";
import { activityOf, ownIdentity, pidOf, readProc } from "../system/processes.js";
import type { InstantParts } from "./instant.js";
import { extentOf, readLog } from "./log.js";
import { processKey } from "./table.js";

export type InputAction = Extract<Action, { kind: "input" }>;

/** How long a process may leave its input unread, if `waitMs` is shorter. */
const BLOCKED_MS = 5000;
/** An answer is taken to be whole after this much silence, where nothing shows what the program is waiting for. */
const QUIET_MS = 250;
/** The kernel passes a terminal's bytes on in the background, which takes a while on a busy machine. */
const TERMINAL_LAG_MS = 40;
const LONGEST_POLL_MS = 20;
const STREAMS = ["stdout", "stderr"] as const;

/** How /proc/PID/syscall begins for a process that waits for descriptor 0 alone, and for one that sleeps. */
const SYSCALLS: Partial<Record<string, { reads: RegExp; sleeps: RegExp }>> = {
  x64: { reads: /^((0|19) 0x0|(23|270) 0x1) /, sleeps: /^(35|230|(23|270) 0x0) / },
  arm64: { reads: /^((63|65) 0x0|72 0x1) /, sleeps: /^(101|115|72 0x0) / },
};

/** Writes to a process's stdin, and copies what it prints in answer. It throws only if nothing was written. */
export async function runInput(
  action: InputAction,
  body: Buffer,
  parts: InstantParts,
  context: CommandContext,
): Promise<Outcome> {
  const { records, table } = parts;
  const record = table.live().find(({ name }) => name === action.name);
  if (!record) throw new HandoffError("process_ended", `process ${action.name} has ended`);
  const closed = `${processKey(record.id)}.closed` as const;
  const descriptor = records.has(closed) ? undefined : openIfRead(table.stdinOf(record.id));
  if (descriptor === undefined) throw new HandoffError("input_closed", `process ${action.name} takes no more input`);
  const answer = new Answer(parts, record, context);
  let written: number;
  try {
    if (!(await context.begin())) return { exit: { kind: "cancelled" }, killed: [] };
    written = await write(descriptor, body, Math.max(action.waitMs, BLOCKED_MS), answer);
  } finally {
    closeSync(descriptor);
  }
  if (written === body.length) {
    if (action.close) records.write(closed, true);
    await answer.wait(action);
  } else if (written === 0 && !answer.isCancelled) {
    throw new HandoffError(
      "input_blocked",
      `process ${action.name} is not reading its input, so none of this was written`,
    );
  }
  answer.copy();
  if (answer.isCancelled) return { exit: { kind: "cancelled" }, killed: [] };
  if (written === body.length) return { exit: { kind: "exited", code: 0 }, killed: [] };
  context.logs.stderr.write(Buffer.from(`[handoff: ${written} of ${body.length} bytes were written]\n`));
  return { exit: { kind: "exited", code: 1 }, killed: [] };
}

function openIfRead(pipe: string): number | undefined {
  try {
    return openSync(pipe, constants.O_WRONLY | constants.O_NONBLOCK);
  } catch (error) {
    if (hasCode(error, "ENXIO", "ENOENT")) return undefined;
    throw error;
  }
}

/** Returns how much the pipe took before its reader went away, or stopped reading for `patienceMs`. */
async function write(descriptor: number, body: Buffer, patienceMs: number, answer: Answer): Promise<number> {
  let written = 0;
  for (let movedAt = performance.now(); written < body.length && !answer.isCancelled; ) {
    try {
      written += writeSync(descriptor, body, written);
      movedAt = performance.now();
    } catch (error) {
      if (!hasCode(error, "EAGAIN") || performance.now() - movedAt >= patienceMs) break;
      answer.copy();
      await delay(2);
    }
  }
  return written;
}

/** What a process prints from now on. */
class Answer {
  isCancelled = false;
  readonly #offsets = { stdout: 0, stderr: 0 };
  #printedAt?: number;

  constructor(
    private readonly parts: InstantParts,
    private readonly record: ProcessRecord,
    private readonly context: CommandContext,
  ) {
    for (const stream of STREAMS) this.#offsets[stream] = extentOf(parts.table.logsOf(record.id)[stream]).end;
    void context.cancelled.then(() => {
      this.isCancelled = true;
    });
  }

  /** Copies what is new to the operation's log, and returns whether there was any. */
  copy(): boolean {
    let grew = false;
    for (const stream of STREAMS) {
      const folder = this.parts.table.logsOf(this.record.id)[stream];
      for (const { end } = extentOf(folder); this.#offsets[stream] < end; grew = true) {
        const { from, bytes } = readLog(folder, this.#offsets[stream]);
        if (bytes.length === 0) break;
        this.context.logs[stream].write(bytes);
        this.#offsets[stream] = from + bytes.length;
      }
    }
    if (grew) this.#printedAt = performance.now();
    return grew;
  }

  /** Until the process has ended or waits for more, or the time is up. After `close` it has nothing more to wait for. */
  async wait({ waitMs, close }: InputAction): Promise<void> {
    const startedAt = performance.now();
    let wasDone = false;
    for (let pollMs = 1; performance.now() - startedAt < waitMs && !this.isCancelled; ) {
      await (wasDone ? setImmediate() : delay(pollMs));
      pollMs = Math.min(pollMs * 1.3, LONGEST_POLL_MS);
      if (this.parts.table.endOf(this.record)) return;
      const isDone = !close && this.#isDone(performance.now() - (this.#printedAt ?? startedAt));
      // Two turns of the loop, so that this runner has surely read the pipes, if it is the one that does.
      await setImmediate().then(setImmediate);
      const grew = this.copy();
      if (isDone && wasDone && !grew) return;
      wasDone = isDone;
    }
  }

  #isDone(quietMs: number): boolean {
    const { tty, supervisor } = this.record;
    const pids = this.parts.table.membersOf(this.record).map(({ pid }) => pid);
    const carriers = supervisor === ownIdentity() ? pids : [...pids, pidOf(supervisor)];
    if (carriers.some((pid) => activityOf(pid).running)) return false;
    const calls = pids.map((pid) => ({ pid, call: readProc(pid, "syscall") }));
    const { reads, sleeps } = SYSCALLS[process.arch] ?? {};
    if (calls.some(({ pid, call }) => reads?.test(call) && this.#hasOurInput(pid))) {
      // The runner itself is the one task that an otherwise idle machine is running.
      return !tty || quietMs >= TERMINAL_LAG_MS || / 1\/\d+ /.test(readProc(".", "loadavg"));
    }
    return this.#printedAt !== undefined && quietMs >= QUIET_MS && !calls.some(({ call }) => sleeps?.test(call));
  }

  #hasOurInput(pid: number): boolean {
    try {
      const source = readlinkSync(`/proc/${pid}/fd/0`);
      return this.record.tty ? source.startsWith("/dev/pts/") : source.includes(processKey(this.record.id));
    } catch {
      return false;
    }
  }
}
