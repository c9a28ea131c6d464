import { spawnSync } from "node:child_process";
import { closeSync, constants, openSync, rmSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { HandoffError } from "../../../common/errors.js";
import type { CommandContext, Running, Sink } from "../actions/command.js";
import { OutputPipes } from "../actions/output-pipes.js";
import { createNetwork, type Network } from "../isolation/network.js";
import type { Exit, PerStream } from "../protocol.js";
import type { ProcessRecord } from "../state/records.js";
import { ensureVolatile } from "../state/volatile.js";
import { FamilyTracker } from "../system/family-tracker.js";
import { endFamily, killFamily, type Member } from "../system/process-family.js";
import { identityOf, isAlive, ownIdentity } from "../system/processes.js";
import type { InstantParts } from "./instant.js";
import { ProcessLogWriter } from "./log.js";
import { MAX_PROCESSES, type ProcessName } from "./protocol.js";
import { familyOfProcess, kept, processKey } from "./table.js";
import { isOwn } from "./terminal.js";

/** How soon a request from another runner, or the deadline of a pause, is noticed. */
const POLL_MS = 100;
/** Time for a database to shut down cleanly. It delays a stop only if the process ignores SIGTERM. */
export const STOP_GRACE_MS = 10_000;

/** Takes a command's output from its first byte, and supervises it as a process once `adopt` is called. */
export class Keeper {
  /** What to start the command with. */
  readonly context: CommandContext;
  readonly #parts: InstantParts;
  readonly #name: ProcessName;
  readonly #logs: PerStream<ProcessLogWriter>;
  /** The operation's logs, for as long as it lasts. */
  #alsoTo?: PerStream<Sink>;
  #stdin?: number;
  #tracker?: FamilyTracker;
  #adopted = false;

  /** Throws if the sandbox cannot take another process of this name. */
  static async open(parts: InstantParts, name: ProcessName, context: CommandContext): Promise<Keeper> {
    const live = parts.table.live();
    if (live.some((other) => other.name === name.name)) {
      throw new HandoffError("process_exists", `this task already has a process named ${name.name}; stop it first`);
    }
    if (live.length >= MAX_PROCESSES) {
      throw new HandoffError("process_limit", `a task can have ${MAX_PROCESSES} processes at once; stop one first`);
    }
    const isOffline = context.config.bubblewrap?.network === false;
    return new Keeper(
      parts,
      name,
      context,
      isOffline ? (parts.table.openNetwork() ?? (await createNetwork())) : undefined,
    );
  }

  private constructor(parts: InstantParts, name: ProcessName, context: CommandContext, network?: Network) {
    // The pipes are made there, and another runner may have tidied it away.
    ensureVolatile(context.config);
    this.#parts = parts;
    this.#name = name;
    this.#alsoTo = context.logs;
    const folders = parts.table.logsOf(name.id);
    const secrets = Object.values(context.secrets);
    this.#logs = {
      stdout: new ProcessLogWriter(folders.stdout, secrets),
      stderr: new ProcessLogWriter(folders.stderr, secrets),
    };
    const sink = (stream: keyof PerStream<unknown>): Sink => ({
      write: (chunk) => {
        this.#logs[stream].write(chunk);
        this.#alsoTo?.[stream].write(chunk);
      },
    });
    const logs = { stdout: sink("stdout"), stderr: sink("stderr") };
    this.context = { ...context, network, logs, pipes: new OutputPipes(parts.records.volatile) };
  }

  /** Makes the pipe that any runner can write input to, and returns the end that the command reads. */
  openStdin(): number {
    const file = this.#parts.table.stdinOf(this.#name.id);
    const env = { PATH: `/usr/bin:/bin:${process.env.PATH}` };
    if (spawnSync("mkfifo", ["-m", "600", file], { env, stdio: "ignore" }).status !== 0) {
      throw new HandoffError("start_failed", "a process needs `mkfifo` in the sandbox, and it failed");
    }
    // Each end can be opened without waiting only once the other is open.
    const first = openSync(file, constants.O_RDONLY | constants.O_NONBLOCK);
    this.#stdin = openSync(file, constants.O_WRONLY);
    const readEnd = openSync(file, constants.O_RDONLY);
    closeSync(first);
    return readEnd;
  }

  /** The command's own processes, without what the runner put around them. */
  own({ pid }: Running): Member[] {
    this.#tracker ??= new FamilyTracker({ mark: this.context.mark, leader: pid });
    // Under bubblewrap the first is never the command, whatever its command line is just now.
    return this.#tracker
      .members()
      .filter((each) => isOwn(each) && !(this.context.config.bubblewrap && each.pid === pid));
  }

  /** With `leftovers`, the command itself has ended, and the process lasts for as long as anything of it does. */
  async adopt(running: Running, { tty = false, leftovers = false }): Promise<ProcessName> {
    const { records, table } = this.#parts;
    const { mark, network, config } = this.context;
    const record: ProcessRecord = {
      ...this.#name,
      supervisor: ownIdentity(),
      mark,
      leader: leftovers ? undefined : identityOf(running.pid),
      confined: config.bubblewrap !== undefined,
      tty,
      network: network?.paths,
    };
    kept.add(mark);
    try {
      await records.lock.hold(() => table.add(record));
    } catch (error) {
      kept.delete(mark);
      killFamily({ mark, leader: running.pid });
      throw error;
    }
    this.#adopted = true;
    this.#alsoTo = undefined;
    void this.#supervise(record, running, leftovers)
      // Whoever looks next finds it unsupervised, and records it as lost.
      .catch(() => killFamily(familyOfProcess(record)))
      .finally(() => {
        kept.delete(mark);
        this.#release();
      });
    return this.#name;
  }

  /** For when the operation ends. It leaves nothing of a command that never became a process. */
  close(): void {
    if (this.#adopted) return;
    this.#finishLogs();
    this.#release();
    this.#parts.table.discard(this.#name.id);
  }

  async #supervise(record: ProcessRecord, running: Running, leftovers: boolean): Promise<void> {
    const { records, pause } = this.#parts;
    const key = processKey(record.id);
    let exit: Exit | undefined;
    let wake = (): void => {};
    if (!leftovers) {
      void running.exited.then((own) => {
        exit = own;
        wake();
      });
    }
    let stoppingSince: number | undefined;
    // While one member is known to live, the others need not be looked for.
    let witness: string | undefined;
    // A process that is stopping gets its time even if its first program, such as npm, ends at once.
    const lasts = (): boolean => {
      if (records.has(`${key}.stop`)) stoppingSince ??= performance.now();
      if (!leftovers && !(exit && stoppingSince !== undefined)) return !exit;
      if (witness && isAlive(witness)) return true;
      const members = this.own(running);
      witness = members[0] && identityOf(members[0].pid);
      return members.length > 0;
    };
    while (lasts()) {
      if (!records.exists) throw new Error("the sandbox is gone");
      if (pause.isOverdue) await records.lock.hold(() => pause.isOverdue && pause.end());
      if (records.has(`${key}.closed`)) this.#closeStdin();
      if (stoppingSince !== undefined && performance.now() - stoppingSince >= STOP_GRACE_MS) {
        killFamily({ mark: record.mark, leader: running.pid });
      }
      await new Promise<void>((resolve) => {
        wake = resolve;
        void delay(stoppingSince === undefined ? POLL_MS : POLL_MS / 5).then(resolve);
      });
    }
    if (!kept.has(record.mark)) throw new Error("the sandbox has been stopped");
    await endFamily({ mark: record.mark, leader: leftovers ? undefined : running.pid });
    await running.drain();
    this.#finishLogs();
    const own = exit && running.explain(exit);
    records.write(`${key}.end`, {
      code: own?.kind === "exited" ? own.code : null,
      signal: own?.kind === "signalled" ? own.signal : null,
      endedAt: Date.now(),
      stop: records.read(`${key}.stop`),
    });
  }

  #closeStdin(): void {
    if (this.#stdin !== undefined) closeSync(this.#stdin);
    this.#stdin = undefined;
  }

  #finishLogs(): void {
    this.#logs.stdout.finish();
    this.#logs.stderr.finish();
  }

  #release(): void {
    this.#closeStdin();
    this.context.network?.close();
    this.context.pipes.remove();
    rmSync(this.#parts.table.stdinOf(this.#name.id), { force: true });
  }
}
