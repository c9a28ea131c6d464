import assert from "node:assert/strict";
import { labelled, sha256 } from "../../exporters/format/digest.js";
import type { Choice, OperationInput } from "../../service/api/requests.js";
import type { Service } from "../../service/app/service.js";
import { reclaimOrphans, retireIdleSandboxes } from "../../service/lifecycle/cleanup.js";
import { FAMILY } from "./checker.js";
import { Dice } from "./dice.js";
import { FIRST_NOTES, NOTE_LINES, NOTES } from "./merges.js";
import { Mishaps } from "./mishaps.js";
import { collect, fill, NO_WAIT, person, submit, upload } from "./people.js";
import { SLOW } from "./provider.js";
import { Servers } from "./servers.js";
import { World } from "./world.js";

const PATHS = [...FAMILY, "b", "d/c"];
const MAX_STEPS = 500;
const MAX_RE_EXECUTIONS = 3;

export type MergeSetting = "paths" | "lines";

export interface Outcome {
  /** The contested branches that this seed reached. */
  branches: Set<string>;
  /** Equal for two runs that did the same things in the same order. */
  fingerprint: string;
  steps: number;
  executions: number;
}

/**
 * Runs one seed, and throws if a promise is broken. With `merge`, tasks and a fork edit the lines of one file.
 * With `processes`, tasks start real ones, which write between turns.
 */
export async function simulate(seed: number, merge?: MergeSetting, processes = false): Promise<Outcome> {
  const dice = new Dice(seed);
  try {
    const limits = dice.chance(0.15) ? { sandboxesPerTenant: 2 } : {};
    return await World.with(limits, (world) =>
      new Simulation(world, dice, merge, processes ? new Servers(world, dice) : undefined).run(),
    );
  } catch (error) {
    const flags = `${merge ? ` --merge ${merge}` : ""}${processes ? " --processes" : ""}` || " --plain";
    const again = `npm run simulate -- --first ${seed} --seeds 1${flags}`;
    throw new Error(`seed ${seed} (${again}): ${error.message}`, { cause: error.cause });
  }
}

class Simulation {
  readonly #workspaces: string[];
  readonly #tasks: string[];
  readonly #paths: string[];
  readonly #submissions: ((service: Service) => Promise<unknown>)[] = [];
  #made = 0;
  #submitterTried = false;

  constructor(
    private readonly world: World,
    private readonly dice: Dice,
    private readonly merge?: MergeSetting,
    private readonly servers?: Servers,
  ) {
    this.#workspaces = dice.chance(merge ? 0.6 : 0.15) ? ["w1", "w2"] : ["w1"];
    this.#tasks = ["t1", "t2", "t3"].slice(0, merge ? 3 : dice.pick([1, 2, 3, 3]));
    this.#paths = PATHS.slice(0, dice.pick([1, 1, 2, 4]));
  }

