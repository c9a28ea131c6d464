import { setTimeout as sleep } from "node:timers/promises";
import { isAlive, type Member } from "../../infra/cluster.js";
import type { Server } from "../../infra/server.js";
import { redisCommand } from "../../infra/servers.js";
import type { Stage } from "./stage.js";

const MAX_OUTAGE_MS = 1500;

export interface Lengths {
  leaseSeconds: number;
  longestCutSeconds: number;
}

/** Causes faults, and plays the supervisor that starts a killed process again. */
export class Faults {
  readonly #stage: Stage;
  readonly #lengths: Lengths;
  readonly #random: () => number;
  readonly #killed = new Set<Member>();
  readonly #paused = new Map<Member, Promise<void>>();
  readonly #caused = new Set<string>();
  #round: string[] = [];

  readonly #kinds: Record<string, () => Promise<unknown>> = {
    "kill a worker": async () => {
      const { workers, startWorker } = this.#stage;
      const index = Math.floor(this.#random() * workers.length);
      await this.#kill(workers[index] as Member);
      workers[index] = await startWorker();
      await workers[index].listening;
    },
    // It stays paused past its lease, while the next faults happen.
    "pause a worker": async () => {
      const { workers } = this.#stage;
      const worker = workers[Math.floor(this.#random() * workers.length)] as Member;
      await this.#paused.get(worker);
      worker.child.kill("SIGSTOP");
      const resume = () => void worker.child.kill("SIGCONT");
      this.#paused.set(worker, sleep(this.#lengths.leaseSeconds * 1000 * (1.2 + this.#random())).then(resume));
    },
    "kill the API": async () => {
      const stage = this.#stage;
      await this.#kill(stage.api);
      stage.api = await stage.startApi();
      await stage.api.listening;
    },
    "flush Redis": () => redisCommand(this.#stage.servers.env.HANDOFF_REDIS_URL as string, "flushall"),
    "restart Redis": () => this.#crash(this.#stage.servers.valkey),
    "restart PostgreSQL": () => this.#crash(this.#stage.servers.postgres),
    "restart MinIO": () => this.#crash(this.#stage.servers.minio),
  };

  constructor(stage: Stage, lengths: Lengths, random: () => number) {
    this.#stage = stage;
    this.#lengths = lengths;
    this.#random = random;
    for (const [name, link] of stage.links) {
      this.#kinds[`cut ${name}`] = async () => {
        link.cut();
        await sleep(random() * lengths.longestCutSeconds * 1000);
        link.repair();
      };
    }
  }

  /** From 0 to 1: how much of one fault of every kind has happened. */
  get coverage(): number {
    return this.#caused.size / Object.keys(this.#kinds).length;
  }

  /** Every kind happens once, in a random order, before any happens again. Returns its name once it is repaired. */
  async next(): Promise<string> {
    if (this.#round.length === 0) this.#round = Object.keys(this.#kinds);
    const [kind = ""] = this.#round.splice(Math.floor(this.#random() * this.#round.length), 1);
    await this.#kinds[kind]?.();
    this.#caused.add(kind);
    return kind;
  }

  async end(): Promise<void> {
    await Promise.all(this.#paused.values());
  }

  /** Processes that ended although nobody killed them. */
  crashed(): Member[] {
    return this.#stage.cluster.members.filter((member) => !isAlive(member.child) && !this.#killed.has(member));
  }

  async #kill(member: Member): Promise<void> {
    if (isAlive(member.child)) this.#killed.add(member);
    member.child.kill("SIGKILL");
    await member.exited;
  }

  async #crash(server: Server): Promise<void> {
    await server.stop();
    await sleep(this.#random() * MAX_OUTAGE_MS);
    await server.start();
  }
}
