import { z } from "zod";
import { foreignCode, HandoffError } from "../common/errors.js";
import { isDigest } from "../exporters/format/digest.js";
import { NO_BODY } from "../exporters/format/frame.js";
import { MAX_PATH_BYTES, MAX_TREE_BYTES, MAX_TREE_ENTRIES } from "../exporters/format/limits.js";
import type { SandboxAdapter, SandboxHandle } from "./adapter.js";
import { LOG_SEGMENT_BYTES, MAX_ENDED_PROCESSES, MAX_PROCESSES, MAX_WRITES } from "./runner/processes/protocol.js";
import { type Calls, MAX_LISTED, MAX_LOG_BYTES, MAX_REPORT_LOG_BYTES, MAX_WRITING } from "./runner/protocol.js";
import { BATCH_MESSAGES, MAX_PORTS, WINDOW_BYTES } from "./runner/tunnel/protocol.js";

/**
 * The deadlines only free a worker from a transport that hangs. Too short, and a large tree can never be hashed;
 * too long, and a dead connection holds its task for that long.
 */
const HASHING_DEADLINE_MS = 60 * 60_000;
const TRANSFER_DEADLINE_MS = 10 * 60_000;
/** A visitor is waiting, and the call is tried again. */
const TUNNEL_DEADLINE_MS = 60_000;
const MAX_TEXT_LENGTH = 4096;
const MAX_OUTPUTS = 10_000;
/** The end of year 9999, after which a time has no ISO 8601 form that databases accept. */
const MAX_TIME_MS = 253_402_300_799_999;

/** The runner answered, and its answer was no. Any other error leaves the call's outcome unknown. */
export class RunnerRefused extends HandoffError {}

/** Cut short and cleared of what PostgreSQL cannot store, because a refusal here would lose a finished action. */
const text = (length: number) =>
  z.string().transform((value) => Buffer.from(value.slice(0, length)).toString().replaceAll("\0", "\uFFFD"));
const path = text(3 * MAX_PATH_BYTES);
const count = z.int().nonnegative();
const time = count.max(MAX_TIME_MS);
const digest = z.string().refine(isDigest);
const tree = z.object({ node: digest, digest, size: count.max(MAX_TREE_BYTES), count: count.max(MAX_TREE_ENTRIES) });
const failure = z.object({
  code: z
    .string()
    .regex(/^[a-z][a-z0-9_]{0,63}$/)
    .transform(foreignCode),
  message: text(MAX_TEXT_LENGTH),
});
const skipped = z.array(z.object({ path, type: text(16) })).max(MAX_LISTED);
const perStream = <T extends z.ZodType>(schema: T) => z.object({ stdout: schema, stderr: schema });

const processName = z.object({ id: text(64), name: text(100) });
const alongside = z.array(processName).max(MAX_PROCESSES).optional();
const processStatus = processName.extend({
  end: z
    .object({
      code: count.max(255).nullable(),
      signal: text(32).nullable(),
      endedAt: time,
      stop: failure.optional(),
      lost: z.boolean().optional(),
    })
    .optional(),
  paused: failure.optional(),
  writes: z.array(path).max(MAX_WRITES).optional(),
});
const processes = z.array(processStatus).max(MAX_PROCESSES + MAX_ENDED_PROCESSES);

const ending = z.object({
  exit: z.discriminatedUnion("kind", [
    z.object({ kind: z.literal("exited"), code: count.max(255) }),
    z.object({ kind: z.literal("signalled"), signal: text(32) }),
    z.object({ kind: z.literal("refused"), failure }),
    z.object({ kind: z.enum(["timeout", "cancelled", "lost"]) }),
  ]),
  startedAt: time,
  endedAt: time,
  logs: perStream(z.object({ written: count, kept: count.max(MAX_LOG_BYTES) })),
  killed: z
    .array(z.object({ pid: count, command: text(MAX_TEXT_LENGTH), writing: z.array(path).max(MAX_WRITING).optional() }))
    .max(MAX_LISTED),
  process: processName.optional(),
});

const report = z.object({
  status: z.discriminatedUnion("state", [
    z.object({ state: z.enum(["unknown", "ticketed", "withdrawn", "running"]) }),
    z.object({ state: z.literal("unsealed"), ending, problem: failure }),
    z.object({
      state: z.literal("sealed"),
      seal: ending.extend({
        tree,
        isolation: z.enum(["bubblewrap", "none"]).optional(),
        outputs: z
          .array(z.object({ path, digest: digest.nullable(), size: count, fresh: z.boolean(), readable: z.boolean() }))
          .max(MAX_OUTPUTS),
        skipped,
        alongside,
        processes: processes.optional(),
      }),
    }),
  ]),
  logBytes: perStream(count.max(MAX_REPORT_LOG_BYTES)),
});

const port = count.max(65_535);
const tunnelMessage = z.discriminatedUnion("type", [
  z.object({ type: z.enum(["data", "credit"]), id: count, bytes: count.max(WINDOW_BYTES) }),
  z.object({ type: z.literal("end"), id: count }),
  z.object({ type: z.literal("reset"), id: count, failure: failure.optional() }),
]);

