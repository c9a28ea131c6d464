import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished, vi } from "vitest";
import { wipe, writeFiles } from "../../support/trees.js";

/** A folder with these files that lasts as long as the test. */
export function folderWith(files: Record<string, string | Buffer> = {}): string {
  const root = fs.mkdtempSync(join(tmpdir(), "handoff-directory-"));
  onTestFinished(() => wipe(root));
  return writeFiles(root, files);
}

/** Fixes the wall clock for the rest of the test. File times are not affected. */
export function setClock(nowMs: number): void {
  const clock = vi.spyOn(Date, "now").mockReturnValue(nowMs);
  onTestFinished(() => clock.mockRestore());
}

/** Returns once the file system's clock has moved on from every change made so far. */
export function nextTick(): void {
  const probe = `${folderWith({ probe: "" })}/probe`;
  const start = fs.statSync(probe).ctimeMs;
  while (fs.statSync(probe).ctimeMs === start) fs.chmodSync(probe, 0o600);
}

/** Changes a file's bytes and leaves its size, inode and mtime. The mtime must be a whole second. */
export function editInDisguise(path: string, content: string): void {
  const { mtime } = fs.statSync(path);
  fs.writeFileSync(path, content, { flag: "r+" });
  fs.utimesSync(path, mtime, mtime);
}
