import type { OperationTreeSummaries } from "../api/files.js";
import type { ConflictPage } from "../api/merges.js";
import type {
  ApprovalPage,
  Availability,
  Hold,
  LogPage,
  LogQuery,
  Operation,
  OperationState,
} from "../api/operation.js";
import type { Choice, NamedChoice, OperationInput } from "../api/requests.js";
import { hasEnded, isSettled } from "../api/states.js";
import type { TenantScope } from "../api/tenants.js";
import { type Abortable, type ApiConnection, type Listing, type Paging, POLL_SECONDS, route } from "./connection.js";

export interface SubmitOptions extends Abortable {
  /** Default: a random one, which makes resends safe. Give your own to also cover a restart of your program. */
  idempotencyKey?: string;
}

export interface WaitOptions extends Abortable {
  /** `settled` (the default) also returns when it needs a person. */
  until?: "settled" | "ended";
  /** Returns the operation as it is after this long. Default: no limit. */
  timeoutSeconds?: number;
}

export interface Patience {
  /** Returns things as they are after this long, and the work goes on. */
  waitSeconds?: number;
}

export interface LogChunk {
  stream: "stdout" | "stderr";
  text: string;
}

export interface RunOptions extends SubmitOptions, Pick<WaitOptions, "until"> {
  onLog?: (chunk: LogChunk) => void;
}

export interface LogBytes {
  stream: LogChunk["stream"];
  bytes: Buffer;
}

export interface LogOptions extends Omit<WaitOptions, "timeoutSeconds"> {
  follow?: boolean;
}

export function idempotencyHeader(key: string | undefined): Record<string, string> {
  return { "idempotency-key": key ?? process.getBuiltinModule("crypto").randomUUID() };
}

/** The service answers once the operation is settled, or after `wait` seconds. */
export function submit(
  api: ApiConnection,
  workspace: string,
  request: OperationInput,
  { idempotencyKey, signal }: SubmitOptions,
  wait?: number,
): Promise<Operation> {
  return api.post(route`/workspaces/${workspace}/operations`, request, {
    query: { wait },
    headers: idempotencyHeader(idempotencyKey),
    signal,
    repeatable: true,
  });
}

function isOver(operation: Operation, until: WaitOptions["until"]): boolean {
  return until === "ended" ? hasEnded(operation) : isSettled(operation);
}

export class Operations {
  readonly #api: ApiConnection;

  constructor(api: ApiConnection) {
    this.#api = api;
  }

  /** Returns once the service has the request. Creates the workspace if need be. */
  submit(workspace: string, request: OperationInput, options: SubmitOptions = {}): Promise<Operation> {
    return submit(this.#api, workspace, request, options);
  }

  get(id: string): Promise<Operation> {
    return this.#api.get(route`/operations/${id}`);
  }

  /** Newest first. With `brief`, requests come without their content, which can be megabytes each. */
  list(
    filter: Paging &
      TenantScope & {
        workspace?: string;
        task?: string;
        state?: OperationState;
        salvage?: boolean;
        /** Only those that a hold stops from starting. */
        blocked?: boolean;
        /** Part of the name, in upper or lower case. */
        workspaceContains?: string;
        taskContains?: string;
        brief?: boolean;
      } = {},
  ): Listing<Operation> {
    return this.#api.list("/operations", filter);
  }

  /** One brief page of what awaits approval, soonest to expire first, and how many do. */
  approvals(paging: Paging = {}): Promise<ApprovalPage> {
    return this.#api.get("/approvals", { ...paging });
  }

  /** Aborting or timing out stops the wait, never the operation. */
  async wait(id: string, { until = "settled", timeoutSeconds, signal }: WaitOptions = {}): Promise<Operation> {
    const deadline = Date.now() + (timeoutSeconds ?? Number.POSITIVE_INFINITY) * 1000;
    for (;;) {
      const wait = Math.min(POLL_SECONDS, Math.max(0, Math.ceil((deadline - Date.now()) / 1000)));
      const operation = await this.#api.get<Operation>(route`/operations/${id}`, { wait, until }, signal);
      if (isOver(operation, until) || Date.now() >= deadline) return operation;
    }
  }

  /** The log so far, as text. With `follow`, also what comes for as long as `wait` would wait. */
  logs(id: string, options: LogOptions = {}): AsyncGenerator<LogChunk> {
    return this.#logChunks(id, options);
  }

  /** Like `logs`, with the exact bytes that were printed. */
  async *logBytes(id: string, options: LogOptions = {}): AsyncGenerator<LogBytes> {
    for await (const { stream, text } of this.#logChunks(id, options, "base64")) {
      yield { stream, bytes: Buffer.from(text, "base64") };
    }
  }

  async *#logChunks(id: string, { follow, until, signal }: LogOptions, encoding?: "base64"): AsyncGenerator<LogChunk> {
    let offsets = { stdout: 0, stderr: 0 };
    for (let wait = follow ? POLL_SECONDS : 0; ; ) {
      const page = await this.#api.get<LogPage>(route`/operations/${id}/logs`, { ...offsets, encoding, wait }, signal);
      for (const stream of ["stdout", "stderr"] as const) if (page[stream]) yield { stream, text: page[stream] };
      offsets = page.next;
      if (page.done) return;
      if (page.stdout || page.stderr) continue;
      if (wait === 0) return;
      const operation = await this.get(id);
      // One more read, for what was printed between the empty page and the end.
      if (isOver(operation, until)) wait = 0;
      // The log route does not wait while a person is needed.
      else if (isSettled(operation)) await this.wait(id, { until, timeoutSeconds: 1, signal });
    }
  }