const REPLIES: { [K in keyof Calls]: z.ZodType<Calls[K]["reply"]> } = {
  prepare: z.object({
    tree,
    ticket: z
      .string()
      .regex(/^[\w-]{16,128}$/)
      .nullable(),
    processes: processes.optional(),
  }),
  restore: z.object({ applied: z.boolean().optional() }),
  launch: report,
  watch: report,
  cancel: report,
  scanCarried: z.object({ workspace: tree, home: tree }),
  settleCarried: z.object({}),
  scan: z.object({ tree, skipped, unused: z.boolean().optional(), alongside, processes: processes.optional() }),
  processes: z.object({ processes }),
  stop: z.object({ processes }),
  resume: z.object({}),
  processLog: z.object({
    from: perStream(count),
    logBytes: perStream(count.max(LOG_SEGMENT_BYTES)),
    ended: z.boolean(),
  }),
  tunnelOpen: z.object({}),
  tunnelPorts: z.object({ ports: z.array(port).max(MAX_PORTS) }),
  tunnelSend: z.object({}),
  tunnelReceive: z.object({ messages: z.array(tunnelMessage).max(BATCH_MESSAGES) }),
  tunnelClose: z.object({}),
  nodes: z.object({}),
  objects: z.object({ missing: z.array(digest).max(MAX_TREE_ENTRIES) }),
};

const refusal = z.object({ error: failure });

/** Typed calls to one sandbox's runner. Nothing in a reply is trusted until it has passed through here. */
export class RunnerClient {
  readonly #adapter: SandboxAdapter;
  readonly #handle: SandboxHandle;
  readonly #signal: AbortSignal;

  constructor(adapter: SandboxAdapter, handle: SandboxHandle, signal: AbortSignal) {
    this.#adapter = adapter;
    this.#handle = handle;
    this.#signal = signal;
  }

  /** Throws `RunnerRefused` if the runner said no; `invalid_reply` and `sandbox_timeout` mean "unknown". */
  async call<K extends keyof Calls>(
    name: K,
    request: Calls[K]["request"],
    body: Buffer = NO_BODY,
  ): Promise<{ reply: Calls[K]["reply"]; body: Buffer }> {
    const answer = await this.#withinDeadline(name, deadlineMs(name, request), (signal) =>
      this.#adapter.call(this.#handle, { header: { call: name, ...request }, body }, signal),
    );
    if (typeof answer.header === "object" && answer.header !== null && "error" in answer.header) {
      const { error } = this.#parse(name, refusal, answer.header);
      throw new RunnerRefused(error.code, error.message);
    }
    const reply = this.#parse(name, REPLIES[name], answer.header);
    const { logBytes } = reply as Partial<Calls["watch"]["reply"]>;
    if (logBytes && logBytes.stdout + logBytes.stderr > answer.body.length) {
      throw this.#invalid(name, "it announces more log than it carries");
    }
    return { reply, body: answer.body };
  }

  async #withinDeadline<T>(name: string, ms: number, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    this.#signal.throwIfAborted();
    const controller = new AbortController();
    const forward = (): void => controller.abort(this.#signal.reason);
    const late = `sandbox ${this.#handle.name} did not answer ${name} within ${Math.round(ms / 1000)} s`;
    const timer = setTimeout(() => controller.abort(new HandoffError("sandbox_timeout", late)), ms).unref();
    this.#signal.addEventListener("abort", forward);
    try {
      // The race holds the deadline even against an adapter that ignores its signal.
      return await new Promise<T>((resolve, reject) => {
        controller.signal.addEventListener("abort", () => reject(controller.signal.reason));
        work(controller.signal).then(resolve, reject);
      });
    } finally {
      clearTimeout(timer);
      this.#signal.removeEventListener("abort", forward);
    }
  }

  #parse<T>(name: string, schema: z.ZodType<T>, header: unknown): T {
    const parsed = schema.safeParse(header);
    if (parsed.success) return parsed.data;
    throw this.#invalid(name, `${parsed.error.issues[0]?.path.join(".") || "its header"} is malformed`);
  }

  #invalid(name: string, why: string): HandoffError {
    return new HandoffError("invalid_reply", `the reply of sandbox ${this.#handle.name} to ${name} is refused: ${why}`);
  }
}

function deadlineMs(name: keyof Calls, request: Calls[keyof Calls]["request"]): number {
  if ("tunnel" in request) return TUNNEL_DEADLINE_MS + ("waitMs" in request ? request.waitMs : 0);
  if (name === "processes" || name === "resume") return TRANSFER_DEADLINE_MS;
  if (name === "restore" || name === "nodes" || ("search" in request && !request.search)) return TRANSFER_DEADLINE_MS;
  return "waitMs" in request ? TRANSFER_DEADLINE_MS + request.waitMs : HASHING_DEADLINE_MS;
}
