import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Caller, WAIT_SECONDS } from "./caller.js";
import { check, PROBES, type Seen, type Verdict } from "./checker.js";
import { Faults, type Lengths } from "./faults.js";
import {
  contentOf,
  forkOf,
  NOTES,
  notesWith,
  type Planned,
  type PlannedWorkspace,
  plan,
  requestOf,
  seeded,
} from "./plan.js";
import { SSH_LINK, type Stage, withStage } from "./stage.js";

export interface ChaosOptions extends Lengths {
  operations: number;
  operationsPerWorkspace: number;
  workspacesAtOnce: number;
  workers: number;
  seed: string;
  /** The mean calm from when work has resumed until the next fault. */
  calmSeconds: number;
  collectEverySeconds: number;
  /** Default: faults go on until the last operation ends. */
  maxFaults?: number;
  /** With no operation ending for this long, whatever is open counts as stuck. */
  stuckSeconds: number;
  onProgress?(ended: number): void;
  onResumed?(fault: string, seconds: number): void;
}

export interface ChaosReport extends Verdict {
  /** For each fault, the seconds from its repair until a command that was submitted then had completed. */
  resumed: Record<string, number[]>;
  collections: { begun: number; finished: number; packsDeleted: number };
  /** From the first submission to the last ending. */
  seconds: number;
}

const HELD_BACK_MS = 300;
/** Longer than any one fault, and short enough that packs are deleted throughout. */
const GRACE_SECONDS = 30;

export function runChaos(options: ChaosOptions): Promise<ChaosReport> {
  return withStage(options, (stage) => new Run(stage, options).run());
}

class Run {
  readonly #tally: string;
  readonly #caller: Caller;
  readonly #faults: Faults;
  readonly #random: () => number;
  readonly #over = new AbortController();
  readonly #ids = new Map<Planned, string | undefined>();
  readonly #resumed: ChaosReport["resumed"] = {};
  readonly #collections = { begun: 0, finished: 0, packsDeleted: 0 };
  readonly #problems: string[] = [];
  #ended = 0;
  #lastEndedAt = Date.now();

  constructor(
    private readonly stage: Stage,
    private readonly options: ChaosOptions,
  ) {
    this.#tally = join(stage.cluster.folder, "tally");
    this.#caller = new Caller(stage.url, stage.key, () => this.#isLive());
    this.#random = seeded(`${options.seed} faults`);
    this.#faults = new Faults(stage, options, this.#random);
  }

