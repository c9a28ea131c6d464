import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { sha256 } from "../../../exporters/format/digest.js";

export interface ProcessRow {
  pid: number;
  parent: number;
  /** Its session on Linux, its process group elsewhere. */
  session: number;
  /** Tells it from an earlier or later process with the same pid. */
  started: string;
  name: string;
}

export const HAS_PROC = existsSync("/proc/self/stat");

/** A file of /proc/PID, or "" if the process has ended or is another user's. */
export function readProc(pid: number | string, name: string): string {
  try {
    return readFileSync(`/proc/${pid}/${name}`, "utf8");
  } catch {
    return "";
  }
}

const BOOT = readProc("sys", "kernel/random/boot_id").trim();

function ps(...options: string[]): string {
  const env = { PATH: "/bin:/usr/bin", LC_ALL: "C", TZ: "UTC" };
  const { stdout, error } = spawnSync("ps", options, { encoding: "utf8", env, maxBuffer: 2 ** 26 });
  // Without an answer every process would look dead, and a live action would be sealed.
  if (error) throw error;
  return stdout;
}

function rowsFromPs(...selection: string[]): ProcessRow[] {
  return ps(...selection, "-o", "pid=,ppid=,pgid=,state=,lstart=,comm=")
    .split("\n")
    .map((line) => line.trim().split(/\s+/))
    .filter((fields) => fields.length > 9 && !fields[3]?.startsWith("Z"))
    .map((fields) => ({
      pid: Number(fields[0]),
      parent: Number(fields[1]),
      session: Number(fields[2]),
      started: fields.slice(4, 9).join(" "),
      name: fields.slice(9).join(" "),
    }));
}

/** The fields of a `stat` file that follow the program's name, which may hold spaces. */
function fieldsOf(stat: string): string[] {
  return stat.slice(stat.lastIndexOf(")") + 2).split(" ");
}

/**
 * Whether any thread of a process is running or waiting for the disk, and how much processor time it has had. Its
 * page `faults` include those of the children that it has waited for, and so rise with each, however short.
 */
export function activityOf(pid: number): { running: boolean; ticks: number; faults: number } {
  const fields = fieldsOf(readProc(pid, "stat"));
  const threads = Number(fields[17]) > 1 ? threadsOf(pid) : [];
  const states = [fields[0], ...threads.map((thread) => fieldsOf(readProc(pid, `task/${thread}/stat`))[0])];
  const running = states.some((state) => state === "R" || state === "D");
  const withNext = (at: number): number => Number(fields[at] ?? 0) + Number(fields[at + 1] ?? 0);
  return { running, ticks: withNext(11), faults: withNext(7) };
}

/** Whether no thread of a process can run until it is continued. One that has ended counts. */
export function isStopped(pid: number): boolean {
  const isStill = (state = ""): boolean => /^([TtZX]|$)/.test(state);
  if (!HAS_PROC) return isStill(ps("-p", `${pid}`, "-o", "state=").trim());
  return threadsOf(pid).every((thread) => isStill(fieldsOf(readProc(pid, `task/${thread}/stat`))[0]));
}

function threadsOf(pid: number): string[] {
  try {
    return readdirSync(`/proc/${pid}/task`);
  } catch {
    return [];
  }
}

function rowFromProc(pid: number): ProcessRow | undefined {
  const stat = readProc(pid, "stat");
  const nameEnd = stat.lastIndexOf(")");
  const fields = fieldsOf(stat);
  // A zombie is dead unless other threads of it live on.
  if (nameEnd < 0 || fields[0] === "X" || (fields[0] === "Z" && Number(fields[17]) <= 1)) return undefined;
  const name = stat.slice(stat.indexOf("(") + 1, nameEnd);
  return { pid, parent: Number(fields[1]), session: Number(fields[3]), started: fields[19] as string, name };
}

/** It may leave out those older than `recentPid`, which must be too recent for pids to have come full circle. */
export function liveProcesses(recentPid?: number): ProcessRow[] {
  if (!HAS_PROC) return rowsFromPs("-A");
  const lowest = recentPid && Number(readProc("sys", "kernel/ns_last_pid")) >= recentPid ? recentPid : 1;
  return processesAmong((pid) => pid >= lowest);
}

/** Needs /proc. */
export function processesAmong(isWanted: (pid: number) => boolean): ProcessRow[] {
  return readdirSync("/proc").flatMap((name) => (isWanted(Number(name)) && rowFromProc(Number(name))) || []);
}

export function commandLineOf(pid: number): string {
  return (
    HAS_PROC ? readProc(pid, "cmdline").replaceAll("\0", " ") : ps("-ww", "-p", `${pid}`, "-o", "command=")
  ).trim();
}

/** The pids whose environment holds `text`. */
export function withEnvironment(rows: ProcessRow[], text: string): number[] {
  if (HAS_PROC) return rows.map(({ pid }) => pid).filter((pid) => readProc(pid, "environ").includes(text));
  return ps("-AEww", "-o", "pid=,command=")
    .split("\n")
    .filter((line) => line.includes(text))
    .map((line) => Number.parseInt(line, 10));
}

/** Names a live process in a way that neither a reused pid nor a reboot repeats. Fit for a file name. */
export function identityOf(pid: number): string | undefined {
  const row = HAS_PROC ? rowFromProc(pid) : rowsFromPs("-p", `${pid}`)[0];
  return row && `${pid}-${sha256(`${BOOT} ${row.started}`).slice(0, 16)}`;
}

let own: string | undefined;

export function ownIdentity(): string {
  own ??= identityOf(process.pid) as string;
  return own;
}

export function pidOf(identity: string): number {
  return Number.parseInt(identity, 10);
}

export function isAlive(identity: string): boolean {
  return identity === ownIdentity() || identityOf(pidOf(identity)) === identity;
}

/** Changes whenever the machine or the container starts again. */
export function bootIdentity(): string {
  return identityOf(1) ?? BOOT;
}

/** Whether the signal was delivered. */
export function signalProcess(pid: number, signal: NodeJS.Signals): boolean {
  try {
    return process.kill(pid, signal);
  } catch {
    return false;
  }
}
