import assert from "node:assert/strict";
import { labelled } from "../../exporters/format/digest.js";
import type { OperationInput } from "../../service/api/requests.js";
import type { Service } from "../../service/app/service.js";
import { FIRST_NOTES, NOTES } from "../simulation/merges.js";
import { collect, fill, NO_WAIT, person, submit } from "../simulation/people.js";
import type { Files } from "../simulation/provider.js";
import type { Policy, World } from "../simulation/world.js";

export interface Scenario {
  name: string;
  /** Runs with no crash. Returns the request to crash in, which its caller sends again after the restart. */
  arrange(world: World): Promise<(service: Service) => Promise<unknown>>;
  /** Some of the effects that a recording must find, in order. */
  effects: string[];
  /** Each operation's last state and number of executions, oldest first. A crash loses nothing, so none is held. */
  operations: [state: string, executions: number][];
  head: Files;
  verify?(world: World): Promise<void>;
}

const operator = person("operator");
const FIRST = { a: "first", "d/b": "inner" };
/** The output is too long for the seal's preview, so the export has to ask the sandbox for it. */
const BUILD: OperationInput = {
  kind: "exec",
  command: ["sh", "-c", "echo building; head -c 270000 /dev/zero > out; echo changed > a"],
  outputs: [{ path: "out" }],
};
const BUILT = { ...FIRST, a: "changed\n", out: "\0".repeat(270_000) };
const EXPORT = ["ledger pack.reserve", "store create packs", "ledger pack.publish"];
const RECORD = ["store create journal", "ledger journal.sent"];
const COMMIT = ["ledger operation.commit", ...RECORD, "ledger operation.finish"];
const RUN = ["adapter prepare", "ledger operation.start", ...RECORD, "adapter launch", "ledger operation.ended"];
const DONE: [string, number] = ["completed", 1];
const IMPORTED: [string, number] = ["completed", 0];

const write = (path: string, task = "main"): OperationInput => ({
  kind: "write",
  path,
  content: `${task} wrote ${path}`,
  overwrite: true,
  task,
});

async function run(world: World, request: OperationInput, policy?: Policy) {
  world.instances[0].begin("submit", (service) => submit(service, "w", request));
  await world.rest(policy);
}

async function carryOneFile(world: World) {
  await world.ask(({ workspaces }) => workspaces.put(operator, "w", { carry: ["~/.tool"] }));
  await run(world, { kind: "exec", command: ["sh", "-c", "echo set > ~/.tool"] });
}

function openHold(world: World, kind: string) {
  const [hold] = world.query("select * from holds where open = 1");
  assert.equal(hold?.kind, kind);
  return { id: hold.operationId, hold: labelled(hold.digest) };
}

/** Runs a write whose sandbox meets `mishap` once the action has run, before the service hears of it. */
async function runInto(world: World, mishap: (box) => void) {
  await fill(world, "w", FIRST);
  await run(world, write("a"), ({ name }) => {
    if (name === "inspect" && world.provider.existing()[0]) mishap(world.provider.existing()[0]);
    return name === "launch" ? "unanswered" : "done";
  });
}

const MERGE: OperationInput = { kind: "merge", from: { workspace: "fork" } };
const FORK_NOTES = FIRST_NOTES.replace("-a", "-fork");

async function forkAndDiverge(world: World, notes: string) {
  await world.ask(({ workspaces }) => workspaces.put(operator, "w", { merge: "lines" }));
  await fill(world, "w", { [NOTES]: FIRST_NOTES });
  await world.ask(({ workspaces }) => workspaces.fork(operator, "w", { name: "fork" }));
  world.checker.history("fork").push({ [NOTES]: FIRST_NOTES });
  world.checker.relatives.merged("fork", 1, 1);
  await fill(world, "fork", { [NOTES]: FORK_NOTES });
  await fill(world, "w", { [NOTES]: notes });
}

async function assertOneMergeBase(world: World) {
  assert.deepEqual(world.query("select version, sourceVersion from mergeBases"), [{ version: 3, sourceVersion: 2 }]);
}

