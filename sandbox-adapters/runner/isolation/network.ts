import { spawn } from "node:child_process";
import { closeSync, openSync } from "node:fs";
import { text } from "node:stream/consumers";
import { HandoffError } from "../../../common/errors.js";
import { bubblewrapProgram } from "./bubblewrap.js";
import { findProgram, toolFolders } from "./programs.js";

/** Files that name a network namespace, and the user namespace that owns it if that is not the runner's. */
export interface NetworkPaths {
  net: string;
  user?: string;
}

/**
 * The loopback that a sandbox's processes and actions share when it has no network. It lasts for as long as any
 * runner has it open or any process is in it, so nothing has to remove it.
 */
export class Network {
  /** Valid for other processes until `close`. */
  readonly paths: NetworkPaths;
  /** What to put before a program to run it inside. */
  readonly prefix: string[];
  readonly #descriptors: number[] = [];

  constructor({ net, user }: NetworkPaths) {
    const nsenter = findProgram("nsenter", toolFolders());
    if (!nsenter) {
      const why = 'processes share loopback under "network": false only with nsenter; install util-linux';
      throw new HandoffError("isolation_failed", why);
    }
    const hold = (path: string): string => {
      this.#descriptors.push(openSync(path, "r"));
      return `/proc/${process.pid}/fd/${this.#descriptors.at(-1)}`;
    };
    try {
      this.paths = { net: hold(net), user: user && hold(user) };
    } catch (error) {
      this.close();
      throw error;
    }
    const asUser = this.paths.user ? [`--user=${this.paths.user}`, "--preserve-credentials"] : [];
    this.prefix = [nsenter, ...asUser, `--net=${this.paths.net}`, "--"];
  }

  close(): void {
    for (const descriptor of this.#descriptors.splice(0)) closeSync(descriptor);
  }
}

/** Bubblewrap makes the namespace and brings its loopback up. Root needs no user namespace, unless it lacks privileges. */
export async function createNetwork(): Promise<Network> {
  const program = bubblewrapProgram();
  let complaint = "bwrap is not installed";
  for (const ownUser of program ? (process.getuid?.() === 0 ? [false, true] : [true]) : []) {
    const options = [...(ownUser ? ["--unshare-user"] : []), "--unshare-net", "--ro-bind", "/", "/"];
    const child = spawn(program as string, [...options, "/bin/sh", "-c", "echo $$; read line"], { env: {} });
    const said = text(child.stderr);
    const pid = await new Promise<number>((resolve) => {
      child.stdout.once("data", (line) => resolve(Number(line))).once("close", () => resolve(0));
      child.once("error", () => resolve(0));
    });
    try {
      if (pid) return new Network({ net: `/proc/${pid}/ns/net`, user: ownUser ? `/proc/${pid}/ns/user` : undefined });
    } finally {
      child.stdin.on("error", () => {}).end();
    }
    complaint = (await said).trim();
  }
  throw new HandoffError("isolation_failed", `no loopback could be made for the sandbox's processes: ${complaint}`);
}
