import { randomUUID } from "node:crypto";
import { open, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { writeKeepingHoles } from "../../exporters/directory/restore/holes.js";

/** Gives `destination` its name only after all of `content` has arrived and reached the disk. */
export async function saveWhole(destination: string, content: string | AsyncIterable<Uint8Array>): Promise<void> {
  const staged = join(dirname(destination), `.handoff-${randomUUID()}`);
  const file = await open(staged, "wx");
  try {
    await writeKeepingHoles(file, typeof content === "string" ? [Buffer.from(content)] : content);
    await file.sync();
    await rename(staged, destination);
  } finally {
    await file.close();
    await rm(staged, { force: true });
  }
}
