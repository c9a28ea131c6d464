import assert from "node:assert/strict";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout } from "node:timers/promises";
import Sqlite from "better-sqlite3";
import { MIB } from "../../exporters/format/limits.js";
import { openService } from "../../service/app/open.js";
import type { Service } from "../../service/app/service.js";
import { MARKER_KEY } from "../../service/ledger/installation.js";
import { reclaimOrphans, retireIdleSandboxes } from "../../service/lifecycle/cleanup.js";
import { maintenanceOf } from "../../service/maintenance/maintenance.js";
import { Checker } from "./checker.js";
import { Instance } from "./instance.js";
import { Provider } from "./provider.js";
import { type Effect, type Fate, InjectedFault, Scheduler } from "./scheduler.js";
import { TRIPWIRES } from "./tripwires.js";

/** So long that no renewal's real timer fires: a lease ends when the world's clock passes it. */
export const LEASE_MS = 3_000_000;
const IDLE_MS = 4 * LEASE_MS;
const MAX_STEPS_TO_REST = 20_000;
/** How long the service may have work in hand and ask for nothing, in looks of a millisecond. */
const MAX_SILENT_LOOKS = 5000;

/** The first world's ledger and store as they were when new. Copying them is cheaper than making them. */
let blank: { ledger: Buffer; marker: Buffer } | undefined;

function scratchFolder(): string {
  const memory = fs.existsSync("/dev/shm") && fs.statfsSync("/dev/shm");
  return memory && memory.bavail * memory.bsize > 256 * MIB ? "/dev/shm" : tmpdir();
}

/** Decides what becomes of an effect. A crash comes just before or just after it. */
export type Policy = (effect: Effect) => Fate | "crash before" | "crash after";

/** A real ledger, store and set of sandboxes, a clock, and any number of service processes that a test steps. */
export class World {
  now = Date.UTC(2030, 0);
  readonly scheduler = new Scheduler();
  readonly folder = fs.mkdtempSync(join(scratchFolder(), "handoff-world-"));
  readonly env = {
    HANDOFF_HOME: this.folder,
    HANDOFF_CONFIG: join(this.folder, "config.json"),
    HANDOFF_LEASE_SECONDS: `${LEASE_MS / 1000}`,
  };
  /** A file outside every sandbox, in which processes count their starts. */
  readonly tally = join(this.folder, "tally");
  readonly instances: Instance[] = [];
  /** What has happened, in words that are the same on every run. */
  readonly trace: string[] = [];
  checker: Checker;
  provider: Provider;
  /** A service that only reads, and that no fault touches. */
  observer: Service;
  #ledger: Sqlite.Database;
  readonly #statements = new Map<string, Sqlite.Statement>();
  #started = 0;

