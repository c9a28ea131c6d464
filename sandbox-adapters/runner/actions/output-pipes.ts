import { spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { closeSync, constants, existsSync, openSync, readSync, rmSync } from "node:fs";
import { Socket, type SocketConstructorOpts } from "node:net";
import { join } from "node:path";
import { HAS_PROC } from "../system/processes.js";

const READ_BYTES = 64 * 1024;

export interface OutputPipe {
  /** To hand to the child, then close. */
  writeEnd: number;
  reader: Socket;
}

/**
 * Real pipes for an action's output. What Node calls a pipe is a socket, and on Linux `echo > /dev/stderr` fails on
 * a socket. Making them costs a process, so they are reused from one action to the next.
 */
export class OutputPipes {
  readonly #files: string[];

  constructor(folder: string) {
    const prefix = join(folder, `pipe-${randomBytes(6).toString("hex")}`);
    this.#files = [`${prefix}.stdout`, `${prefix}.stderr`];
  }

  /** One for each sink, or none where the system needs none or cannot make them. A sink must copy what it keeps. */
  open(sinks: ((chunk: Buffer) => void)[]): OutputPipe[] | undefined {
    if (!HAS_PROC) return undefined;
    if (!this.#files.every(isUnusedPipe)) {
      this.remove();
      const env = { PATH: `/usr/bin:/bin:${process.env.PATH}` };
      if (spawnSync("mkfifo", ["-m", "600", ...this.#files], { env, stdio: "ignore" }).status !== 0) return undefined;
    }
    return sinks.map((sink, index) => {
      const file = this.#files[index] as string;
      const fd = openSync(file, constants.O_RDONLY | constants.O_NONBLOCK);
      const writeEnd = openSync(file, constants.O_WRONLY);
      // One buffer for all reads, so that memory does not follow the amount printed.
      const buffer = Buffer.allocUnsafe(READ_BYTES);
      const onread = { buffer, callback: (length: number): void => sink(buffer.subarray(0, length)) };
      return { writeEnd, reader: new Socket({ fd, writable: false, onread } as SocketConstructorOpts).resume() };
    });
  }

  remove(): void {
    for (const file of this.#files) rmSync(file, { force: true });
  }
}

/** False if a process of an earlier action escaped and could still write into the next one's log. */
function isUnusedPipe(file: string): boolean {
  if (!existsSync(file)) return false;
  const descriptor = openSync(file, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    return readSync(descriptor, Buffer.alloc(1)) === 0;
  } catch {
    return false;
  } finally {
    closeSync(descriptor);
  }
}
