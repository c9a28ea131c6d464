import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { Machine, type Template } from "./machine.js";

const HOUR_MS = 3600_000;
const DEFAULT_TIMEOUT_SECONDS = 15;

export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** The body of a create request. */
export interface Creation {
  templateID: string;
  timeout?: number;
  metadata?: Record<string, string>;
  allow_internet_access?: boolean;
  network?: { allowPublicTraffic?: boolean; allowOut?: string[] };
  autoPause?: boolean;
  autoPauseMemory?: boolean;
}

export interface FakeSandbox {
  id: string;
  team: string;
  creation: Creation;
  machine: Machine;
  state: "running" | "paused";
  startedAt: number;
  endAt: number;
  /** What the last pause kept. E2B goes on keeping it while the sandbox runs. */
  snapshot?: "disk" | "memory";
}

/** E2B's control plane. Timeouts pass only when a test calls `expire`. */
export class Provider {
  readonly sandboxes = new Map<string, FakeSandbox>();
  /** `mayReboot` is E2B's switch for resuming a snapshot without its memory. */
  readonly plan = { maxHours: 1, maxRunning: 20, mayReboot: false };

  constructor(
    readonly folder: string,
    readonly templates: Record<string, Template>,
  ) {}

  async create(team: string, creation: Creation, template = this.templates[creation.templateID]) {
    if (!template) throw new Refusal(404, `template '${creation.templateID}' not found`);
    const life = this.#lifeOf(team, creation.timeout);
    const [id, token] = [`i${randomBytes(10).toString("hex")}`, randomBytes(16).toString("hex")];
    const machine = new Machine(join(this.folder, id), template, creation.allow_internet_access === false, token);
    await machine.boot();
    const sandbox: FakeSandbox = { id, team, creation, machine, state: "running", ...life };
    this.sandboxes.set(id, sandbox);
    return sandbox;
  }

  /** Another team's sandbox looks like a deleted one. */
  get(id: string, team?: string): FakeSandbox {
    if (!/^[a-z0-9]+$/.test(id)) throw new Refusal(400, "Invalid sandbox ID");
    const sandbox = this.sandboxes.get(id);
    if (sandbox && (!team || sandbox.team === team)) return sandbox;
    throw new Refusal(404, `Sandbox "${id}" doesn't exist or you don't have access to it`);
  }

  async connect(sandbox: FakeSandbox, { timeout, memory }: { timeout?: number; memory?: boolean }): Promise<void> {
    if (sandbox.state === "running") {
      sandbox.endAt = Math.max(sandbox.endAt, this.#capped(sandbox, timeout));
      return;
    }
    if (memory === false && sandbox.snapshot === "memory") {
      const disabled = "Resuming without memory (memory: false) is not enabled for this team";
      if (!this.plan.mayReboot) throw new Refusal(400, disabled);
      await sandbox.machine.dropMemory();
    }
    const life = this.#lifeOf(sandbox.team, timeout);
    await sandbox.machine.boot();
    Object.assign(sandbox, life, { state: "running" });
  }

  setTimeout(sandbox: FakeSandbox, timeout: number): void {
    if (sandbox.state !== "running") throw new Refusal(404, `Sandbox "${sandbox.id}" doesn't exist`);
    sandbox.endAt = this.#capped(sandbox, timeout);
  }

  async pause(sandbox: FakeSandbox, memory = true): Promise<void> {
    if (sandbox.state === "paused") throw new Refusal(409, `sandbox '${sandbox.id}' is already paused`);
    if (!memory) await sandbox.machine.dropMemory();
    await sandbox.machine.snapshot();
    Object.assign(sandbox, { state: "paused", snapshot: memory ? "memory" : "disk", endAt: Date.now() });
  }

  async kill(sandbox: FakeSandbox): Promise<void> {
    this.sandboxes.delete(sandbox.id);
    await sandbox.machine.erase();
  }

  /** Its timeout passes. */
  expire(sandbox: FakeSandbox): Promise<void> {
    const { autoPause, autoPauseMemory } = sandbox.creation;
    return autoPause ? this.pause(sandbox, autoPauseMemory) : this.kill(sandbox);
  }

  /** Its host fails. What is left is the last pause's snapshot, if there was one. */
  async crash(sandbox: FakeSandbox): Promise<void> {
    if (!sandbox.snapshot) return this.kill(sandbox);
    await sandbox.machine.rollBack();
    sandbox.state = "paused";
  }

  #capped({ startedAt }: FakeSandbox, seconds = DEFAULT_TIMEOUT_SECONDS): number {
    return Math.min(Date.now() + seconds * 1000, startedAt + this.plan.maxHours * HOUR_MS);
  }

  #lifeOf(team: string, seconds = DEFAULT_TIMEOUT_SECONDS) {
    const { maxHours, maxRunning } = this.plan;
    if (seconds * 1000 > maxHours * HOUR_MS) throw new Refusal(400, `Timeout cannot be greater than ${maxHours} hours`);
    const running = [...this.sandboxes.values()].filter((other) => other.team === team && other.state === "running");
    if (running.length >= maxRunning) {
      throw new Refusal(429, `you have reached the maximum number of concurrent E2B sandboxes (${maxRunning})`);
    }
    return { startedAt: Date.now(), endAt: Date.now() + seconds * 1000 };
  }
}