  /** Runs `test` in a new world. A failure says what led to it. */
  static async with<T>(limits: object, test: (world: World) => Promise<T>): Promise<T> {
    const world = new World();
    try {
      await world.#open(limits);
      return await test(world);
    } catch (error) {
      const steps = world.trace.slice(-Number(process.env.HANDOFF_TRACE_STEPS ?? 30));
      const report = [error.message, "after:", ...steps, "with:", ...world.#rows()];
      throw new Error(report.join("\n  "), { cause: error });
    } finally {
      await world.#close();
    }
  }

  query = (sql: string) => {
    if (!this.#statements.has(sql)) this.#statements.set(sql, this.#ledger.prepare(sql));
    return this.#statements.get(sql).all() as Record<string, string>[];
  };

  /** A new process, which knows only what is in the ledger, the store and the sandboxes. */
  async start(): Promise<Instance> {
    const instance = await new Instance(this, `worker ${++this.#started}`).open();
    this.instances.push(instance);
    return instance;
  }

  /** Kills a process, and starts another in its place. */
  async crash(instance: Instance) {
    this.trace.push(`${instance.name} crashes`);
    this.instances.splice(this.instances.indexOf(instance), 1);
    await instance.crash();
    await this.start();
  }

  async step(effect: Effect, fate: ReturnType<Policy>) {
    const { owner, part, name } = effect;
    this.trace.push(`${owner.name}: ${part} ${name}${fate === "done" ? "" : ` (${fate})`}`);
    if (fate !== "refused" && fate !== "crash before") this.checker.happened(name);
    if (fate === "crash after") await this.scheduler.perform(effect, "slow");
    if (fate === "crash before" || fate === "crash after") await this.crash(owner as Instance);
    else await this.scheduler.perform(effect, fate);
    await this.scheduler.quiet();
    // The service sleeps between the answers that prove a sandbox gone.
    if (name === "inspect") await setTimeout(1).then(() => this.scheduler.quiet());
    await this.checker.check(part === "ledger");
  }

  /** Delivers a call that was sent long ago, to nobody's knowledge. */
  async replay({ box, request }: Provider["sent"][number]) {
    this.trace.push(`a late ${(request.header as { call: string }).call} arrives`);
    await box.call(request).catch((error) => assert.ok(error instanceof InjectedFault, error));
    await this.checker.check(false);
  }

  /** Performs effects in the order they were asked for, until every process is idle and nothing is due yet. */
  async work(policy: Policy = () => "done") {
    for (let steps = 0, silent = 0; ; ) {
      await this.scheduler.quiet();
      const [effect] = this.scheduler.pending;
      if (effect) {
        assert.ok(steps++ < MAX_STEPS_TO_REST, "the service never comes to rest");
        await this.step(effect, policy(effect));
        // A slow command ends once a worker or a recovery has seen it running.
        if (effect.name !== "watch" && effect.name !== "cancel") continue;
        for (const box of this.provider.existing()) if (box.acting) await box.finish();
      } else if (this.instances.some(({ tasks }) => tasks.size > 0)) {
        assert.ok(silent++ < MAX_SILENT_LOOKS, "the service hangs");
        await setTimeout(1);
      } else {
        await this.instances[0].takeDueWork();
        if (this.instances[0].tasks.size === 0) return this.checker.check(false);
      }
    }
  }

  /** When the next piece of work is due, if any is. */
  nextDue(): number | undefined {
    const [{ due }] = this.query(
      "select min(dueAt) as due from (select dueAt from operations union all select dueAt from sandboxes)",
    );
    return due === null ? undefined : Number(due);
  }

  /** Works and lets time pass until only a person could move anything on. */
  async rest(policy?: Policy) {
    for (let rounds = 0; ; rounds++) {
      await this.work(policy);
      const due = this.nextDue();
      if (due === undefined) return;
      const inTheWay = this.#sandboxesInTheWay();
      // A held operation keeps its sandbox, so at a limit other work rightly waits for a person too.
      if (inTheWay?.every(({ state }) => state === "held")) return;
      // A process keeps its sandbox until that has been idle for long.
      if (inTheWay?.every(({ state, serving }) => state === "held" || (!state && serving))) await this.#retireIdle();
      const waiting = () => this.query("select waiting from operations union select waiting from sandboxes");
      if (rounds > 50) assert.fail(`work is put off for ever: ${JSON.stringify(waiting())}`);
      // Ever longer steps, because work that waits for a dead worker's lease looks again twice a second.
      this.now = Math.max(this.now + Math.min(4 ** rounds * 100, LEASE_MS), due);
    }
  }

  /** The sandboxes, if they are at their limit, none is due, and all due work waits for room. */
  #sandboxesInTheWay() {
    const sandboxes =
      this.query(`select state, s.dueAt, s.id in (select sandboxId from processes where open = 1) as serving
      from sandboxes s left join operations o on o.id = operationId where s.open = 1`);
    const due = this.query("select waiting ->> 'code' as code from operations where dueAt is not null");
    const full =
      sandboxes.length >= (this.instances[0].service.context.config.limits.sandboxesPerTenant ?? Infinity) &&
      sandboxes.every(({ dueAt }) => dueAt === null) &&
      due.every(({ code }) => code === "sandbox_limit");
    return full ? sandboxes : undefined;
  }

  async #retireIdle() {
    this.now += IDLE_MS;
    await this.ask(({ context }) => retireIdleSandboxes(context));
  }

