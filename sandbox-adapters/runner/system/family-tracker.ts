import { type Family, type Member, membersOf } from "./process-family.js";
import { HAS_PROC, liveProcesses, processesAmong, readProc } from "./processes.js";

/** A pid is handed out a moment before its process shows in /proc, so recent pids are looked at more than once. */
const SHOWS_WITHIN_MS = 1000;
/** Fewer forks than this cannot take pids full circle. */
const FEW_FORKS = 10_000;

interface Cursor {
  /** The pid that was handed out last. */
  pid: number;
  forks: number;
  at: number;
}

function readCursor(): Cursor | undefined {
  const pid = Number(readProc(".", "loadavg").trim().split(" ")[4]);
  const forks = Number(/^processes (\d+)/m.exec(readProc(".", "stat"))?.[1]);
  return HAS_PROC && pid > 0 && forks > 0 ? { pid, forks, at: performance.now() } : undefined;
}

/** Follows a family for a long time. After its first look it reads only its members and the machine's newest processes. */
export class FamilyTracker {
  readonly #family: Family;
  #members: Member[] = [];
  /** Every process that is older than this has been judged. */
  #judged?: Cursor;
  #next?: Cursor;
  /** Newer pids that have been judged too. */
  #newer = new Set<number>();

  constructor({ mark, leader }: Family) {
    this.#family = { mark, leader, seen: new Set() };
  }

  members(): Member[] {
    const now = readCursor();
    const from = this.#judged;
    const known = new Set(this.#members.map(({ pid }) => pid));
    const isContinuous = now && from && now.pid >= from.pid && now.forks - from.forks < FEW_FORKS;
    const rows = isContinuous
      ? processesAmong((pid) => known.has(pid) || (pid > from.pid && pid <= now.pid && !this.#newer.has(pid)))
      : liveProcesses();
    const family = this.#family;
    // Once its session is empty, the leader's pid may be given to a stranger.
    if (!rows.some(({ session }) => session === family.leader)) family.leader = undefined;
    this.#members = membersOf(family, rows);
    family.seen = new Set(this.#members.map(({ pid, started }) => `${pid} ${started}`));
    if (!isContinuous) {
      // A fork that was under way has one of the latest pids.
      this.#judged = now && { ...now, pid: Math.max(0, now.pid - 64) };
      this.#next = now;
    } else if (this.#next && now.at - this.#next.at >= SHOWS_WITHIN_MS) {
      [this.#judged, this.#next] = [this.#next, now];
    }
    const judged = [...(isContinuous ? this.#newer : []), ...rows.map(({ pid }) => pid)];
    this.#newer = new Set(judged.filter((pid) => now && pid > (this.#judged?.pid ?? 0) && pid <= now.pid));
    return this.#members;
  }

  /** What the latest look found. */
  get latest(): Member[] {
    return this.#members;
  }
}
