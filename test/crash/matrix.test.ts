import { describe, expect, test } from "vitest";
import { type Policy, World } from "../simulation/world.js";
import { PROCESS_SCENARIOS } from "./process-scenarios.js";
import { SCENARIOS, type Scenario } from "./scenarios.js";

/** With `unanswered`, the effect happens and the process lives on, believing that it failed. */
const FATES = ["crash before", "crash after", "unanswered"] as const;

interface Fault {
  at: number;
  fate: (typeof FATES)[number];
}

/** Plays a scenario to its end, and returns the ledger writes, store writes and adapter calls of its first process. */
function play(scenario: Scenario, fault?: Fault): Promise<string[]> {
  return World.with({}, async (world) => {
    const request = await scenario.arrange(world);
    const [first] = world.instances;
    const effects: string[] = [];
    const policy: Policy = ({ owner, part, name, writes }) => {
      if (owner !== first || !writes) return "done";
      return effects.push(`${part} ${name}`) - 1 === fault?.at ? fault.fate : "done";
    };
    first.begin("the request", request);
    await world.work(policy);
    expect(first.dead).toBe(fault?.fate.startsWith("crash") ?? false);
    // With its worker dead and no other yet come, no process stays paused.
    if (first.dead) for (const box of world.provider.existing()) await box.processes.outlastPause();
    if (fault) {
      await world.checker.audit();
      await world.rest();
      world.instances[0].begin("the request again", request);
    }
    await world.rest();
    expect(world.provider.existing().flatMap(({ processes }) => processes.named("paused"))).toEqual([]);
    await world.windDown();

    const operations = world.query("select id, state from operations order by id");
    expect(operations.map(({ id, state }) => [state, world.checker.runsOf(id).length])).toEqual(scenario.operations);
    expect(world.checker.history("w").at(-1)).toEqual(scenario.head);
    await scenario.verify?.(world);
    return effects;
  });
}

/** As much of `wanted` as occurs in `found`, in that order. */
function inOrder(found: string[], wanted: string[]): string[] {
  let seen = 0;
  for (const effect of found) if (effect === wanted[seen]) seen++;
  return wanted.slice(0, seen);
}

describe.each([...SCENARIOS, ...PROCESS_SCENARIOS])("$name", (scenario) => {
  test.each(FATES)("%s, for each of its effects", { timeout: 600_000 }, async (fate) => {
    const recorded = await play(scenario);
    expect(inOrder(recorded, scenario.effects), recorded.join(", ")).toEqual(scenario.effects);
    for (const [at, effect] of recorded.entries()) {
      const reached = await play(scenario, { at, fate }).catch((error) => {
        throw new Error(`${fate}: effect ${at}, ${effect}: ${error.message}`, { cause: error.cause });
      });
      expect(reached.slice(0, at + 1)).toEqual(recorded.slice(0, at + 1));
    }
  });
});