  /** Asks the first process for something, and works until it has answered. */
  async ask<T>(request: (service: Service) => Promise<T>): Promise<T> {
    let answer: Promise<T>;
    this.instances[0].begin("a request", (service) => {
      answer = request(service);
      return answer;
    });
    await this.work();
    return answer;
  }

  /** As upkeep does. An attempt that meets a damaged record only clears the way for the next. */
  async sendRecords() {
    for (let attempts = 0; this.query("select seq from journal where body is not null").length > 0; attempts++) {
      assert.ok(attempts < 5, "records are never sent");
      this.instances[0].begin("upkeep", ({ context }) => context.journal.flushAll());
      await this.work();
    }
  }

  /** With no fault left, every sandbox is released without loss, and all that was promised is in the store. */
  async windDown() {
    assert.deepEqual(this.query("select id, state from operations where open = 1"), [], "operations never ended");
    await this.#retireIdle();
    await this.rest();
    if (this.provider.existing().length > 0) {
      await this.ask(({ context }) => reclaimOrphans(context, new AbortController().signal));
      await this.rest();
      this.checker.reached("orphan reclaimed");
    }
    await this.sendRecords();
    if (this.checker.mayLackRecords) await this.ask(({ context }) => maintenanceOf(context).scrub({ sample: 1 }));
    assert.deepEqual(this.provider.list(), [], "sandboxes are orphaned");
    assert.deepEqual(this.query("select id, phase from sandboxes where open = 1"), [], "sandboxes were never closed");
    await this.checker.audit();
  }

  /** Where everything stands, for the report of a failure. */
  #rows(): string[] {
    if (!this.#ledger) return [];
    return [
      `id, request ->> 'kind' as kind, workspace, task, position, state, effect, baseVersion, handoff ->> 'version' as made,
        sandboxId, submittedBy, error, waiting, dueAt from operations`,
      "id, task, phase, current, retire, discard, operationId, syncedVersion, waiting, dueAt from sandboxes",
      "id, name, sandboxId, state, unstored, error from processes",
    ]
      .flatMap((what) => this.query(`select ${what} order by rowid`))
      .map((row) => JSON.stringify(row, (_, value) => value ?? undefined));
  }

  async #open(limits: object) {
    const config = {
      environments: { local: { adapter: "local" }, other: { adapter: "local", network: false } },
      approval: { ttlSeconds: (2 * LEASE_MS) / 1000 },
      // A pause ends when a test says so, and never by the machine's clock.
      limits: {
        idleSeconds: IDLE_MS / 1000,
        processIdleSeconds: 1,
        pauseSeconds: 600,
        unreachableSeconds: 5,
        ...limits,
      },
    };
    fs.writeFileSync(this.env.HANDOFF_CONFIG, JSON.stringify(config));
    // A reserve that takes no room: no disk fills up here, and writing a real one is much of a seed's cost.
    fs.writeFileSync(join(this.folder, "+reserve"), "");
    fs.truncateSync(join(this.folder, "+reserve"), 256 * MIB);
    const [ledger, marker] = [join(this.folder, "ledger.db"), join(this.folder, "store", MARKER_KEY)];
    if (blank) {
      fs.mkdirSync(dirname(marker));
      fs.writeFileSync(marker, blank.marker);
      fs.writeFileSync(ledger, blank.ledger);
    }
    this.observer = await openService({ env: this.env }, { now: () => this.now });
    this.#ledger = new Sqlite(ledger);
    blank ??= { ledger: this.#ledger.exec(TRIPWIRES).serialize(), marker: fs.readFileSync(marker) };
    this.checker = new Checker(this.observer.context, this.query, (name) =>
      this.provider.boxes.get(name).suffered.has("rollback"),
    );
    this.provider = new Provider(join(this.folder, "sandboxes"), this.checker);
    await this.start();
  }

  async #close() {
    for (const instance of this.instances) await instance.crash();
    for (const box of this.provider?.existing() ?? []) box.remove();
    await this.observer?.close();
    this.#ledger?.close();
    await this.scheduler.quiet();
    fs.rmSync(this.folder, { recursive: true, force: true });
  }
}
