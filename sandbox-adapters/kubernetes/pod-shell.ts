import type { Socket } from "node:net";
import { posix } from "node:path";
import { PassThrough, Readable, Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { Exec, type V1Status } from "@kubernetes/client-node";
import { HandoffError } from "../../common/errors.js";
import { MIB } from "../../exporters/format/limits.js";
import { SandboxRefused } from "../adapter.js";
import { type StreamShell, unexpected } from "../base/shell.js";
import type { RunnerProcess } from "../runner/transport/connection.js";
import { type Cluster, REQUEST_MS } from "./cluster.js";

/** The API server drops a connection that sends a message of over 32 MiB. */
const MESSAGE_BYTES = MIB;
const MAX_SCRIPT_OUTPUT_BYTES = MIB;
/** Long enough to upload a Node binary over a slow link. */
const SCRIPT_MS = 5 * 60_000;
/** Load balancers commonly close a connection that has been silent for a minute. */
const PING_MS = 20_000;

interface Command extends RunnerProcess {
  /** Undefined if the connection ended before the command did. */
  status: Promise<V1Status | undefined>;
}

/** Commands in one container, each on a WebSocket through the API server. */
export class PodShell implements StreamShell {
  readonly name: string;

  /** `verify` runs before each command, and throws if the name has passed to another pod. */
  constructor(
    private readonly cluster: Cluster,
    private readonly pod: string,
    private readonly container: string,
    private readonly verify?: () => Promise<void>,
  ) {
    this.name = `pod ${pod}`;
  }

  script(source: string, ...args: string[]): Promise<string> {
    return this.#run(["sh", "-c", source, "sh", ...args]);
  }

  /** Before Kubernetes 1.30 a command's input cannot be closed, so the length says where the file ends. */
  async upload(path: string, bytes: Buffer): Promise<void> {
    // `head` must not replace the shell: containerd cuts the input off once nothing holds the output open.
    const source = '(umask 077; mkdir -p "$1") && head -c "$2" >"$3" && test $(wc -c <"$3") = "$2" && echo whole';
    const output = await this.#run(["sh", "-c", source, "sh", posix.dirname(path), `${bytes.length}`, path], bytes);
    if (output !== "whole\n") throw unexpected(this, "an upload", output);
  }

  start(command: string[]): Promise<RunnerProcess> {
    return this.#exec(command, true);
  }

  async #run(words: string[], input?: Buffer): Promise<string> {
    const { stdin, stdout, stderr, status } = await this.#exec(words, input !== undefined);
    const timer = setTimeout(() => stdout.destroy(), SCRIPT_MS);
    let printed = 0;
    const [out, errors] = [stdout, stderr].map((stream) => {
      const parts: Buffer[] = [];
      stream.on("data", (part: Buffer) => {
        printed += part.length;
        if (printed > MAX_SCRIPT_OUTPUT_BYTES) stdout.destroy();
        else parts.push(part);
      });
      return new Promise<Buffer>((resolve) => stream.once("close", () => resolve(Buffer.concat(parts))));
    });
    if (input) stdin.write(input);
    const output = `${await out}${await errors}`;
    clearTimeout(timer);
    const ending = await status;
    if (ending?.status === "Success" || ending?.reason === "NonZeroExitCode") return output;
    throw unexpected(this, "a command", output);
  }

  async #exec(words: string[], hasInput: boolean): Promise<Command> {
    await this.verify?.();
    const [stdout, stderr] = [new Readable({ read() {} }), new Readable({ read() {} })];
    const messages = new PassThrough({ objectMode: true });
    const stdin = new Writable({
      write(bytes: Buffer, _, done) {
        for (let at = 0; at < bytes.length; at += MESSAGE_BYTES) messages.write(bytes.subarray(at, at + MESSAGE_BYTES));
        done();
      },
      final: (done) => void messages.end(done),
    });

    let open = true;
    let finish: (ending?: V1Status) => void = () => {};
    const status = new Promise<V1Status | undefined>((resolve) => {
      finish = (ending) => {
        if (!open) return;
        open = false;
        if (ending?.message && ending.reason !== "NonZeroExitCode") stderr.push(ending.message);
        stdout.push(null);
        stderr.push(null);
        resolve(ending);
      };
    });
    // The SDK ends the streams that it is given only when the command ends, and not when the connection does.
    const into = (stream: Readable): Writable =>
      new Writable({
        write(bytes: Buffer, _, done) {
          if (open) stream.push(bytes);
          done();
        },
      }).on("error", () => {});

    const { config, namespace } = this.cluster;
    const streams = [into(stdout), into(stderr), hasInput ? messages : null] as const;
    const socket = await this.#connected(
      new Exec(config).exec(namespace, this.pod, this.container, words, ...streams, false, finish),
    );
    const pings = setInterval(() => socket.ping(), PING_MS).unref();
    socket.once("close", () => {
      clearInterval(pings);
      finish();
    });
    stdout.once("close", () => socket.terminate());
    // An idle connection lets the process end through these. A WebSocket has no public way to its socket.
    const wire = (socket as { _socket?: Socket })._socket;
    Object.assign(stdout, { ref: () => wire?.ref(), unref: () => wire?.unref() });
    return { stdin, stdout, stderr, status };
  }

  async #connected(connecting: ReturnType<Exec["exec"]>): ReturnType<Exec["exec"]> {
    const late = sleep(REQUEST_MS, undefined, { ref: false }).then(() => Promise.reject(new Error("no answer")));
    try {
      return await Promise.race([connecting, late]);
    } catch (error) {
      connecting.then((socket) => socket.terminate()).catch(() => {});
      // The SDK rejects with the socket's event, which is no `Error`.
      const message = `could not run a command in ${this.name}: ${(error as { message: string }).message}`;
      if (!/response: 40[13]$/.test(message)) throw new HandoffError("provider_error", message);
      throw new SandboxRefused("environment_invalid", `${message}; Handoff needs get and create on pods/exec`);
    }
  }
}
