import { ChildProcess, type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type { Socket } from "node:net";
import type { Readable, Writable } from "node:stream";
import { type Failure, foreignCode, HandoffError, messageOf } from "../../../common/errors.js";
import { encodeFrame, type Frame, readFrames } from "../../../exporters/format/frame.js";
import { MIB } from "../../../exporters/format/limits.js";
import { type RunnerConfig, runnerArguments } from "../config.js";

/** Precedes the runner's output, so that whatever a login script prints first can be skipped. */
export const GREETING = "\n<handoff-runner>\n";
const MAX_NOISE_BYTES = MIB;
export const KEPT_STDERR_LENGTH = 2000;
/** The time a closing runner gets to save its stat cache before the caller stops waiting for it. */
const LEAVE_MS = 3000;
/** How long stderr is still read after stdout has ended. */
const LAST_WORDS_MS = 200;

export interface ServedRequest {
  id: number;
  request: unknown;
}

/** `failure` means that the call's outcome is unknown. `leaving` means that the runner needs its caller no longer. */
export type ServedReply = { id: number; reply: unknown } | { id: number; failure: Failure } | { leaving: true };

/** The part of a stream that follows the greeting. */
export async function* afterGreeting(stream: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let noise: Buffer | undefined = Buffer.alloc(0);
  for await (const chunk of stream) {
    if (!noise) {
      yield chunk;
      continue;
    }
    const seen: Buffer = Buffer.concat([noise, chunk]);
    const at = seen.indexOf(GREETING);
    if (at < 0 && seen.length > MAX_NOISE_BYTES) throw new HandoffError("invalid_frame", "the runner never greeted");
    noise = at < 0 ? seen : undefined;
    if (at >= 0) yield seen.subarray(at + GREETING.length);
  }
}

/** Starts `serve` in a session of its own, so that no signal meant for the caller reaches it. */
export function spawnServer(
  script: string,
  config: RunnerConfig,
  env: NodeJS.ProcessEnv,
): ChildProcessWithoutNullStreams {
  return spawn(process.execPath, [script, ...runnerArguments("serve", config)], { cwd: "/", env, detached: true });
}

/** A running `serve`: a child process, or a provider's streams to a command in a container. */
export interface RunnerProcess {
  stdin: Writable;
  stdout: Readable;
  stderr: Readable;
}

/** The caller's end of `serve`. While no call is waiting it does not keep the process alive. */
export class RunnerConnection {
  /** Settles when no more calls can be answered. */
  readonly ended: Promise<void>;
  readonly #child: RunnerProcess;
  readonly #waiting = new Map<number, { resolve(frame: Frame): void; reject(error: unknown): void }>();
  #nextId = 1;
  #stderr = "";
  #failure?: Error;

  /** `explain` turns what the process said on stderr into the error of the calls it left unanswered. */
  constructor(child: RunnerProcess, explain?: (stderr: string) => Error) {
    this.#child = child;
    if (child instanceof ChildProcess) child.on("error", (error) => this.#note(messageOf(error))).unref();
    child.stdin.on("error", () => {});
    child.stderr.setEncoding("utf8").on("data", (text: string) => this.#note(text));
    for (const stream of [child.stdin, child.stdout, child.stderr]) (stream as Partial<Socket>).unref?.();
    this.ended = this.#read().then(() => {
      const said = this.#stderr.trim();
      this.#failure =
        explain?.(said) ??
        new HandoffError("runner_failed", `the runner ended without answering${said && `: ${said}`}`);
      for (const { reject } of [...this.#waiting.values()]) reject(this.#failure);
      for (const stream of [child.stdin, child.stdout, child.stderr]) stream.destroy();
    });
  }

  get idle(): boolean {
    return this.#waiting.size === 0;
  }

  async call({ header, body }: Frame, signal?: AbortSignal): Promise<Frame> {
    signal?.throwIfAborted();
    if (this.#failure) throw this.#failure;
    const id = this.#nextId++;
    const abort = (): void => this.#waiting.get(id)?.reject(signal?.reason);
    const output = this.#child.stdout as Partial<Socket>;
    signal?.addEventListener("abort", abort);
    try {
      return await new Promise<Frame>((resolve, reject) => {
        this.#waiting.set(id, { resolve, reject });
        output.ref?.();
        for (const part of encodeFrame({ header: { id, request: header } satisfies ServedRequest, body })) {
          if (part.length > 0) this.#child.stdin.write(part);
        }
      });
    } finally {
      signal?.removeEventListener("abort", abort);
      this.#waiting.delete(id);
      if (this.idle) output.unref?.();
    }
  }

  /** The runner exits once its action, if it has one, is sealed. */
  async close(): Promise<void> {
    this.#child.stdin.end();
    const timer = setTimeout(() => this.#child.stdout.destroy(), LEAVE_MS);
    await this.ended;
    clearTimeout(timer);
  }

  #note(text: string): void {
    this.#stderr = (this.#stderr + text).slice(-KEPT_STDERR_LENGTH);
  }

  async #read(): Promise<void> {
    try {
      for await (const { header, body } of readFrames(afterGreeting(this.#child.stdout))) {
        const served = header as ServedReply;
        if ("leaving" in served) return;
        const call = this.#waiting.get(served.id);
        if ("reply" in served) call?.resolve({ header: served.reply, body });
        else call?.reject(untrustedError(served.failure));
      }
    } catch (error) {
      this.#note(`\n${messageOf(error)}`);
    }
    // Its last words may still be on their way.
    await new Promise<void>((resolve) => {
      if (this.#child.stderr.closed) return resolve();
      const timer = setTimeout(resolve, LAST_WORDS_MS);
      this.#child.stderr.once("close", () => resolve(clearTimeout(timer)));
    });
  }
}

/** A failure that came from the other end, made safe to store and show. */
export function untrustedError({ code, message }: { code: string; message: string }): HandoffError {
  const text = Buffer.from(`${message}`.slice(0, KEPT_STDERR_LENGTH)).toString().replaceAll("\0", "");
  return new HandoffError(/^[a-z_]{1,64}$/.test(code) ? foreignCode(code) : "runner_failed", text);
}
