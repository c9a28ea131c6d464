import { setTimeout as sleep } from "node:timers/promises";
import { type Cluster, isAlive, type Member } from "../../infra/cluster.js";
import type { Server } from "../../infra/server.js";
import { redisCommand, type Servers } from "../../infra/servers.js";

const MAX_OUTAGE_MS = 1500;

export interface Victims {
  cluster: Cluster;
  servers: Servers;
  /** Updated as they are replaced. */
  api: Member;
  workers: Member[];
  leaseMs: number;
}

/** Causes faults, and plays the supervisor that starts a killed process again. */
export class Faults {
  readonly counts: Record<string, number> = {};
  readonly #victims: Victims;
  readonly #random: () => number;
  readonly #killed = new Set<Member>();
  readonly #paused = new Map<Member, Promise<void>>();
  #round: string[] = [];

  readonly #kinds: Record<string, () => Promise<unknown>> = {
    "kill a worker": async () => {
      const { workers, cluster } = this.#victims;
      const index = Math.floor(this.#random() * workers.length);
      await this.#kill(workers[index] as Member);
      workers[index] = await cluster.worker();
      await workers[index].listening;
    },
    // It stays paused past its lease, while the next faults happen.
    "pause a worker": async () => {
      const { workers, leaseMs } = this.#victims;
      const worker = workers[Math.floor(this.#random() * workers.length)] as Member;
      await this.#paused.get(worker);
      worker.child.kill("SIGSTOP");
      const resume = () => void worker.child.kill("SIGCONT");
      this.#paused.set(worker, sleep(leaseMs * (1.2 + this.#random())).then(resume));
    },
    "kill the API": async () => {
      const victims = this.#victims;
      await this.#kill(victims.api);
      victims.api = await victims.cluster.api(Number(new URL(victims.api.url).port));
      await victims.api.listening;
    },
    "flush Redis": () => redisCommand(this.#victims.servers.env.HANDOFF_REDIS_URL as string, "flushall"),
    "restart Redis": () => this.#crash(this.#victims.servers.valkey),
    "restart PostgreSQL": () => this.#crash(this.#victims.servers.postgres),
    "restart MinIO": () => this.#crash(this.#victims.servers.minio),
  };

  constructor(victims: Victims, random: () => number) {
    this.#victims = victims;
    this.#random = random;
  }

  /** From 0 to 1: how much of one fault of every kind has happened. */
  get coverage(): number {
    return Object.keys(this.counts).length / Object.keys(this.#kinds).length;
  }

  /** Every kind happens once, in a random order, before any happens again. */
  async next(): Promise<void> {
    if (this.#round.length === 0) this.#round = Object.keys(this.#kinds);
    const [kind = ""] = this.#round.splice(Math.floor(this.#random() * this.#round.length), 1);
    await this.#kinds[kind]?.();
    this.counts[kind] = (this.counts[kind] ?? 0) + 1;
  }

  async end(): Promise<void> {
    await Promise.all(this.#paused.values());
  }

  /** Processes that ended although nobody killed them. */
  crashed(): Member[] {
    return this.#victims.cluster.members.filter((member) => !isAlive(member.child) && !this.#killed.has(member));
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
