import fs from "node:fs";
import { dirname, join } from "node:path";
import fc from "fast-check";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { ParsedIndexes } from "../../../exporters/directory/ignore/parsed-indexes.js";
import { type ScanOptions, scanDirectory } from "../../../exporters/directory/scan/scan.js";
import { ScanIndex } from "../../../exporters/directory/scan/scan-index.js";
import { StatCache } from "../../../exporters/directory/scan/stat-cache.js";
import type { Sweep } from "../../../exporters/directory/scan/sweep.js";
import { SweepThread } from "../../../exporters/directory/scan/sweep-thread.js";
import { runnerPath } from "../../../sandbox-adapters/runner-script.js";
import { hasPrograms } from "../../support/servers.js";
import { writeFiles } from "../../support/trees.js";
import { editInDisguise, folderWith, nextTick, setClock } from "./folder.js";
import { commitFiles, shell } from "./git.js";

const FILES = {
  top: "0",
  "a/x": "1",
  "a/b/y.log": "2",
  "a/b/db": "3",
  "a/b/db-wal": "4",
  "b/a/x": "5",
  "b/out/x": "6",
};
const EXT4 = 0xef53;
const NFS = 0x6969;
const THREAD_MS = 100_000;

function pretendFileSystem(type: number): void {
  const statfs = vi.spyOn(fs, "statfsSync").mockReturnValue({ type } as fs.StatsFs);
  onTestFinished(() => statfs.mockRestore());
}

/** Scans with one index, and proves each scan against a fresh one. Gives how many folders the index had before it. */
function indexed(root: string, share?: (sweep: Sweep) => void): (options?: ScanOptions) => Promise<number> {
  let swept = 0;
  const cache = new StatCache();
  const gitIndexes = new ParsedIndexes();
  const index = new ScanIndex((sweep) => {
    swept = sweep.looks.length;
    share?.(sweep);
  });
  return async (options = {}) => {
    const scan = async (remembered: ScanOptions) => {
      let progress: unknown;
      const { nodes, ...found } = await scanDirectory(root, {
        ...options,
        ...remembered,
        onProgress: (at) => (progress = at),
      });
      return { ...found, nodes: [...nodes].map(([digest, bytes]) => `${digest} ${bytes}`).sort(), progress };
    };
    expect(await scan({ cache, index, gitIndexes })).toEqual(await scan({}));
    nextTick();
    return swept;
  };
}

function threadOf(script: string): SweepThread {
  const thread = new SweepThread(script);
  onTestFinished(() => thread.close());
  return thread;
}

/** Holds this thread back until the other has given every verdict. */
function leftTo(thread: SweepThread): (sweep: Sweep) => void {
  return (sweep) => {
    thread.share(sweep);
    const deadline = performance.now() + THREAD_MS;
    while (Atomics.load(sweep.board, sweep.looks.length) <= sweep.looks.length) {
      if (performance.now() > deadline) throw new Error("the thread did not finish the sweep");
      Atomics.wait(sweep.board, sweep.looks.length, Atomics.load(sweep.board, sweep.looks.length), 1);
    }
  };
}

const EDITS: Record<string, (path: string, other: string) => unknown> = {
  write(path) {
    fs.mkdirSync(dirname(path), { recursive: true });
    fs.writeFileSync(path, "new");
  },
  disguise(path) {
    const { size } = fs.statSync(path);
    editInDisguise(path, fs.readFileSync(path, "latin1").startsWith("?") ? "!".repeat(size) : "?".repeat(size));
  },
  addInDisguise(path) {
    const { mtime } = fs.statSync(dirname(path));
    fs.writeFileSync(path, "hidden");
    fs.utimesSync(dirname(path), mtime, mtime);
  },
  remove: (path) => fs.rmSync(path, { recursive: true }),
  folder: (path) => fs.mkdirSync(path, { recursive: true }),
  move: (path, other) => fs.renameSync(path, other),
  link: (path, other) => fs.symlinkSync(other, path),
  moveBehindLink(path, other) {
    fs.renameSync(path, other);
    fs.symlinkSync(other, path);
  },
  hardLink: (path, other) => fs.linkSync(path, other),
  mode: (path) => fs.chmodSync(path, fs.statSync(path).mode ^ 0o010),
  time: (path) => fs.lutimesSync(path, 1000, 1000),
  oddName: (path) => fs.writeFileSync(Buffer.concat([Buffer.from(path), Buffer.of(0xff)]), "odd"),
};

const anyPath = fc.oneof(
  fc.constantFrom(...Object.keys(FILES), "a", "b", "a/b", "b/a", "b/out"),
  fc
    .array(fc.constantFrom("a", "b", "x", "out", "y.log", "db", "db-wal", ".git"), { minLength: 1, maxLength: 3 })
    .map((names) => names.join("/")),
);
const anyTurns = fc.array(
  fc.record({
    edits: fc.array(fc.tuple(fc.constantFrom(...Object.keys(EDITS)), anyPath, anyPath), { maxLength: 2 }),
    include: fc.array(anyPath, { maxLength: 1 }),
    mapped: fc.array(anyPath, { maxLength: 1 }),
    changesRules: fc.integer({ min: 0, max: 9 }).map((draw) => draw === 0),
  }),
  { minLength: 8, maxLength: 8 },
);

