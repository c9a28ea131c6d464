import { setTimeout as delay, setImmediate } from "node:timers/promises";
import { type Failure, HandoffError } from "../../../common/errors.js";
import type { Records } from "../state/records.js";
import type { Member } from "../system/process-family.js";
import { isStopped, signalProcess } from "../system/processes.js";
import { DEFAULT_PAUSE_MS } from "./protocol.js";
import type { ProcessTable } from "./table.js";
import { isOwn } from "./terminal.js";

/** A thread that is stuck in the kernel cannot be stopped, and must not block a turn. A scan notices if it writes. */
const STOPPING_MS = 5000;
/** Most processes stop sooner than a timer could fire. */
const SPIN_MS = 1;

function identity({ pid, started }: Member): string {
  return `${pid} ${started}`;
}

/** Parents come before their children. A shell that saw its child stop would take the job for suspended. */
function generations(members: Member[]): Member[][] {
  const found: Member[][] = [];
  for (let left = members; left.length > 0; ) {
    const pids = new Set(left.map(({ pid }) => pid));
    const eldest = left.filter(({ parent }) => !pids.has(parent));
    found.push(eldest.length > 0 ? eldest : left);
    left = eldest.length > 0 ? left.filter(({ parent }) => pids.has(parent)) : [];
  }
  return found;
}

/** Stops and continues all of a sandbox's processes together. Every method needs the lock. */
export class Pause {
  readonly #records: Records;
  readonly #table: ProcessTable;

  constructor(records: Records, table: ProcessTable) {
    this.#records = records;
    this.#table = table;
  }

  /** Whether the processes have run since the latest `prepare` or `restore` of this epoch. */
  hasEndedIn(epoch: number): boolean {
    return this.#records.read("resumed") === epoch;
  }

  /** For a call that relies on the disk being as the last call of its epoch left it. */
  async continueIn(epoch: number, ms?: number): Promise<void> {
    if (this.hasEndedIn(epoch)) {
      throw new HandoffError(
        "pause_ended",
        "the sandbox's processes were resumed, and may have written since the scan",
      );
    }
    await this.begin(ms);
    this.limit();
  }

  /** Returns once nothing of any process runs. Their supervisors end the pause after `ms`, unless it is begun again. */
  async begin(ms = this.#records.read("pause")?.ms ?? DEFAULT_PAUSE_MS): Promise<void> {
    if (this.#table.live().length === 0) return;
    const earlier = this.#records.read("pause");
    let members = this.#members();
    const spared = earlier?.spared ?? members.filter(({ pid }) => isStopped(pid)).map(identity);
    // First, so that a runner that dies in the middle of this leaves a deadline behind.
    this.#records.writeInMemory("pause", { ...earlier, spared, ms, until: Date.now() + ms });
    const deadline = performance.now() + STOPPING_MS;
    const asked = new Set<string>();
    while (performance.now() < deadline) {
      const running = members.filter((member) => !asked.has(identity(member)));
      if (running.length === 0) return;
      for (const generation of generations(running)) {
        for (const member of generation) asked.add(identity(member));
        const reached = generation.filter(({ pid }) => signalProcess(pid, "SIGSTOP"));
        await allStopped(reached, deadline);
      }
      // They may have forked meanwhile.
      members = this.#members();
    }
  }

  /** Counts the time that is left afresh, after work that may have been long. */
  renew(): void {
    const pause = this.#records.read("pause");
    if (pause && !pause.problem) this.#records.writeInMemory("pause", { ...pause, until: Date.now() + pause.ms });
  }

  /** Takes the deadline away, because the workspace has the only copy of what was scanned. */
  prolong(problem: Failure): void {
    const pause = this.#records.read("pause");
    if (pause) this.#records.writeInMemory("pause", { ...pause, problem });
  }

  /** Gives a prolonged pause its deadline back, once what it guarded is stored or copied. */
  limit(): void {
    const pause = this.#records.read("pause");
    if (pause?.problem) this.#records.writeInMemory("pause", { ...pause, problem: undefined });
  }

  end(): void {
    const pause = this.#records.read("pause");
    if (!pause) return;
    const { epoch = 0 } = this.#records.read("fence") ?? {};
    if (!this.hasEndedIn(epoch)) this.#records.write("resumed", epoch);
    const paused = this.#members().filter((member) => !pause.spared.includes(identity(member)));
    for (const { pid } of generations(paused).reverse().flat()) signalProcess(pid, "SIGCONT");
    this.#records.remove("pause");
  }

  /** Needs no lock. */
  get isOverdue(): boolean {
    const pause = this.#records.read("pause");
    return pause !== undefined && !pause.problem && Date.now() >= pause.until;
  }

  #members(): Member[] {
    return this.#table.live().flatMap((record) => this.#table.membersOf(record).filter(isOwn));
  }
}

/** A signal is only a request: a thread first finishes the write that it is in. */
async function allStopped(members: Member[], deadline: number): Promise<void> {
  const startedAt = performance.now();
  for (let left = members; performance.now() < deadline; ) {
    left = left.filter(({ pid }) => !isStopped(pid));
    if (left.length === 0) return;
    await (performance.now() - startedAt < SPIN_MS ? setImmediate() : delay(1));
  }
}
