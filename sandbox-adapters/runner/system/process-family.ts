import { randomInt } from "node:crypto";
import { existsSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import type { Killed } from "../protocol.js";
import {
  commandLineOf,
  HAS_PROC,
  liveProcesses,
  type ProcessRow,
  readProc,
  signalProcess,
  withEnvironment,
} from "./processes.js";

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
  /** Remembers members from one look to the next, in case they lose the parent that they were found by. */
  seen?: Set<string>;
}

export type Member = ProcessRow & { line: string };

interface Listing {
  /** Turns a command line into what may be recorded. */
  describe?: (line: string) => string;
  /** The files that members are writing, by pid. */
  writing?: (members: Member[]) => Map<number, string[]>;
}

export function newMark(): string {
  return `${randomInt(2 ** 46, 2 ** 47)}`;
}

/** What to put before a command so that it carries the mark in its limits. Empty where that cannot work. */
export function markingPrefix(mark: string): string[] {
  const possible = /^Max file locks +\S+ +unlimited/m.test(readProc("self", "limits")) && existsSync(PRLIMIT);
  return possible ? [PRLIMIT, `--locks=${mark}:`, "--"] : [];
}

/** Its pid 1 outlives the command for a moment, and has no command line while it exits. */
export function isBubblewrap({ line, name }: Member): boolean {
  return line === "" ? name === "bwrap" : BUBBLEWRAP_ITSELF.test(line);
}

/** `among` spares a look at the whole machine. */
export function membersOf({ mark, leader, startedAt, seen }: Family, among?: ProcessRow[]): Member[] {
  const isQuick = startedAt !== undefined && performance.now() - startedAt < QUICK_MS;
  // Kernel threads are the children of pid 2, have no session, and are most of a quiet machine's processes.
  const rows = (among ?? liveProcesses(isQuick ? leader : undefined)).filter(
    ({ pid, parent, session }) => pid !== process.pid && (session || parent !== 2),
  );
  const strangers = rows.filter(({ pid, started }) => !seen?.has(`${pid} ${started}`));
  const members = new Set(withEnvironment(strangers, `${MARK_VARIABLE}=${mark}`));
  const children = new Map<number, number[]>();
  for (const { pid, parent, session, started } of rows) {
    if (session === leader || seen?.has(`${pid} ${started}`)) members.add(pid);
    else if (HAS_PROC && readProc(pid, "limits").includes(mark)) members.add(pid);
    if (!children.get(parent)?.push(pid)) children.set(parent, [pid]);
  }
  for (const pid of members) for (const child of children.get(pid) ?? []) members.add(child);
  const found = rows.filter(({ pid }) => members.has(pid));
  for (const { pid, started } of found) seen?.add(`${pid} ${started}`);
  return found.map((row) => ({ ...row, line: commandLineOf(row.pid) }));
}

/** Kills without grace, and does not wait. It looks again for any that forked meanwhile. */
export function killFamily(family: Family): void {
  const followed = { ...family, seen: new Set<string>() };
  for (let known = -1; followed.seen.size > known; ) {
    known = followed.seen.size;
    for (const { pid } of membersOf(followed)) signalProcess(pid, "SIGKILL");
  }
}

/** Ends every process of an action, and lists those other than its first. */
export async function endFamily(family: Family, { describe, writing }: Listing = {}): Promise<Killed[]> {
  const killed = new Map<string, Killed>();
  const asked = new Set<string>();
  const followed = { seen: new Set<string>(), ...family };
  const startedAt = Date.now();
  for (let pauseMs = 1; Date.now() - startedAt < KILL_DEADLINE_MS; pauseMs = Math.min(pauseMs * 2, 50)) {
    const members = membersOf(followed);
    // Killing bubblewrap's pid 1 kills all inside at once, so it waits until they have had their grace.
    const own = members.filter((member) => !isBubblewrap(member));
    const force = own.length === 0 || Date.now() - startedAt >= GRACE_MS;
    // Before each round of signals, because a process may open a file in answer to the first.
    const written = writing?.(own);
    for (const { pid, started, name, line } of own) {
      const files = written?.get(pid);
      // An empty command line belongs to a process that is already on its way out.
      if (pid === family.leader || !(line || files)) continue;
      const command = ((line && describe?.(line)) || name).slice(0, MAX_COMMAND_LENGTH);
      const listed = killed.get(`${pid} ${started}`) ?? { pid, command };
      if (files) listed.writing = [...new Set([...(listed.writing ?? []), ...files])];
      killed.set(`${pid} ${started}`, listed);
    }
    let reached = 0;
    for (const { pid, started } of force ? members : own) {
      const isNew = !asked.has(`${pid} ${started}`);
      asked.add(`${pid} ${started}`);
      if (force ? signalProcess(pid, "SIGKILL") : !isNew || signalProcess(pid, "SIGTERM")) reached++;
    }
    if (force && reached === 0) break;
    await delay(pauseMs);
  }
  return [...killed.values()];
}