/** Makes every time a whole second, so that it can be put back exactly, and lets every stamp be trusted. */
function aged(root: string): string {
  for (const path of ["", ...fs.readdirSync(root, { recursive: true, encoding: "utf8" })])
    fs.lutimesSync(join(root, path), 1000, 1000);
  setClock(Date.now() + 3_600_000);
  return root;
}

test.each([
  { name: "no rules", exclude: [], type: EXT4 },
  { name: "rules", exclude: ["out/", "*.log", "*-wal"], type: EXT4 },
  { name: "a file system whose folders must be listed", exclude: [], type: NFS },
  { name: "a second thread", exclude: ["out/"], type: EXT4, hasThread: true },
])("an indexed scan equals a fresh one after any edits, with $name", async ({ exclude, type, hasThread }) => {
  pretendFileSystem(type);
  const share = hasThread ? leftTo(threadOf(runnerPath())) : undefined;
  let swept = 0;
  const property = fc.asyncProperty(anyTurns, async (turns) => {
    const root = aged(folderWith(FILES));
    const rescan = indexed(root, share);
    await rescan({ exclude });
    for (const { edits, include, mapped, changesRules } of turns) {
      for (const [edit, path, other] of edits) {
        try {
          EDITS[edit](join(root, path), join(root, other));
        } catch {
          // Many random edits do not fit what is there.
        }
      }
      swept += await rescan({
        exclude: changesRules ? ["x"] : exclude,
        include,
        mapped: new Set(mapped),
        partial: true,
      });
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 25 });
  expect(swept).toBeGreaterThan(100);
});

test("only the folders that changed, and those above them, are surveyed again", async () => {
  const root = aged(folderWith(FILES));
  const [cache, index] = [new StatCache(), new ScanIndex()];
  await scanDirectory(root, { cache, index });
  nextTick();
  editInDisguise(`${root}/b/a/x`, "9");
  // With an empty cache, every folder that is surveyed has to be recorded.
  const empty = new StatCache();
  const recorded = vi.spyOn(empty, "remember");
  await scanDirectory(root, { cache: empty, index });
  expect(recorded.mock.calls.map(([{ path }]) => path)).toEqual(["b/a", "b", ""]);
});

test("a folder listed in the tick of its last change is not indexed", async () => {
  const root = folderWith();
  const rescan = indexed(root);
  const { ctimeMs } = fs.statSync(root);
  setClock(ctimeMs + 5);
  expect([await rescan(), await rescan()]).toEqual([0, 0]);
  setClock(ctimeMs + 60_000);
  expect([await rescan(), await rescan()]).toEqual([0, 1]);
});

test("nor is one with a file that was read in the tick of its last change", async () => {
  const root = aged(folderWith({ file: "1" }));
  const folderChanged = fs.statSync(root).ctimeMs;
  do fs.writeFileSync(`${root}/file`, "2");
  while (fs.statSync(`${root}/file`).ctimeMs < folderChanged + 30);
  setClock(fs.statSync(`${root}/file`).ctimeMs);
  const rescan = indexed(root);
  expect([await rescan(), await rescan()]).toEqual([0, 0]);
});

test("a mapped file is read by that scan and the next, although its folder was indexed", async () => {
  const root = aged(folderWith(FILES));
  const [cache, index] = [new StatCache(), new ScanIndex()];
  const reads = async (mapped: string[]): Promise<number> => {
    const onProgress = vi.fn();
    await scanDirectory(root, { cache, index, mapped: new Set(mapped), onProgress });
    return onProgress.mock.calls.length - 2;
  };
  await reads([]);
  expect([await reads(["b/a/x"]), await reads([]), await reads([])]).toEqual([1, 1, 0]);
});

test.each<[string, (sweep: Sweep) => void]>([
  ["cannot start", (sweep) => threadOf("/no/such/script.cjs").share(sweep)],
  ["claims every folder and never answers", ({ board, looks }) => Atomics.store(board, looks.length, looks.length)],
])("a thread that %s hides no change", async (_, share) => {
  const root = aged(folderWith(FILES));
  const rescan = indexed(root, share);
  await rescan();
  editInDisguise(`${root}/a/x`, "9");
  expect(await rescan()).toBe(6);
});

describe.runIf(hasPrograms("git"))("what git's index keeps in a scan", () => {
  test.each([
    ["a file", "git add -f a/kept.log", "git rm -q --cached a/kept.log"],
    ["a folder", "git add -f b/out/x", "git rm -q --cached b/out/x"],
    [
      "a submodule",
      `git update-index --add --cacheinfo 160000,${"1".repeat(40)},b/out`,
      "git update-index --force-remove b/out",
    ],
  ])("follows the index, although nothing near %s changes", async (_, track, untrack) => {
    const root = aged(writeFiles(commitFiles(folderWith(), { top: "0" }), { "a/kept.log": "1", "b/out/x": "2" }));
    const rescan = indexed(root);
    for (const script of [track, ":", untrack, track]) {
      shell(root, script);
      await rescan({ exclude: ["out/", "*.log"] });
    }
  });
});
