// The namespaces that keep a container engine away from the machine's network, sockets and kernel settings.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { basename } from "node:path";
import { isRoot } from "./programs.js";

const IS_CGROUP_V1 = !existsSync("/sys/fs/cgroup/cgroup.controllers");
const NAMESPACES = ["--net", "--mount", "--pid", "--uts", "--ipc", ...(IS_CGROUP_V1 ? ["--cgroup"] : [])];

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

// The first process of the namespaces. It runs each line of its input in the background, and when that input ends
// with the test's process, the kernel ends everything in them. The machine's kernel settings are read-only there.
const HOLD = `
mount --make-rshared /
for folder in /run /opt /var/lib /dev/shm /etc/cni; do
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

/** Why no daemon can be started on this machine, if none can. */
export function engineProblem(): string | undefined {
  if (!isRoot) return "a daemon of the tests' own needs root";
  const probe = spawnSync("unshare", [...NAMESPACES, "--fork", "--mount-proc", "true"], { encoding: "utf8" });
  return probe.status === 0 ? undefined : `namespaces cannot be made: ${probe.error?.message ?? probe.stderr.trim()}`;
}

/** Arguments for `bash`, started in `folder`. Its cgroups are named after that folder. */
export function holderArguments(folder: string): string[] {
  const unshare = ["unshare", ...NAMESPACES, "--fork", "--kill-child", "--mount-proc", "--propagation", "private"];
  return ["-ec", JOIN_CGROUPS, "bash", basename(folder), ...unshare, "bash", "-ec", HOLD, "bash", folder];
}
