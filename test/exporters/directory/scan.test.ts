import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { createServer } from "node:net";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { type ScanProgress, scanDirectory } from "../../../exporters/directory/scan/scan.js";
import { mtimeOf, setMtime } from "../../../exporters/directory/scan/stamps.js";
import { sha256 } from "../../../exporters/format/digest.js";
import { CHUNK_BYTES, MAX_PATH_BYTES, MAX_TREE_BYTES } from "../../../exporters/format/limits.js";
import { EMPTY_TREE } from "../../../exporters/format/tree.js";
import { seededBytes, snapshot, writeFiles } from "../../support/trees.js";
import { folderWith } from "./folder.js";
import { entriesOf, pathsOf, sync } from "./transfer.js";

/** Runs `change` between the listing and the reading. */
function scanAcross(root: string, change: () => void) {
  let changed = false;
  const onProgress = () => {
    if (!changed) change();
    changed = true;
  };
  return scanDirectory(root, { onProgress });
}

test("a file's digest is that of its bytes, and a large file also lists its chunks", async () => {
  const large = seededBytes(1, 2 * CHUNK_BYTES + 5);
  const entries = await entriesOf(await scanDirectory(folderWith({ large, one: large.subarray(0, CHUNK_BYTES) })));
  const chunks = [0, 1, 2].map((index) => sha256(large.subarray(index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES)));
  expect(entries.get("large")).toMatchObject({ size: large.length, digest: sha256(large), chunks });
  expect(entries.get("one").digest).toBe(chunks[0]);
  expect(entries.get("one").chunks).toBeUndefined();
});

test("an empty folder is the empty tree, and a missing one is an error", async () => {
  const root = folderWith({ file: "", "empty/": "" });
  expect((await scanDirectory(`${root}/empty`)).tree).toEqual(EMPTY_TREE);
  await expect(scanDirectory(`${root}/absent`)).rejects.toMatchObject({ code: "folder_missing" });
  await expect(scanDirectory(`${root}/file`)).rejects.toMatchObject({ code: "folder_missing" });
});

test("links are recorded as text, hard links as separate files, and special mode bits not at all", async () => {
  const root = folderWith({ file: "1" });
  fs.symlinkSync(folderWith({ outside: "2" }), `${root}/link`);
  fs.linkSync(`${root}/file`, `${root}/twin`);
  fs.chmodSync(`${root}/file`, 0o4755);
  const entries = await entriesOf(await scanDirectory(root));
  expect([...entries.keys()]).toEqual(["file", "link", "twin"]);
  expect(entries.get("twin")).toMatchObject({ type: "file", mode: 0o755, digest: sha256("1") });
});

test("sockets and pipes are skipped and listed", async () => {
  const root = folderWith({ "run/kept": "" });
  execFileSync("mkfifo", [`${root}/run/pipe`]);
  const server = createServer();
  await new Promise<void>((resolve) => server.listen(`${root}/socket`, resolve));
  onTestFinished(() => void server.close());
  const scan = await scanDirectory(root);
  expect(await pathsOf(scan)).toEqual(["run", "run/kept"]);
  expect(scan.skipped).toEqual([
    { path: "run/pipe", type: "pipe" },
    { path: "socket", type: "socket" },
  ]);
});

test.each([
  ["1700000000.999999999", 1_700_000_000_999_999],
  ["1700000000.000001000", 1_700_000_000_000_001],
  ["-1.000000001", -1_000_001],
  ["0", 0],
])("the time %s is rounded down to a microsecond and restored exactly", async (seconds, microseconds) => {
  const [root, copy] = [folderWith({ file: "1" }), folderWith()];
  execFileSync("touch", ["-d", `@${seconds}`, `${root}/file`]);
  const { to } = await sync(root, copy);
  expect((await entriesOf(to)).get("file").mtime).toBe(microseconds);
  expect(snapshot(copy).file.mtime).toBe(microseconds);
});

test("a time in whole seconds is restored to the nanosecond", async () => {
  const [root, copy] = [folderWith({ file: "1" }), folderWith()];
  fs.utimesSync(`${root}/file`, 1_700_000_000, 1_700_000_000);
  await sync(root, copy);
  expect(fs.statSync(`${copy}/file`, { bigint: true }).mtimeNs).toBe(1_700_000_000_000_000_000n);
});

