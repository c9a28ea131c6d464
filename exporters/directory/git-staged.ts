import { createHash } from "node:crypto";

const HEADER_BYTES = 12;
/** Times, device and inode come before the mode, and owner and size after it. */
const MODE_AT = 24;
const OBJECT_ID_AT = 40;
const EXTENDED = 0x4000;
const NAME_LENGTH = 0x0fff;
/** SHA-1 and SHA-256. The file does not say which one its repository uses. */
const OBJECT_ID_BYTES = [20, 32];

export const NOTHING_STAGED = createHash("sha256").digest("hex");

/**
 * A digest of what a git index stages: each path with its mode, object and flags. It leaves out the cached file times
 * that `git status` refreshes. Undefined for a split index, or for bytes that are no index of version 2, 3 or 4.
 */
export function stagedDigest(index: Buffer): string | undefined {
  if (index.length < HEADER_BYTES || index.toString("latin1", 0, 4) !== "DIRC") return undefined;
  const version = index.readUInt32BE(4);
  if (version < 2 || version > 4) return undefined;
  for (const idBytes of OBJECT_ID_BYTES) {
    const digest = digestEntries(index.subarray(0, -idBytes), version, idBytes);
    if (digest) return digest;
  }
  return undefined;
}

function digestEntries(body: Buffer, version: number, idBytes: number): string | undefined {
  if (body.length < HEADER_BYTES) return undefined;
  const staged = createHash("sha256");
  let at = HEADER_BYTES;
  let name = "";
  for (let left = body.readUInt32BE(8); left > 0; left--) {
    const flagsAt = at + OBJECT_ID_AT + idBytes;
    if (flagsAt + 4 > body.length) return undefined;
    const flags = body.readUInt16BE(flagsAt);
    const flagsEnd = flagsAt + (flags & EXTENDED ? 4 : 2);
    // Version 4 spells a name as the one before it, less some bytes at its end, plus new ones.
    const [dropped, nameAt] = version === 4 ? varint(body, flagsEnd) : [name.length, flagsEnd];
    const nameEnd = body.indexOf(0, nameAt);
    if (nameEnd < 0 || dropped > name.length) return undefined;
    name = name.slice(0, name.length - dropped) + body.toString("latin1", nameAt, nameEnd);
    // No workspace holds a path that overflows the length field.
    if (name.length !== (flags & NAME_LENGTH)) return undefined;
    staged.update(body.subarray(at + MODE_AT, at + MODE_AT + 4)).update(body.subarray(at + OBJECT_ID_AT, flagsEnd));
    staged.update(name, "latin1");
    at = version === 4 ? nameEnd + 1 : at + Math.ceil((nameEnd + 1 - at) / 8) * 8;
  }
  for (; at + 8 <= body.length; at += 8 + body.readUInt32BE(at + 4)) {
    // An extension in capitals is optional to git. Of the others, only the mark of a sparse index holds no entries.
    if (!/^[A-Z]|^sdir$/.test(body.toString("latin1", at, at + 4))) return undefined;
  }
  return at === body.length ? staged.digest("hex") : undefined;
}

/** Git's offset encoding. Returns the number, and where it ends. */
function varint(bytes: Buffer, start: number): [number, number] {
  let value = -1;
  for (let at = start; ; ) {
    const byte = bytes[at++] ?? 0;
    value = (value + 1) * 128 + (byte & 0x7f);
    if (byte < 0x80) return [value, at];
  }
}
