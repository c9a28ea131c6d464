// Private namespaces and cgroups, which keep a daemon that tests start away from the machine's sockets, firewall and
// kernel settings. They need root.
import { type ChildProcess, execFile, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { isRoot } from "./programs.js";

const WAIT_MS = 180_000;
const POLL_MS = 50;
const OUTPUT_KEPT_CHARACTERS = 4000;
const IS_CGROUP_V1 = !existsSync("/sys/fs/cgroup/cgroup.controllers");
const NAMESPACES = ["--net", "--mount", "--pid", "--uts", "--ipc", ...(IS_CGROUP_V1 ? ["--cgroup"] : [])];
const run = promisify(execFile);

// With cgroups v1, it moves into a new child of each of its cgroups, which the namespace then shows as the root.
const JOIN_CGROUPS = `
name=$1; shift
while IFS=: read -r _ controllers path; do
  parent=/sys/fs/cgroup/\${controllers#name=}$path
  [ -n "$controllers" ] && [ -d "$parent" ] || continue
  mkdir -p "$parent/$name"
  [ "$controllers" != cpuset ] || for file in cpus mems; do cat "$parent/cpuset.$file" > "$parent/$name/cpuset.$file"; done
  echo $$ > "$parent/$name/cgroup.procs"
done <<< "$(cat /proc/self/cgroup)"
exec "$@"`;

// The first process of the namespaces. It runs each line of its input, and when that input ends with the test's
// process, the kernel ends everything in them. The machine's kernel settings are read-only there.
const HOLD = `
mount --make-rshared /
for folder in /run /opt /var/lib /var/log /dev/shm /etc/cni; do
  case $1 in "$folder"/*) continue; esac
  [ ! -d $folder ] || mount -t tmpfs tmpfs $folder
done
mkdir -p etc
[ ! -d /etc/docker ] || mount --bind etc /etc/docker
for settings in /proc/sys/kernel /proc/sys/vm /proc/sys/fs; do mount --bind -o ro $settings $settings; done
if [ ! -e /sys/fs/cgroup/cgroup.controllers ]; then
  umount -R /sys/fs/cgroup
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controllers in $(cut -d: -f2 /proc/self/cgroup); do
    mkdir "/sys/fs/cgroup/\${controllers#name=}"
    mount -t cgroup -o "\${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/\${controllers#name=}"
  done
fi
busybox ip link set lo up
set +e
while read -r line; do eval "$line" </dev/null; done`;

// A listening socket stays in the network where it was made, so one that is handed over joins the two.
const RELAY = `
const { connect } = require("net"), { pipeline } = require("stream");
process.on("disconnect", () => process.exit()).on("message", (target, server) => server.on("connection", (outer) => {
  const inner = connect({ ...target, noDelay: true });
  pipeline(outer.setNoDelay(), inner, outer, () => {});
}));`;

/** Why they cannot be made on this machine, if they cannot. */
export function namespacesProblem(): string | undefined {
  if (!isRoot) return "a daemon of the tests' own needs root";
  const probe = spawnSync("unshare", [...NAMESPACES, "--fork", "--mount-proc", "true"], { encoding: "utf8" });
  return probe.status === 0 ? undefined : `namespaces cannot be made: ${probe.error?.message ?? probe.stderr.trim()}`;
}

export class Namespaces {
  /** The end of what their processes have printed. */
  output = "";
  #holder?: ChildProcess;
  readonly #relays: ChildProcess[] = [];

  /** `folder` is their home and working folder, and names their cgroups. Call `close` after. */
  constructor(private readonly folder: string) {
    const unshare = ["unshare", ...NAMESPACES, "--fork", "--kill-child", "--mount-proc", "--propagation", "private"];
    const hold = ["bash", "-ec", HOLD, "bash", folder];
    const holder = spawn("bash", ["-ec", JOIN_CGROUPS, "bash", basename(folder), ...unshare, ...hold], {
      // With `container` set, Docker loads no AppArmor profile into the machine's kernel.
      env: { PATH: `${process.env.PATH}:/usr/sbin:/sbin`, HOME: folder, container: "handoff" },
      cwd: folder,
    });
    const keep = (text: unknown): void => {
      this.output = `${this.output}${text}`.slice(-OUTPUT_KEPT_CHARACTERS);
    };
    holder.stdin.on("error", keep);
    for (const stream of [holder.stdout, holder.stderr]) stream.on("data", keep);
    this.#holder = holder.on("close", () => {
      this.#holder = undefined;
    });
  }

  /** Runs a line of shell in them, without waiting for it. */
  send(line: string): void {
    this.#holder?.stdin?.write(`${line}\n`);
  }

  /** `what` completes "waited in vain for". */
  async until(what: string, isDone: () => unknown): Promise<void> {
    for (const deadline = Date.now() + WAIT_MS; this.#holder && Date.now() < deadline; await sleep(POLL_MS)) {
      if (await isDone()) return;
    }
    throw new Error(`waited in vain for ${what}:\n${this.output}`);
  }

  /** Gives a port on this process's loopback that leads to an address in them. Something must have run there first. */
  async publish(port: number, host = "127.0.0.1"): Promise<number> {
    const server = createServer().listen(0, "127.0.0.1");
    await once(server, "listening");
    const published = (server.address() as AddressInfo).port;
    const words = ["--target", `${this.#firstProcess()}`, "--net", process.execPath, "-e", RELAY];
    const relay = spawn("nsenter", words, { stdio: ["ignore", "ignore", "inherit", "ipc"] });
    this.#relays.push(relay);
    await new Promise((sent) => relay.send({ port, host }, server, sent));
    server.close();
    return published;
  }

  /** Ends every process in them at once. */
  async close(): Promise<void> {
    for (const relay of this.#relays) relay.kill();
    const holder = this.#holder;
    if (holder) {
      const closed = once(holder, "close");
      // `unshare` exits only after the kernel has reaped every process of the namespace.
      process.kill(this.#firstProcess() || (holder.pid as number), "SIGKILL");
      await closed;
    }
    const own = ["-depth", "-type", "d", "-path", `*/${basename(this.folder)}*`, "-exec", "rmdir", "{}", "+"];
    // Other cgroups come and go during the search, and an empty one that stays does no harm.
    await run("find", ["/sys/fs/cgroup/", ...own]).catch(() => {});
  }

  #firstProcess(): number {
    const pid = this.#holder?.pid;
    return Number.parseInt(readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8"), 10);
  }
}
