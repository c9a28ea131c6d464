import { type FileHandle, mkdtemp, open, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { MIB } from "../../exporters/format/limits.js";
import type { HandoffClient, Source } from "../client/index.js";
import { jsonLine, write } from "./terminal.js";

/** A multiple of three, so that the base64 of the pieces joins into that of the whole. */
const PIECE_BYTES = 3 * MIB;

/** Prints a file of any size. Nothing is printed until all of it is verified. */
export async function cat(client: HandoffClient, source: Source, path: string, json: boolean): Promise<void> {
  const file = await spool(client, source, path);
  const { size } = await file.stat();
  const whole = jsonLine({ path, size, encoding: "base64", content: "" });
  const contentAt = whole.lastIndexOf('"');
  if (json) await write(process.stdout, whole.slice(0, contentAt));
  for await (const piece of file.createReadStream({ highWaterMark: PIECE_BYTES })) {
    await write(process.stdout, json ? piece.toString("base64") : piece);
  }
  if (json) await write(process.stdout, whole.slice(contentAt));
}

/** Downloads to a private file that has lost its name by the time it is read, so a slow reader leaves nothing behind. */
async function spool(client: HandoffClient, source: Source, path: string): Promise<FileHandle> {
  const folder = await mkdtemp(join(tmpdir(), "handoff-cat-"));
  try {
    await client.files.download(source, path, join(folder, "content"));
    return await open(join(folder, "content"));
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
