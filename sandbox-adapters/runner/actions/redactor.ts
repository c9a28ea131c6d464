const REDACTED = Buffer.from("[redacted]");
const NOTHING: Buffer = Buffer.alloc(0);

/** Removes secrets from a stream of bytes, wherever its chunks happen to end. */
export class Redactor {
  readonly #secrets: Buffer[];
  /** The end of the stream so far, which may be the start of a secret. */
  #held = NOTHING;
  /** How much of `#held` belongs to a secret that has already been replaced. */
  #covered = 0;

  constructor(secrets: string[]) {
    this.#secrets = secrets.filter((secret) => secret !== "").map((secret) => Buffer.from(secret));
  }

  static text(secrets: string[], text: string): string {
    const redactor = new Redactor(secrets);
    return Buffer.concat([...redactor.push(Buffer.from(text)), ...redactor.end()]).toString();
  }

  /** What is safe to pass on now. The parts may share memory with `chunk`. */
  push(chunk: Buffer): Buffer[] {
    if (this.#secrets.length === 0) return [chunk];
    const bytes = this.#held.length > 0 ? Buffer.concat([this.#held, chunk]) : chunk;
    return this.#release(bytes, Math.min(...this.#secrets.map((secret) => openStart(bytes, secret))));
  }

  end(): Buffer[] {
    return this.#release(this.#held, this.#held.length);
  }

  #release(bytes: Buffer, until: number): Buffer[] {
    const matches: [start: number, end: number][] = [];
    for (const secret of this.#secrets) {
      for (let at = bytes.indexOf(secret); at >= 0 && at < until; at = bytes.indexOf(secret, at + 1)) {
        matches.push([at, at + secret.length]);
      }
    }
    const parts: Buffer[] = [];
    let done = this.#covered;
    // Secrets that overlap become one replacement, so that neither leaves a piece of the other showing.
    for (const [start, end] of matches.sort((a, b) => a[0] - b[0])) {
      if (start >= done) parts.push(bytes.subarray(done, start), REDACTED);
      done = Math.max(done, end);
    }
    if (done < until) parts.push(bytes.subarray(done, until));
    this.#held = Buffer.from(bytes.subarray(until));
    this.#covered = Math.max(0, done - until);
    return parts.length > 1 ? [Buffer.concat(parts)] : parts;
  }
}

/** Where the longest end of `bytes` that begins `secret` without completing it starts. */
function openStart(bytes: Buffer, secret: Buffer): number {
  const first = secret[0] as number;
  let at = bytes.indexOf(first, Math.max(0, bytes.length - secret.length + 1));
  while (at >= 0 && secret.compare(bytes, at, bytes.length, 0, bytes.length - at) !== 0) {
    at = bytes.indexOf(first, at + 1);
  }
  return at < 0 ? bytes.length : at;
}
