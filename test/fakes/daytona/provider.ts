import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { type Image, Machine, removeFolder, run } from "./machine.js";

const DEFAULT_AUTO_STOP_MINUTES = 15;

/** An answer other than 200. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly headers: Record<string, string> = {},
  ) {
    super(message);
  }
}

/** The body of `POST /sandbox`. */
export interface Creation {
  name?: string;
  snapshot?: string;
  labels?: Record<string, string>;
  autoStopInterval?: number;
  autoDeleteInterval?: number;
  ttlMinutes?: number;
  networkBlockAll?: boolean;
  [field: string]: unknown;
}

export interface FakeSandbox {
  id: string;
  name: string;
  organizationId: string;
  state: string;
  desiredState: string;
  errorReason?: string;
  creation: Creation;
  machine: Machine;
  minutes: { alive: number; idle: number; stopped: number };
  /** Resolves when the current change of state has ended. */
  settled: Promise<void>;
}

/** The control plane's state, and the things that Daytona does to sandboxes unasked. */
export class Provider {
  readonly sandboxes = new Map<string, FakeSandbox>();
  /** How many sandboxes may exist, stopped ones included, and how many may run. */
  quota = { total: Infinity, running: Infinity };
  /** The organisation's limit, in minutes. It becomes the time-to-live of every new sandbox. */
  maxSandboxLifespan?: number;
  /** The states of the snapshots that are not active. */
  readonly snapshotStates = new Map<string, string>();
  /** Whether a key's description names its organisation. The published server's does not. */
  keysNameOrganization = false;
  /** The organisations that have set up webhooks. */
  readonly withWebhooks = new Set<string>();
  /** Changes of state do not end before this does. */
  transitions: Promise<void> = Promise.resolve();

  constructor(
    readonly folder: string,
    readonly images: Record<string, Image>,
  ) {}

  find(idOrName: string): FakeSandbox | undefined {
    return this.sandboxes.get(idOrName) ?? [...this.sandboxes.values()].find(({ name }) => name === idOrName);
  }

  get(idOrName: string): FakeSandbox {
    const sandbox = this.find(idOrName);
    if (!sandbox) throw new Refusal(404, `no sandbox ${idOrName}`);
    return sandbox;
  }

  create(organizationId: string, creation: Creation, image = this.images[creation.snapshot ?? "default"]): FakeSandbox {
    if (!image) throw new Refusal(400, `Snapshot ${creation.snapshot} not found`);
    const snapshotState = this.snapshotStates.get(creation.snapshot ?? "default");
    if (snapshotState) throw new Refusal(400, `Snapshot ${creation.snapshot} is ${snapshotState}`);
    if (this.sandboxes.size >= this.quota.total) throw new Refusal(400, "Total disk limit exceeded.");
    this.#assertRoomToRun();
    const id = randomUUID();
    const name = creation.name ?? id;
    if (creation.ttlMinutes === 0 && this.maxSandboxLifespan) throw new Refusal(400, "the TTL cannot be disabled");
    const ttlMinutes = creation.ttlMinutes ?? this.maxSandboxLifespan;
    if (ttlMinutes) {
      Object.assign(creation, { ttlMinutes, autoDestroyAt: new Date(Date.now() + ttlMinutes * 60_000).toISOString() });
    }
    if (this.find(name)) throw new Refusal(409, `the name ${name} is in use`);
    const machine = new Machine(join(this.folder, id), image, creation.networkBlockAll ?? false);
    const minutes = { alive: 0, idle: 0, stopped: 0 };
    const states = { state: "", desiredState: "", settled: Promise.resolve() };
    const sandbox = { id, name, organizationId, creation, machine, minutes, ...states };
    this.sandboxes.set(id, sandbox);
    this.#change(sandbox, "creating", "started", () => machine.boot());
    return sandbox;
  }

  start(id: string): Promise<void> {
    const sandbox = this.#inState(id, "stopped", "archiving", "archived", "started");
    if (sandbox.state === "started") return sandbox.settled;
    this.#assertRoomToRun();
    const during = sandbox.state === "archived" ? "restoring" : "starting";
    return this.#change(sandbox, during, "started", () => sandbox.machine.boot());
  }

