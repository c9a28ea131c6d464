import fs from "node:fs";
import { join, relative } from "node:path";
import { setImmediate } from "node:timers/promises";
import { type Frame, NO_BODY } from "../../exporters/format/frame.js";
import { SandboxBusy, type SandboxHandle, type SandboxPresence } from "../../sandbox-adapters/adapter.js";
import { supervised } from "../../sandbox-adapters/runner/actions/sealer.js";
import { initSandbox } from "../../sandbox-adapters/runner/lifecycle.js";
import { Runner } from "../../sandbox-adapters/runner/runner.js";
import { keyOf, Records } from "../../sandbox-adapters/runner/state/records.js";
import { BoxProcesses } from "./processes.js";
import { InjectedFault } from "./scheduler.js";

/** Each file's bytes as Latin-1, by path. */
export type Files = Record<string, string>;

/** One execution, as seen from outside both the service and the workspace. */
export interface Run {
  operation: string;
  sandbox: string;
  saw: Files;
  left?: Files;
}

export interface Witness {
  started(run: Run): void;
  /** The service has overwritten or destroyed these files. */
  erased(sandbox: Box, files: Files): void;
  reached(branch: string): void;
}

/** A command with this variable leaves a file, and then runs until `Box.finish`. */
export const SLOW = "SLOW";

function filesIn(root: string, folder = root, files: Files = {}): Files {
  for (const entry of fs.readdirSync(folder, { withFileTypes: true })) {
    const path = join(folder, entry.name);
    if (entry.isDirectory()) filesIn(root, path, files);
    else if (!entry.name.startsWith(".handoff-")) files[relative(root, path)] = fs.readFileSync(path, "latin1");
  }
  return files;
}

/** A sandbox: real folders, and the real runner in this process. */
export class Box {
  presence: SandboxPresence = "running";
  /** What the provider wrongly reports for now. Calls fail meanwhile. */
  outage?: "unreachable" | "missing";
  /** What its provider has done to it. */
  readonly suffered = new Set<"stop" | "rollback" | "loss">();
  readonly processes: BoxProcesses;
  readonly #config;
  #runner: Runner;
  #launch;
  #run?: Run;
  #waiting?: { resume(): void; fail(error: Error): void };
  readonly #killed: ((error: Error) => void)[] = [];

