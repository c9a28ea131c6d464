import {
  appendFileSync,
  existsSync,
  linkSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { type Failure, hasCode } from "../../../common/errors.js";
import { type Digest, sha256 } from "../../../exporters/format/digest.js";
import type { TreeRef } from "../../../exporters/format/tree.js";
import type { RunnerConfig } from "../config.js";
import type { NetworkPaths } from "../isolation/network.js";
import type { ProcessEnd, ProcessName } from "../processes/protocol.js";
import type { Ending, Fence, Isolation, Scope, Seal } from "../protocol.js";
import type { Family } from "../system/process-family.js";
import { isAlive, pidOf } from "../system/processes.js";
import { Ballast } from "./ballast.js";
import { Lock, namesIn } from "./lock.js";
import { ensureVolatile, volatileFolder } from "./volatile.js";

/** Lets one action start, once. */
export interface Ticket {
  ticket: string;
  /** The operation it is for. */
  key: string;
  fence: Fence;
  tree: TreeRef;
  boot: string;
}

/** Says that an action may have started, and holds all that another process needs to seal it. */
export interface Claim {
  supervisor: string;
  mark: string;
  startedAt: number;
  base: TreeRef;
  scope: Scope;
  /** The paths that the action names, which are sealed even where `scope` excludes them. */
  named: string[];
  outputs: string[];
  hasSecrets: boolean;
  /** The supervisor's. The process that seals may have been started with another. */
  isolation?: Isolation;
  alongside?: ProcessName[];
}

/** All that another runner needs to find, pause and end a process. */
export interface ProcessRecord extends ProcessName {
  supervisor: string;
  mark: string;
  leader?: string;
  confined: boolean;
  tty: boolean;
  network?: NetworkPaths;
}

/** What is recorded of the whole sandbox. */
interface SandboxRecords {
  fence: Fence & { restored: boolean };
  /** Operation keys, newest last. Only the newest can be running. */
  recent: string[];
  /** The root nodes of the trees whose nodes are kept. */
  trees: { scans: Digest[]; seal?: Digest };
  stopped: true;
  processes: ProcessRecord[];
  /** `spared` were stopped already, and stay so. With a `problem` there is no deadline. */
  pause: { until: number; ms: number; spared: string[]; problem?: Failure };
  /** The epoch in which the latest pause ended. */
  resumed: number;
  /** Where each chunk is in the copy. */
  "seal.aside": Record<Digest, number>;
  "scan.aside": Record<Digest, number>;
}

/** What is recorded of one process. */
interface ProcessRecords {
  end: ProcessEnd;
  stop: Failure;
  /** Its stdin is to be closed. */
  closed: true;
  writes: string[];
}

/** What is recorded of one operation. */
interface OperationRecords {
  withdrawn: Ticket;
  claim: Claim;
  /** The outputs as they were before the action; its nodes are the bytes of `before`. */
  snapshot: TreeRef;
  /** The identity of the action's first process. */
  leader: string;
  cancel: true;
  ending: Ending;
  /** Why sealing failed. It is `final` once later work may have changed the workspace. */
  unsealed: { problem: Failure; final: boolean };
  seal: Seal;
}

type Keyed<T> = { [K in keyof T & string as `${string}.${K}`]: T[K] };
type Shapes = SandboxRecords & Keyed<OperationRecords> & Keyed<ProcessRecords>;

/** An operation's id as a file name. */
export function keyOf(operationId: string): string {
  return `op-${sha256(operationId).slice(0, 32)}`;
}

/**
 * The runner's small files. Each appears whole or not at all. None is synced: losing the latest writes is a disk
 * rollback, which the ticket already covers. When the disk is full even without the ballast, they go to memory.
 */
export class Records {
  readonly ballast: Ballast;
  /** Covers every change to the workspace and to the records of claims, tickets and fences. */
  readonly lock: Lock;
  readonly volatile: string;
  readonly #config: RunnerConfig;
  readonly #folder: string;

  constructor(config: RunnerConfig) {
    this.#config = config;
    this.#folder = join(config.state, "records");
    this.volatile = volatileFolder(config);
    this.ballast = new Ballast(config.state);
    this.lock = new Lock(() => ensureVolatile(config));
  }

  get exists(): boolean {
    return existsSync(this.#folder);
  }

  has(name: keyof Shapes): boolean {
    return existsSync(this.pathOf(name)) || existsSync(join(this.volatile, name));
  }

  /** For files that are written in place. */
  pathOf(name: string): string {
    return join(this.#folder, name);
  }

  read<K extends keyof Shapes>(name: K): Shapes[K] | undefined {
    return parse(this.readBytes(name));
  }

  write<K extends keyof Shapes>(name: K, value: Shapes[K]): void {
    this.writeBytes(name, Buffer.from(JSON.stringify(value)));
  }

  /** For what a restart makes meaningless. Needs the lock, which makes the folder. */
  writeInMemory<K extends keyof Shapes>(name: K, value: Shapes[K]): void {
    publish(join(this.volatile, name), Buffer.from(JSON.stringify(value)));
  }

  readBytes(name: string): Buffer | undefined {
    return readIfPresent(join(this.volatile, name)) ?? readIfPresent(this.pathOf(name));
  }

  sizeOf(name: string): number | undefined {
    const sizeAt = (file: string): number | undefined => statSync(file, { throwIfNoEntry: false })?.size;
    return sizeAt(join(this.volatile, name)) ?? sizeAt(this.pathOf(name));
  }

  writeBytes(name: string, bytes: Buffer): void {
    const inMemory = join(this.volatile, name);
    const onDisk = (): boolean => publishIfRoom(this.pathOf(name), bytes);
    if (!onDisk()) {
      this.ballast.release();
      if (!onDisk()) {
        publish(join(ensureVolatile(this.#config), name), bytes);
        return;
      }
    }
    if (existsSync(inMemory)) rmSync(inMemory, { force: true });
  }

  /** Appends to a file, and then gives it a second name. False if the disk cannot, or that name is taken. */
  extend(name: string, bytes: Buffer, secondName: string): boolean {
    // A copy in memory would be read in place of the one on the disk.
    if ([name, secondName].some((each) => existsSync(join(this.volatile, each)))) return false;
    try {
      appendFileSync(this.pathOf(name), bytes);
      linkSync(this.pathOf(name), this.pathOf(secondName));
      return true;
    } catch {
      return false;
    }
  }

  remove(name: string): void {
    for (const folder of [this.#folder, this.volatile]) rmSync(join(folder, name), { force: true });
  }

  removeWhere(matches: (name: string) => boolean): void {
    for (const name of new Set([...namesIn(this.#folder), ...namesIn(this.volatile)])) {
      if (matches(name)) this.remove(name);
    }
  }

  readTicket(): Ticket | undefined {
    return parse(readIfPresent(join(this.volatile, "ticket")));
  }

  writeTicket(ticket: Ticket): void {
    publish(join(this.volatile, "ticket"), Buffer.from(JSON.stringify(ticket)));
  }

  voidTicket(): void {
    rmSync(join(this.volatile, "ticket"), { force: true });
  }
}

/** The processes of a claim, for a process that did not start them. */
export function familyOf(records: Records, key: string, { mark }: Claim): Family {
  const leader = records.read(`${key}.leader`);
  return { mark, leader: leader && isAlive(leader) ? pidOf(leader) : undefined };
}

function publish(file: string, bytes: Buffer): void {
  const staged = `${file}.${process.pid}`;
  try {
    writeFileSync(staged, bytes, { mode: 0o600 });
    renameSync(staged, file);
  } catch (error) {
    rmSync(staged, { force: true });
    throw error;
  }
}

function publishIfRoom(file: string, bytes: Buffer): boolean {
  try {
    publish(file, bytes);
    return true;
  } catch (error) {
    if (hasCode(error, "ENOSPC", "EDQUOT")) return false;
    throw error;
  }
}

function readIfPresent(file: string): Buffer | undefined {
  try {
    // Most looks find nothing, and asking first spares building an error for each.
    return existsSync(file) ? readFileSync(file) : undefined;
  } catch (error) {
    if (hasCode(error, "ENOENT")) return undefined;
    throw error;
  }
}

/** A record that a power cut left empty counts as never written. */
function parse<T>(bytes: Buffer | undefined): T | undefined {
  try {
    return bytes && JSON.parse(bytes.toString());
  } catch {
    return undefined;
  }
}
