import { randomBytes } from "node:crypto";
import { failureOf, HandoffError } from "../../common/errors.js";
import { discard } from "../../common/scratch.js";
import { packObjects } from "../../exporters/directory/pack-objects.js";
import { applyOpened, type OpenBatch, openBatch } from "../../exporters/directory/restore/apply.js";
import { RunningHashes } from "../../exporters/directory/restore/running-hashes.js";
import type { SweepThread } from "../../exporters/directory/scan/sweep-thread.js";
import { type Frame, NO_BODY } from "../../exporters/format/frame.js";
import { PackBuilder } from "../../exporters/format/pack.js";
import type { BeforeEffect } from "./actions/file-actions.js";
import { Sealer } from "./actions/sealer.js";
import { Supervisor } from "./actions/supervisor.js";
import { watch } from "./actions/watch.js";
import type { RunnerConfig } from "./config.js";
import { listProcesses, processLog, stopProcesses } from "./processes/calls.js";
import { copyAside, type InstantParts, scanPaused } from "./processes/instant.js";
import { Pause } from "./processes/pause.js";
import { ProcessTable } from "./processes/table.js";
import type { Calls, Fence, Status, Watching } from "./protocol.js";
import { Aside } from "./state/aside.js";
import { CarriedFiles } from "./state/carried.js";
import { removeIfEmpty } from "./state/lock.js";
import { keyOf, Records, type Ticket } from "./state/records.js";
import { listSkipped, Trees } from "./state/trees.js";
import { assertWorkspace, reopenWorkspace } from "./state/workspace.js";
import { bootIdentity } from "./system/processes.js";
import { Tunnels } from "./tunnel/tunnels.js";

type Request<K extends keyof Calls> = Calls[K]["request"];
type AnyRequest = { [K in keyof Calls]: Request<K> & { call: K } }[keyof Calls];

export interface RunnerDependencies {
  beforeEffect?: BeforeEffect;
  /** Takes a share of each scan of a large tree. */
  sweepThread?: SweepThread;
}

function compareFences(a: Fence, b: Fence): number {
  return a.epoch - b.epoch || a.step - b.step;
}

function reply<K extends keyof Calls>(header: Calls[K]["reply"], body: Buffer = NO_BODY): Frame {
  return { header, body };
}

/** Answers the calls of one sandbox in this process. Any number of them, here or elsewhere, may serve one sandbox. */
export class Runner {
  readonly #config: RunnerConfig;
  readonly #records: Records;
  readonly #trees: Trees;
  readonly #sealer: Sealer;
  readonly #supervisor: Supervisor;
  readonly #carried: CarriedFiles;
  readonly #processes: ProcessTable;
  readonly #parts: InstantParts;
  readonly #tunnels: Tunnels;
  readonly #hashes = new RunningHashes();
  #closing = false;

  constructor(config: RunnerConfig, { beforeEffect = () => {}, sweepThread }: RunnerDependencies = {}) {
    const records = new Records(config);
    const trees = new Trees(config, records, sweepThread);
    this.#config = config;
    this.#records = records;
    this.#trees = trees;
    this.#carried = new CarriedFiles(config);
    const table = new ProcessTable(config, records);
    this.#processes = table;
    this.#parts = { records, trees, table, pause: new Pause(records, table), aside: new Aside(config, records) };
    this.#tunnels = new Tunnels(config, table);
    this.#sealer = new Sealer(config, this.#parts);
    this.#supervisor = new Supervisor({ ...this.#parts, config, sealer: this.#sealer, beforeEffect });
  }

  /** Whether this runner is supervising an action. */
  get busy(): boolean {
    return this.#supervisor.running !== undefined;
  }

