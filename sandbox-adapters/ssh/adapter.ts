import { posix } from "node:path";
import { z } from "zod";
import { decodeFrame, encodeFrame, NO_BODY } from "../../exporters/format/frame.js";
import { type AdapterContext, type SandboxAdapter, SandboxRefused } from "../adapter.js";
import { noIsolationWarning } from "../base/bubblewrap-advice.js";
import { type Machine, MachineAdapter, NETWORK_NEEDS_ISOLATION, needsBubblewrap } from "../base/machine-adapter.js";
import { type BubblewrapConfig, type RunnerConfig, runnerArguments } from "../runner/config.js";
import type { HostRequest } from "../runner/host.js";
import { RunnerConnection } from "../runner/transport/connection.js";
import { SshClient } from "./client.js";
import { installRunner } from "./install.js";
import type { SshEnvironment } from "./settings.js";

const line = z.string().transform((text) => text.slice(0, 500).replace(/\p{C}/gu, " "));
const probeReply = z.object({ node: line, problem: line.optional() });

/** Sandboxes that are folders on a host reached by ssh. */
export async function openSshAdapter(environment: SshEnvironment, context: AdapterContext): Promise<SandboxAdapter> {
  return new MachineAdapter(new SshMachine(environment, context));
}

class SshMachine implements Machine {
  readonly id: string;
  readonly root: string;
  readonly isLocal = false;
  readonly bubblewrap?: BubblewrapConfig;
  /** Long enough that a disk which is still being mounted after a reboot is not taken for a loss. */
  readonly missingSpacingMs = 5000;
  readonly #environment: SshEnvironment;
  readonly #client: SshClient;
  #runner?: Promise<string[]>;
  #description?: string;

  constructor(environment: SshEnvironment, context: AdapterContext) {
    const { host, isolation, network } = environment;
    this.root = posix.resolve(environment.root);
    this.id = `${host}:${this.root}`;
    if (isolation === "bubblewrap" || !network) this.bubblewrap = { network, mounts: [], hidden: [this.root] };
    this.#environment = environment;
    this.#client = new SshClient(environment, context);
  }

  async check(): Promise<string> {
    if (this.#description) return this.#description;
    const { host, isolation, network } = this.#environment;
    if (isolation === "none" && !network) throw new SandboxRefused("environment_invalid", NETWORK_NEEDS_ISOLATION);
    const bubblewrap = isolation === "bubblewrap";
    const { node, problem } = probeReply.parse(
      await this.manage({ call: "probe", root: this.root, bubblewrap, network }),
    );
    if (problem !== undefined) throw needsBubblewrap(host, problem);
    this.#description = `${host}, Node ${node}, ${bubblewrap ? "bubblewrap" : "no isolation"}`;
    return this.#description;
  }

  async warnings(): Promise<string[]> {
    if (this.bubblewrap) return [];
    const { host, isolation, network } = this.#environment;
    const { problem } = probeReply.parse(
      await this.manage({ call: "probe", root: this.root, bubblewrap: true, network }),
    );
    return [noIsolationWarning(host, isolation, problem)];
  }

  async manage(request: HostRequest): Promise<unknown> {
    const command = [...(await this.#installed()), "host"];
    try {
      return decodeFrame(await this.#client.run(command, encodeFrame({ header: request, body: NO_BODY }))).header;
    } catch (error) {
      this.#runner = undefined;
      throw error;
    }
  }

  async connector(): Promise<(config: RunnerConfig) => RunnerConnection> {
    const runner = await this.#installed();
    return (config) =>
      new RunnerConnection(this.#client.start([...runner, ...runnerArguments("serve", config)]), (stderr) => {
        if (/Cannot find module|not found|No such file/.test(stderr)) this.#runner = undefined;
        return this.#client.explain(stderr);
      });
  }

  close(): Promise<void> {
    return this.#client.close();
  }

  /** Forgotten after any failure, in case the host was wiped. */
  #installed(): Promise<string[]> {
    this.#runner ??= installRunner(this.#client, this.#environment).catch((error) => {
      this.#runner = undefined;
      throw error;
    });
    return this.#runner;
  }
}
