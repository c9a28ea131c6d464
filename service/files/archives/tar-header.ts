import { invalidTar } from "./byte-reader.js";

// Node's tar libraries decode pax names as UTF-8 and cannot write any other, which loses names that a tree keeps.
// So the headers are read and written here, with names as bytes throughout.

export const BLOCK = 512;

const FIELDS = {
  name: [0, 100],
  mode: [100, 8],
  owner: [108, 8],
  group: [116, 8],
  size: [124, 12],
  mtime: [136, 12],
  checksum: [148, 8],
  flag: [156, 1],
  target: [157, 100],
  magic: [257, 8],
  prefix: [345, 155],
} as const;
const USTAR = "ustar\u000000";
export const NAME_FIELD_BYTES = FIELDS.name[1];
export const MAX_OCTAL = 8 ** 11 - 1;

export interface Header {
  flag: string;
  name: Buffer;
  target: Buffer;
  mode: number;
  size: number;
  seconds: number;
}

function field(block: Buffer, name: keyof typeof FIELDS): Buffer {
  const [start, length] = FIELDS[name];
  return block.subarray(start, start + length);
}

export function untilNul(bytes: Buffer): Buffer {
  const end = bytes.indexOf(0);
  return end < 0 ? bytes : bytes.subarray(0, end);
}

export function padded(length: number): number {
  return Math.ceil(length / BLOCK) * BLOCK;
}

/** Octal text, or GNU's base 256 for what octal cannot hold. NaN if it is neither. */
export function numberIn(bytes: Buffer): number {
  if (bytes.readUInt8(0) & 0x80) {
    return Number(BigInt.asIntN(bytes.length * 8 - 1, BigInt(`0x${bytes.toString("hex")}`)));
  }
  return Number(`0o0${untilNul(bytes).toString("latin1").trim()}`);
}

function checksum(block: Buffer): number {
  const sum = (bytes: Buffer): number => bytes.reduce((total, byte) => total + byte, 0);
  const own = field(block, "checksum");
  return sum(block) - sum(own) + own.length * 0x20;
}

/** Old Sun and HP programs summed the bytes as signed. */
function hasValidChecksum(block: Buffer): boolean {
  const shortfall = checksum(block) - numberIn(field(block, "checksum"));
  return shortfall === 0 || shortfall === 0x100 * block.filter((byte) => byte >= 0x80).length;
}

/** Undefined unless the block is a tar header. */
export function decodeHeader(block: Buffer): Header | undefined {
  if (block.length < BLOCK || !hasValidChecksum(block)) return undefined;
  const name = untilNul(field(block, "name"));
  // GNU's own format keeps other things where ustar has the prefix.
  const prefix = field(block, "magic").toString("latin1") === USTAR ? untilNul(field(block, "prefix")) : "";
  const header = {
    flag: field(block, "flag").toString("latin1"),
    name: prefix.length > 0 ? Buffer.concat([Buffer.from(prefix), Buffer.from("/"), name]) : name,
    target: untilNul(field(block, "target")),
    mode: numberIn(field(block, "mode")),
    size: numberIn(field(block, "size")),
    seconds: numberIn(field(block, "mtime")),
  };
  return header.size >= 0 && header.mode >= 0 && !Number.isNaN(header.seconds) ? header : undefined;
}

/** Cuts names and clamps numbers to their fields; the caller sends longer ones in a header before this one. */
export function encodeHeader({ flag, name, target, mode, size, seconds }: Header): Buffer {
  const block = Buffer.alloc(BLOCK);
  const put = (key: keyof typeof FIELDS, value: number): void => {
    const digits = Math.max(0, Math.min(value, MAX_OCTAL)).toString(8);
    field(block, key).write(digits.padStart(FIELDS[key][1] - 1, "0"));
  };
  name.copy(field(block, "name"));
  target.copy(field(block, "target"));
  field(block, "flag").write(flag);
  field(block, "magic").write(USTAR);
  put("mode", mode);
  put("owner", 0);
  put("group", 0);
  put("size", size);
  put("mtime", seconds);
  put("checksum", checksum(block));
  return block;
}

/** Records are `<length> <key>=<value>\n`, where the length counts the whole record. */
export function* decodePax(bytes: Buffer): Generator<[key: string, value: Buffer]> {
  for (let at = 0; at < bytes.length && bytes[at] !== 0; ) {
    const length = Number(/^\d+(?= )/.exec(bytes.toString("latin1", at, at + 12))?.[0]);
    const record = bytes.subarray(at, at + length);
    const equals = record.indexOf("=");
    if (record.length !== length || equals < 0 || record.at(-1) !== 0x0a) {
      throw invalidTar("the archive has a malformed pax header");
    }
    yield [record.toString("latin1", record.indexOf(" ") + 1, equals), record.subarray(equals + 1, -1)];
    at += length;
  }
}

/** For ASCII records of under 100 bytes, whose length always takes two digits. */
export function encodePax(key: string, value: string): string {
  const rest = ` ${key}=${value}\n`;
  return `${String(rest.length + 2).padStart(2, "0")}${rest}`;
}

/** Decimal seconds to whole microseconds, without the rounding of a float. NaN if malformed. */
export function microsecondsIn(text: string): number {
  const [, whole, fraction = ""] = /^(-?\d{1,19})(?:\.(\d*))?$/.exec(text) ?? [];
  return Number(`${whole}${fraction.slice(0, 6).padEnd(6, "0")}`);
}

export function decimalSeconds(microseconds: number): string {
  const digits = BigInt(Math.abs(microseconds)).toString().padStart(7, "0");
  return `${microseconds < 0 ? "-" : ""}${digits.slice(0, -6)}.${digits.slice(-6)}`;
}
