import { randomUUID } from "node:crypto";
import { mkdir, open, readdir, readFile, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { sha256 } from "../../../exporters/format/digest.js";
import { decodeFrame, encodeFrame, type Frame, NO_BODY } from "../../../exporters/format/frame.js";
import { MIB } from "../../../exporters/format/limits.js";
import type { RunnerConfig } from "../config.js";
import { answerOnce } from "./call.js";
import { type Delivery, isWhole, type Parcel, RELAY_MARK, spoolFolder } from "./relay-protocol.js";

/** Text is a third longer than a file, but needs no second round trip. */
const MAX_PRINTED_BYTES = MIB;
/** Past this, replies are printed. */
const MAX_SPOOL_BYTES = 32 * MIB;
/** No transfer lasts this long, so an older file belongs to a caller that died. */
const ABANDONED_AFTER_MS = 10 * 60_000;

/** Answers one call that arrives as text on stdin. Returns the line to print. */
export async function relay(config: RunnerConfig): Promise<string> {
  const { request, discard } = (await json(process.stdin)) as Delivery;
  const spool = spoolFolder(config.state);
  const bytes = "file" in request ? await take(join(spool, request.file)) : Buffer.from(request.base64, "base64");
  for (const { name, mtimeMs } of await filesIn(spool)) {
    if (discard.includes(name) || Date.now() - mtimeMs > ABANDONED_AFTER_MS) await remove(join(spool, name));
  }
  const reply = isWhole(request, bytes) ? await wrap(spool, await answerOnce(config, decodeFrame(bytes))) : null;
  return `\n${RELAY_MARK}${JSON.stringify(reply)}\n`;
}

async function take(path: string): Promise<Buffer> {
  const bytes = await readFile(path).catch(() => NO_BODY);
  await remove(path);
  return bytes;
}

async function wrap(spool: string, frame: Frame): Promise<Parcel> {
  const bytes = Buffer.concat(encodeFrame(frame));
  const proof = { size: bytes.length, digest: sha256(bytes) };
  const file = randomUUID();
  if (bytes.length > MAX_PRINTED_BYTES) {
    // Printing needs no disk, so a full one still lets the reply out.
    if (await keep(spool, file, bytes).catch(() => false)) return { ...proof, file };
    await remove(join(spool, file));
  }
  return { ...proof, base64: bytes.toString("base64") };
}

async function keep(spool: string, name: string, bytes: Buffer): Promise<boolean> {
  await mkdir(spool, { recursive: true });
  const file = await open(join(spool, name), "wx", 0o600);
  try {
    // Sized before counting, so that overlapping calls see each other's share.
    await file.truncate(bytes.length);
    if ((await filesIn(spool)).reduce((total, { size }) => total + size, 0) > MAX_SPOOL_BYTES) return false;
    await file.writeFile(bytes);
    return true;
  } finally {
    await file.close();
  }
}

async function filesIn(spool: string): Promise<{ name: string; size: number; mtimeMs: number }[]> {
  const files = [];
  for (const name of await readdir(spool).catch(() => [])) {
    const stats = await stat(join(spool, name)).catch(() => undefined);
    if (stats) files.push({ name, size: stats.size, mtimeMs: stats.mtimeMs });
  }
  return files;
}

/** Tidying must never cost a reply. */
function remove(path: string): Promise<void> {
  return rm(path, { force: true }).catch(() => {});
}
