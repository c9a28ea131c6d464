import { setImmediate } from "node:timers/promises";
import { HandoffError } from "../../common/errors.js";
import "./inline-io.js";

export class InjectedFault extends HandoffError {}

/** `refused` never happens; `unanswered` happens and then throws. The last two are for a store's writes. */
export type Fate = "done" | "refused" | "unanswered" | "slow" | "damaged" | "dropped";

export interface Process {
  name: string;
  dead: boolean;
}

export interface Effect {
  owner: Process;
  part: "ledger" | "store" | "adapter" | "reply";
  name: string;
  /** False for a store's reads. */
  writes: boolean;
  perform(fate: Fate): Promise<void>;
}

/** Holds every ledger write, store request and adapter call until the test picks it, so one happens at a time. */
export class Scheduler {
  readonly pending: Effect[] = [];

  gate<T>(asked: Omit<Effect, "perform">, work: (fate: Fate) => Promise<T>): Promise<T> {
    const { owner, part, name } = asked;
    const fault = () => new InjectedFault(`${part}_unavailable`, `${part} ${name} was made to fail`);
    if (owner.dead) return Promise.reject(fault());
    return new Promise((resolve, reject) => {
      const perform = async (fate: Fate) => {
        if (fate === "refused") return reject(fault());
        const result = work(fate);
        await result.catch(() => {});
        const answer = async (last: Fate) => (last === "done" ? resolve(result) : reject(fault()));
        if (fate === "slow") this.pending.push({ owner, part: "reply", name, writes: false, perform: answer });
        else await answer(fate === "unanswered" ? fate : "done");
      };
      this.pending.push({ ...asked, perform });
    });
  }

  async perform(effect: Effect, fate: Fate) {
    this.pending.splice(this.pending.indexOf(effect), 1);
    await effect.perform(fate);
  }

  /** Nothing that it has asked for, or ever asks for again, will happen. */
  async kill(owner: Process) {
    owner.dead = true;
    for (const effect of this.pending.filter((one) => one.owner === owner)) await this.perform(effect, "refused");
  }

  /** Returns once everything has run on to its next effect. */
  async quiet() {
    do await setImmediate();
    while (process.getActiveResourcesInfo().includes("Immediate"));
  }
}