  constructor(
    readonly name: string,
    private readonly folder: string,
    private readonly witness: Witness,
  ) {
    const [workspace, state, volatile] = ["disk/workspace", "disk/state", "memory"].map((part) => join(folder, part));
    this.#config = { workspace, state, volatile };
    initSandbox(this.#config);
    this.processes = new BoxProcesses(this.#config);
    // Spares each sandbox a megabyte of random bytes.
    fs.writeFileSync(join(state, "ballast"), "");
    this.#boot();
  }

  get acting() {
    return this.#waiting !== undefined;
  }

  get hasBackup() {
    return fs.existsSync(join(this.folder, "backup"));
  }

  files(): Files {
    return filesIn(this.#config.workspace);
  }

  write(path: string, text: string) {
    fs.writeFileSync(join(this.#config.workspace, path), text);
  }

  /** Answers without waiting on a timer: an action runs to its end, unless it is slow. */
  async call({ header: asked, body }: Frame): Promise<Frame> {
    if (this.outage || this.presence !== "running") throw new InjectedFault("no_answer", `${this.name} is silent`);
    const header = { ...(asked as { call: string }), waitMs: 0, ownsPause: true };
    if (header.action?.kind === "start") header.action = { ...header.action, settleMs: 0 };
    const before = header.call === "restore" ? this.files() : undefined;
    if (header.call === "launch" && !this.acting) this.#launch = header;
    let reply = await this.#runner.handle({ header, body });
    if (header.call === "launch") {
      await this.#runOn();
      if (header.action?.kind === "start") await this.processes.untilUp();
      reply = await this.#runner.handle({ header: { ...header, call: "watch" }, body: NO_BODY });
    }
    if (before) {
      const after = this.files();
      this.witness.erased(this, Object.fromEntries(Object.entries(before).filter(([at, was]) => after[at] !== was)));
    }
    const { error, status } = reply.header as { error?: { code: string }; status?: { state: string } };
    this.witness.reached(`${header.call}: ${error?.code ?? status?.state ?? "done"}`);
    return reply;
  }

  async finish() {
    this.#waiting?.resume();
    this.#waiting = undefined;
    await this.#runOn();
  }

  /** Ends every process and clears the memory disk. */
  stop() {
    this.processes.kill();
    if (this.#waiting) {
      // Its supervisor never runs again, and is no longer taken for alive.
      this.#killed.push(this.#waiting.fail);
      supervised.delete(new Records(this.#config).read(`${keyOf(this.#launch.operationId)}.claim`).mark);
      this.#waiting = undefined;
      this.#ended();
    }
    fs.rmSync(this.#config.volatile, { recursive: true, force: true });
    this.presence = "stopped";
    this.suffered.add("stop");
    this.#boot();
  }

  backUp() {
    fs.cpSync(join(this.folder, "disk"), join(this.folder, "backup"), { recursive: true, preserveTimestamps: true });
  }

  rollBack() {
    this.stop();
    fs.rmSync(join(this.folder, "disk"), { recursive: true });
    fs.renameSync(join(this.folder, "backup"), join(this.folder, "disk"));
    this.suffered.add("rollback");
  }

  lose() {
    this.suffered.add("loss");
    this.remove();
  }

  remove() {
    if (this.acting) this.stop();
    this.processes.kill();
    this.presence = "missing";
    fs.rmSync(this.folder, { recursive: true, force: true });
    for (const fail of this.#killed.splice(0)) fail(new Error("its sandbox is gone"));
  }

  #boot() {
    this.#runner = new Runner(this.#config, { beforeEffect: () => this.#started() });
  }

  #started(): Promise<void> | undefined {
    const { operationId: operation, action } = this.#launch;
    this.#run = { operation, sandbox: this.name, saw: this.files() };
    this.witness.started(this.#run);
    const slow = action.env?.[SLOW];
    if (!slow) return undefined;
    this.write(`begun-${slow}`, `begun ${slow}`);
    return new Promise((resume, fail) => {
      this.#waiting = { resume, fail };
    });
  }

  async #runOn() {
    const waitMs = this.#launch.action.env?.[SLOW] && !this.#run ? 1 : 1000;
    while (this.#runner.busy && !this.acting) {
      await this.#runner.handle({ header: { ...this.#launch, call: "watch", waitMs }, body: NO_BODY });
      await setImmediate();
    }
    if (!this.acting) this.#ended();
  }

  #ended() {
    if (this.#run) this.#run.left = this.files();
    this.#run = undefined;
  }
}

/** The sandboxes of one world. They outlive every service. */
export class Provider {
  readonly boxes = new Map<string, Box>();
  /** Every call that was sent, for delivering again much later. */
  readonly sent: { box: Box; request: Frame }[] = [];
  atQuota = false;
  /** Without previews, every export asks the sandbox for its nodes and bytes. */
  previews = true;

  constructor(
    private readonly folder: string,
    private readonly witness: Witness,
  ) {}

  existing(): Box[] {
    return [...this.boxes.values()].filter(({ presence }) => presence !== "missing");
  }

  create(name: string): SandboxHandle {
    if (!this.existing().some((box) => box.name === name)) {
      if (this.atQuota) throw new SandboxBusy("the quota is used up", 2000);
      const box = new Box(name, join(this.folder, name), this.witness);
      // A late call can make a sandbox anew under the name of one that was lost.
      if (this.boxes.get(name)?.suffered.has("loss")) box.suffered.add("loss");
      this.boxes.set(name, box);
    }
    return { name, externalId: name };
  }

  inspect({ name }: SandboxHandle): SandboxPresence {
    const box = this.boxes.get(name);
    return box.outage ?? box.presence;
  }

  start(handle: SandboxHandle) {
    const presence = this.inspect(handle);
    if (presence === "stopped") this.boxes.get(handle.name).presence = "running";
    else if (presence !== "running") throw new InjectedFault("no_answer", `${handle.name} is ${presence}`);
  }

  destroy(handle: SandboxHandle) {
    const presence = this.inspect(handle);
    if (presence === "unreachable") throw new InjectedFault("no_answer", `${handle.name} is unreachable`);
    if (presence === "missing") return;
    const box = this.boxes.get(handle.name);
    this.witness.erased(box, box.files());
    box.remove();
  }

  list(): SandboxHandle[] {
    return this.existing().flatMap(({ name, outage }) => (outage === "missing" ? [] : { name, externalId: name }));
  }

  async call({ name }: SandboxHandle, request: Frame): Promise<Frame> {
    const reply = await this.boxes.get(name).call(request);
    const { logBytes } = reply.header as { logBytes?: { stdout: number; stderr: number } };
    if (this.previews || !logBytes) return reply;
    return { ...reply, body: reply.body.subarray(0, logBytes.stdout + logBytes.stderr) };
  }
}