  /**
   * A refusal is a reply. It throws, so that the caller concludes nothing, when the sandbox is stopped or gone and
   * when the fate of an action cannot be told.
   */
  async handle({ header, body }: Frame): Promise<Frame> {
    const request = header as AnyRequest;
    this.#assertRunning();
    if (request?.call === "launch") return this.#launch(request, body);
    if (request?.call === "cancel") return this.#cancel(request);
    if (request?.call === "watch") return this.#watch(request);
    try {
      return await this.#answer(request, body);
    } catch (error) {
      this.#assertRunning();
      assertWorkspace(this.#config);
      return {
        header: { error: failureOf(error, request?.call === "restore" ? "restore_failed" : "runner_failed") },
        body: NO_BODY,
      };
    }
  }

  /** Saves the stat cache for the next process. Best done when no call is waiting. */
  saveCache(): Promise<void> {
    return this.#trees.saveCache();
  }

  /** Cuts watches short, waits until the action it supervises is sealed, and tidies up. */
  async close(): Promise<void> {
    this.#closing = true;
    this.#tunnels.close();
    this.#supervisor.events.emit("settled");
    // A launch that is waiting for the lock may yet start one.
    await this.#records.lock.drained();
    await this.#supervisor.running;
    await this.saveCache();
    this.#supervisor.pipes.remove();
    if (!this.#config.volatile) removeIfEmpty(this.#records.volatile);
  }

  #answer(request: Exclude<AnyRequest, Watching>, body: Buffer): Promise<Frame> {
    switch (request?.call) {
      case "prepare":
        return this.#locked(() => this.#prepare(request));
      case "restore":
        return this.#receiveBatch(request, body);
      case "scan":
        return this.#locked(() => this.#scan(request));
      case "nodes":
        return this.#nodes(request);
      case "scanCarried":
        return this.#scanCarried(request);
      case "settleCarried":
        return this.#locked(() => this.#settleCarried(request));
      case "objects":
        return this.#objects(request);
      case "processes":
        return listProcesses(this.#parts, request).then(reply<"processes">);
      case "stop":
        return stopProcesses(this.#parts, request).then(reply<"stop">);
      case "resume":
        return this.#locked(() => this.#resume(request));
      case "processLog":
        return processLog(this.#parts, request, () => this.#closing);
      case "tunnelOpen":
      case "tunnelPorts":
      case "tunnelSend":
      case "tunnelReceive":
      case "tunnelClose":
        return this.#tunnels.answer(request, body);
      default:
        throw new HandoffError("invalid_request", "this runner does not know that call");
    }
  }

  #assertRunning(): void {
    if (!this.#records.exists) throw new HandoffError("sandbox_missing", `${this.#config.state} is gone`);
    if (this.#records.has("stopped")) throw new HandoffError("sandbox_stopped", "the sandbox is stopped");
  }

  #locked<T>(work: () => T | Promise<T>): Promise<T> {
    return this.#records.lock.hold(() => {
      // It may have been stopped while this call waited.
      this.#assertRunning();
      return work();
    });
  }

  /** Lets a `prepare` or `restore` through only if it is current and no action can be harmed. */
  async #admit({ fence, operationId }: { fence: Fence; operationId: string }): Promise<{ restored: boolean }> {
    const records = this.#records;
    assertWorkspace(this.#config);
    const highest = records.read("fence");
    if (highest && compareFences(fence, highest) < 0) {
      throw new HandoffError("fenced", "a later call has already reached this sandbox");
    }
    if (records.has(`${keyOf(operationId)}.claim`)) {
      throw new HandoffError("claimed", `${operationId} has already been started in this sandbox`);
    }
    const latest = records.read("recent")?.at(-1);
    const status = latest === undefined ? undefined : await this.#sealer.settle(latest);
    if (status?.state === "running") throw new HandoffError("claimed", "an action is still running in this sandbox");
    if (status?.state === "unsealed") records.write(`${latest}.unsealed`, { problem: status.problem, final: true });
    reopenWorkspace(this.#config);
    if (highest && compareFences(fence, highest) === 0) return highest;
    records.voidTicket();
    records.write("fence", { ...fence, restored: false });
    return { restored: false };
  }

  async #prepare(request: Request<"prepare">): Promise<Frame> {
    const { fence, scope, expect } = request;
    const key = keyOf(request.operationId);
    await this.#admit(request);
    const { pause } = this.#parts;
    await pause.continueIn(fence.epoch, request.pauseMs);
    const processes = this.#processes.report();
    const issued = [this.#ticket(), this.#records.read(`${key}.withdrawn`)].find(
      (ticket) => ticket?.key === key && compareFences(ticket.fence, fence) === 0,
    );
    if (issued) return reply<"prepare">({ tree: issued.tree, ticket: issued.ticket, ...processes });
    const scan = await scanPaused(this.#parts, scope);
    pause.renew();
    this.#trees.keep("scan", scan);
    const { tree } = scan;
    if (tree.digest !== expect) return reply<"prepare">({ tree, ticket: null, ...processes });
    const ticket = randomBytes(16).toString("hex");
    this.#records.writeTicket({ ticket, key, fence, tree, boot: bootIdentity() });
    return reply<"prepare">({ tree, ticket, ...processes });
  }

  async #receiveBatch(request: Request<"restore">, pack: Buffer): Promise<Frame> {
    // It is decoded while the batch before it is written.
    const opened = request.follows && !request.area ? openBatch({ steps: request.steps, pack }) : undefined;
    return this.#locked(() => this.#restore(request, pack, opened));
  }

  #isEarly({ fence, follows }: Request<"restore">): boolean {
    if (!follows) return false;
    const highest = this.#records.read("fence");
    if (highest && compareFences(fence, highest) <= 0) return false;
    return !(highest?.restored && highest.epoch === fence.epoch && highest.step === fence.step - 1);
  }

  async #restore(request: Request<"restore">, pack: Buffer, opened: OpenBatch | undefined): Promise<Frame> {
    if (this.#isEarly(request)) return reply<"restore">({ applied: false });
    if (!(await this.#admit(request)).restored) {
      this.#records.voidTicket();
      await this.#parts.pause.continueIn(request.fence.epoch);
      const batch = { steps: request.steps, pack };
      if (request.area) {
        await this.#carried.stage(request.area, batch);
      } else {
        const remembering = { cache: await this.#trees.cache(), hashes: this.#hashes };
        await applyOpened(this.#config.workspace, opened ?? openBatch(batch), remembering);
      }
      discard(pack);
      this.#records.write("fence", { ...request.fence, restored: true });
      this.#parts.pause.renew();
    }
    return reply<"restore">({ applied: true });
  }

  async #scan({ scope, stored, pauseMs }: Request<"scan">): Promise<Frame> {
    assertWorkspace(this.#config);
    const { pause } = this.#parts;
    // A pause that another call began is that caller's to end.
    let staysPaused = pauseMs !== undefined || this.#records.has("pause");
    try {
      await pause.begin(pauseMs);
      const alongside = this.#processes.live().map(({ id, name }) => ({ id, name }));
      const scan = await scanPaused(this.#parts, scope);
      if (!(await copyAside(this.#parts, "scan", scan, stored))) staysPaused = true;
      this.#trees.keep("scan", scan);
      const processes = { ...(alongside.length > 0 && { alongside }), ...this.#processes.report() };
      const unused = !this.#records.has("recent");
      return reply<"scan">({ tree: scan.tree, skipped: listSkipped(scan), unused, ...processes });
    } finally {
      if (staysPaused) pause.renew();
      else pause.end();
    }
  }

  #resume({ epoch }: Request<"resume">): Frame {
    if (epoch >= (this.#records.read("fence")?.epoch ?? 0)) this.#parts.pause.end();
    return reply<"resume">({});
  }

  async #scanCarried(request: Request<"scanCarried">): Promise<Frame> {
    assertWorkspace(this.#config);
    const atRest = <T>(work: () => Promise<T>): Promise<T> =>
      this.#locked(async () => {
        const latest = this.#records.read("recent")?.at(-1);
        if (latest && this.#sealer.peek(latest)?.state === "running") {
          throw new HandoffError("claimed", "an action is running in this sandbox");
        }
        const { pause } = this.#parts;
        // A pause that another call began is that caller's to end.
        const wasPaused = this.#records.has("pause");
        try {
          await pause.begin();
          return await work();
        } finally {
          if (wasPaused) pause.renew();
          else pause.end();
        }
      });
    const isClosing = (): boolean => this.#closing;
    return reply<"scanCarried">(await this.#carried.scan(request, { atRest, isClosing }));
  }

  async #settleCarried(request: Request<"settleCarried">): Promise<Frame> {
    await this.#admit(request);
    await this.#carried.settle(request.keep);
    return reply<"settleCarried">({});
  }

  async #nodes({ digests, area }: Request<"nodes">): Promise<Frame> {
    return reply<"nodes">({}, await (area ? this.#carried.nodes(area, digests) : this.#trees.pack(digests)));
  }

  async #objects({ wants, search, area }: Request<"objects">): Promise<Frame> {
    const { workspace, attached } = this.#config;
    assertWorkspace(this.#config);
    const pack = async (untouched: boolean): Promise<Frame & { header: Calls["objects"]["reply"] }> => {
      // A search follows a miss, so it takes nobody's word for a digest.
      const cache = search || area ? undefined : await this.#trees.cache();
      const builder = new PackBuilder();
      const packed = await (area
        ? this.#carried.objects(area, wants, untouched)
        : packObjects(workspace, this.#parts.aside.addTo(builder, wants), { search, cache, untouched, builder }));
      return { header: { missing: packed.missing }, body: packed.pack };
    };
    if (attached) return pack(true);
    // Plain reads overlap freely. Opening up an unreadable file changes its mode for a moment, so that takes the lock.
    const first = search ? undefined : await pack(true).catch(() => undefined);
    return first?.header.missing.length === 0 ? first : this.#locked(() => pack(false));
  }

  /** Where there is no memory disk, the file may have come back with the disk; then it is from an earlier boot. */
  #ticket(watching?: Watching): Ticket | undefined {
    const ticket = this.#records.readTicket();
    if (ticket?.boot !== bootIdentity()) return undefined;
    if (watching && (ticket.ticket !== watching.ticket || ticket.key !== keyOf(watching.operationId))) return undefined;
    return this.#records.has(`${ticket.key}.claim`) ? undefined : ticket;
  }

  async #launch(request: Request<"launch">, body: Buffer): Promise<Frame> {
    if (!this.#records.has(`${keyOf(request.operationId)}.claim`)) {
      await this.#locked(async () => {
        const ticket = this.#ticket(request);
        if (!ticket) return;
        assertWorkspace(this.#config);
        if (await this.#stillHolds(ticket, request)) this.#supervisor.start(ticket, request, body);
        else this.#withdraw(ticket);
      });
    }
    return this.#watch(request);
  }

  /** P3: if the processes have run since the ticket was issued, only a new scan shows that the base is still there. */
  async #stillHolds({ fence, tree }: Ticket, { scope }: Request<"launch">): Promise<boolean> {
    const { pause } = this.#parts;
    const haveRun = pause.hasEndedIn(fence.epoch);
    await pause.begin();
    return !haveRun || (await scanPaused(this.#parts, { ...scope, partial: true })).tree.digest === tree.digest;
  }

  #withdraw(ticket: Ticket): void {
    // In this order, a crash in between reads as unknown, and never as withdrawn beside a ticket that works.
    this.#records.voidTicket();
    this.#records.write(`${ticket.key}.withdrawn`, ticket);
    this.#parts.pause.end();
  }

  async #cancel(request: Request<"cancel">): Promise<Frame> {
    const key = keyOf(request.operationId);
    if (!this.#records.has(`${key}.claim`)) {
      await this.#locked(() => {
        const ticket = this.#ticket(request);
        if (ticket) this.#withdraw(ticket);
      });
    }
    if (request.kill && this.#sealer.peek(key)?.state === "running") this.#supervisor.cancel(key);
    return this.#watch(request);
  }

  #watch(request: Watching): Promise<Frame> {
    const key = keyOf(request.operationId);
    const status = async (): Promise<Status> =>
      this.#sealer.peek(key) ??
      this.#locked(async (): Promise<Status> => {
        const claimed = await this.#sealer.settle(key);
        if (claimed) return claimed;
        if (this.#ticket(request)) return { state: "ticketed" };
        return { state: this.#records.read(`${key}.withdrawn`)?.ticket === request.ticket ? "withdrawn" : "unknown" };
      });
    return watch(request, {
      records: this.#records,
      supervisor: this.#supervisor,
      status,
      abandoned: () => this.#closing,
    });
  }
}