  async run(): Promise<ChaosReport> {
    const { stage, options } = this;
    await writeFile(this.#tally, "");
    const workspaces = plan(options.operations, options.operationsPerWorkspace, seeded(`${options.seed} plan`));
    const startedAt = Date.now();
    const waiting = workspaces.values();
    const feed = async (): Promise<void> => {
      for (const workspace of waiting) await this.#work(workspace);
    };
    const stop = (): void => this.#over.abort();
    const loops = [
      Promise.all(Array.from({ length: options.workspacesAtOnce }, feed)).finally(stop),
      this.#harass(),
      this.#collect(),
    ];
    for (const loop of loops) loop.catch(stop);
    const results = await Promise.allSettled(loops);
    this.#caller.close();
    for (const result of results) if (result.status === "rejected") throw result.reason;

    const crashed = this.#faults.crashed().map((member) => `a process ended by itself: ${member.log().slice(-2000)}`);
    // A new process answers the checker, so nothing that it is shown comes from a cache.
    stage.api = await stage.cluster.api();
    await stage.api.listening;
    const verdict = await check({
      submitted: workspaces
        .flatMap(({ first, tasks }) => [first, ...tasks.flat()])
        .map((planned) => ({ planned, id: this.#ids.get(planned) })),
      tally: await readFile(this.#tally, "utf8"),
      get: (path) => this.#direct(path),
    });
    return {
      ...verdict,
      problems: [...crashed, ...this.#problems, ...verdict.problems],
      resumed: this.#resumed,
      collections: this.#collections,
      seconds: Math.round((this.#lastEndedAt - startedAt) / 1000),
    };
  }

  #isLive(): boolean {
    return !this.#over.signal.aborted && Date.now() - this.#lastEndedAt < this.options.stuckSeconds * 1000;
  }

  /** False if the run ended first. */
  #rest(seconds: number): Promise<boolean> {
    return sleep(seconds * 1000, true, { signal: this.#over.signal }).catch(() => false);
  }

  #direct(path: string, init: RequestInit = {}): Promise<Response> {
    return fetch(`${this.stage.api.url}/v1${path}`, {
      ...init,
      headers: { authorization: `Bearer ${this.stage.key}` },
    });
  }

  async #work({ name, side, first, tasks }: PlannedWorkspace): Promise<void> {
    const caller = this.#caller;
    await caller.insist(`/workspaces/${name}`, { method: "PUT", body: { merge: "lines" } });
    await this.#carryOut(first, "local");
    if (side === "fork") {
      await caller.insist(`/workspaces/${name}/forks`, {
        method: "POST",
        body: { name: forkOf(name) },
        repeated: "workspace_exists",
      });
    }
    await Promise.all(
      tasks.map(async (turns, second) => {
        for (const planned of turns) await this.#carryOut(planned, second && side === "ssh" ? "ssh" : "local");
      }),
    );
    if (side !== "process") return;
    const live = await caller.insist<{ items: { id: string }[] }>(`/processes?workspace=${name}`);
    for (const { id } of live?.items ?? []) await caller.insist(`/processes/${id}/stop?wait=0`, { method: "POST" });
  }

  async #carryOut(planned: Planned, environment: string): Promise<void> {
    const { name, workspace, task, kind } = planned;
    // Holds some work back, so that even a short run meets every kind of fault.
    const isAhead = () => (this.#ids.size + 1) / this.options.operations > 0.1 + 0.9 * this.#faults.coverage;
    while (this.#isLive() && isAhead()) await sleep(HELD_BACK_MS);
    this.#ids.set(planned, undefined);
    const [file, body] = kind === "notes" ? [NOTES, notesWith({})] : [name, `${contentOf(planned)}`];
    const submitted =
      kind === "import" || kind === "notes"
        ? await this.#caller.insist<Seen>(`/workspaces/${workspace}/files/${file}?task=${task}`, {
            method: "PUT",
            key: name,
            body,
          })
        : await this.#submit(workspace, name, requestOf(planned, this.#tally, environment));
    this.#ids.set(planned, submitted?.id);
    if (!(await this.#endOf(submitted))) return;
    this.#ended++;
    this.options.onProgress?.(this.#ended);
  }

  #submit(workspace: string, key: string, body: object): Promise<Seen | undefined> {
    return this.#caller.insist(`/workspaces/${workspace}/operations?wait=${WAIT_SECONDS}`, {
      method: "POST",
      key,
      body,
    });
  }

  async #endOf(submitted: Seen | undefined): Promise<Seen | undefined> {
    let seen = submitted;
    while (seen && !seen.endedAt)
      seen = await this.#caller.insist(`/operations/${seen.id}?wait=${WAIT_SECONDS}&until=ended`);
    if (seen) this.#lastEndedAt = Date.now();
    return seen;
  }

  async #harass(): Promise<void> {
    const { maxFaults, calmSeconds, onResumed } = this.options;
    for (let caused = 0; caused !== maxFaults; caused++) {
      if (!(await this.#rest(this.#random() * calmSeconds * 2)) || !this.#isLive()) break;
      const fault = await this.#faults.next();
      const repairedAt = performance.now();
      const environment = fault.endsWith(SSH_LINK) ? "ssh" : "local";
      const request = {
        kind: "exec",
        environment,
        task: environment,
        command: ["sh", "-c", `echo ${caused} > ${environment}`],
      };
      const probe = await this.#endOf(await this.#submit(PROBES, `probe-${caused}`, request));
      const times = this.#resumed[fault] ?? [];
      this.#resumed[fault] = times;
      if (!probe) break;
      if (probe.state !== "completed")
        this.#problems.push(`after "${fault}", a new command ${probe.state}: ${probe.error?.message}`);
      times.push(Math.round((performance.now() - repairedAt) / 100) / 10);
      onResumed?.(fault, times.at(-1) as number);
    }
    await this.#faults.end();
  }

  /** A fault may cut a collection short, and the next one has to cope with whatever that left. */
  async #collect(): Promise<void> {
    const init = { method: "POST", body: JSON.stringify({ graceSeconds: GRACE_SECONDS }) };
    while (await this.#rest(this.options.collectEverySeconds)) {
      this.#collections.begun++;
      const report = await this.#direct("/maintenance/gc", init)
        .then((answer) => (answer.ok ? answer.json() : undefined))
        .catch(() => undefined);
      if (!report) continue;
      this.#collections.finished++;
      this.#collections.packsDeleted += report.packsDeleted;
      this.#problems.push(...report.problems);
    }
  }
}
