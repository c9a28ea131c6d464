import { execFile } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { promisify } from "node:util";
import { clocked, type Sample } from "./figures.js";

export type Env = Record<string, string | undefined>;

const TICKS_PER_SECOND = 100;
const KIB = 1024;

export const run = promisify(execFile);

/** Runs a script with `args` as $1, $2 and so on. */
export function bash(script: string, ...args: string[]): string[] {
  return ["bash", "-o", "pipefail", "-ec", script, "bash", ...args];
}

/** Keeps one step's dirty pages from being written out during the next. */
export async function quiesce(): Promise<void> {
  await run("sync");
}

/** Times a whole process, from its start to its exit. Throws unless it succeeds. */
export async function timed(name: string, command: string[], env: Env): Promise<Sample> {
  let report = "";
  const { seconds } = await clocked(async () => {
    report = (await run("time", ["--format", "\n%U %S %M", ...command], { env })).stderr;
  });
  const [user, system, peak] = (report.trim().split("\n").at(-1) as string).split(" ").map(Number);
  return { seconds, cpuSeconds: user + system, peaks: { [name]: peak * KIB } };
}

interface Usage {
  pid: number;
  name: string;
  cpuSeconds: number;
  peak: number;
}

function read(pid: number | string, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, "utf8");
  } catch {
    // It has just ended.
    return "";
  }
}

/** The fields after the program's name, which may hold spaces. */
function statOf(pid: number | string): number[] {
  const stat = read(pid, "stat");
  return stat
    .slice(stat.lastIndexOf(")") + 2)
    .split(" ")
    .map(Number);
}

function usageOf(pid: number, name: string): Usage {
  const [user = 0, system = 0] = statOf(pid).slice(11);
  const peak = Number(/VmHWM:\s*(\d+)/.exec(read(pid, "status"))?.[1] ?? 0) * KIB;
  return { pid, name, cpuSeconds: (user + system) / TICKS_PER_SECOND, peak };
}

function serviceAndRunners(service: number): Usage[] {
  const runners = readdirSync("/proc").filter(
    (pid) => /^\d+$/.test(pid) && statOf(pid)[1] === service && read(pid, "cmdline").startsWith("handoff-runner"),
  );
  return [usageOf(service, "service"), ...runners.map((pid) => usageOf(Number(pid), "runner"))];
}

/** Adds to a sample what a running service and its runners used meanwhile. */
export async function alongside(service: number, work: () => Promise<Sample>): Promise<Sample> {
  const before = new Map(serviceAndRunners(service).map(({ pid, cpuSeconds }) => [pid, cpuSeconds]));
  // Resets each peak to the present size.
  for (const pid of before.keys()) writeFileSync(`/proc/${pid}/clear_refs`, "5");
  const sample = await work();
  const peaks = { ...sample.peaks };
  let { cpuSeconds = 0 } = sample;
  for (const usage of serviceAndRunners(service)) {
    peaks[usage.name] = Math.max(peaks[usage.name] ?? 0, usage.peak);
    cpuSeconds += usage.cpuSeconds - (before.get(usage.pid) ?? 0);
  }
  return { ...sample, cpuSeconds, peaks };
}
