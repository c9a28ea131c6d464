import { realpathSync, rmSync } from "node:fs";
import { join } from "node:path";
import { HandoffError } from "../../../common/errors.js";
import { sha256 } from "../../../exporters/format/digest.js";
import type { RunnerConfig } from "../config.js";
import { INNER_WORKSPACE } from "../isolation/bubblewrap.js";
import { Network } from "../isolation/network.js";
import type { PerStream } from "../protocol.js";
import type { ProcessRecord, Records } from "../state/records.js";
import { FamilyTracker } from "../system/family-tracker.js";
import { type Family, killFamily, type Member } from "../system/process-family.js";
import { isAlive, ownIdentity, pidOf } from "../system/processes.js";
import { MAX_ENDED_PROCESSES, type ProcessEnd, type ProcessStatus } from "./protocol.js";

/** The marks of the processes that this runner supervises. */
export const kept = new Set<string>();

/** A process's id as a file name. */
export function processKey(id: string): string {
  return `pr-${sha256(id).slice(0, 32)}`;
}

export function familyOfProcess({ mark, leader }: ProcessRecord): Family {
  return { mark, leader: leader && isAlive(leader) ? pidOf(leader) : undefined };
}

/** The sandbox's processes, as any of its runners can know them. Each is supervised by the one that launched it. */
export class ProcessTable {
  readonly #config: RunnerConfig;
  readonly #records: Records;
  readonly #trackers = new Map<string, FamilyTracker>();

  constructor(config: RunnerConfig, records: Records) {
    this.#config = config;
    this.#records = records;
  }

  /** Oldest first, with those that have ended and are not yet forgotten. */
  all(): ProcessRecord[] {
    return this.#records.read("processes") ?? [];
  }

  live(): ProcessRecord[] {
    return this.all().filter((record) => !this.endOf(record));
  }

  /** Whoever first finds its supervisor dead ends what is left of it, since nothing would read its output. */
  endOf(record: ProcessRecord): ProcessEnd | undefined {
    const key = processKey(record.id);
    const isSupervised = record.supervisor === ownIdentity() ? kept.has(record.mark) : isAlive(record.supervisor);
    let end = this.#records.read(`${key}.end`);
    if (!end && !isSupervised) {
      killFamily(familyOfProcess(record));
      end = { code: null, signal: null, endedAt: Date.now(), lost: true, stop: this.#records.read(`${key}.stop`) };
      this.#records.write(`${key}.end`, end);
    }
    if (end) this.#trackers.delete(record.mark);
    return end;
  }

  statuses(): ProcessStatus[] {
    return this.all().map((record) => {
      const end = this.endOf(record);
      return { id: record.id, name: record.name, end, paused: end ? undefined : this.#records.read("pause")?.problem };
    });
  }

  /** For a reply, which says nothing of processes in a sandbox that has none. */
  report(): { processes?: ProcessStatus[] } {
    const processes = this.statuses();
    return processes.length > 0 ? { processes } : {};
  }

  find(id: string): ProcessRecord {
    const record = this.all().find((each) => each.id === id);
    if (!record) throw new HandoffError("process_not_found", `this sandbox has no process ${id}`);
    return record;
  }

  membersOf(record: ProcessRecord): Member[] {
    const tracker = this.#trackers.get(record.mark) ?? new FamilyTracker(familyOfProcess(record));
    this.#trackers.set(record.mark, tracker);
    return tracker.members();
  }

  /** For just after a pause has begun, which found them all. */
  pausedMembersOf(record: ProcessRecord): Member[] {
    return this.#trackers.get(record.mark)?.latest ?? this.membersOf(record);
  }

  /** Its whole family, by the pids that the runner sees. */
  pidsOf(id: string): number[] {
    const record = this.find(id);
    if (this.endOf(record)) throw new HandoffError("process_ended", `process ${record.name} has ended`);
    return this.membersOf(record).map(({ pid }) => pid);
  }

  /** The workspace's real path as a process sees it. */
  rootOf({ confined }: ProcessRecord): string {
    return confined ? INNER_WORKSPACE : realpathSync.native(this.#config.workspace);
  }

  /** The private loopback of the live processes, if they have one. The caller closes it. */
  openNetwork(): Network | undefined {
    for (const record of this.live()) {
      try {
        const network = record.network && new Network(record.network);
        // Its supervisor lets go only after recording the end, so until then those paths name nothing else.
        if (network && !this.endOf(record)) return network;
        network?.close();
      } catch (error) {
        if (!this.endOf(record)) throw error;
      }
    }
    return undefined;
  }

  logsOf(id: string): PerStream<string> {
    const folder = this.#folderOf(id);
    return { stdout: join(folder, "stdout"), stderr: join(folder, "stderr") };
  }

  stdinOf(id: string): string {
    return join(this.#records.volatile, `pipe-${processKey(id)}.stdin`);
  }

  /** Needs the lock. */
  add(record: ProcessRecord): void {
    const ended = this.all().filter((each) => this.endOf(each));
    this.forget(ended.slice(0, 1 - MAX_ENDED_PROCESSES).map(({ id }) => id));
    this.#records.write("processes", [...this.all(), record]);
  }

  /** Drops those of `ids` that have ended. Needs the lock. */
  forget(ids: string[]): void {
    const all = this.all();
    const gone = all.filter((record) => ids.includes(record.id) && this.endOf(record));
    if (gone.length === 0) return;
    const others = all.filter((record) => !gone.includes(record));
    this.#records.write("processes", others);
    for (const { id } of gone) this.discard(id);
  }

  /** Removes the files of one that is not listed. */
  discard(id: string): void {
    this.#records.removeWhere((name) => name.includes(processKey(id)));
    rmSync(this.#folderOf(id), { recursive: true, force: true });
  }

  #folderOf(id: string): string {
    return join(this.#config.state, "processes", processKey(id));
  }
}
