// A Docker or Podman daemon for tests and benchmarks, on its own socket and in its own namespaces. It needs root.
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { promisify } from "node:util";
import type Docker from "dockerode";
import { clientOf } from "../sandbox-adapters/docker/client.js";
import { writeRootFileSystem } from "./container-image.js";
import { Namespaces, namespacesProblem } from "./namespaces.js";
import { findProgram } from "./programs.js";

export type EngineKind = "docker" | "podman";

/** A registry's name is on loopback, so that an engine that pulls it by mistake asks no other host. */
export const NODE_IMAGE = "localhost/handoff-test:node";

const PODMAN_CONFIG = `
[containers]
default_ulimits = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
`;

// Docker speaks plain HTTP to a registry on loopback unasked.
const PODMAN_REGISTRIES = `
[[registry]]
location = "127.0.0.1:5000"
insecure = true
`;

export class ContainerEngine {
  readonly socket: string;
  /** The engine's API, for what its other users would do. */
  readonly client: Docker;
  #namespaces: Namespaces;

  private constructor(
    readonly kind: EngineKind,
    readonly folder: string,
  ) {
    this.socket = join(folder, "socket");
    this.client = clientOf(this.socket);
    this.#namespaces = new Namespaces(folder);
  }

  /** Resolves once it serves. It has no image yet. Call `close` after. */
  static async start(kind: EngineKind): Promise<ContainerEngine> {
    const program = kind === "docker" ? "dockerd" : "podman";
    const problem = findProgram(program) ? namespacesProblem() : "it is not installed";
    if (problem) throw new Error(`${program} cannot be started: ${problem}`);
    const engine = new ContainerEngine(kind, await mkdtemp(join(tmpdir(), `handoff-${kind}-`)));
    await writeFile(join(engine.folder, "config"), kind === "docker" ? "{}" : PODMAN_CONFIG);
    await writeFile(join(engine.folder, "registries"), PODMAN_REGISTRIES);
    await engine.#serve().catch(async (error: unknown) => {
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
    this.#namespaces.send(line);
  }

  /** Gives a port on this process's loopback that leads to one that a container has published. */
  publish(port: number): Promise<number> {
    return this.#namespaces.publish(port);
  }

  /** Restarts the daemon as a service manager would. Docker stops its containers; Podman's go on. */
  async restart(meanwhile?: () => Promise<unknown>): Promise<void> {
    this.send('kill "$daemon"; wait "$daemon"; echo handoff-stopped');
    await this.#namespaces.until(`${this.kind} to stop`, () => this.#namespaces.output.includes("handoff-stopped"));
    await meanwhile?.();
    await this.#serve();
  }

  /** Ends the daemon and every container at once, as a power cut does, and starts the daemon again. */
  async reboot(): Promise<void> {
    await this.#namespaces.close();
    this.#namespaces = new Namespaces(this.folder);
    await this.#serve();
  }

  async close(): Promise<void> {
    await this.#namespaces.close();
    await rm(this.folder, { recursive: true, force: true });
  }

  async #serve(): Promise<void> {
    const commands = {
      docker: `dockerd -H "unix://$PWD/socket" --config-file config --data-root "$PWD/data" --exec-root /run/docker
        --pidfile /run/docker.pid --cgroup-parent ${basename(this.folder)} --exec-opt native.cgroupdriver=cgroupfs
        --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false --log-level warn`,
      podman: `CONTAINERS_CONF="$PWD/config" CONTAINERS_REGISTRIES_CONF="$PWD/registries"
        podman --root "$PWD/data" --runroot /run/containers --tmpdir /run/libpod
        --network-config-dir "$PWD/networks" system service --time 0 "unix://$PWD/socket"`,
    };
    this.#namespaces.output = "";
    this.send(`rm -f socket; ${commands[this.kind].replace(/\s+/g, " ")} & daemon=$!`);
    await this.#namespaces.until(`${this.kind} to start`, () => this.client.ping().catch(() => false));
  }
}