test("any microsecond from 1906 to 2096 is set exactly", () => {
  const path = `${folderWith({ file: "" })}/file`;
  fc.assert(
    fc.property(fc.oneof(fc.integer({ min: -2e15, max: 4e15 }), fc.integer()), (microseconds) => {
      setMtime(path, microseconds);
      return mtimeOf(fs.statSync(path, { bigint: true })) === microseconds;
    }),
    { seed: 1, numRuns: 20_000 },
  );
});

test("a time changes the node and not the digest", async () => {
  const root = folderWith({ "a/file": "1" });
  const before = await scanDirectory(root);
  fs.utimesSync(`${root}/a/file`, 1, 1);
  const after = await scanDirectory(root);
  expect(after.tree.digest).toBe(before.tree.digest);
  expect(after.tree.node).not.toBe(before.tree.node);
});

test("too many bytes are refused before any file is read", async () => {
  const root = folderWith({ "a/small": "1", "b/sparse": "", "c/sparse": "" });
  for (const folder of ["b", "c"]) fs.truncateSync(`${root}/${folder}/sparse`, MAX_TREE_BYTES / 2);
  const onProgress = () => expect.unreachable("the reading began");
  await expect(scanDirectory(root, { onProgress })).rejects.toMatchObject({ code: "limit_exceeded" });
  expect((await scanDirectory(root, { exclude: ["sparse"] })).tree.size).toBe(1);
});

test("a path at the limit is restored, and a longer one is refused", async () => {
  const folder = `${"d".repeat(199)}/`.repeat(MAX_PATH_BYTES / 200 - 1);
  const [root, copy] = [folderWith({ [folder + "f".repeat(200)]: "1" }), folderWith()];
  await sync(root, copy);
  expect(snapshot(copy)).toEqual(snapshot(root));
  writeFiles(root, { [folder + "f".repeat(201)]: "1" });
  await expect(scanDirectory(root)).rejects.toMatchObject({ code: "limit_exceeded" });
});

test("what vanishes during a scan is absent", async () => {
  const root = folderWith({ "folder/inner": "1", gone: "2", kept: "3" });
  const scan = await scanAcross(root, () => {
    for (const name of ["folder", "gone"]) fs.rmSync(`${root}/${name}`, { recursive: true });
  });
  expect(await pathsOf(scan)).toEqual(["kept"]);
});

test.each([
  ["a pipe", (path: string) => execFileSync("mkfifo", [path])],
  ["a link", (path: string) => fs.symlinkSync("other", path)],
  ["a folder", (path: string) => writeFiles(path, { inner: "3" })],
])("a file that becomes %s during a scan is recorded as what it became", async (_, make) => {
  const root = folderWith({ other: "1", swapped: "2" });
  const scan = await scanAcross(root, () => {
    fs.rmSync(`${root}/swapped`);
    make(`${root}/swapped`);
  });
  expect(scan).toEqual(await scanDirectory(root));
});

test("a folder that becomes a link during a scan is recorded as the link", async () => {
  const [root, outside] = [folderWith({ "swapped/file": "1" }), folderWith({ file: "2" })];
  const scan = await scanAcross(root, () => {
    fs.rmSync(`${root}/swapped`, { recursive: true });
    fs.symlinkSync(outside, `${root}/swapped`);
  });
  expect(await pathsOf(scan)).toEqual(["swapped"]);
});

test("a file that changes under the hash is read again, but not for ever", async () => {
  const root = folderWith({ log: seededBytes(1, CHUNK_BYTES + 1) });
  const scanAppending = (times: number) =>
    scanDirectory(root, {
      onProgress: ({ files, bytes }) => {
        if (files === 0 && bytes > 0 && times-- > 0) fs.appendFileSync(`${root}/log`, "more");
      },
    });
  const entry = (await entriesOf(await scanAppending(3))).get("log");
  expect(entry).toMatchObject({ size: CHUNK_BYTES + 13, digest: sha256(fs.readFileSync(`${root}/log`)) });
  await expect(scanAppending(1000)).rejects.toMatchObject({ code: "tree_changing", details: { path: "log" } });
});

test("progress runs from nothing to the totals", async () => {
  const seen: ScanProgress[] = [];
  await scanDirectory(folderWith({ a: "12", "b/c": "345" }), { onProgress: (progress) => seen.push(progress) });
  expect(seen.map(({ bytes }) => bytes)).toEqual([0, 2, 5, 5]);
  expect(seen.at(-1)).toEqual({ files: 2, bytes: 5, totalFiles: 2, totalBytes: 5 });
});
