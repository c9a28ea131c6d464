import type { Dice, Weighted } from "./dice.js";
import type { Box } from "./provider.js";
import type { Effect } from "./scheduler.js";
import { LEASE_MS, type Policy, type World } from "./world.js";

/** Chooses which effect happens next, and what goes wrong around it. */
export class Mishaps {
  #steps = 0;
  /** Effects that have stalled, and processes that are paused, each until some step. */
  readonly #frozen = new Map<object, number>();
  readonly #repairs: { at: number; repair(): void }[] = [];
  #storeIsDown = false;
  #storeIsLying = false;
  readonly #events: Weighted<() => unknown>;
  readonly #fates: Weighted<ReturnType<Policy> | "pause" | "stall">;
  readonly #eventRate: number;
  readonly #faultRate: number;
  /** Writes of one kind fail far more often, so that rare ones have their turn. */
  readonly #weakSpot: RegExp;

  constructor(
    private readonly world: World,
    private readonly dice: Dice,
  ) {
    const { provider } = world;
    const toBox = (what: string, act: (box: Box) => unknown) => () => {
      const box = dice.pick(provider.existing());
      if (!box) return undefined;
      world.trace.push(`sandbox ${[...provider.boxes.values()].indexOf(box) + 1} ${what}`);
      return act(box);
    };
    const outage = (as: Box["outage"]) => (box: Box) => this.#forAWhile((on) => (box.outage = on ? as : undefined));
    this.#events = dice.some([
      [2, toBox("stops", (box) => box.stop())],
      [1, toBox("is lost", (box) => box.lose())],
      [4, toBox("is rolled back, if it has a backup", (box) => this.#rollBack(box))],
      [2, toBox("is unreachable", outage("unreachable"))],
      [1, toBox("is reported missing", outage("missing"))],
      [5, toBox("drifts", (box) => this.#drift(box))],
      [6, () => provider.sent.length > 0 && world.replay(dice.pick(provider.sent))],
      [1, () => this.#forAWhile((on) => (this.#storeIsDown = on))],
      [1, () => this.#forAWhile((on) => (this.#storeIsLying = on))],
      [1, () => this.#forAWhile((on) => (provider.atQuota = on))],
      [1, () => this.#passLease()],
    ]);
    this.#fates = dice.some([
      [1, "crash before"],
      [1, "crash after"],
      [2, "refused"],
      [3, "unanswered"],
      [2, "slow"],
      [3, "pause"],
      [3, "stall"],
    ]);
    this.#eventRate = dice.pick([0.01, 0.03, 0.06]);
    this.#faultRate = dice.pick([0.01, 0.03, 0.08]);
    this.#weakSpot = dice.pick([
      /launch|cancel/,
      /prepare|restore/,
      /start|ended/,
      /commit|finish/,
      /pack/,
      /^sandbox/,
      /^hold|^gc/,
      /delete|destroy/,
    ]);
  }

  runnable(): Effect[] {
    const isFree = (subject: object) => (this.#frozen.get(subject) ?? 0) <= this.#steps;
    return this.world.scheduler.pending.filter((effect) => isFree(effect) && isFree(effect.owner));
  }

  /** What the outside world does between two effects. */
  async happen() {
    const { world, dice } = this;
    this.#steps++;
    for (const { at, repair } of this.#repairs) if (at === this.#steps) repair();
    for (const box of world.provider.existing()) if (box.acting && dice.chance(0.06)) await box.finish();
    if (dice.chance(this.#eventRate)) await dice.weighted(this.#events)?.();
  }

  /** False if no effect could happen. */
  async step(): Promise<boolean> {
    const { world, dice } = this;
    const effect = dice.pick(this.runnable());
    if (!effect) return false;
    const { part, name, owner, writes } = effect;
    const rate = this.#weakSpot.test(name) ? 0.25 : writes ? this.#faultRate : this.#faultRate / 2;
    let fate = (part !== "reply" && dice.chance(rate) && dice.weighted(this.#fates)) || "done";
    if (fate === "pause" || fate === "stall") {
      world.trace.push(`${owner.name}: ${part} ${name} (${fate})`);
      this.#frozen.set(fate === "pause" ? owner : effect, this.#steps + 10 + dice.below(120));
      if (dice.chance(0.7)) this.#passLease();
      return true;
    }
    if (part === "store" && this.#storeIsDown) fate = "refused";
    else if (part === "store" && name.startsWith("create") && this.#storeIsLying && dice.chance(0.6)) {
      fate = dice.pick(["damaged", "dropped"] as const);
    }
    if (/prepare|launch|objects/.test(name) && dice.chance(0.3)) {
      for (const box of world.provider.existing()) if (!box.hasBackup && !box.acting) box.backUp();
    }
    await world.step(effect, fate);
    if (fate === "slow") this.#frozen.set(world.scheduler.pending.at(-1), this.#steps + dice.below(60));
    return true;
  }

  /** Nothing can happen now, so the clock moves on, often as far as the next thing that is due. */
  letTimePass() {
    const { world, dice } = this;
    const due = world.nextDue() ?? world.now;
    if (dice.chance(0.1)) this.#passLease();
    else if (due - world.now < LEASE_MS / 2 || dice.chance(0.3)) world.now = Math.max(world.now, due);
  }

  end() {
    for (const { repair } of this.#repairs) repair();
    this.world.trace.push("the faults end");
  }

  #passLease() {
    this.world.trace.push("every lease runs out");
    this.world.now += LEASE_MS;
  }

  #forAWhile(set: (on: boolean) => unknown) {
    set(true);
    this.#repairs.push({ at: this.#steps + 5 + this.dice.below(80), repair: () => set(false) });
  }

  /** Often the old disk then hears its calls again, with no record of having obeyed them. */
  async #rollBack(box: Box) {
    const { world, dice } = this;
    if (!box.hasBackup) return;
    box.rollBack();
    if (dice.chance(0.4)) return;
    box.presence = "running";
    for (const call of world.provider.sent.filter((sent) => sent.box === box)) await world.replay(call);
  }

  /** Only where Handoff can know of it: no scan can see a file that is written after the last one. */
  #drift(box: Box) {
    const idle = this.world.query(`select id, coalesce(storedTree, restoringTo) is not null as answered from sandboxes
      where phase = 'live' and operationId is null and ready = 1`);
    const row = idle.find(({ id }) => id === box.name);
    if (!row) return;
    const text = `drifted at ${this.#steps}`;
    box.write(`drift-${this.#steps}`, text);
    if (!row.answered) this.world.checker.beforeFirstAnswer.add(text);
  }
}
