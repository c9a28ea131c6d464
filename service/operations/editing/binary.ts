import { createHash } from "node:crypto";
import { inflateSync } from "node:zlib";
import { type PatchText, rejected } from "./patch-text.js";
import { assertEditable } from "./plan.js";

/** What `git diff --binary` prints for a file: its new bytes, or how to make them from the old. */
export interface BinaryHunk {
  form: "literal" | "delta";
  size: number;
  deflated: Buffer;
}

const HEADER = /^(literal|delta) (\d+)\n/;
const BASE85 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/** A line's first character says how many bytes it holds, from 1 to 52. */
const LENGTHS = BASE85.slice(10, 62);

export function readBinaryHunk(text: PatchText): BinaryHunk {
  const [, form, size] = HEADER.exec(text.peek()) ?? [];
  if (form !== "literal" && form !== "delta") throw text.malformed("does not begin a binary hunk");
  text.take();
  const parts: Buffer[] = [];
  for (; text.peek().length > 1; text.take()) {
    const bytes = decodeLine(text.peek().slice(0, -1));
    if (!bytes) throw text.malformed("is not part of a binary hunk");
    parts.push(bytes);
  }
  return { form, size: Number(size), deflated: Buffer.concat(parts) };
}

function decodeLine(line: string): Buffer | undefined {
  const length = LENGTHS.indexOf(line.charAt(0)) + 1;
  const words = Math.ceil(length / 4);
  if (length === 0 || line.length !== 1 + words * 5) return undefined;
  const bytes = Buffer.alloc(words * 4);
  for (let word = 0; word < words; word++) {
    const digits = [...line.slice(1 + word * 5, 6 + word * 5)].map((character) => BASE85.indexOf(character));
    const value = digits.reduce((sum, digit) => sum * 85 + digit);
    if (digits.includes(-1) || value > 0xffff_ffff) return undefined;
    bytes.writeUInt32BE(value, word * 4);
  }
  return bytes.subarray(0, length);
}

/** Binary hunks have no context, so the ids of git's `index` line say whether the old and the new bytes are right. */
export function applyBinary(old: Buffer, hunk: BinaryHunk, [oldId, newId]: string[], name: string): Buffer {
  if (!hasId(old, oldId)) throw rejected(`${name} is not the binary file that it was made from`);
  assertEditable(hunk.size, `the binary hunk of ${name}`);
  const damaged = rejected(`the binary hunk of ${name} is damaged`);
  let data: Buffer;
  try {
    data = inflateSync(hunk.deflated, { maxOutputLength: hunk.size + 1 });
  } catch {
    throw damaged;
  }
  const result = hunk.form === "literal" ? data : applyDelta(old, data, name);
  if (!result || !hasId(result, newId)) throw damaged;
  return result;
}

function hasId(bytes: Buffer, id = ""): boolean {
  if (/^0+$/.test(id)) return bytes.length === 0;
  const hash = createHash(id.length === 64 ? "sha256" : "sha1");
  return hash.update(`blob ${bytes.length}\0`).update(bytes).digest("hex") === id;
}

/** A delta is two sizes, then instructions that each copy a range of the old bytes or insert new ones. */
function applyDelta(old: Buffer, delta: Buffer, name: string): Buffer | undefined {
  let at = 0;
  const next = (): number => delta[at++] ?? 0;
  const readSize = (): number => {
    let size = 0;
    for (let scale = 1, byte = 0x80; byte & 0x80; scale *= 0x80) {
      byte = next();
      size += (byte & 0x7f) * scale;
    }
    return size;
  };
  /** Each set bit of `present` says that one byte of the number follows, lowest first. */
  const readSparse = (present: number): number =>
    [0, 1, 2, 3].reduce((sum, place) => sum + (present & (1 << place) ? next() * 256 ** place : 0), 0);

  if (readSize() !== old.length) return undefined;
  const size = readSize();
  assertEditable(size, `the result for ${name}`);
  const result = Buffer.alloc(size);
  for (let filled = 0; at < delta.length; ) {
    const instruction = next();
    if (instruction & 0x80) {
      const offset = readSparse(instruction & 0x0f);
      const length = readSparse((instruction >> 4) & 0x07) || 0x10000;
      filled += old.subarray(offset, offset + length).copy(result, filled);
    } else {
      filled += delta.subarray(at, at + instruction).copy(result, filled);
      at += instruction;
    }
  }
  return result;
}
