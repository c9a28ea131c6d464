import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync, readFileSync } from "node:fs";
import { mkdtemp, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { hasCode } from "../common/errors.js";
import { removeTree } from "../exporters/directory/remove.js";
import { freePort } from "./server.js";

const CLI = fileURLToPath(new URL("../dist/handoff.js", import.meta.url));
const START_MS = 90_000;
const RUNNERS_LEAVE_MS = 10_000;
const POLL_MS = 50;

export interface Member {
  child: ChildProcess;
  /** Has /healthz, /readyz and /metrics, and for an API process the API. */
  url: string;
  exited: Promise<[code: number | null, signal: NodeJS.Signals | null]>;
  /** Resolves once it listens, and rejects if it ends first. */
  listening: Promise<void>;
  /** All that it has written to stderr. */
  log(): string;
}

/** API and worker processes of the built CLI on this machine. They share a home folder for local sandboxes. */
export class Cluster {
  readonly members: Member[] = [];

  private constructor(
    readonly folder: string,
    readonly env: Record<string, string | undefined>,
  ) {}

  static async create(env: Record<string, string>, config: object): Promise<Cluster> {
    const folder = await mkdtemp(join(tmpdir(), "handoff-cluster-"));
    const files = { HANDOFF_HOME: join(folder, "home"), HANDOFF_CONFIG: join(folder, "config.json") };
    await writeFile(files.HANDOFF_CONFIG, JSON.stringify(config));
    return new Cluster(folder, { PATH: process.env.PATH, HOME: folder, ...files, ...env });
  }

  /** Runs one command to its end. */
  command(
    args: string[],
    env: Record<string, string> = {},
  ): Promise<{ code: unknown; stdout: string; stderr: string }> {
    return new Promise((resolve) => {
      execFile(process.execPath, [CLI, ...args], { env: { ...this.env, ...env } }, (error, stdout, stderr) =>
        resolve({ code: error ? error.code : 0, stdout, stderr }),
      );
    });
  }

  async createKey(role: string, tenant = "default"): Promise<string> {
    const { code, stdout, stderr } = await this.command([
      "keys",
      "create",
      "--role",
      role,
      "--tenant",
      tenant,
      "--json",
    ]);
    if (code !== 0) throw new Error(stderr);
    return JSON.parse(stdout).key;
  }

  /** The API and a worker in one process. */
  async serve(): Promise<Member> {
    return this.#start(["serve", "--port"], await freePort(), {});
  }

  async api(port?: number, env: Record<string, string> = {}): Promise<Member> {
    return this.#start(["serve", "--no-worker", "--port"], port ?? (await freePort()), env);
  }

  async worker(concurrency = 4, env: Record<string, string> = {}): Promise<Member> {
    return this.#start(["worker", "--concurrency", `${concurrency}`, "--metrics-port"], await freePort(), env);
  }

  async close(): Promise<void> {
    for (const { child } of this.members) child.kill("SIGKILL");
    await Promise.all(this.members.map(({ exited }) => exited));
    // Their runners outlive them for a moment, and each saves its stat cache on the way out.
    for (const deadline = Date.now() + RUNNERS_LEAVE_MS; ; await sleep(POLL_MS)) {
      try {
        return await removeTree(this.folder);
      } catch (error) {
        if (!hasCode(error, "ENOTEMPTY") || Date.now() > deadline) throw error;
      }
    }
  }

  #start(args: string[], port: number, env: Record<string, string>): Member {
    // A file, because a pipe that nobody reads in time would pause the process.
    const logFile = join(this.folder, `${args[0]}-${this.members.length}.log`);
    const stderr = openSync(logFile, "a");
    const child = spawn(process.execPath, [CLI, ...args, `${port}`], {
      env: { ...this.env, ...env },
      stdio: ["ignore", "ignore", stderr],
    });
    closeSync(stderr);
    const url = `http://127.0.0.1:${port}`;
    const log = () => readFileSync(logFile, "utf8");
    const listening = (async () => {
      for (const deadline = Date.now() + START_MS; isAlive(child) && Date.now() < deadline; await sleep(POLL_MS)) {
        if ((await fetch(`${url}/healthz`).catch(() => undefined))?.ok) return;
      }
      throw new Error(`handoff ${args[0]} did not start:\n${log()}`);
    })();
    listening.catch(() => {});
    const member = { child, url, exited: once(child, "exit") as Member["exited"], listening, log };
    this.members.push(member);
    return member;
  }
}

export function isAlive(child: ChildProcess): boolean {
  return child.exitCode === null && child.signalCode === null;
}
