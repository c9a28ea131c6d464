import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { rm } from "node:fs/promises";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { join as shellJoin } from "shlex";
import { HandoffError, messageOf } from "../../common/errors.js";
import { MIB } from "../../exporters/format/limits.js";
import { type AdapterContext, SandboxRefused } from "../adapter.js";
import { afterGreeting, KEPT_STDERR_LENGTH, untrustedError } from "../runner/transport/connection.js";
import type { SshEnvironment } from "./settings.js";

/** OpenSSH's server allows ten sessions on one connection unless told otherwise. */
const SESSIONS_PER_CONNECTION = 8;
const MAX_OUTPUT_BYTES = 16 * MIB;
/** Deleting a large workspace is the slowest command. A dead connection is noticed much sooner, by keep-alives. */
const COMMAND_DEADLINE_MS = 30 * 60_000;

// A connection that is silent for some four seconds is given up, which costs only a new one: commands go on.
// Host-key checking is left as the user's config has it; in batch mode its default refuses an unknown key.
const OPTIONS = [
  ...["BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=1", "ServerAliveCountMax=3"],
  ...["ControlMaster=auto", "ControlPersist=60", "RemoteCommand=none", "RequestTTY=no"],
  // An action must not be able to borrow the service's keys or reach back through its connection.
  ...["ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes"],
].flatMap((option) => ["-o", option]);

/** Runs commands on one host through the system's `ssh`, over connections that it keeps open. */
export class SshClient {
  readonly #environment: SshEnvironment;
  readonly #env: NodeJS.ProcessEnv;
  /** How many sessions each connection carries. */
  readonly #sessions: number[] = [];
  #sockets?: string;

  constructor(environment: SshEnvironment, { env }: AdapterContext) {
    this.#environment = environment;
    this.#env = { PATH: process.env.PATH, ...env };
  }

  /** Every word of `command` arrives as it is, whatever the remote shell would make of it. */
  start(command: string[]): ChildProcessWithoutNullStreams {
    const free = this.#sessions.findIndex((count) => count < SESSIONS_PER_CONNECTION);
    const connection = free < 0 ? this.#sessions.length : free;
    const count = (change: number): void => {
      this.#sessions[connection] = (this.#sessions[connection] ?? 0) + change;
    };
    count(1);
    return this.#ssh(connection, [], [`exec ${shellJoin(command)}`]).once("close", () => count(-1));
  }

  /** What a command printed after the runner's greeting. */
  async run(command: string[], input: Iterable<Buffer> = []): Promise<Buffer> {
    const child = this.start(command);
    let stderr = "";
    child.stderr.setEncoding("utf8").on("data", (text: string) => {
      stderr = (stderr + text).slice(-KEPT_STDERR_LENGTH);
    });
    // A command that fails stops reading. Its exit code says more than the broken pipe does.
    pipeline(Readable.from(input), child.stdin).catch(() => {});
    const timer = setTimeout(() => child.kill(), COMMAND_DEADLINE_MS);
    try {
      const [output, [code]] = await Promise.all([collect(afterGreeting(child.stdout)), once(child, "close")]);
      if (code === 0) return output;
    } catch (error) {
      child.kill();
      stderr += messageOf(error);
    } finally {
      clearTimeout(timer);
    }
    throw this.explain(stderr.trim());
  }

  /** The error for a session that ended with these words on stderr. */
  explain(stderr: string): HandoffError {
    const { host, configFile } = this.#environment;
    const byHand = shellJoin(["ssh", ...(configFile ? ["-F", configFile] : []), host]);
    const refused = (message: string): HandoffError => new SandboxRefused("environment_invalid", message);
    if (stderr.includes("spawn ssh ENOENT")) return refused("the ssh program is missing; install an OpenSSH client");
    if (stderr.includes("HOST IDENTIFICATION HAS CHANGED")) {
      return refused(`the host key of ${host} has changed; if that is expected, replace it in your known_hosts`);
    }
    if (stderr.includes("Host key verification failed")) {
      return refused(`the host key of ${host} is not known; run \`${byHand}\` once and check its fingerprint`);
    }
    if (/Permission denied \(/.test(stderr)) {
      return refused(`${host} refused the login; \`${byHand}\` must work for this user without a prompt`);
    }
    return untrustedError({ code: "ssh_failed", message: `ssh to ${host} failed: ${stderr || "the session ended"}` });
  }

  async close(): Promise<void> {
    const sockets = this.#sockets;
    if (!sockets) return;
    await Promise.allSettled(
      this.#sessions.map((_, connection) => once(this.#ssh(connection, ["-O", "exit"], []), "exit")),
    );
    this.#sockets = undefined;
    await rm(sockets, { recursive: true, force: true });
  }

  #ssh(connection: number, flags: string[], command: string[]): ChildProcessWithoutNullStreams {
    const { host, configFile } = this.#environment;
    // Not under TMPDIR or the Handoff home: a socket's path may have only about a hundred bytes.
    this.#sockets ??= mkdtempSync("/tmp/handoff-ssh-");
    const config = configFile ? ["-F", configFile] : [];
    const argv = [...config, ...OPTIONS, "-S", `${this.#sockets}/${connection}`, ...flags, "--", host, ...command];
    // Detached, so that Ctrl-C leaves the connection up for the cancel that follows it.
    return spawn("ssh", argv, { env: this.#env, detached: true });
  }
}

async function collect(stream: AsyncIterable<Buffer>): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let length = 0;
  for await (const chunk of stream) {
    length += chunk.length;
    if (length > MAX_OUTPUT_BYTES) throw new HandoffError("invalid_reply", "the host's answer is too long");
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}
