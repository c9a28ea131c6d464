import { isDeepStrictEqual } from "node:util";
import { hasCode } from "../../common/errors.js";
import { sha256 } from "../../exporters/format/digest.js";
import { hasLog } from "../api/states.js";
import { ifFound } from "../client/errors.js";
import {
  type ApiError,
  type HandoffClient,
  hasEnded,
  needsPerson,
  type Operation,
  type OperationInput,
} from "../client/index.js";
import { blockersOf } from "../mcp/blockers.js";
import { keyFor, type ToolCall } from "./tool-call.js";

/** How far back a backend looks for operations that another process left waiting. */
const RECENT_OPERATIONS = 20;
const BLOCKER_CHECK_SECONDS = 2;

export interface Turn {
  operation: Operation;
  /** What keeps it from starting. */
  blockers: Operation[];
  /** It is the operation of an earlier call, which did not get its result. */
  repeated: boolean;
}

/** What a call wants. Two calls with an equal `identity` want the same. */
export interface Intent {
  identity: unknown;
  /** The request that does it at a version, by default the head. */
  request(version?: number): OperationInput | Promise<OperationInput>;
}

/** Submits a task's operations, so that a call which is made again gets the first one's operation until it has its result. */
export class Turns {
  /** By fingerprint, the calls that were answered before their operation had ended. */
  readonly #unanswered = new Map<string, { key: string; id?: string }>();
  /** Operations whose end a call of this backend was told. */
  readonly #answered = new Set<string>();
  /** By id, operations that waited for a person and whose end no call of this backend was told. */
  readonly #inherited = new Map<string, Operation>();

  constructor(
    private readonly client: HandoffClient,
    private readonly workspace: string,
    private readonly task: string,
    private readonly callOf: () => ToolCall | undefined,
  ) {}

  run(request: OperationInput): Promise<Turn> {
    return this.carryOut({ identity: request, request: () => request });
  }

  async carryOut(intent: Intent): Promise<Turn> {
    const turn = await this.#joinOrSubmit(intent);
    return turn.repeated && (await this.#isOutdated(turn.operation)) ? this.carryOut(intent) : turn;
  }

  /** Waits until it has ended, needs a person, or is queued behind one that does. */
  async settle(id: string): Promise<Turn> {
    for (;;) {
      const operation = await this.client.operations.wait(id, { timeoutSeconds: BLOCKER_CHECK_SECONDS });
      if (hasEnded(operation)) {
        this.#answered.add(id);
        this.#inherited.delete(id);
        return operation.supersededBy
          ? this.settle(operation.supersededBy)
          : { operation, blockers: [], repeated: false };
      }
      const blockers = await blockersOf(this.client, operation);
      if ([operation, ...blockers].some(needsPerson)) return { operation, blockers, repeated: false };
    }
  }

  /** The task's operations, newest first. */
  async recent(limit: number = RECENT_OPERATIONS): Promise<Operation[]> {
    const { workspace, task } = this;
    return (await ifFound(Promise.resolve(this.client.operations.list({ workspace, task, limit }))))?.items ?? [];
  }

  async #joinOrSubmit(intent: Intent): Promise<Turn> {
    const fingerprint = sha256(JSON.stringify([this.task, intent.identity]));
    const ownKey = keyFor(this.callOf(), fingerprint);
    const earlier = this.#unanswered.get(fingerprint);
    const attempt = earlier ?? { key: ownKey, id: await this.#leftWaiting(intent) };
    const repeated = earlier !== undefined || attempt.id !== undefined;
    const request = attempt.id ? undefined : await intent.request();
    try {
      if (request) attempt.id = await this.#submit(request, attempt.key);
      const turn = await this.settle(attempt.id as string);
      if (hasEnded(turn.operation)) this.#unanswered.delete(fingerprint);
      else this.#unanswered.set(fingerprint, attempt);
      return { ...turn, repeated };
    } catch (error) {
      // Unless the service refused the request, it may be running, and the model will try again.
      const status = (error as Partial<ApiError>).status ?? 500;
      if (status >= 500 || (attempt.id && status !== 404)) this.#unanswered.set(fingerprint, attempt);
      else this.#unanswered.delete(fingerprint);
      throw error;
    }
  }

  async #submit(request: OperationInput, idempotencyKey: string): Promise<string> {
    try {
      return (await this.client.operations.submit(this.workspace, { ...request, task: this.task }, { idempotencyKey }))
        .id;
    } catch (error) {
      // The key covers the intent, so the request differs only in what was made up or worked out for it.
      if (hasCode(error, "idempotency_conflict")) return (error as ApiError).details.operation as string;
      throw error;
    }
  }

  /** The same operation, if another process submitted it and may never have had its result. */
  async #leftWaiting(intent: Intent): Promise<string | undefined> {
    await this.#inherit();
    for (const { id, request, baseVersion } of this.#inherited.values()) {
      const wanted = await (async () => intent.request(baseVersion ?? undefined))().catch(() => undefined);
      if (wanted && asksFor(request, wanted)) return id;
    }
    return undefined;
  }

  /** Notes the operations that were open at the task's last submission, if any of them needed a person. */
  async #inherit(): Promise<void> {
    // Requests carry whole files, so the usual case reads only one.
    const [newest] = await this.recent(1);
    if (!newest || (this.#answered.has(newest.id) && newest.request.kind !== "checkpoint")) return;
    const recent = (await this.recent()).filter(({ request }) => request.kind !== "checkpoint");
    const last = recent.filter(({ endedAt }) => endedAt === null || endedAt >= (recent[0]?.createdAt ?? ""));
    if (!(await Promise.all(last.map((operation) => this.#metPerson(operation)))).includes(true)) return;
    for (const operation of last) if (!this.#answered.has(operation.id)) this.#inherited.set(operation.id, operation);
  }

  /** Whether a file that it changed has changed again, so that its success no longer says what the file holds. */
  async #isOutdated(operation: Operation): Promise<boolean> {
    if (hasLog(operation) || operation.state !== "completed") return false;
    const { workspace, handoff, binding } = operation;
    for (const { path } of binding?.targets ?? []) {
      const changes = this.client.files.diff({ workspace }, { from: handoff?.version, path, limit: 1 });
      if ((await ifFound(Promise.resolve(changes)))?.items.length) return true;
    }
    return false;
  }

  async #metPerson(operation: Operation): Promise<boolean> {
    if (needsPerson(operation) || operation.approval || operation.supersedes) return true;
    return (await this.client.holds.list({ operation: operation.id, limit: 1 })).items.length > 0;
  }
}

/** A stored request also has its defaults. A process's name is left out, since a backend may make one up. */
function asksFor(stored: object, wanted: OperationInput): boolean {
  const given = Object.entries(wanted).filter(([field, value]) => value !== undefined && field !== "name");
  return isDeepStrictEqual(stored, { ...stored, ...Object.fromEntries(given) });
}
