import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { removeFolder, run } from "../daytona/machine.js";

export const HOME = "/home/user";
const ENVD = fileURLToPath(new URL("envd.mjs", import.meta.url));
const NODE_FOLDER = dirname(process.execPath);

export interface Template {
  /** Whether Node is on the PATH. Default: true. */
  node?: boolean;
  /** Host folders to show writable at their own paths. */
  shared?: string[];
}

/** One sandbox's computer: a bubblewrap box with its own processes, home, /tmp and memory disk. */
export class Machine {
  #box?: ChildProcess;

  constructor(
    readonly folder: string,
    readonly template: Template,
    readonly offline: boolean,
    readonly token: string,
  ) {}

  get socket(): string {
    return join(this.folder, "envd/socket");
  }

  /** Where a file under the sandbox's home is on the host. */
  hostPath(path: string): string {
    return join(this.folder, "live/home", path.slice(HOME.length));
  }

  /** Every command line that the daemon was given, which the real one logs. */
  commandLog(): Promise<string> {
    return readFile(join(this.folder, "envd/log"), "utf8");
  }

  /** Does nothing if it was paused with its memory. */
  async boot(): Promise<void> {
    if (this.#box) return;
    const at = (path: string) => join(this.folder, path);
    for (const path of ["live/home", "live/tmp", "live/shm", "envd"]) await mkdir(at(path), { recursive: true });
    await rm(this.socket, { force: true });
    const { node = true, shared = [] } = this.template;
    // Commands start in a login shell, which is where a template puts its Node on the PATH.
    const profile = node ? `PATH=${NODE_FOLDER}:/usr/bin:/bin` : `PATH=${await this.#toolsWithoutNode()}`;
    await writeFile(at("envd/profile"), `${profile}\n`);
    const system = ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64", dirname(NODE_FOLDER)];
    const flags = [
      ...["--unshare-user", "--uid", "1000", "--gid", "1000", "--unshare-pid", "--die-with-parent"],
      ...(this.offline ? ["--unshare-net"] : []),
      ...["--proc", "/proc", "--dev", "/dev", "--bind", at("live/shm"), "/dev/shm"],
      ...["--bind", at("live/home"), HOME, "--bind", at("live/tmp"), "/tmp", "--bind", at("envd"), "/run/envd"],
      ...system.flatMap((folder) => ["--ro-bind-try", folder, folder]),
      ...shared.flatMap((folder) => ["--bind", folder, folder]),
      ...["--ro-bind", at("envd/profile"), "/etc/profile", "--ro-bind", ENVD, "/run/envd.mjs"],
    ];
    const box = spawn("bwrap", [...flags, process.execPath, "/run/envd.mjs", "/run/envd", this.token], {
      env: { HOME, USER: "user", PATH: process.env.PATH },
      stdio: ["ignore", "pipe", "inherit"],
    });
    this.#box = box;
    await new Promise((resolve, reject) => {
      box.stdout.once("data", resolve);
      box.on("error", reject).once("exit", () => reject(new Error("the stand-in needs a working bubblewrap")));
    });
  }

  /** Ends every process and forgets the memory disk. */
  async dropMemory(): Promise<void> {
    await this.#halt();
    await removeFolder(join(this.folder, "live/shm"));
  }

  async snapshot(): Promise<void> {
    await this.#copy("live", "snapshot");
  }

  /** Its processes are lost, but a snapshot with memory brings the memory disk back. */
  async rollBack(): Promise<void> {
    await this.#halt();
    await this.#copy("snapshot", "live");
  }

  async erase(): Promise<void> {
    await this.#halt();
    await removeFolder(this.folder);
  }

  async #copy(from: string, to: string): Promise<void> {
    await removeFolder(join(this.folder, to));
    await run("cp", ["-a", from, to], { cwd: this.folder });
  }

  async #halt(): Promise<void> {
    const box = this.#box;
    this.#box = undefined;
    if (!box?.pid || box.exitCode !== null || box.signalCode !== null) return;
    const exited = once(box, "exit");
    // Killing the box's first process makes bubblewrap exit only after the kernel has reaped all the others.
    const first = await readFile(`/proc/${box.pid}/task/${box.pid}/children`, "utf8").catch(() => "");
    process.kill(Number.parseInt(first, 10) || box.pid, "SIGKILL");
    await exited;
  }

  async #toolsWithoutNode(): Promise<string> {
    const link = "mkdir -p tools; ln -sf /usr/bin/* tools; rm -f tools/node*";
    await run("sh", ["-c", link], { cwd: join(this.folder, "envd") });
    return "/run/envd/tools";
  }
}
