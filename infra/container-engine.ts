// A Docker or Podman daemon for tests and benchmarks, on its own socket and in its own namespaces. It needs root.
import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import type Docker from "dockerode";
import { clientOf } from "../sandbox-adapters/docker/client.js";
import { writeRootFileSystem } from "./container-image.js";
import { engineProblem, holderArguments } from "./engine-namespaces.js";
import { findProgram } from "./programs.js";

export type EngineKind = "docker" | "podman";

/** A registry's name is on loopback, so that an engine that pulls it by mistake asks no other host. */
export const NODE_IMAGE = "localhost/handoff-test:node";

const START_MS = 90_000;
const POLL_MS = 50;
const OUTPUT_KEPT_CHARACTERS = 4000;
const run = promisify(execFile);

const PODMAN_CONFIG = `
[containers]
default_ulimits = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
`;

export class ContainerEngine {
  readonly socket: string;
  /** The engine's API, for what its other users would do. */
  readonly client: Docker;
  #holder?: ChildProcess;
  #output = "";

  private constructor(
    readonly kind: EngineKind,
    readonly folder: string,
  ) {
    this.socket = join(folder, "socket");
    this.client = clientOf(this.socket);
  }

  /** Resolves once it serves. It has no image yet. Call `close` after. */
  static async start(kind: EngineKind): Promise<ContainerEngine> {
    const program = kind === "docker" ? "dockerd" : "podman";
    const problem = findProgram(program) ? engineProblem() : "it is not installed";
    if (problem) throw new Error(`${program} cannot be started: ${problem}`);
    const engine = new ContainerEngine(kind, await mkdtemp(join(tmpdir(), `handoff-${kind}-`)));
    await writeFile(join(engine.folder, "config"), kind === "docker" ? "{}" : PODMAN_CONFIG);
    await engine.#boot().catch(async (error: unknown) => {
      await engine.close();
      throw error;
    });
    return engine;
  }

  /** An entry for the config's `environments`, once `addImage()` has been called. */
  get environment(): { adapter: "docker"; socket: string; image: string } {
    return { adapter: "docker", socket: this.socket, image: NODE_IMAGE };
  }

  /** `changes` are Dockerfile lines. */
  async addImage(name = NODE_IMAGE, { node = true, changes = [] as string[] } = {}): Promise<string> {
    const tarFile = join(this.folder, "image.tar");
    await writeRootFileSystem(tarFile, { node });
    await this.importImage(name, tarFile, changes);
    await rm(tarFile);
    return name;
  }

  async importImage(name: string, tarFile: string, changes: string[] = []): Promise<void> {
    const progress = await this.client.importImage(tarFile, { repo: name, changes });
    await promisify(this.client.modem.followProgress.bind(this.client.modem))(progress);
    await this.client.getImage(name).inspect();
  }

  /** Runs a line of shell in the daemon's namespaces, without waiting for it. */
  send(line: string): void {
    this.#holder?.stdin?.write(`${line}\n`);
  }

  /** Restarts the daemon as a service manager would. Docker stops its containers; Podman's go on. */
  async restart(meanwhile?: () => Promise<unknown>): Promise<void> {
    this.send('kill "$daemon"; wait "$daemon"; echo handoff-stopped');
    await this.#until(async () => this.#output.includes("handoff-stopped"));
    await meanwhile?.();
    await this.#serve();
  }

  /** Ends the daemon and every container at once, as a power cut does, and starts the daemon again. */
  async reboot(): Promise<void> {
    await this.#halt();
    await this.#boot();
  }

  async close(): Promise<void> {
    await this.#halt();
    await rm(this.folder, { recursive: true, force: true });
  }

  async #boot(): Promise<void> {
    const holder = spawn("bash", holderArguments(this.folder), {
      // With `container` set, Docker loads no AppArmor profile into the machine's kernel.
      env: { PATH: `${process.env.PATH}:/usr/sbin:/sbin`, HOME: this.folder, container: "handoff" },
      cwd: this.folder,
    });
    const keep = (text: unknown): void => {
      this.#output = `${this.#output}${text}`.slice(-OUTPUT_KEPT_CHARACTERS);
    };
    holder.stdin.on("error", keep);
    for (const stream of [holder.stdout, holder.stderr]) stream.on("data", keep);
    this.#holder = holder.on("close", () => {
      this.#holder = undefined;
    });
    await this.#serve();
  }

  async #serve(): Promise<void> {
    const commands = {
      docker: `dockerd -H "unix://$PWD/socket" --config-file config --data-root "$PWD/data" --exec-root /run/docker
        --pidfile /run/docker.pid --cgroup-parent ${basename(this.folder)} --exec-opt native.cgroupdriver=cgroupfs
        --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false --log-level warn`,
      podman: `CONTAINERS_CONF="$PWD/config" podman --root "$PWD/data" --runroot /run/containers --tmpdir /run/libpod
        --network-config-dir "$PWD/networks" system service --time 0 "unix://$PWD/socket"`,
    };
    this.#output = "";
    this.send(`rm -f socket; ${commands[this.kind].replace(/\s+/g, " ")} & daemon=$!`);
    await this.#until(() => this.client.ping().catch(() => false));
  }

  async #until(isDone: () => Promise<unknown>): Promise<void> {
    for (const deadline = Date.now() + START_MS; this.#holder && Date.now() < deadline; await sleep(POLL_MS)) {
      if (await isDone()) return;
    }
    throw new Error(`${this.kind} did not start or stop:\n${this.#output}`);
  }

  async #halt(): Promise<void> {
    const holder = this.#holder;
    if (holder) {
      const closed = once(holder, "close");
      // `unshare` exits only after the kernel has reaped every process of the namespace.
      const first = Number.parseInt(readFileSync(`/proc/${holder.pid}/task/${holder.pid}/children`, "utf8"), 10);
      process.kill(first || (holder.pid as number), "SIGKILL");
      await closed;
    }
    const own = ["-depth", "-type", "d", "-path", `*/${basename(this.folder)}*`, "-exec", "rmdir", "{}", "+"];
    // Other cgroups come and go during the search, and an empty one that stays does no harm.
    await run("find", ["/sys/fs/cgroup/", ...own]).catch(() => {});
  }
}
