import { setMaxListeners } from "node:events";
import { codeOf, HandoffError } from "../../common/errors.js";
import type { Store } from "../../exporters/stores/store.js";
import type { SandboxAdapter } from "../../sandbox-adapters/adapter.js";
import type { Seams } from "../../service/app/assembly.js";
import { openService } from "../../service/app/open.js";
import type { Service } from "../../service/app/service.js";
import { findDue } from "../../service/worker/upkeep.js";
import { handleWakeup } from "../../service/worker/worker.js";
import type { Effect, Fate } from "./scheduler.js";
import type { World } from "./world.js";

/** One process of the service, with no timers of its own. Each of its effects waits for the world's scheduler. */
export class Instance {
  dead = false;
  service: Service;
  /** What it is working on. */
  readonly tasks = new Set<string>();
  readonly #stopped = new AbortController();

  constructor(
    private readonly world: World,
    readonly name: string,
  ) {
    setMaxListeners(0, this.#stopped.signal);
  }

  async open() {
    const { world } = this;
    const heard = (fields) => this.#heard(fields?.error);
    const seams: Seams = {
      now: () => world.now,
      log: { debug() {}, info() {}, warn: heard, error: heard },
      // Every wake-up is lost. The world looks for due work when it chooses to.
      queue: (queue) => Object.assign(queue, { announce: async () => {} }),
      aroundWrite: (name, write) =>
        this.#gate("ledger", name, true, write).catch((error) => {
          world.checker.reached(`${name}: ${codeOf(error)}`);
          throw error;
        }),
      store: (store) => this.#store(store),
      adapter: async () => this.#adapter(),
    };
    this.service = await openService({ env: world.env }, seams);
    return this;
  }

  /** Starts `work` unless it is under way. The service may refuse it, but may not break. */
  begin(task: string, work: (service: Service) => Promise<unknown>) {
    if (this.tasks.has(task)) return;
    this.tasks.add(task);
    work(this.service)
      .catch((error) => this.#heard(error))
      .finally(() => this.tasks.delete(task));
  }

  async takeDueWork() {
    const slot = { stop: this.#stopped.signal, leave() {} };
    for (const wakeup of await findDue(this.service.context)) {
      this.begin(`${wakeup.id} due at ${wakeup.dueAt}`, ({ context }) => handleWakeup(context, wakeup, slot));
    }
  }

  async crash() {
    await this.world.scheduler.kill(this);
    this.#stopped.abort();
    await this.world.scheduler.quiet();
    await this.service.close();
  }

  #heard(error) {
    if (!error || this.dead) return;
    if (error instanceof HandoffError) this.world.checker.reached(`error: ${error.code}`);
    else this.world.checker.fail(`${this.name} met an error that has no code: ${error.stack}`);
  }

  #gate<T>(part: Effect["part"], name: string, writes: boolean, work: (fate: Fate) => T | Promise<T>): Promise<T> {
    if (!this.service) return Promise.resolve(work("done"));
    return this.world.scheduler.gate({ owner: this, part, name, writes }, async (fate) => work(fate));
  }

  #store(store: Store): Store {
    const ask = <T>(verb: string, key: string, work: (fate: Fate) => Promise<T>) =>
      this.#gate("store", `${verb} ${key.split("/")[0]}`, verb === "create" || verb === "delete", work);
    return {
      location: store.location,
      create: (key, bytes) =>
        ask("create", key, async (fate) => {
          if (fate === "dropped") return;
          const sent = Buffer.from(bytes);
          if (fate === "damaged") sent[sent.length >> 1] ^= 1;
          await store.create(key, sent);
        }),
      read: (key, range) => ask("read", key, () => store.read(key, range)),
      size: (key) => ask("size", key, () => store.size(key)),
      delete: (key) => ask("delete", key, () => store.delete(key)),
      async *list(prefix, after) {
        yield* await ask("list", prefix, async () => {
          const keys = [];
          for await (const key of store.list(prefix, after)) keys.push(key);
          return keys;
        });
      },
      close: () => store.close(),
    };
  }

  #adapter(): SandboxAdapter {
    const { provider } = this.world;
    const ask = <T>(name: string, work: () => T | Promise<T>) => this.#gate("adapter", name, true, work);
    const unused = () => Promise.reject(new Error("the service has no reason to ask for this here"));
    return {
      isolation: "none",
      missingSpacingMs: 0,
      create: (name) => ask("create", () => provider.create(name)),
      inspect: (handle) => ask("inspect", () => provider.inspect(handle)).catch(() => "unreachable" as const),
      start: (handle) => ask("start", () => provider.start(handle)),
      destroy: (handle) => ask("destroy", () => provider.destroy(handle)),
      async *list() {
        yield* await ask("list", () => provider.list());
      },
      call: (handle, request) => {
        // A request that has left may still arrive, whatever becomes of its sender.
        if (!this.dead) provider.sent.push({ box: provider.boxes.get(handle.name), request });
        return ask((request.header as { call: string }).call, () => provider.call(handle, request));
      },
      attach: unused,
      detach: unused,
      stop: unused,
      check: unused,
      close: async () => {},
    };
  }
}