export const SCENARIOS: Scenario[] = [
  {
    name: "a command in a new sandbox",
    async arrange(world) {
      await fill(world, "w", FIRST);
      return (service) => submit(service, "w", BUILD, "key");
    },
    effects: [
      ...["ledger operation.submit", "ledger lease.claim", "ledger operation.admit", "adapter create"],
      ...["ledger sandbox.created", "adapter restore", ...RUN, "adapter objects", ...EXPORT, ...COMMIT],
    ],
    operations: [IMPORTED, DONE],
    head: BUILT,
  },
  {
    name: "a write in a used sandbox that has drifted and is behind the head",
    async arrange(world) {
      await run(world, write("c"));
      await fill(world, "w", FIRST);
      world.provider.existing()[0].write("stray", "drift");
      return (service) => submit(service, "w", write("a"), "key");
    },
    effects: [...EXPORT, "ledger sandbox.salvage", "ledger sandbox.overwrite", "adapter restore", ...RUN, ...COMMIT],
    operations: [DONE, IMPORTED, DONE, ["failed", 0]],
    head: { ...FIRST, a: "main wrote a", c: "main wrote c" },
  },
  {
    name: "an edit that would apply a second time",
    async arrange(world) {
      await run(world, write("a"));
      return (service) =>
        submit(service, "w", { kind: "edit", path: "a", edits: [{ old: "wrote", new: "wrote once" }] }, "key");
    },
    effects: [...RUN, ...EXPORT, ...COMMIT],
    operations: [DONE, DONE],
    head: { a: "main wrote once a" },
  },
  {
    name: "a patch of several files",
    async arrange(world) {
      await fill(world, "w", FIRST);
      const patch =
        "diff --git a/d/b b/e/b\nrename from d/b\nrename to e/b\ndiff --git a/n b/n\nnew file mode 100644\n--- /dev/null\n+++ b/n\n@@ -0,0 +1 @@\n+new\n";
      return (service) => submit(service, "w", { kind: "patch", patch }, "key");
    },
    effects: [...RUN, ...EXPORT, ...COMMIT],
    operations: [IMPORTED, DONE],
    head: { a: "first", "e/b": "inner", n: "new\n" },
  },
  {
    name: "a recovery from a sandbox that was unreachable, and has stopped",
    async arrange(world) {
      await runInto(world, (box) => Object.assign(box, { outage: "unreachable" }));
      const { id, hold } = openHold(world, "outcome_unknown");
      Object.assign(world.provider.existing()[0], { outage: undefined }).stop();
      return ({ holds }) => holds.recover(operator, id, { hold }, NO_WAIT);
    },
    effects: ["ledger hold.ask", "adapter start", "adapter cancel", "ledger hold.learned", ...EXPORT, ...COMMIT],
    operations: [IMPORTED, DONE],
    head: { ...FIRST, a: "main wrote a" },
  },
  {
    name: "a recovery from a sandbox that was reported gone during the export",
    async arrange(world) {
      world.provider.previews = false;
      await run(world, write("a"), ({ name }) => {
        if (name === "operation.ended") world.provider.existing()[0].outage = "missing";
        return "done";
      });
      const { id, hold } = openHold(world, "artifact_lost");
      world.provider.existing()[0].outage = undefined;
      return ({ holds }) => holds.recover(operator, id, { hold }, NO_WAIT);
    },
    effects: ["ledger hold.ask", "adapter nodes", "adapter objects", ...EXPORT, ...COMMIT],
    operations: [DONE],
    head: { a: "main wrote a" },
  },
  {
    name: "a re-execution after a sandbox is lost",
    async arrange(world) {
      await runInto(world, (box) => box.lose());
      const { id, hold } = openHold(world, "outcome_unknown");
      return ({ holds }) => holds.reExecute(operator, id, { hold, acknowledgeRepeatedEffects: true });
    },
    effects: ["ledger hold.re-execute", "ledger sandbox.close", "adapter create", ...RUN, ...EXPORT, ...COMMIT],
    operations: [IMPORTED, ["superseded", 1], DONE],
    head: { ...FIRST, a: "main wrote a" },
  },
  {
    name: "the merge of a conflict",
    async arrange(world) {
      await fill(world, "w", FIRST);
      await world.ask((service) => Promise.all(["t1", "t2"].map((task) => submit(service, "w", write("a", task)))));
      const { id, hold } = openHold(world, "conflict");
      world.checker.choices.set(operator.name, { sides: { a: "operation" }, seen: 2 });
      return ({ holds }) => holds.merge(operator, id, { hold, choices: { a: "operation" } });
    },
    effects: COMMIT,
    operations: [IMPORTED, DONE, DONE],
    head: { ...FIRST, a: "t2 wrote a" },
  },
  {
    name: "an import of one file by another workspace's tag",
    async arrange(world) {
      await fill(world, "lib", FIRST);
      await world.ask(({ tags }) => tags.put(operator, "lib", "stable", { version: "head", move: false }));
      const from = { workspace: "lib", version: "stable", path: "d/b" };
      world.checker.uploads.set("vendor", { "vendor/b": "inner" });
      return (service) => submit(service, "w", { kind: "import", from, prefix: "vendor" }, "key");
    },
    effects: ["ledger operation.submit", "ledger operation.admit", ...EXPORT, ...COMMIT],
    operations: [IMPORTED, IMPORTED],
    head: { "vendor/b": "inner" },
  },
  {
    name: "a merge from a fork, by line",
    async arrange(world) {
      await forkAndDiverge(world, FIRST_NOTES.replace("-c", "-main"));
      return (service) => submit(service, "w", MERGE, "key");
    },
    effects: ["ledger operation.submit", "ledger operation.admit", ...EXPORT, ...COMMIT],
    operations: [IMPORTED, IMPORTED, IMPORTED, IMPORTED],
    head: { [NOTES]: FORK_NOTES.replace("-c", "-main") },
    verify: assertOneMergeBase,
  },
  {
    name: "the end of a fork's conflict, with given content",
    async arrange(world) {
      await forkAndDiverge(world, FIRST_NOTES.replace("-a", "-main"));
      await run(world, MERGE);
      const { id, hold } = openHold(world, "conflict");
      const choices = { [NOTES]: { content: "given", encoding: "utf8" as const } };
      world.checker.choices.set(operator.name, { sides: choices, seen: 2 });
      return ({ holds }) => holds.merge(operator, id, { hold, choices });
    },
    effects: [...EXPORT, ...COMMIT],
    operations: [IMPORTED, IMPORTED, IMPORTED, IMPORTED],
    head: { [NOTES]: "given" },
    verify: assertOneMergeBase,
  },
  {
    name: "the release of a sandbox that has drifted",
    async arrange(world) {
      await run(world, write("a"));
      const [box] = world.provider.existing();
      box.write("stray", "drift");
      return ({ sandboxes }) => sandboxes.replace(operator, box.name, NO_WAIT);
    },
    effects: [
      ...["ledger sandbox.replace", "ledger sandbox.mark", "adapter scan", ...EXPORT, "ledger sandbox.salvage"],
      ...[...RECORD, "ledger sandbox.condemn", "adapter destroy", "ledger sandbox.close"],
    ],
    operations: [DONE, ["failed", 0]],
    head: { a: "main wrote a" },
    async verify(world) {
      const [{ resultTree }] = world.query("select resultTree from operations where salvage is not null");
      assert.deepEqual(await world.checker.filesOf(JSON.parse(resultTree)), { a: "main wrote a", stray: "drift" });
    },
  },
  {
    name: "the release of a sandbox with a carried path",
    async arrange(world) {
      await carryOneFile(world);
      const [box] = world.provider.existing();
      return ({ sandboxes }) => sandboxes.replace(operator, box.name, NO_WAIT);
    },
    effects: [
      "adapter scanCarried",
      "adapter objects",
      ...EXPORT,
      "ledger carried.store",
      ...RECORD,
      "adapter destroy",
    ],
    operations: [DONE],
    head: {},
    async verify(world) {
      const [{ homeTree }] = world.query("select homeTree from carried");
      assert.deepEqual(await world.checker.filesOf(JSON.parse(homeTree)), { ".tool": "set\n" });
    },
  },
  {
    name: "a command in a new sandbox that gets a carried copy",
    async arrange(world) {
      await carryOneFile(world);
      await world.ask(({ sandboxes }) => sandboxes.replace(operator, world.provider.existing()[0].name, NO_WAIT));
      await world.rest();
      return (service) => submit(service, "w", { kind: "exec", command: ["sh", "-c", "cat ~/.tool > seen"] }, "key");
    },
    effects: ["adapter create", "adapter restore", "adapter settleCarried", "ledger carried.given", ...RUN, ...COMMIT],
    operations: [DONE, DONE],
    head: { seen: "set\n" },
  },
  {
    name: "discarding a sandbox that does not answer",
    async arrange(world) {
      await run(world, write("a"));
      const [box] = world.provider.existing();
      box.outage = "unreachable";
      await world.ask(({ sandboxes }) => sandboxes.replace(operator, box.name, NO_WAIT));
      box.lose();
      box.outage = undefined;
      // Otherwise its release would find it gone before the request is sent again.
      await world.observer.context.ledger.db.updateTable("sandboxes").set({ dueAt: null }).execute();
      return ({ sandboxes }) => sandboxes.discard(operator, box.name, NO_WAIT);
    },
    effects: ["ledger sandbox.discard", ...RECORD],
    operations: [DONE, ["abandoned", 0]],
    head: { a: "main wrote a" },
  },
  {
    name: "a collection that prunes versions and compacts packs",
    async arrange(world) {
      await world.ask(({ workspaces }) => workspaces.put(operator, "w", { retention: { keepVersions: 1 } }));
      for (const name of ["x", "y", "z"]) {
        const tree = { [name]: `kept ${name}`, replaced: name.repeat(2000) };
        await fill(world, "w", tree);
      }
      world.now += 1000;
      return collect;
    },
    effects: [
      "ledger gc.prune",
      "ledger gc.mark",
      ...EXPORT,
      "ledger gc.condemn",
      "ledger gc.forget",
      "store delete packs",
    ],
    operations: [IMPORTED, IMPORTED, IMPORTED],
    head: { x: "kept x", y: "kept y", z: "kept z", replaced: "z".repeat(2000) },
    async verify(world) {
      world.now += 1000;
      await world.ask(collect);
      await world.checker.audit();
      const stored = [];
      for await (const { key } of world.observer.context.store.list("packs/")) stored.push(key.split("/").at(-1));
      const known = world.query("select id, state from packs order by id");
      assert.deepEqual(
        known,
        stored.sort().map((id) => ({ id, state: "live" })),
      );
      assert.equal(world.query("select version from versions").length, 1);
    },
  },
];