  stop(id: string): Promise<void> {
    const sandbox = this.#inState(id, "started");
    if (sandbox.creation.autoDeleteInterval === 0) return this.destroy(id);
    return this.#change(sandbox, "stopping", "stopped", () => sandbox.machine.halt());
  }

  /** It ends when `upload` does, unless a start or a delete comes first. */
  archive(id: string, upload = Promise.resolve()): Promise<void> {
    const sandbox = Object.assign(this.#inState(id, "stopped"), { state: "archiving", desiredState: "archived" });
    return upload.then(() => {
      if (sandbox.desiredState === "archived") sandbox.state = "archived";
    });
  }

  /** Puts a sandbox into the state `error`, as a fault of its host does. */
  async break(id: string, errorReason: string): Promise<void> {
    await Object.assign(this.get(id), { state: "error", errorReason }).machine.halt();
  }

  destroy(id: string): Promise<void> {
    const sandbox = this.#inState(id, "started", "stopped", "archiving", "archived", "error");
    sandbox.name = `DESTROYED_${sandbox.name}_${Date.now()}`;
    // Only a started or stopped sandbox reads `destroying` at once. The others keep their state for a while.
    const during = ["started", "stopped"].includes(sandbox.state) ? "destroying" : sandbox.state;
    return this.#change(sandbox, during, "destroyed", async () => {
      await sandbox.machine.erase();
      this.sandboxes.delete(sandbox.id);
    });
  }

  /** Copies the disk. Calling the result stops the sandbox and puts that copy back. */
  async backUp(id: string): Promise<() => Promise<void>> {
    const { disk } = this.get(id).machine;
    const backup = join(this.folder, randomUUID());
    await run("cp", ["-a", disk, backup]);
    return async () => {
      if (this.get(id).state === "started") await this.stop(id);
      await removeFolder(disk);
      await run("mv", [backup, disk]);
    };
  }

  /** Lets time pass with no request, and fires the lifecycle timers that fall due. */
  async idle(minutes: number): Promise<void> {
    for (const sandbox of [...this.sandboxes.values()]) {
      const { autoStopInterval = DEFAULT_AUTO_STOP_MINUTES, autoDeleteInterval = -1, ttlMinutes } = sandbox.creation;
      const clock = sandbox.minutes;
      clock.alive += minutes;
      clock.idle += minutes;
      if (sandbox.state !== "started") clock.stopped += minutes;
      else if (autoStopInterval > 0 && clock.idle >= autoStopInterval) {
        const overdue = clock.idle - autoStopInterval;
        await this.stop(sandbox.id);
        clock.stopped = overdue;
      }
      const unused = sandbox.state !== "started" && autoDeleteInterval >= 0 && clock.stopped >= autoDeleteInterval;
      const expired = ttlMinutes && clock.alive >= ttlMinutes;
      if ((unused || expired) && this.find(sandbox.id)) await this.destroy(sandbox.id);
    }
  }

  async close(): Promise<void> {
    for (const { machine, settled } of this.sandboxes.values()) await settled.then(() => machine.halt());
    await removeFolder(this.folder);
  }

  #inState(id: string, ...states: string[]): FakeSandbox {
    const sandbox = this.get(id);
    const changing = sandbox.state !== sandbox.desiredState && sandbox.state !== "error";
    if (changing && sandbox.desiredState !== "archived") throw new Refusal(409, "a change of state is in progress");
    if (!states.includes(sandbox.state)) throw new Refusal(400, `the sandbox is ${sandbox.state}`);
    return sandbox;
  }

  #assertRoomToRun(): void {
    const running = [...this.sandboxes.values()].filter(({ state }) => /^(creating|start|restoring)/.test(state));
    if (running.length >= this.quota.running) throw new Refusal(400, "Total CPU limit exceeded.");
  }

  #change(sandbox: FakeSandbox, during: string, after: string, work: () => Promise<void>): Promise<void> {
    Object.assign(sandbox, { state: during, desiredState: after });
    sandbox.settled = this.transitions
      .then(work)
      .then(
        () => after,
        () => "error",
      )
      .then((state) => {
        Object.assign(sandbox, { state, minutes: { ...sandbox.minutes, idle: 0, stopped: 0 } });
      });
    return sandbox.settled;
  }
}
