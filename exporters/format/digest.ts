import crypto from "node:crypto";
import { HandoffError } from "../../common/errors.js";

/** SHA-256 as 64 lowercase hex digits. The API adds a `sha256:` label. */
export type Digest = string;

const DIGITS = 64;
const NOT_HEX = /[^0-9a-f]/;
const LABEL = "sha256:";

export function sha256(bytes: Uint8Array | string): Digest {
  // The one-shot form leaves the garbage collector no native object per file, but Node 18 lacks it.
  return crypto.hash ? crypto.hash("sha256", bytes) : crypto.createHash("sha256").update(bytes).digest("hex");
}

/** Hashes on the thread pool. It first copies `bytes`, which only pays for large ones; they are free on return. */
export async function sha256Aside(bytes: Uint8Array): Promise<Digest> {
  return Buffer.from(await crypto.webcrypto.subtle.digest("SHA-256", bytes)).toString("hex");
}

export function isDigest(value: unknown): value is Digest {
  return typeof value === "string" && value.length === DIGITS && !NOT_HEX.test(value);
}

export function labelled(digest: Digest): string {
  return LABEL + digest;
}

export function unlabelled(digest: string): Digest {
  return digest.startsWith(LABEL) ? digest.slice(LABEL.length) : digest;
}

/** Throws `content_corrupt` unless the bytes hash to `expected`. */
export function assertDigest(bytes: Uint8Array, expected: Digest): void {
  const observed = sha256(bytes);
  if (observed !== expected) {
    throw new HandoffError("content_corrupt", `expected ${labelled(expected)} but read ${labelled(observed)}`, {
      details: { digests: [expected] },
    });
  }
}