  /** The log from the given byte offsets, for callers that keep their own place. */
  logPage(id: string, query: Partial<LogQuery> = {}): Promise<LogPage> {
    return this.#api.get(route`/operations/${id}/logs`, query);
  }

  /** What it started from, what it left before any merge, and what it would leave if it has not run. */
  trees(id: string): Promise<OperationTreeSummaries> {
    return this.#api.get(route`/operations/${id}/trees`);
  }

  /** `digest` is the operation digest that the approver saw. */
  approve(id: string, request: { digest: string }): Promise<Operation> {
    return this.#api.post(route`/operations/${id}/approve`, request);
  }

  reject(id: string, request: { reason?: string } = {}): Promise<Operation> {
    return this.#api.post(route`/operations/${id}/reject`, request);
  }

  cancel(id: string): Promise<Operation> {
    return this.#api.post(route`/operations/${id}/cancel`, {}, { repeatable: true });
  }

  /** Reads the stored bytes now. The answer is in `availability`. */
  check(id: string): Promise<Operation> {
    return this.#api.post(route`/operations/${id}/check`, {}, { repeatable: true });
  }

  /** Every check so far, newest first. */
  checks(id: string, paging?: Paging): Listing<Availability> {
    return this.#api.list(route`/operations/${id}/checks`, paging);
  }

  review(
    id: string,
    request: { verdict: "accept" | "decline"; treeDigest?: string; note?: string },
  ): Promise<Operation> {
    return this.#api.post(route`/operations/${id}/review`, request);
  }
}

/** Each resolver takes the held operation's id. `hold` is the digest of the hold that the caller saw. */
export class Holds {
  readonly #api: ApiConnection;

  constructor(api: ApiConnection) {
    this.#api = api;
  }

  /** Open holds, oldest first. With `operation`, all that it ever had. With `brief`, at most 1,000 conflicts each. */
  list(filter: Paging & TenantScope & { workspace?: string; operation?: string; brief?: boolean } = {}): Listing<Hold> {
    return this.#api.list("/holds", filter);
  }

  /** Looks for the result and never runs the action. A fruitless look leaves it held, with `hold.lastLook`. */
  recover(id: string, { waitSeconds: wait, ...request }: { hold?: string } & Patience = {}): Promise<Operation> {
    return this.#api.post(route`/operations/${id}/recover`, request, { query: { wait } });
  }

  /** Runs the action again, as the new operation that this returns. */
  reExecute(id: string, request: { hold: string; acknowledgeRepeatedEffects: true }): Promise<Operation> {
    return this.#api.post(route`/operations/${id}/re-execute`, request);
  }

  abandon(id: string, request: { hold?: string } = {}): Promise<Operation> {
    return this.#api.post(route`/operations/${id}/abandon`, request);
  }

  /**
   * The conflicts with the head as it is now, each with the base and both sides. `brief` leaves their text out, and
   * `diff` adds how the two sides differ.
   */
  conflicts(
    id: string,
    options: Paging & { path?: string; brief?: boolean; diff?: boolean } = {},
  ): Promise<ConflictPage> {
    return this.#api.get(route`/operations/${id}/conflicts`, options);
  }

  /**
   * With `head`, the version that the chooser saw, it throws `head_moved` if a chosen path has changed since.
   * `rest` is the choice for every other conflict with that version.
   */
  merge(
    id: string,
    request: { hold: string; choices?: Record<string, Choice>; rest?: NamedChoice; head?: number },
  ): Promise<Operation> {
    return this.#api.post(route`/operations/${id}/merge`, request);
  }
}
