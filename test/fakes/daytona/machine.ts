import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdir, readdir, readFile, symlink } from "node:fs/promises";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

export const HOME = "/home/daytona";
const SHM_BYTES = 64 * 1024 * 1024;
const DAEMON = fileURLToPath(new URL("daemon.mjs", import.meta.url));
const NODE_FOLDER = dirname(process.execPath);

export const run = promisify(execFile);

export interface Image {
  /** Whether Node is on the PATH. Default: true. */
  node?: boolean;
  /** Folders that come first on the PATH. */
  path?: string[];
  /** Makes the disk this small. It is then kept in memory, and does not outlast a stop. */
  diskBytes?: number;
  /** Host folders to show writable at their own paths. */
  shared?: string[];
}

export interface Execution {
  exitCode?: number;
  result: string;
  timedOut?: boolean;
}

/** One sandbox's computer: a bubblewrap box with its own processes, home, /tmp and memory disk. */
export class Machine {
  #daemon?: ChildProcess;
  #pending = new Map<number, { resolve(value: never): void; reject(error: Error): void }>();
  #nextId = 0;

  /** `disk` is the host folder that holds `home` and `tmp`. */
  constructor(
    readonly disk: string,
    readonly image: Image,
    readonly offline: boolean,
  ) {}

  /** Where a file under the sandbox's home is on the host. */
  hostPath(path: string): string {
    return join(this.disk, "home", path.slice(HOME.length));
  }

  async boot(): Promise<void> {
    for (const folder of ["home", "tmp"]) await mkdir(join(this.disk, folder), { recursive: true });
    const { diskBytes, shared = [] } = this.image;
    const system = ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64", dirname(NODE_FOLDER)];
    const flags = [
      ...["--unshare-user", "--uid", "1000", "--gid", "1000", "--unshare-pid", "--die-with-parent"],
      ...(this.offline ? ["--unshare-net"] : []),
      ...(diskBytes
        ? ["--size", String(diskBytes), "--tmpfs", "/", "--dir", HOME, "--dir", "/tmp"]
        : ["--bind", join(this.disk, "home"), HOME, "--bind", join(this.disk, "tmp"), "/tmp"]),
      ...system.flatMap((folder) => ["--ro-bind-try", folder, folder]),
      ...shared.flatMap((folder) => ["--bind", folder, folder]),
      ...["--proc", "/proc", "--dev", "/dev", "--size", String(SHM_BYTES), "--tmpfs", "/dev/shm"],
      ...["--ro-bind", DAEMON, "/opt/daemon.mjs", "--chdir", HOME, "--setenv", "PATH", await this.#path()],
    ];
    const daemon = spawn("bwrap", [...flags, process.execPath, "/opt/daemon.mjs"], {
      env: { HOME, USER: "daytona", PATH: process.env.PATH },
      stdio: ["ignore", "ignore", "inherit", "ipc"],
      serialization: "advanced",
    });
    this.#daemon = daemon;
    await new Promise((resolve, reject) => {
      daemon.once("message", resolve).on("error", reject);
      daemon.once("exit", () => reject(new Error("the stand-in needs a working bubblewrap")));
    });
    daemon.on("message", ({ id, value, error }) => {
      if (error) this.#pending.get(id)?.reject(Object.assign(new Error(error.message), error));
      else this.#pending.get(id)?.resolve(value);
      this.#pending.delete(id);
    });
  }

  /** Ends every process and forgets the memory disk. */
  async halt(): Promise<void> {
    const daemon = this.#daemon;
    this.#daemon = undefined;
    for (const { reject } of this.#pending.values()) reject(new Error("the sandbox stopped"));
    this.#pending.clear();
    if (!daemon?.pid || daemon.exitCode !== null || daemon.signalCode !== null) return;
    const exited = once(daemon, "exit");
    // Killing the box's first process makes bubblewrap exit only after the kernel has reaped all the others.
    const first = await readFile(`/proc/${daemon.pid}/task/${daemon.pid}/children`, "utf8").catch(() => "");
    process.kill(Number.parseInt(first, 10) || daemon.pid, "SIGKILL");
    await exited;
  }

  async erase(): Promise<void> {
    await this.halt();
    await removeFolder(this.disk);
  }

  execute(input: { command: string; cwd?: string; envs?: object; timeout?: number }): Promise<Execution> {
    return this.#ask("execute", input);
  }

  /** Runs a command as the sandbox's user would, past the proxy and its counters. Throws if it fails. */
  async sh(command: string): Promise<string> {
    const { exitCode, result } = await this.execute({ command, timeout: 100 });
    if (exitCode !== 0) throw new Error(`${command} exited with ${exitCode}: ${result}`);
    return result;
  }

  read(path: string): Promise<Buffer> {
    return this.#ask("read", { path });
  }

  write(path: string, bytes: Buffer): Promise<void> {
    return this.#ask("write", { path, bytes });
  }

  #ask<T>(job: string, input: object): Promise<T> {
    return new Promise((resolve, reject) => {
      if (!this.#daemon) throw new Error("the sandbox stopped");
      const id = this.#nextId++;
      this.#pending.set(id, { resolve, reject });
      this.#daemon.send({ id, job, input }, (error) => error && reject(error));
    });
  }

  async #path(): Promise<string> {
    const { node, path = [] } = this.image;
    if (node !== false) return [...path, NODE_FOLDER, "/usr/local/bin:/usr/bin:/bin"].join(":");
    const tools = join(this.disk, "home", ".bin");
    if (!existsSync(tools)) {
      await mkdir(tools);
      const names = (await readdir("/usr/bin")).filter((name) => !name.startsWith("node"));
      await Promise.all(names.map((name) => symlink(`/usr/bin/${name}`, join(tools, name))));
    }
    return `${HOME}/.bin`;
  }
}

/** Also removes folders that a test made read-only. */
export async function removeFolder(folder: string): Promise<void> {
  await run("sh", ["-c", 'chmod -R u+rwx "$0" 2>/dev/null; rm -rf "$0"', folder]);
}
