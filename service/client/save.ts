import { randomUUID } from "node:crypto";
import { open, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";

/** Gives `destination` its name only after all of `content` has arrived and reached the disk. */
export async function saveWhole(destination: string, content: string | AsyncIterable<Uint8Array>): Promise<void> {
  const staged = join(dirname(destination), `.handoff-${randomUUID()}`);
  const file = await open(staged, "wx");
  try {
    await writeFile(file, content);
    await file.sync();
    await rename(staged, destination);
  } finally {
    await file.close();
    await rm(staged, { force: true });
  }
}
