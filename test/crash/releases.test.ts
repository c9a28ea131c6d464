import { expect, test } from "vitest";
import type { Instance } from "../simulation/instance.js";
import { NO_WAIT, person, submit } from "../simulation/people.js";
import { ROWS } from "../simulation/processes.js";
import { World } from "../simulation/world.js";
import { withWriter } from "./process-scenarios.js";

const WRITE = { kind: "write", path: "a", content: "next" } as const;

/** Lets one worker take what is due, and go on until it is idle or about to do `stopAt`. */
async function advance(world: World, worker: Instance, stopAt?: string) {
  for (let looks = 0; looks < 5; ) {
    await world.scheduler.quiet();
    const effect = world.scheduler.pending.find(({ owner }) => owner === worker);
    if (stopAt && effect?.name === stopAt) return;
    if (effect) await world.step(effect, "done");
    else await worker.takeDueWork().then(() => looks++);
  }
  expect(stopAt).toBeUndefined();
}

async function twoWorkers(world: World) {
  await withWriter(world);
  const [box] = world.provider.existing();
  const replace = ({ sandboxes }) => sandboxes.replace(person("operator"), box.name, NO_WAIT);
  return { slow: world.instances[0], quick: await world.start(), replace };
}

test("a release that finds a checkpoint committed but not yet ended goes on once it ends", () =>
  World.with({}, async (world) => {
    const { slow, quick, replace } = await twoWorkers(world);
    slow.begin("submit", (service) => submit(service, "w", WRITE));
    await advance(world, slow, "operation.finish");
    quick.begin("replace", replace);
    await advance(world, quick);

    await world.rest();
    expect(world.checker.history("w").at(-1)).toEqual({ [`${ROWS}sh`]: "acknowledged\n", a: "next" });
    await world.windDown();
  }));

test("an action that was already due waits for the checkpoint that a release puts ahead of it", () =>
  World.with({}, async (world) => {
    const { slow, quick, replace } = await twoWorkers(world);
    const state = () => world.query("select state from operations where request ->> 'kind' = 'write'")[0].state;
    slow.begin("replace", replace);
    await advance(world, slow, "sandbox.mark");
    quick.begin("submit", (service) => submit(service, "w", WRITE));
    await advance(world, quick);
    await advance(world, slow, "operation.finish");
    await advance(world, quick);
    world.now += 1000;
    await advance(world, quick);
    expect(world.query("select phase from sandboxes")[0].phase).toBe("released");
    expect(state()).toBe("queued");

    await world.rest();
    expect(state()).toBe("completed");
    await world.windDown();
  }));
