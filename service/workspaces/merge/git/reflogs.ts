import type { Sides } from "../sides.js";
import { Unmergeable } from "./files.js";
import type { IdFormat } from "./objects.js";
import type { Repository } from "./repository.js";

export interface LogLine {
  from: string;
  to: string;
  /** Who, when and why. */
  rest: string;
}

export const STASH = "refs/stash";
/** The stash is one ref, and its older entries exist only as lines of this. */
export const STASH_LOG = `logs/${STASH}`;

/** Oldest first, by a key that leaves out `from`, which git rewrites when it drops the line before. */
export type Log = Map<string, LogLine>;

export async function readLog(repository: Repository, path: string): Promise<Log> {
  const log: Log = new Map();
  const repeats = new Map<string, number>();
  for (const line of (await repository.text(path)).split("\n").filter(Boolean)) {
    const [, from = "", to = "", rest = ""] = /^(\w+) (\w+) (.+)$/s.exec(line) ?? [];
    if (!repository.format.isId(from) || !repository.format.isId(to)) {
      throw new Unmergeable(`${repository.shown(path)} is damaged`);
    }
    const repeat = (repeats.get(to + rest) ?? 0) + 1;
    repeats.set(to + rest, repeat);
    log.set(`${repeat} ${to} ${rest}`, { from, to, rest });
  }
  return log;
}

/** The lines that neither side dropped, then the new ones of each. Those of the side that ends at `tip` come last. */
export function mergeLogs({ base, operation, head }: Sides<Log>, tip?: string): LogLine[] {
  const only = (log: Log, other: Log): LogLine[] =>
    [...log].filter(([key]) => !base.has(key) && !other.has(key)).map(([, line]) => line);
  const shared = [...head].filter(([key]) => operation.has(key)).map(([, line]) => line);
  const [ours, theirs] = [only(operation, head), only(head, operation)];
  return ours.at(-1)?.to === tip ? [...shared, ...theirs, ...ours] : [...shared, ...ours, ...theirs];
}

/** Stashes in the order that they were made. */
export function mergeStashes(logs: Sides<Log>): LogLine[] {
  const timeOf = ({ rest }: LogLine): number => Number(/> (\d+)/.exec(rest)?.[1] ?? 0);
  const lines = mergeLogs(logs, [...logs.operation.values()].at(-1)?.to);
  return lines.sort((a, b) => timeOf(a) - timeOf(b));
}

/** Each line starts where the last ended, since git warns of a gap. */
export function logText(lines: LogLine[], format: IdFormat): string {
  const first = lines[0]?.from ?? format.zero;
  return lines.map(({ to, rest }, at) => `${lines[at - 1]?.to ?? first} ${to} ${rest}\n`).join("");
}
