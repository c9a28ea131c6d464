import type { Identity } from "../api/access.js";
import type { Operation } from "../api/operation.js";
import type { OperationInput } from "../api/requests.js";
import { isSettled } from "../api/states.js";
import { ApiConnection, type ClientOptions } from "./connection.js";
import { Attestations, Webhooks } from "./downstream.js";
import { Files, type Source } from "./files.js";
import { Holds, type LogChunk, Operations, type RunOptions, submit } from "./operations.js";
import { Processes } from "./processes.js";
import { Environments, Events, Keys, Maintenance, Sandboxes, Workspaces } from "./resources.js";
import type { PullOptions, PullResult } from "./sync/pull.js";
import type { PushOptions, PushPreview, PushResult } from "./sync/push.js";
import type { Peer } from "./sync/remote.js";
import { Tags } from "./tags.js";
import { Tenants } from "./tenants.js";

/** A quick turn then takes one request. It is short because a POST, unlike a GET, is not given up when it stalls. */
const SUBMIT_WAIT_SECONDS = 1;

/** The fields of an `exec` request, and how to wait for it. */
export type ExecOptions = Omit<Extract<OperationInput, { kind: "exec" }>, "kind" | "command"> & RunOptions;

export interface ExecResult {
  stdout: string;
  stderr: string;
  /** Null if the command did not exit by itself, or has not run yet. `operation` says why. */
  exitCode: number | null;
  operation: Operation;
}

export class HandoffClient {
  readonly workspaces: Workspaces;
  readonly tags: Tags;
  readonly operations: Operations;
  readonly holds: Holds;
  readonly files: Files;
  readonly processes: Processes;
  readonly sandboxes: Sandboxes;
  readonly environments: Environments;
  readonly events: Events;
  readonly webhooks: Webhooks;
  readonly attestations: Attestations;
  readonly keys: Keys;
  readonly tenants: Tenants;
  readonly maintenance: Maintenance;
  readonly #peer: Peer;

  constructor(options: ClientOptions = {}) {
    const api = new ApiConnection(options);
    this.workspaces = new Workspaces(api);
    this.tags = new Tags(api);
    this.operations = new Operations(api);
    this.holds = new Holds(api);
    this.files = new Files(api);
    this.processes = new Processes(api, (...request) => this.run(...request));
    this.sandboxes = new Sandboxes(api);
    this.environments = new Environments(api);
    this.events = new Events(api);
    this.webhooks = new Webhooks(api);
    this.attestations = new Attestations(api);
    this.keys = new Keys(api);
    this.tenants = new Tenants(api);
    this.maintenance = new Maintenance(api);
    this.#peer = { api, workspaces: this.workspaces, operations: this.operations, home: options.home };
  }

  whoami(): Promise<Identity> {
    return this.#peer.api.get("/whoami");
  }

  /** Submits, and waits until it has ended or needs a person. A failed operation is returned, not thrown. */
  async run(workspace: string, request: OperationInput, options: RunOptions = {}): Promise<Operation> {
    const { onLog, until, signal } = options;
    const { api } = this.#peer;
    // A service that has not answered yet gets little patience, so its first answer is not put off.
    const wait = api.hasAnswered && !onLog ? SUBMIT_WAIT_SECONDS : undefined;
    let operation = await submit(api, workspace, request, options, wait);
    if (onLog) {
      for await (const chunk of this.operations.logs(operation.id, { follow: true, until, signal })) onLog(chunk);
    }
    if (until === "ended" || !isSettled(operation)) {
      operation = await this.operations.wait(operation.id, { until, signal });
    }
    return operation;
  }

  /** Runs a line for `sh`, or a program with its arguments, and waits like `run`. A failed run's files become the head. */
  async exec(workspace: string, line: string | string[], options: ExecOptions = {}): Promise<ExecResult> {
    const { idempotencyKey, signal, until, onLog, onFailure = "keep", ...fields } = options;
    const command = typeof line === "string" ? ["sh", "-c", line] : line;
    const printed = { stdout: "", stderr: "" };
    const collect = (chunk: LogChunk): void => {
      printed[chunk.stream] += chunk.text;
      onLog?.(chunk);
    };
    const request: OperationInput = { ...fields, kind: "exec", command, onFailure };
    const operation = await this.run(workspace, request, { idempotencyKey, signal, until, onLog: collect });
    return { ...printed, exitCode: operation.execution?.exitCode ?? null, operation };
  }

  /** Imports a folder, uploading only what the service lacks, and waits like `run`. */
  async push(folder: string, workspace: string, options: PushOptions = {}): Promise<PushResult> {
    const { push } = await import("./sync/push.js");
    return push(this.#peer, folder, workspace, options);
  }

  /** What `push` would do. Writes nothing, here or there. */
  async previewPush(folder: string, workspace: string, options: PushOptions = {}): Promise<PushPreview> {
    const { previewPush } = await import("./sync/push.js");
    return previewPush(this.#peer, folder, workspace, options);
  }

  /** Brings a folder to a version or a result. Throws `local_changes`, having changed nothing, rather than lose work. */
  async pull(folder: string, source: Source, options: PullOptions = {}): Promise<PullResult> {
    const { pull } = await import("./sync/pull.js");
    return pull(this.#peer, folder, source, options);
  }
}
