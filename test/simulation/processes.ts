import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import type { RunnerConfig } from "../../sandbox-adapters/runner/config.js";
import { familyOfProcess, kept, ProcessTable } from "../../sandbox-adapters/runner/processes/table.js";
import { Records } from "../../sandbox-adapters/runner/state/records.js";
import { killFamily } from "../../sandbox-adapters/runner/system/process-family.js";
import { isStopped } from "../../sandbox-adapters/runner/system/processes.js";
import type { OperationInput } from "../../service/api/requests.js";

/** What processes write between turns starts with this. */
export const ROWS = "rows-";

/**
 * A real shell that waits for input, and notes in `tally` each time that it is really started.
 * It prints only as it ends, since the machine's speed would decide how much of earlier output is in its start's log.
 */
export function starting(name: string, tally: string, more: object = {}): OperationInput {
  const script = `echo ${name} >> ${tally}; trap : TERM; sh; echo down`;
  return { kind: "start", name, command: ["sh", "-c", script], ...more };
}

export function typing(name: string, line: string): OperationInput {
  return { kind: "input", process: name, content: `${line}\n`, waitMs: 60_000 };
}

/** A sandbox's real processes. The test writes in their name, so that the seed and not the machine decides when. */
export class BoxProcesses {
  readonly #records: Records;
  readonly #table: ProcessTable;

  constructor(private readonly config: RunnerConfig) {
    this.#records = new Records(config);
    this.#table = new ProcessTable(config, this.#records);
  }

  /** The names of the live ones that the kernel would, or would not, let run. */
  named(state: "running" | "paused"): string[] {
    const isPaused = (record) => this.#table.membersOf(record).every(({ pid }) => isStopped(pid));
    return this.#table.live().flatMap((record) => (isPaused(record) === (state === "paused") ? record.name : []));
  }

  /** Waits until each shell has counted itself, which a busy machine could otherwise put after its stop. */
  async untilUp() {
    const isShell = ({ pid }) =>
      fs.promises.readFile(`/proc/${pid}/cmdline`, "utf8").then(
        (words) => words === "sh\0",
        () => true,
      );
    for (const record of this.#table.live()) {
      for (let looks = 0; ; looks++) {
        const members = this.#table.membersOf(record);
        if (members.length === 0 || (await Promise.all(members.map(isShell))).includes(true)) break;
        assert.ok(looks < 10_000, `${record.name} does not come up`);
        await setTimeout(2);
      }
    }
  }

  /** Each one that is not paused appends a row. Returns whether any did. */
  write(row: string): boolean {
    const running = this.named("running");
    for (const name of running) fs.appendFileSync(join(this.config.workspace, ROWS + name), `${row}\n`);
    return running.length > 0;
  }

  /** Lets the deadline of a pause pass, and waits for a supervisor to act on it. Returns whether there was a pause. */
  async outlastPause(): Promise<boolean> {
    const pause = this.#records.read("pause");
    const wasPaused = this.named("paused").length > 0;
    if (pause && this.#table.live().length > 0) {
      this.#records.writeInMemory("pause", { ...pause, until: 0 });
      for (let looks = 0; this.#records.has("pause"); looks++) {
        assert.ok(looks < 10_000, "a pause outlasts its deadline");
        await setTimeout(2);
      }
    }
    assert.deepEqual(this.named("paused"), [], "a process stays paused");
    return wasPaused;
  }

  /** As a restart of the sandbox would. */
  kill() {
    for (const record of this.#table.all()) if (kept.delete(record.mark)) killFamily(familyOfProcess(record));
  }
}
