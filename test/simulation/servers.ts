import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import type { Service } from "../../service/app/service.js";
import { watchProcesses } from "../../service/lifecycle/processes.js";
import type { Dice } from "./dice.js";
import { NO_WAIT, person, submit } from "./people.js";
import { ROWS, starting, typing } from "./processes.js";
import type { World } from "./world.js";

const NAMES = ["p", "q"];

/** The part of a simulation that has to do with processes. */
export class Servers {
  #rows = 0;

  constructor(
    private readonly world: World,
    private readonly dice: Dice,
  ) {}

  /** So that the faults find a process in most tasks. */
  async setUp(tasks: string[]) {
    for (const [index, task] of tasks.entries()) {
      const request = starting(NAMES[index % 2], this.world.tally, { task, restart: this.dice.chance(0.7) });
      if (this.dice.chance(0.8)) await this.world.ask((service) => submit(service, "w1", request));
    }
  }

  /** Often one that starts or feeds a process, or changes what one writes. */
  request(word: string): object | undefined {
    const { dice, world } = this;
    const name = dice.pick(NAMES);
    return dice.weighted<object | undefined>([
      [2, starting(name, world.tally, { restart: dice.chance(0.7) })],
      [5, typing(name, `echo ${word} > out-${word}; echo said ${word}`)],
      [1, typing(name, "exit 3")],
      [1, { kind: "write", path: ROWS + name, content: `reset by ${word}\n`, overwrite: true }],
      [5, undefined],
    ]);
  }

  /** Between any two effects a process may write, a pause may run out, and someone may stop or look at a process. */
  async happen(ask: (what: string, request: (service: Service) => Promise<unknown>) => void) {
    const { dice, world } = this;
    const box = dice.pick(this.#running());
    if (box && dice.chance(0.02) && (await box.processes.outlastPause())) {
      world.trace.push("a pause runs out");
      world.checker.reached("pause outlasted");
    }
    if (box && dice.chance(0.15) && box.processes.write(`row ${++this.#rows}`)) world.trace.push("a process writes");
    const process = dice.chance(0.006) && dice.pick(world.query("select id from processes order by id"));
    if (process) ask("stops a process", ({ processes }) => processes.stop(person("agent"), process.id));
    if (dice.chance(0.01))
      ask("watches processes", ({ context }) => watchProcesses(context, new AbortController().signal));
  }

  async release() {
    const { world } = this;
    for (const box of this.#running()) await box.processes.outlastPause();
    for (const { id } of world.query("select id from sandboxes where open = 1 order by id")) {
      await world.ask(({ sandboxes }) => sandboxes.replace(person("operator"), id, NO_WAIT));
    }
  }

  /** Once every sandbox is released. */
  audit() {
    const { world } = this;
    const { checker } = world;
    const operations = world
      .query("select id, state, request from operations")
      .map((row) => ({ ...row, ...JSON.parse(row.request) }));
    const launched = operations.filter(({ id, kind }) => kind === "start" && checker.runsOf(id).length > 0);
    const started = existsSync(world.tally) ? readFileSync(world.tally, "utf8").split("\n").length - 1 : 0;
    assert.ok(started <= launched.length, `P2: ${started} processes came of ${launched.length} starts`);
    const restarts = operations
      .filter(({ restarts, state }) => restarts && state !== "superseded")
      .map(({ restarts }) => restarts);
    assert.equal(new Set(restarts).size, restarts.length, "P2: a process was restarted twice");
    for (const { id, state, open, unstored, spec } of world.query("select * from processes")) {
      assert.deepEqual([open, unstored], [0, 0], `${id} outlasts its sandbox`);
      assert.ok(JSON.parse(spec).restart || !restarts.includes(id), `P2: ${id} was restarted unasked`);
      checker.reached(`process ${state}`);
    }
    for (const { kind, state, restarts, before } of operations) {
      if (state === "completed" && kind === "input") checker.reached("input ran");
      if (state === "completed" && before) checker.reached(restarts ? "restarted" : "rows checkpointed");
    }
  }

  #running() {
    return this.world.provider.existing().filter(({ presence, acting }) => presence === "running" && !acting);
  }
}
