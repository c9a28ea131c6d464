import { isUtf8 } from "node:buffer";
import { fstatSync } from "node:fs";
import { HandoffError } from "../../common/errors.js";
import { MIB } from "../../exporters/format/limits.js";

/** The most that fits a request as base64. */
const MAX_INLINE_BYTES = 9 * MIB;
/** Text is easier for an approver to read, but JSON can swell it sixfold. */
const MAX_INLINE_TEXT_BYTES = MIB;

/**
 * Exits 0 if unread bytes are waiting, and 100 if none are or if a file has been read from already, as a
 * `while read` loop does. 0x541B is Linux's FIONREAD, which Node has no way to call.
 */
const HAS_DATA =
  '$n = pack("i", 0); ioctl(STDIN, 0x541B, $n) or die; exit(unpack("i", $n) && sysseek(STDIN, 0, 1) <= 0 ? 0 : 100)';
const NO_DATA = 100;

/** Whether data was piped or redirected to this process. It reads none of it and waits for none. */
export function hasInput(): boolean {
  const stats = fstatSync(0);
  if (!stats.isFIFO() && !stats.isSocket() && !stats.isFile()) return false;
  // Other systems give a pipe's waiting bytes as its size.
  if (process.platform !== "linux") return stats.size > 0;
  const { spawnSync } = process.getBuiltinModule("child_process");
  const { status } = spawnSync("perl", ["-e", HAS_DATA], { stdio: ["inherit", "ignore", "ignore"] });
  if (status === 0 || status === NO_DATA) return status === 0;
  // Without perl, a needless note is better than data dropped in silence.
  return stats.isFIFO() || stats.size > 0;
}

/** For what travels in a request. Past the limit it refuses at once, and names the command to use instead. */
export async function readWhole(
  input: AsyncIterable<Uint8Array>,
  command: string,
  instead: string,
  limitBytes = MAX_INLINE_BYTES,
): Promise<Buffer> {
  const parts: Uint8Array[] = [];
  let length = 0;
  for await (const part of input) {
    length += part.length;
    if (length > limitBytes) {
      throw new HandoffError("limit_exceeded", `${command} takes at most ${limitBytes / MIB} MiB; use \`${instead}\``);
    }
    parts.push(part);
  }
  return Buffer.concat(parts);
}

/** Bytes as a request carries them. */
export function encoded(bytes: Buffer): { content: string; encoding: "utf8" | "base64" } {
  const encoding = bytes.length <= MAX_INLINE_TEXT_BYTES && isUtf8(bytes) ? "utf8" : "base64";
  return { content: bytes.toString(encoding), encoding };
}
