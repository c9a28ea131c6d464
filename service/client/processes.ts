import { HandoffError } from "../../common/errors.js";
import type { LogQuery, Operation } from "../api/operation.js";
import type { Preview, PreviewRequest, RevokedPreviews } from "../api/preview.js";
import type { Process, ProcessLogPage } from "../api/process.js";
import type { OperationInput } from "../api/requests.js";
import { startedProcess } from "../api/states.js";
import { type Abortable, type ApiConnection, type Listing, type Paging, POLL_SECONDS, route } from "./connection.js";
import type { LogBytes, LogChunk, Patience, RunOptions } from "./operations.js";

type Run = (workspace: string, request: OperationInput, options: RunOptions) => Promise<Operation>;
type FieldsOf<Kind> = Omit<Extract<OperationInput, { kind: Kind }>, "kind">;

/** The fields of a `start` request, and how to wait for it. */
export type StartOptions = Omit<FieldsOf<"start">, "name" | "command"> & RunOptions;
/** The fields of an `input` request, and how to wait for it. */
export type InputOptions = Omit<FieldsOf<"input">, "process" | "content" | "encoding"> & RunOptions;

export interface InputResult {
  stdout: string;
  stderr: string;
  operation: Operation;
}

export interface StartResult extends InputResult {
  /** Null unless the operation has completed. `operation` says why. */
  process: Process | null;
}

export interface ProcessLogOptions extends Abortable {
  /** Goes on until the process has ended. */
  follow?: boolean;
  /** Hears of output that was dropped unread, because a process's log keeps only its end. */
  onSkipped?: (stream: LogChunk["stream"], bytes: number) => void;
}

const STREAMS = ["stdout", "stderr"] as const;
/** A page holds about a MiB of each stream, so one with much less has reached the end. */
const CAUGHT_UP_BYTES = 64 * 1024;

export class Processes {
  readonly #api: ApiConnection;
  readonly #run: Run;

  constructor(api: ApiConnection, run: Run) {
    this.#api = api;
    this.#run = run;
  }

  /** Starts a line for `sh`, or a program with its arguments, and waits like `run` until its port answers. */
  async start(
    workspace: string,
    name: string,
    line: string | string[],
    options: StartOptions = {},
  ): Promise<StartResult> {
    const command = typeof line === "string" ? ["sh", "-c", line] : line;
    const { idempotencyKey: _key, signal: _signal, until: _until, onLog: _onLog, ...fields } = options;
    const result = await this.#carryOut(workspace, { ...fields, kind: "start", name, command }, options);
    const started = startedProcess(result.operation);
    return { ...result, process: started ? await this.get(started.id) : null };
  }

  /** Writes to the standard input of the task's process of that name, and returns what it printed in answer. */
  input(workspace: string, name: string, given: string | Uint8Array, options: InputOptions = {}): Promise<InputResult> {
    const { idempotencyKey: _key, signal: _signal, until: _until, onLog: _onLog, ...fields } = options;
    const content =
      typeof given === "string"
        ? { content: given }
        : { content: Buffer.from(given).toString("base64"), encoding: "base64" as const };
    return this.#carryOut(workspace, { ...fields, ...content, kind: "input", process: name }, options);
  }

  /** Newest first. Live ones and those that are due to restart, unless `all`. */
  list(filter: Paging & { workspace?: string; task?: string; name?: string; all?: boolean } = {}): Listing<Process> {
    return this.#api.list("/processes", filter);
  }

  get(id: string): Promise<Process> {
    return this.#api.get(route`/processes/${id}`);
  }

  /** The task's newest process of that name, which may have ended. Throws `process_not_found`. */
  async find(workspace: string, name: string, { task = "main" }: { task?: string } = {}): Promise<Process> {
    const [found] = (await this.list({ workspace, task, name, all: true, limit: 1 })).items;
    if (found) return found;
    throw new HandoffError("process_not_found", `task ${task} of ${workspace} has no process named ${name}`);
  }

  /** Returns once it has ended and, unless its task is busy or held, its last writes are stored. Stopping it again is harmless. */
  async stop(id: string, { signal, waitSeconds = POLL_SECONDS }: Abortable & Patience = {}): Promise<Process> {
    const call = { query: { wait: waitSeconds }, signal, repeatable: true };
    return this.#api.post(route`/processes/${id}/stop`, {}, call);
  }

  /** What is kept of its log, as text. */
  logs(id: string, options: ProcessLogOptions = {}): AsyncGenerator<LogChunk> {
    return this.#logChunks(id, options);
  }

  /** Like `logs`, with the exact bytes that were printed. */
  async *logBytes(id: string, options: ProcessLogOptions = {}): AsyncGenerator<LogBytes> {
    for await (const { stream, text } of this.#logChunks(id, options, "base64")) {
      yield { stream, bytes: Buffer.from(text, "base64") };
    }
  }

  /** The log from the given byte offsets, for callers that keep their own place. */
  logPage(id: string, query: Partial<LogQuery> = {}): Promise<ProcessLogPage> {
    return this.#api.get(route`/processes/${id}/logs`, query);
  }

  /** An address that carries HTTP and WebSockets to one of its ports. Whoever has it needs no key. */
  preview(id: string, request: PreviewRequest = {}): Promise<Preview> {
    return this.#api.post(route`/processes/${id}/previews`, request, { repeatable: true });
  }

  revokePreviews(id: string): Promise<RevokedPreviews> {
    return this.#api.json("DELETE", route`/processes/${id}/previews`, { repeatable: true });
  }

  async #carryOut(workspace: string, request: OperationInput, options: RunOptions): Promise<InputResult> {
    const printed = { stdout: "", stderr: "" };
    const onLog = (chunk: LogChunk): void => {
      printed[chunk.stream] += chunk.text;
      options.onLog?.(chunk);
    };
    const operation = await this.#run(workspace, request, { ...options, onLog });
    return { ...printed, operation };
  }

  async *#logChunks(id: string, options: ProcessLogOptions, encoding?: "base64"): AsyncGenerator<LogChunk> {
    const { follow, signal, onSkipped } = options;
    for (let offsets = { stdout: 0, stderr: 0 }; ; ) {
      const query = { ...offsets, encoding, wait: follow ? POLL_SECONDS : 0 };
      const page = await this.#api.get<ProcessLogPage>(route`/processes/${id}/logs`, query, signal);
      for (const stream of STREAMS) {
        if (page.skipped?.[stream]) onSkipped?.(stream, page.skipped[stream]);
        if (page[stream]) yield { stream, text: page[stream] };
      }
      // A process that never stops printing would otherwise keep a plain read going for ever.
      const isCaughtUp = STREAMS.every((stream) => page.next[stream] - offsets[stream] < CAUGHT_UP_BYTES);
      if (page.done || (!follow && isCaughtUp)) return;
      offsets = page.next;
    }
  }
}
