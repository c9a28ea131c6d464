import fs from "node:fs";
import { expect, test } from "vitest";
import { applyBatch } from "../../../exporters/directory/restore/apply.js";
import { scanDirectory } from "../../../exporters/directory/scan/scan.js";
import { isPast } from "../../../exporters/directory/scan/stamps.js";
import { StatCache } from "../../../exporters/directory/scan/stat-cache.js";
import { sha256 } from "../../../exporters/format/digest.js";
import { writeFiles } from "../../support/trees.js";
import { editInDisguise, folderWith, nextTick, setClock } from "./folder.js";
import { entriesOf, planFrom, scanCounting } from "./transfer.js";

const FILES = { a: "1", "b/c": "2", "b/d/e": "3", "b/d/f": "4" };

/** A folder whose files look old, and a way to scan it as a new process would. */
function settled(files: Record<string, string> = FILES) {
  const root = folderWith(files);
  const file = `${folderWith()}/state/cache`;
  for (const path of Object.keys(files)) fs.utimesSync(`${root}/${path}`, 1000, 1000);
  setClock(Date.now() + 60_000);
  const rescan = async (folder = root) => {
    const cache = await StatCache.load(file);
    const { scan, reads } = await scanCounting(folder, cache);
    await cache.save(file);
    const { tree, nodes } = await scanDirectory(folder);
    expect(scan.tree).toEqual(tree);
    expect([...scan.nodes.values()].map(sha256).sort()).toEqual([...nodes.keys()].sort());
    nextTick();
    return reads;
  };
  return { root, file, rescan };
}

test("a second scan reads no file and leaves the cache's file alone", async () => {
  const { file, rescan } = settled();
  expect(await rescan()).toBe(4);
  const saved = fs.statSync(file);
  expect(await rescan()).toBe(0);
  expect(fs.statSync(file)).toMatchObject({ ino: saved.ino, size: saved.size, mtimeMs: saved.mtimeMs });
});

test.each<[string, number, (root: string) => unknown]>([
  ["an edit that keeps size and mtime", 1, (root) => editInDisguise(`${root}/b/d/e`, "9")],
  ["a new file", 1, (root) => writeFiles(root, { "b/d/g": "5" })],
  ["a removal", 0, (root) => fs.rmSync(`${root}/b/d/e`)],
  ["an emptied folder", 0, (root) => ["e", "f"].map((name) => fs.rmSync(`${root}/b/d/${name}`))],
  ["a rename", 1, (root) => fs.renameSync(`${root}/b/d/f`, `${root}/b/d/g`)],
  ["a file's mode", 1, (root) => fs.chmodSync(`${root}/b/c`, 0o700)],
  ["a folder's mode", 0, (root) => fs.chmodSync(`${root}/b/d`, 0o700)],
  ["a folder's time", 0, (root) => fs.utimesSync(`${root}/b/d`, 5, 5)],
])("%s is seen, reading %i files", async (_, reads, change) => {
  const { root, rescan } = settled();
  await rescan();
  change(root);
  expect(await rescan()).toBe(reads);
  expect(await rescan()).toBe(0);
});

test("a file read in the tick of its last change is read again", async () => {
  const root = folderWith({ file: "1" });
  const cache = new StatCache();
  const { ctimeMs } = fs.statSync(`${root}/file`);
  setClock(ctimeMs + 5);
  await scanDirectory(root, { cache });
  setClock(ctimeMs + 60_000);
  expect((await scanCounting(root, cache)).reads).toBe(1);
  expect((await scanCounting(root, cache)).reads).toBe(0);
});

test("a time in whole seconds takes longer to trust", () => {
  expect(isPast(5000.25, 5100)).toBe(true);
  expect(isPast(5000, 6900)).toBe(false);
  expect(isPast(5000, 7100)).toBe(true);
});

test("disguised edits straight after a scan are always seen", async () => {
  const root = folderWith({ file: "000" });
  fs.utimesSync(`${root}/file`, 1000, 1000);
  const cache = new StatCache();
  for (let round = 100; round < 400; round++) {
    editInDisguise(`${root}/file`, String(round));
    const entries = await entriesOf(await scanDirectory(root, { cache }));
    expect(entries.get("file").digest).toBe(sha256(String(round)));
  }
});

test("disguised edits straight after a restore are always seen", async () => {
  const root = folderWith({ a: "1", b: "2" });
  for (const name of ["a", "b"]) fs.utimesSync(`${root}/${name}`, 1000, 1000);
  const { batches } = await planFrom(root);
  for (let round = 0; round < 100; round++) {
    const [copy, cache] = [folderWith(), new StatCache()];
    await applyBatch(copy, batches[0], { cache });
    for (const name of ["b", "a"]) editInDisguise(`${copy}/${name}`, "9");
    const entries = await entriesOf(await scanDirectory(copy, { cache }));
    expect([...entries.values()].map(({ digest }) => digest)).toEqual([sha256("9"), sha256("9")]);
  }
});

test("a restore, batch by batch in other processes, spares the next scan its reading", async () => {
  const { root, file, rescan } = settled();
  const copy = folderWith();
  const [{ steps, pack }] = (await planFrom(root)).batches;
  for (const step of steps) {
    const cache = await StatCache.load(file);
    await applyBatch(copy, { steps: [step], pack }, { cache });
    await cache.save(file);
  }
  expect(await rescan(copy)).toBe(0);
});

test.each<[string, (saved: Buffer) => Buffer]>([
  ["cut short", (saved) => saved.subarray(0, -1)],
  ["altered", (saved) => Buffer.from(saved.toString("latin1").replace(sha256("1"), sha256("2")), "latin1")],
  ["something else", () => Buffer.from("{}")],
])("a file that is %s is an empty cache, and is repaired", async (_, damage) => {
  const { file, rescan } = settled();
  await rescan();
  fs.writeFileSync(file, damage(fs.readFileSync(file)));
  expect(await rescan()).toBe(4);
  expect(await rescan()).toBe(0);
});

test("the file does not grow with the number of scans, and shrinks with the tree", async () => {
  const names = Array.from({ length: 600 }, (_, index) => `many/${String(index).padStart(200, "0")}`);
  const { root, file, rescan } = settled({ kept: "1", ...Object.fromEntries(names.map((name) => [name, "1"])) });
  await rescan();
  const first = fs.statSync(file).size;
  for (let round = 0; round < 8; round++) {
    editInDisguise(`${root}/${names[0]}`, String(round));
    expect(await rescan()).toBe(1);
    expect(fs.statSync(file).size).toBeLessThan(3 * first);
  }
  fs.rmSync(`${root}/many`, { recursive: true });
  expect(await rescan()).toBe(0);
  expect(fs.statSync(file).size).toBeLessThan(first / 10);
});

test("one cache serves scans of different scopes", async () => {
  const { root } = settled();
  const cache = new StatCache();
  for (const scope of [{}, { exclude: ["e"] }, { exclude: ["b"], include: ["b/d/e"] }, { exclude: ["d"] }, {}]) {
    expect(await scanDirectory(root, { ...scope, cache })).toEqual(await scanDirectory(root, scope));
  }
});
