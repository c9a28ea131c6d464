import { closeSync, mkdirSync, openSync, readSync, rmSync, statSync, writeSync } from "node:fs";
import { join } from "node:path";
import { hasCode } from "../../../common/errors.js";
import { Redactor } from "../actions/redactor.js";
import { namesIn } from "../state/lock.js";
import { LOG_SEGMENT_BYTES, PROCESS_LOG_BYTES } from "./protocol.js";

// A stream is a folder of numbered segments. The oldest are dropped, and the others keep their offsets.

const KEPT_SEGMENTS = PROCESS_LOG_BYTES / LOG_SEGMENT_BYTES + 1;

export class ProcessLogWriter {
  readonly #folder: string;
  readonly #redactor: Redactor;
  #descriptor?: number;
  #length = 0;

  constructor(folder: string, secrets: string[]) {
    this.#folder = folder;
    this.#redactor = new Redactor(secrets);
  }

  write(chunk: Buffer): void {
    for (const part of this.#redactor.push(chunk)) this.#append(part);
  }

  finish(): void {
    for (const part of this.#redactor.end()) this.#append(part);
    this.#closeSegment();
  }

  #append(bytes: Buffer): void {
    try {
      for (let at = 0; at < bytes.length; ) {
        this.#descriptor ??= this.#openSegment(Math.floor(this.#length / LOG_SEGMENT_BYTES));
        const room = LOG_SEGMENT_BYTES - (this.#length % LOG_SEGMENT_BYTES);
        const written = writeSync(this.#descriptor, bytes, at, Math.min(room, bytes.length - at));
        at += written;
        this.#length += written;
        if (written === room) this.#closeSegment();
      }
    } catch {
      // On a full disk the log misses these bytes, and the process goes on.
    }
  }

  #openSegment(index: number): number {
    if (index === 0) mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
    rmSync(join(this.#folder, `${index - KEPT_SEGMENTS}`), { force: true });
    return openSync(join(this.#folder, `${index}`), "a", 0o600);
  }

  #closeSegment(): void {
    if (this.#descriptor !== undefined) closeSync(this.#descriptor);
    this.#descriptor = undefined;
  }
}

/** The offsets between which the stream has bytes. */
export function extentOf(folder: string): { start: number; end: number } {
  const indexes = namesIn(folder).map(Number);
  if (indexes.length === 0) return { start: 0, end: 0 };
  const last = Math.max(...indexes);
  const size = statSync(join(folder, `${last}`), { throwIfNoEntry: false })?.size ?? LOG_SEGMENT_BYTES;
  return { start: Math.min(...indexes) * LOG_SEGMENT_BYTES, end: last * LOG_SEGMENT_BYTES + size };
}

/** Up to a segment's length of what is kept from `offset` on. */
export function readLog(folder: string, offset: number): { from: number; bytes: Buffer } {
  for (;;) {
    const { start, end } = extentOf(folder);
    const from = Math.max(offset, start);
    const bytes = Buffer.allocUnsafe(Math.max(0, Math.min(LOG_SEGMENT_BYTES, end - from)));
    try {
      return { from, bytes: fill(bytes, folder, from) };
    } catch (error) {
      // The writer dropped that segment just now.
      if (!hasCode(error, "ENOENT") || extentOf(folder).start === start) throw error;
    }
  }
}

function fill(bytes: Buffer, folder: string, from: number): Buffer {
  let at = 0;
  for (let read = 1; at < bytes.length && read > 0; at += read) {
    const descriptor = openSync(join(folder, `${Math.floor((from + at) / LOG_SEGMENT_BYTES)}`), "r");
    try {
      read = readSync(descriptor, bytes, at, bytes.length - at, (from + at) % LOG_SEGMENT_BYTES);
    } finally {
      closeSync(descriptor);
    }
  }
  return bytes.subarray(0, at);
}