  async run(): Promise<Outcome> {
    const { world, dice } = this;
    for (const name of this.merge ? ["w1"] : this.#workspaces) {
      const retention = { keepVersions: dice.pick([1, 2]) };
      if (dice.chance(0.5)) await world.ask(({ workspaces }) => workspaces.put(person("owner"), name, { retention }));
      await fill(world, name, { a: "first a", "d/kept": "kept", ...(this.merge && { [NOTES]: FIRST_NOTES }) });
    }
    if (this.merge) await this.#setUpMerging(this.merge);
    for (let more = dice.pick([1, 1, 1, 2]); more > 0; more--) await world.start();
    world.provider.previews = dice.chance(0.5);

    await this.servers?.setUp(this.#tasks);
    await this.#storm();
    if (this.merge) await this.#race();
    await this.#calm();
    this.servers?.audit();

    const { branches, runs } = world.checker;
    for (const { state } of world.query("select distinct state from operations")) branches.add(`ended ${state}`);
    for (const { kind, action } of world.query(
      "select kind, action from holds join resolutions on digest = holdDigest",
    )) {
      branches.add(`${kind} ended by ${action}`);
    }
    if (world.query("select id from operations where error like '%discarded sandbox%'").length > 0)
      branches.add("sandbox discarded");
    const fingerprint = sha256(world.trace.join("\n"));
    return { branches, fingerprint, steps: world.trace.length, executions: runs.length };
  }

  async #setUpMerging(merge: MergeSetting) {
    const { world } = this;
    await world.ask(({ workspaces }) => workspaces.put(person("owner"), "w1", { merge, resolver: "submitter" }));
    if (!this.#workspaces.includes("w2")) return;
    await world.ask(({ workspaces }) => workspaces.fork(person("owner"), "w1", { name: "w2" }));
    world.checker.history("w2").push(world.checker.history("w1")[1]);
    world.checker.relatives.merged("w2", 1, 1);
  }

  /** Faults end much work early, so this round makes sure of some that starts from one base and meets at the head. */
  async #race() {
    const { world } = this;
    for (const task of ["r1", "r2", "r3"]) {
      const workspace = this.dice.pick(this.#workspaces);
      const request = { ...this.#mergingAction(workspace, task), task } as OperationInput;
      this.#ask(`submits a ${request.kind} to ${workspace} ${task}`, (service) => submit(service, workspace, request));
    }
    await world.rest();
    for (const [at, workspace] of this.#workspaces.length > 1 ? this.#workspaces.entries() : []) {
      const from = { workspace: this.#workspaces[1 - at] };
      this.#ask("merges", (service) => submit(service, workspace, { kind: "merge", from, task: "last" }));
      if (this.dice.chance(0.7)) await world.rest();
    }
  }

  /** An edit to one line, or a merge from the other workspace. */
  #mergingAction(workspace: string, word: string): object {
    const { dice } = this;
    const other = this.#workspaces.find((name) => name !== workspace);
    if (other && dice.chance(0.25)) return { kind: "merge", from: { workspace: other } };
    const line = dice.pick(NOTE_LINES);
    if (dice.chance(0.3)) {
      const { checker } = this.world;
      const lines = (checker.history(workspace).at(-1)[NOTES] ?? FIRST_NOTES).split("\n");
      const [above, old] = lines.slice(line - 2);
      return checker.edits.edit(NOTES, `${above}\n${old}\n`, `${above}\n-${word}\n`);
    }
    const command = ["sed", "-i", `${line}s/.*/-${word}/`, NOTES];
    return { kind: "exec", command, ...(dice.chance(0.15) && { approvalPaths: [NOTES] }) };
  }

  async #storm() {
    const { world, dice } = this;
    const mishaps = new Mishaps(world, dice);
    const requests = dice.some([
      [1, () => this.#cancel()],
      [2, () => this.#release()],
      [3, () => this.#ask("collects", collect)],
      [2, () => this.#job()],
      [1, () => this.#submissions.length > 0 && this.#ask("submits again", dice.pick(this.#submissions))],
    ]);
    const eagerness = dice.pick([0.02, 0.05, 0.3]);
    let toSubmit = dice.pick([2, 3, 4, 5]) + (this.merge ? 1 : 0);
    for (let steps = 0; steps < MAX_STEPS; steps++) {
      const idle = mishaps.runnable().length === 0;
      if (toSubmit > 0 && dice.chance(idle ? 0.5 : eagerness)) {
        toSubmit--;
        this.#submit();
      }
      if (dice.chance(idle ? 0.15 : 0.03)) dice.weighted(requests)?.();
      if (dice.chance(idle ? 0.4 : 0.05)) this.#decide();
      await mishaps.happen();
      await this.servers?.happen((what, request) => this.#ask(what, request));
      if (dice.chance(idle ? 1 : 0.1)) await dice.pick(world.instances).takeDueWork();
      await world.scheduler.quiet();
      if (await mishaps.step()) continue;
      const open = world.query("select id from operations where open = 1");
      if (toSubmit === 0 && open.length === 0 && world.scheduler.pending.length === 0) break;
      mishaps.letTimePass();
    }
    mishaps.end();
  }

  /** Once the faults stop, only work that a provider lost may need giving up. */
  async #endHolds() {
    const { world, dice } = this;
    const looked = new Set<string>();
    for (;;) {
      await world.rest();
      const [hold] = this.#holds();
      if (!hold) break;
      const { kind, digest, sandboxId, operationId } = hold;
      if (kind === "conflict" || looked.has(digest)) {
        const suffered = world.provider.boxes.get(sandboxId)?.suffered;
        const ran = world.checker.runsOf(operationId).length > 0;
        const lost = suffered?.has("loss") || suffered?.has("rollback") || (suffered?.has("stop") && !ran);
        assert.ok(kind === "conflict" || lost, `${kind} on ${operationId} outlasts a recovery, and nothing was lost`);
        this.#resolve(hold, dice.pick(kind === "conflict" ? ["merge", "abandon"] : ["re-execute", "abandon"]));
      } else {
        looked.add(digest);
        this.#resolve(hold, "recover");
      }
    }
  }

  async #calm() {
    const { world } = this;
    await this.#endHolds();
    for (const call of world.provider.sent) {
      const harmful = /prepare|restore|launch/.test((call.request.header as { call: string }).call);
      if (harmful && call.box.presence === "running") await world.replay(call);
    }
    if (this.servers) {
      await this.servers.release();
      // Two tasks' last writes may be in conflict.
      await this.#endHolds();
    }
    await world.sendRecords();
    // A collection that crashed halfway must have left nothing that misleads the next.
    if (world.trace.some((step) => step.includes("gc.mark"))) await world.ask(collect);
    await world.windDown();
  }

  #ask(what: string, request: (service: Service) => Promise<unknown>) {
    const instance = this.dice.pick(this.world.instances);
    this.world.trace.push(`someone ${what} at ${instance.name}`);
    instance.begin(`request ${++this.#made}`, request);
  }

  #submit() {
    const { world, dice } = this;
    const workspace = dice.pick(this.#workspaces);
    const word = `n${++this.#made}`;
    const path = dice.chance(0.8) ? dice.pick(this.#paths) : word;
    // Some bytes come back, so that packs are reused while they are being collected.
    const content = dice.chance(0.3) ? dice.pick(["first a", "common"]) : `written by ${word}`;
    const head = world.checker.history(workspace).length - 1;
    const read = world.checker.history(workspace)[head][path];
    const script = `echo ${word} > ${path}; echo ${word} > out-${word}; echo said ${word}; exit ${dice.pick([0, 0, 3])}`;
    const action = dice.weighted<object>([
      [10, { kind: "write", path, content, overwrite: dice.chance(0.9) }],
      [2, { kind: "write", path, content, ifDigest: labelled(sha256(read ?? "")) }],
      [2, { kind: "checkpoint" }],
      [1, { kind: "delete", path: dice.pick(PATHS) }],
      [1, { kind: dice.pick(["move", "copy"]), source: "a", destination: word }],
      [3, world.checker.edits.edit(path, read ?? "first a", `edited by ${word}`)],
      [3, world.checker.edits.patch(path, read ?? "first a", `patched by ${word}`, word)],
      [2, this.#importFromWorkspace(word)],
      [2, { kind: "import", baseVersion: head }],
      [1, { kind: "revert", version: 1 + dice.below(head) }],
      [
        4,
        {
          kind: "exec",
          command: ["sh", "-c", script],
          env: dice.chance(0.7) ? { [SLOW]: word } : {},
          outputs: dice.chance(0.5) ? [{ path: `out-${word}` }] : [],
          onFailure: dice.pick(["salvage", "keep"]),
        },
      ],
    ]);
    const merging = this.merge && dice.chance(0.85) && this.#mergingAction(workspace, word);
    const request = {
      ...(this.servers?.request(word) ?? (merging || action)),
      task: dice.pick(this.#tasks),
      requireApproval: dice.chance(0.12),
    } as OperationInput;
    const submission = async (service: Service) => {
      const tree = request.kind === "import" &&
        !request.from && { tree: await upload(world, service, { [path]: content }) };
      await submit(service, workspace, { ...request, ...tree }, word);
    };
    this.#submissions.push(submission);
    this.#ask(`submits a ${request.kind} to ${workspace} ${request.task}`, submission);
  }

  /** Of any version, so that retention and the import race for it. */
  #importFromWorkspace(word: string): object {
    const { world, dice } = this;
    const workspace = dice.pick(this.#workspaces);
    const history = world.checker.history(workspace);
    const version = 1 + dice.below(history.length - 1);
    const prefix = `vendor-${word}`;
    const files = Object.entries(history[version]).filter(([path]) => path.startsWith("d/"));
    world.checker.uploads.set(prefix, Object.fromEntries(files.map(([path, text]) => [prefix + path.slice(1), text])));
    return { kind: "import", from: { workspace, version, path: "d" }, prefix };
  }

  #cancel() {
    const row = this.dice.pick(this.world.query("select id from operations where open = 1 order by id"));
    if (!row) return;
    this.#ask("cancels", (service) =>
      service.operations.cancel(person("agent"), row.id).finally(() => {
        // In place of the timer by which other processes hear of it.
        for (const { service } of this.world.instances) service.context.ledger.changes.notify([], [row.id]);
      }),
    );
  }

  #release() {
    const { dice } = this;
    const row = dice.pick(this.world.query("select * from sandboxes where open = 1 order by id"));
    if (!row) return;
    const to = dice.chance(0.5) ? undefined : row.environment === "local" ? "other" : "local";
    const who = person("operator");
    if (row.waiting && dice.chance(0.7))
      this.#ask("discards", ({ sandboxes }) => sandboxes.discard(who, row.id, NO_WAIT));
    else if (dice.chance(0.6)) this.#ask("replaces", ({ sandboxes }) => sandboxes.replace(who, row.id, NO_WAIT));
    else this.#ask("drains", ({ sandboxes }) => sandboxes.drain(who, row.environment, { to, dryRun: false }, NO_WAIT));
  }

  #job() {
    const job = this.dice.pick([
      ({ context }) => context.journal.flushAll(),
      ({ context }) => retireIdleSandboxes(context),
      ({ context }) => reclaimOrphans(context, new AbortController().signal),
    ]);
    this.#ask("does upkeep", job);
  }

  #holds() {
    return this.world.query("select * from holds where open = 1 order by id");
  }

  /** One or two people act on a hold or an approval, neither knowing of the other. */
  #decide() {
    const { world, dice } = this;
    const hold = dice.pick(this.#holds());
    const asking = dice.pick(
      world.query("select id, operationDigest from operations where state = 'awaiting_approval' order by id"),
    );
    for (let people = dice.pick([1, 2]); people > 0; people--) {
      if (hold && dice.chance(0.6)) {
        const mend = hold.kind === "conflict" ? "merge" : "recover";
        this.#resolve(hold, dice.pick([mend, mend, mend, "re-execute", "abandon"]));
      }
      if (!asking) continue;
      const [who, digest] = [person("approver"), labelled(asking.operationDigest)];
      if (dice.chance(0.85)) this.#ask("approves", ({ operations }) => operations.approve(who, asking.id, { digest }));
      else this.#ask("rejects", ({ operations }) => operations.reject(who, asking.id, {}));
    }
  }

  #resolve({ digest, operationId: id, body, kind }: Record<string, string>, action: string) {
    const { world, dice } = this;
    const who = person(`operator${++this.#made}`);
    const hold = labelled(digest);
    const { conflicts, cause, workspace } = JSON.parse(body);
    const paths = [...PATHS, ...conflicts.map(({ path }) => path)];
    const choices: Record<string, Choice> = Object.fromEntries(
      paths.map((path) => [path, dice.pick(["operation", "head"] as const)]),
    );
    if (choices[NOTES] && dice.chance(0.7)) {
      choices[NOTES] = dice.pick<Choice>(["lines", "lines", { content: FIRST_NOTES.replace("-a", `-${who.name}`) }]);
    }
    // The checker knows a choice by who made it, so the submitter tries only once.
    if (this.merge && action === "merge" && !this.#submitterTried && dice.chance(0.4)) {
      this.#submitterTried = true;
      Object.assign(who, { name: "agent", role: "agent" });
    }
    for (const member of FAMILY) choices[member] = choices[FAMILY[0]];
    const head = dice.chance(0.5) ? world.checker.history(workspace).length - 1 : undefined;
    const seen = head ?? Number(/^version (\d+)/.exec(cause.message)?.[1]);
    world.checker.choices.set(who.name, { sides: choices, seen });
    const repeated = world.query("select id from operations where state = 'superseded'").length;
    this.#ask(`asks to ${action} ${kind}`, ({ holds }) => {
      if (action === "recover") return holds.recover(who, id, { hold }, NO_WAIT);
      if (action === "merge") return holds.merge(who, id, { hold, choices, head });
      if (action === "abandon" || repeated >= MAX_RE_EXECUTIONS) return holds.abandon(who, id, { hold });
      return holds.reExecute(who, id, { hold, acknowledgeRepeatedEffects: true });
    });
  }
}
