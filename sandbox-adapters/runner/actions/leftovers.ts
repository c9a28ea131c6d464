import { lstatSync, realpathSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { diskPath, isWithin } from "../../../exporters/format/names.js";
import { INNER_WORKSPACE } from "../isolation/bubblewrap.js";
import { type Killed, MAX_LISTED, MAX_WRITING } from "../protocol.js";
import { filesBeingWritten } from "../system/open-files.js";
import { endFamily, type Family, isBubblewrap, type Member, membersOf } from "../system/process-family.js";
import { activityOf, HAS_PROC } from "../system/processes.js";

/** The most that leftovers add to a turn. A compressor may need several seconds after its input has ended. */
const WRITING_MS = 10_000;
/** How long they may go without writing. This is what a server with a log in the workspace costs a turn. */
const QUIET_MS = 2000;
const LONGEST_PAUSE_MS = 100;
const SLEEP = /^(?:\S*\/)?sleep ([\d.]+)s?$/;

export interface Surroundings {
  workspace: string;
  /** Whether the processes run under bubblewrap, and so know the workspace by another path. */
  confined: boolean;
  /** The declared outputs, normalised. */
  outputs: string[];
}

/** The leftovers at one moment. */
interface Sample {
  isEmpty: boolean;
  /** Without bubblewrap's own processes. */
  own: (Member & ReturnType<typeof activityOf>)[];
  /** What they have open for writing in the workspace. */
  files: string[];
  /** Whether a process that writes or feeds one of those is running. */
  isWriting: boolean;
  /** Changes when those processes or files do. */
  progress: string;
  /** The stamp of each declared output. */
  outputs: Map<string, string>;
}

function stateOf(processes: Sample["own"]): string {
  return processes.map(({ pid, ticks, line }) => `${pid} ${ticks} ${line}`).join();
}

/**
 * One sample can miss a process that starts or wakes during it, so only two that agree show that all is at rest.
 * Both can miss a script's short commands, which then show only in its page faults.
 */
function isAtRest(before: Sample["own"], after: Sample["own"]): boolean {
  const isStill = after.every(({ faults }, at) => faults === before[at]?.faults);
  return isStill && stateOf(after) === stateOf(before) && ![...before, ...after].some(({ running }) => running);
}

/** For processes that are at rest. */
function mayBeAboutToWrite({ own, files, outputs }: Sample): boolean {
  const pids = new Set(own.map(({ pid }) => pid));
  // A script in a short pause has more to do, as in `(sleep 1; echo done > file) &`.
  const paused = own.some(({ line, parent }) => pids.has(parent) && Number(SLEEP.exec(line)?.[1]) * 1000 < QUIET_MS);
  const missing = [...outputs.values()].includes("");
  // Without /proc nothing tells a writer from an idle process.
  return files.length > 0 || paused || missing || !HAS_PROC;
}

/** The processes that outlive a command. */
export class Leftovers {
  readonly #family: Family;
  readonly #around: Surroundings;
  #gone = false;
  /** Outputs that were still changing when time ran out. They may be closed at the instant of the kill. */
  #unfinished: string[] = [];

  constructor(family: Family, around: Surroundings) {
    this.#family = { ...family, seen: new Set() };
    this.#around = around;
  }

  /** Waits while they are writing, or may be about to. Returns false if `isCancelled` cut that short. */
  async letFinish(isCancelled: () => boolean): Promise<boolean> {
    const startedAt = performance.now();
    const changedAt = new Map<string, number>();
    let wroteAt = startedAt;
    let changedUnseen = false;
    let before = this.#sample();
    for (let pauseMs = 1; ; pauseMs = Math.min(pauseMs * 2, LONGEST_PAUSE_MS)) {
      if (before.own.length > 0) {
        if (isCancelled()) return false;
        await delay(pauseMs);
      }
      const sample = this.#sample();
      const now = performance.now();
      const open = [...before.files, ...sample.files];
      const changed = [...sample.outputs].flatMap(([path, stamp]) =>
        (before.outputs.get(path) ?? stamp) === stamp ? [] : path,
      );
      for (const path of [...changed, ...open.filter((file) => this.#isOutput(file))]) changedAt.set(path, now);
      // A loop that appends has its file open too briefly to be seen.
      changedUnseen ||= changed.some((path) => !open.some((file) => isWithin(file, path)));
      if (changed.length > 0 || sample.isWriting || sample.progress !== before.progress) wroteAt = now;

      const atRest = isAtRest(before.own, sample.own);
      const mayWrite = !atRest || (sample.own.length > 0 && (changedUnseen || mayBeAboutToWrite(sample)));
      const waits = sample.files.some((file) => this.#isOutput(file)) || (mayWrite && now - wroteAt < QUIET_MS);
      if (!waits) {
        this.#gone = atRest && sample.isEmpty;
        return true;
      }
      if (now - startedAt >= WRITING_MS) {
        this.#unfinished = [...changedAt].flatMap(([path, at]) => (now - at < QUIET_MS ? path : []));
        return true;
      }
      before = sample;
    }
  }

  /** Whether `letFinish` ran out of time while a declared output was changing. */
  get isWritingOutput(): boolean {
    return this.#unfinished.length > 0;
  }

  /**
   * Ends and lists them. Whatever was writing an output comes first, so that no limit on the list can hide it.
   * `describe` turns a command line into what may be recorded; without it only programs' names are.
   */
  async end(describe?: (line: string) => string): Promise<Killed[]> {
    if (this.#gone) return [];
    const killed = await endFamily(this.#family, { describe, writing: (members) => this.#writing(members) });
    const rank = (file?: string): number => (file === undefined ? 2 : this.#isOutput(file) ? 0 : 1);
    if (this.#unfinished.length > 0 && !killed.some(({ writing }) => writing?.some((file) => this.#isOutput(file)))) {
      // Nothing shows which of them it was.
      for (const listed of killed) listed.writing = [...this.#unfinished, ...(listed.writing ?? [])];
    }
    for (const { writing } of killed) writing?.sort((a, b) => rank(a) - rank(b)).splice(MAX_WRITING);
    return killed.sort((a, b) => rank(a.writing?.[0]) - rank(b.writing?.[0])).slice(0, MAX_LISTED);
  }

  #sample(): Sample {
    const members = membersOf(this.#family);
    const own = members.filter((member) => !isBubblewrap(member)).map((row) => ({ ...row, ...activityOf(row.pid) }));
    const writing = this.#writing(own);
    const writers = own.filter(({ pid }) => writing.has(pid));
    const files = [...new Set([...writing.values()].flat())];
    return {
      isEmpty: members.length === 0,
      own,
      files,
      isWriting: writers.some(({ running }) => running),
      progress: [stateOf(writers), ...files.map((file) => this.#stamp(file))].join(),
      outputs: new Map(own.length === 0 ? [] : this.#around.outputs.map((path) => [path, this.#stamp(path)])),
    };
  }

  #writing(members: Member[]): Map<number, string[]> {
    if (members.length === 0) return new Map();
    const pids = members.map(({ pid }) => pid);
    return filesBeingWritten(pids, this.#around.confined ? INNER_WORKSPACE : realPath(this.#around.workspace));
  }

  #isOutput(file: string): boolean {
    return this.#around.outputs.some((output) => isWithin(file, output));
  }

  /** Changes when the file does. Empty if it is not there. */
  #stamp(path: string): string {
    try {
      const { size, mtimeMs } = lstatSync(diskPath(this.#around.workspace, path));
      return `${size} ${mtimeMs}`;
    } catch {
      return "";
    }
  }
}

/** A command may have removed its own workspace, and its leftovers must still be ended. */
function realPath(folder: string): string {
  try {
    return realpathSync.native(folder);
  } catch {
    return folder;
  }
}
