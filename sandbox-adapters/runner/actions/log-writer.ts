import { closeSync, openSync, writeSync } from "node:fs";
import { logParts } from "../protocol.js";
import { Redactor } from "./redactor.js";

/** One stream's log. It only grows, so a reader's offset stays valid: the head at once, a marker and the tail last. */
export class LogWriter {
  readonly #file: string;
  readonly #redactor: Redactor;
  readonly #tailBytes: number;
  readonly #onGrowth: () => void;
  #headBytes: number;
  #descriptor?: number;
  #written = 0;
  #kept = 0;
  #ring?: Buffer;
  /** All the bytes that came after the head. The ring has the last of them. */
  #beyond = 0;

  constructor(file: string, maxOutputBytes: number, secrets: string[], onGrowth: () => void) {
    const { head, tail } = logParts(maxOutputBytes);
    this.#file = file;
    this.#onGrowth = onGrowth;
    this.#redactor = new Redactor(secrets);
    this.#tailBytes = tail;
    this.#headBytes = head;
  }

  /** Keeps no reference to `chunk`. */
  write(chunk: Buffer): void {
    this.#written += chunk.length;
    for (const part of this.#redactor.push(chunk)) this.#take(part);
  }

  finish(): { written: number; kept: number } {
    for (const part of this.#redactor.end()) this.#take(part);
    if (this.#ring) this.#append(this.#ending(this.#ring));
    if (this.#descriptor !== undefined) closeSync(this.#descriptor);
    return { written: this.#written, kept: this.#kept };
  }

  #take(bytes: Buffer): void {
    const head = bytes.subarray(0, this.#headBytes - this.#kept);
    const appended = this.#append(head);
    // On a full disk the head ends here, and the action goes on.
    if (appended < head.length) this.#headBytes = this.#kept;
    if (appended > 0) this.#onGrowth();
    if (appended === bytes.length || this.#tailBytes === 0) return;
    this.#ring ??= Buffer.alloc(this.#tailBytes);
    const last = bytes.subarray(Math.max(appended, bytes.length - this.#tailBytes));
    this.#beyond += bytes.length - appended;
    const copied = last.copy(this.#ring, (this.#beyond - last.length) % this.#tailBytes);
    last.copy(this.#ring, 0, copied);
  }

  #ending(ring: Buffer): Buffer {
    if (this.#beyond <= ring.length) return ring.subarray(0, this.#beyond);
    const oldest = this.#beyond % ring.length;
    const tail = Buffer.concat([ring.subarray(oldest), ring.subarray(0, oldest)]);
    const marker = (omitted: number): Buffer => Buffer.from(`\n[handoff: ${omitted} bytes omitted]\n`);
    const room = ring.length - marker(this.#beyond).length;
    return room <= 0 ? tail : Buffer.concat([marker(this.#beyond - room), tail.subarray(-room)]);
  }

  /** How much of it the disk took. */
  #append(bytes: Buffer): number {
    const before = this.#kept;
    try {
      while (this.#kept - before < bytes.length) {
        this.#descriptor ??= openSync(this.#file, "w", 0o600);
        this.#kept += writeSync(this.#descriptor, bytes, this.#kept - before);
      }
    } catch {
      // A log that cannot be written must not cost the action its seal. `kept` says how much there is.
    }
    return this.#kept - before;
  }
}
