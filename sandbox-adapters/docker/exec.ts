import type { Socket } from "node:net";
import { PassThrough, Writable } from "node:stream";
import type Docker from "dockerode";
import { MIB } from "../../exporters/format/limits.js";
import { runScript, type StreamShell } from "../base/shell.js";
import type { RunnerProcess } from "../runner/transport/connection.js";
import { inTime, translate } from "./client.js";

/** For installing and removing, which come with no signal. */
const UNATTENDED_MS = 10 * 60_000;
/** Whoever controls the container controls what a script prints. */
const MAX_SCRIPT_OUTPUT_BYTES = MIB;

/** Commands and files in one running container. */
export class ExecShell implements StreamShell {
  readonly name: string;
  readonly #container: Docker.Container;

  constructor(container: Docker.Container, name: string) {
    this.name = name;
    this.#container = container;
  }

  script(source: string, ...args: string[]): Promise<string> {
    return this.#run(source, args);
  }

  /** The engine's own way to copy files would leave them owned by root. */
  upload(path: string, bytes: Buffer): Promise<void> {
    const feeding = { ...this, script: (source: string, ...args: string[]) => this.#run(source, args, bytes) };
    return runScript(feeding, "storing a file", 'mkdir -p "$(dirname "$1")" && cat > "$1"', path);
  }

  async start(command: string[]): Promise<RunnerProcess> {
    const socket = await this.#exec(command, true);
    const [stdout, stderr] = [new PassThrough(), new PassThrough()];
    this.#container.modem.demuxStream(socket, stdout, stderr);
    socket.on("close", () => {
      for (const stream of [stdout, stderr]) stream.end();
    });
    socket.on("end", () => socket.destroy());
    stdout.on("close", () => socket.destroy());
    // Input has a stream of its own, so that ending it leaves the output readable.
    const stdin = new Writable({
      write: (chunk, _, done) => socket.write(chunk, done),
      final: (done) => socket.end(done),
    });
    // An idle connection must not keep the process alive.
    return { stdin, stderr, stdout: Object.assign(stdout, { ref: () => socket.ref(), unref: () => socket.unref() }) };
  }

  async #run(source: string, args: string[], input?: Buffer): Promise<string> {
    const socket = await this.#exec(["/bin/sh", "-c", source, "sh", ...args], input !== undefined);
    const chunks: Buffer[] = [];
    let size = 0;
    const output = new Writable({
      write(chunk: Buffer, _, done) {
        chunks.push(chunk);
        size += chunk.length;
        if (size > MAX_SCRIPT_OUTPUT_BYTES) socket.destroy();
        done();
      },
    });
    this.#container.modem.demuxStream(socket, output, output);
    socket.setTimeout(UNATTENDED_MS, () => socket.destroy()).on("end", () => socket.destroy());
    if (input) socket.end(input);
    await new Promise((resolve) => socket.on("close", resolve));
    return Buffer.concat(chunks).toString();
  }

  async #exec(Cmd: string[], stdin: boolean): Promise<Socket> {
    try {
      const streams = { AttachStdin: stdin, AttachStdout: true, AttachStderr: true };
      const exec = await this.#container.exec({ Cmd, WorkingDir: "/", ...streams, ...inTime() });
      const socket = (await exec.start({ hijack: true, stdin: true, ...inTime() })) as Socket;
      // A broken connection shows as output that ends early.
      return socket.on("error", () => {});
    } catch (error) {
      throw translate(error, `run a command in ${this.name}`);
    }
  }
}
