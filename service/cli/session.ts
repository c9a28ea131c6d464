import type { Actor, Service } from "../app/service.js";
import { HandoffClient } from "../client/client.js";
import { noticingCreation } from "../client/creation.js";
import { usageError } from "./status.js";
import { jsonLine, leave, note, textOf, writeIfRead } from "./terminal.js";

export interface GlobalOptions {
  json?: boolean;
  workspace?: string;
  as?: string;
}

const LEDGER_IS_BEHIND = "Note: the store has history that this ledger lacks; `handoff rebuild` brings it back.";

/** As a shell reports a process that the signal ended. */
const SIGNAL_STATUS = { SIGINT: 130, SIGTERM: 143 } as const;
type Signal = keyof typeof SIGNAL_STATUS;

/** What one command works with. */
export class Session {
  readonly json: boolean;
  /** No `HANDOFF_URL`: this process is the service. */
  readonly inProcess = !process.env.HANDOFF_URL;
  readonly #options: GlobalOptions;
  #service?: Promise<Service>;
  #client?: Promise<HandoffClient>;
  #worker?: Promise<void>;
  #closing?: Promise<void>;
  #interception?: { signals: Signal[]; handle: () => void };
  #leaving = false;
  #rebuilding = false;

  constructor(options: GlobalOptions) {
    this.json = options.json ?? false;
    this.#options = options;
    for (const signal of ["SIGINT", "SIGTERM"] as const) process.on(signal, () => this.#signalled(signal));
  }

  get workspace(): string {
    if (this.#options.workspace === undefined) throw usageError("name the workspace with -w NAME");
    return this.#options.workspace;
  }

  get optionalWorkspace(): string | undefined {
    return this.#options.workspace;
  }

  service(options: { daemon?: boolean } = {}): Promise<Service> {
    this.#service ??= import("../app/open.js").then(({ openService }) => openService(options));
    return this.#service;
  }

  /** `rights` apply in process, where no key decides them. */
  client(rights: Pick<Actor, "role" | "local"> = { role: "operator", local: true }): Promise<HandoffClient> {
    this.#client ??= this.#connect(rights);
    return this.#client;
  }

  /** The client for `rebuild`, whose user need not be told to run it. */
  rebuildingClient(): Promise<HandoffClient> {
    this.#rebuilding = true;
    return this.client();
  }

  /** The client for a command that waits on work, which in process nobody else would do. */
  async workingClient(): Promise<HandoffClient> {
    const client = await this.client();
    if (this.inProcess) {
      this.#worker ??= (await this.service()).startWorker();
      await this.#worker;
    }
    return client;
  }

  /** For work that makes a missing workspace. It says so, because the name may have been mistyped. */
  async creating<T>(workspace: string, work: () => Promise<T>): Promise<T> {
    const { workspaces } = await this.client();
    return noticingCreation(workspaces, workspace, work, () => note(`Created workspace ${workspace}.`));
  }

  /** The command's one answer: `value` with --json, else the lines. */
  print(value: unknown, lines: () => string[]): Promise<void> {
    return writeIfRead(process.stdout, this.json ? jsonLine(value, 2) : textOf(lines()));
  }

  /** Gives the next of these signals to `handle`. The one after that ends the process. */
  intercept(signals: Signal[], handle: () => void): void {
    this.#interception = { signals, handle };
  }

  /** For a command that goes on until it is told to stop. */
  untilSignalled(): Promise<void> {
    return new Promise((resolve) => {
      // A worker may hold nothing else that keeps Node running.
      const alive = setInterval(() => {}, 2 ** 30);
      this.intercept(["SIGINT", "SIGTERM"], () => {
        clearInterval(alive);
        resolve();
      });
    });
  }

  close(): Promise<void> {
    this.#closing ??= (async () => {
      const service = await this.#service?.catch(() => undefined);
      await service?.close();
    })();
    return this.#closing;
  }

  /** Once a signal is ending the process, whatever then fails is no news. */
  get leaving(): boolean {
    return this.#leaving;
  }

  async #connect(rights: Pick<Actor, "role" | "local">): Promise<HandoffClient> {
    if (this.inProcess) {
      const [{ inProcessClient }, service] = await Promise.all([import("../app/in-process.js"), this.service()]);
      // Without this, a lost ledger would look like lost work.
      if (!this.#rebuilding && (await service.context.journal.isFrozen())) note(LEDGER_IS_BEHIND);
      return inProcessClient(service, { ...rights, name: this.#options.as });
    }
    if (this.#options.as !== undefined) throw usageError("--as works only without HANDOFF_URL; here the key names you");
    return new HandoffClient();
  }

  #signalled(signal: Signal): void {
    const interception = this.#interception;
    this.#interception = undefined;
    if (interception?.signals.includes(signal)) {
      interception.handle();
      return;
    }
    const status = SIGNAL_STATUS[signal];
    if (this.#leaving) process.exit(status);
    this.#leaving = true;
    // Closing hands leases back, so the next command need not wait for them to expire.
    this.close().finally(() => leave(status));
  }
}
