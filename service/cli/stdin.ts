import { fstatSync } from "node:fs";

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
