import { randomInt } from "node:crypto";
import { existsSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import {
  commandLineOf,
  HAS_PROC,
  liveProcesses,
  type ProcessRow,
  readProc,
  signalProcess,
  withEnvironment,
} from "./processes.js";
import { type Ending, MAX_LISTED } from "./protocol.js";

// Node cannot adopt orphans, and a daemon leaves both its session and its parent. So an action's processes carry a
// random mark in two inherited places: a variable, which `env -i` and many servers wipe, and the limit on file
// locks, which Linux shows for every process and no longer enforces.
export const MARK_VARIABLE = "HANDOFF_ACTION";
const PRLIMIT = "/usr/bin/prlimit";
const BUBBLEWRAP_ITSELF = /^(\S*\/)?bwrap --args /;

/** Long enough for git to remove its lock files; it delays the seal only if something ignores SIGTERM. */
const GRACE_MS = 1000;
/** A process stuck in the kernel cannot be killed, and must not block the seal for ever. */
const KILL_DEADLINE_MS = 10_000;
/** No machine uses up its pids this fast, so a quick command is spared a look at every older process. */
const QUICK_MS = 100;
const MAX_COMMAND_LENGTH = 1000;

export interface Family {
  mark: string;
  /** The pid of the action's first process, where it is certain that the number has not been reused. */
  leader?: number;
  /** When that process was started, by `performance.now()`. */
  startedAt?: number;
}

export function newMark(): string {
  return `${randomInt(2 ** 46, 2 ** 47)}`;
}

/** What to put before a command so that it carries the mark in its limits. Empty where that cannot work. */
export function markingPrefix(mark: string): string[] {
  const possible = /^Max file locks +\S+ +unlimited/m.test(readProc("self", "limits")) && existsSync(PRLIMIT);
  return possible ? [PRLIMIT, `--locks=${mark}:`, "--"] : [];
}

function membersOf({ mark, leader, startedAt }: Family, known: Set<string>): ProcessRow[] {
  const isQuick = startedAt !== undefined && performance.now() - startedAt < QUICK_MS;
  // Kernel threads are the children of pid 2, have no session, and are most of a quiet machine's processes.
  const rows = liveProcesses(isQuick ? leader : undefined).filter(
    ({ pid, parent, session }) => pid !== process.pid && (session || parent !== 2),
  );
  const members = new Set(withEnvironment(rows, `${MARK_VARIABLE}=${mark}`));
  const children = new Map<number, number[]>();
  for (const { pid, parent, session, started } of rows) {
    if (session === leader || known.has(`${pid} ${started}`)) members.add(pid);
    else if (HAS_PROC && readProc(pid, "limits").includes(mark)) members.add(pid);
    if (!children.get(parent)?.push(pid)) children.set(parent, [pid]);
  }
  for (const pid of members) for (const child of children.get(pid) ?? []) members.add(child);
  return rows.filter(({ pid }) => members.has(pid));
}

/**
 * Ends every process of an action, and lists those other than its first.
 * `describe` turns a command line into what may be recorded; without it only programs' names are.
 */
export async function endFamily(family: Family, describe?: (line: string) => string): Promise<Ending["killed"]> {
  const killed: Ending["killed"] = [];
  const known = new Set<string>();
  const startedAt = Date.now();
  for (let pauseMs = 1; Date.now() - startedAt < KILL_DEADLINE_MS; pauseMs = Math.min(pauseMs * 2, 50)) {
    const members = membersOf(family, known).map((row) => ({ ...row, line: commandLineOf(row.pid) }));
    // Killing bubblewrap's pid 1 kills all inside at once, so it waits until they have had their grace.
    const own = members.filter(({ line }) => !BUBBLEWRAP_ITSELF.test(line));
    const force = own.length === 0 || Date.now() - startedAt >= GRACE_MS;
    let reached = 0;
    for (const member of members) {
      const { pid, started, name, line } = member;
      const isNew = !known.has(`${pid} ${started}`);
      known.add(`${pid} ${started}`);
      if (!force && !own.includes(member)) continue;
      // An empty command line belongs to a process that is already on its way out.
      if (isNew && line && own.includes(member) && pid !== family.leader && killed.length < MAX_LISTED) {
        killed.push({ pid, command: (describe?.(line) ?? name).slice(0, MAX_COMMAND_LENGTH) });
      }
      if (force ? signalProcess(pid, "SIGKILL") : !isNew || signalProcess(pid, "SIGTERM")) reached++;
    }
    if (force && reached === 0) break;
    await delay(pauseMs);
  }
  return killed;
}
