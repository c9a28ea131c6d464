import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import type { OperationInput } from "../../service/api/requests.js";
import { NO_WAIT, person, submit } from "../simulation/people.js";
import { ROWS, starting, typing } from "../simulation/processes.js";
import type { World } from "../simulation/world.js";
import type { Scenario } from "./scenarios.js";

const operator = person("operator");
const RUN = ["adapter prepare", "ledger operation.start", "adapter launch", "ledger operation.ended"];
const COMMIT = ["ledger operation.commit", "ledger operation.finish"];
const DONE: [string, number] = ["completed", 1];
const CHECKPOINT: [string, number] = ["completed", 0];
const WRITTEN = { [`${ROWS}sh`]: "acknowledged\n" };

async function run(world: World, request: OperationInput) {
  world.instances[0].begin("submit", (service) => submit(service, "w", request));
  await world.rest();
}

export async function withWriter(world: World, more = {}) {
  await run(world, starting("sh", world.tally, more));
  assert.ok(world.provider.existing()[0].processes.write("acknowledged"));
}

/** Counted by the command itself, outside the service and the runner. */
const startedTimes = (times: number) => async (world: World) => {
  assert.equal(existsSync(world.tally) && readFileSync(world.tally, "utf8"), "sh\n".repeat(times));
  assert.deepEqual(
    world.query("select state from processes where logTree is not null"),
    Array(times).fill({ state: "stopped" }),
  );
};

/** Each ends with the checkpoint of the release that winds the world down. */
export const PROCESS_SCENARIOS: Scenario[] = [
  {
    name: "the start of a process",
    async arrange(world) {
      await run(world, { kind: "write", path: "a", content: "first" });
      return (service) => submit(service, "w", starting("sh", world.tally), "key");
    },
    effects: ["adapter processes", ...RUN, ...COMMIT],
    operations: [DONE, DONE, CHECKPOINT],
    head: { a: "first" },
    verify: startedTimes(1),
  },
  {
    name: "an input, which pauses its process and waits for a checkpoint",
    async arrange(world) {
      await withWriter(world);
      return (service) => submit(service, "w", typing("sh", "echo typed >> a"), "key");
    },
    effects: [
      "adapter prepare",
      "ledger operation.processes",
      "adapter scan",
      "adapter objects",
      ...COMMIT,
      ...RUN,
      ...COMMIT,
    ],
    operations: [DONE, DONE, CHECKPOINT, CHECKPOINT],
    head: { ...WRITTEN, a: "typed\n" },
    verify: startedTimes(1),
  },
  {
    name: "the release of a sandbox with a process",
    async arrange(world) {
      await withWriter(world);
      const [{ name }] = world.provider.existing();
      return ({ sandboxes }) => sandboxes.replace(operator, name, NO_WAIT);
    },
    effects: [
      "adapter stop",
      "ledger process.observe",
      "adapter processLog",
      "store create packs",
      "ledger process.close",
      "adapter scan",
      ...COMMIT,
      "adapter destroy",
    ],
    operations: [DONE, CHECKPOINT],
    head: WRITTEN,
    verify: startedTimes(1),
  },
  {
    name: "the restart of a process before the next action",
    async arrange(world) {
      await withWriter(world, { restart: true });
      await world.ask(({ sandboxes }) => sandboxes.replace(operator, world.provider.existing()[0].name, NO_WAIT));
      await world.rest();
      return (service) => submit(service, "w", { kind: "write", path: "a", content: "next" }, "key");
    },
    effects: ["ledger operation.admit", "adapter create", ...RUN, ...COMMIT, ...RUN, ...COMMIT],
    operations: [DONE, CHECKPOINT, DONE, DONE, CHECKPOINT],
    head: { ...WRITTEN, a: "next" },
    verify: startedTimes(2),
  },
];
