import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "vitest";
import { type PackOptions, packObjects } from "../../../exporters/directory/pack-objects.js";
import { scanDirectory } from "../../../exporters/directory/scan/scan.js";
import { StatCache } from "../../../exporters/directory/scan/stat-cache.js";
import { sha256 } from "../../../exporters/format/digest.js";
import { CHUNK_BYTES } from "../../../exporters/format/limits.js";
import { PackBuilder, unpack } from "../../../exporters/format/pack.js";
import { seededBytes, snapshot, writeFiles } from "../../support/trees.js";
import { editInDisguise, folderWith, nextTick, setClock } from "./folder.js";
import { wantsOf } from "./transfer.js";

async function sealed(files: Record<string, string | Buffer>, cache?: StatCache) {
  const root = folderWith(files);
  const wants = await wantsOf(await scanDirectory(root, { cache }));
  const pack = async (options?: PackOptions) => {
    const { pack, missing } = await packObjects(root, wants, options);
    return { packed: [...(await unpack(pack)).keys()].sort(), missing };
  };
  return { root, wants, pack };
}

test("each distinct object is packed once, and the folder is left as it was", async () => {
  const { root, pack } = await sealed({ a: "same", "b/c": "same", d: "other", empty: "" });
  const before = snapshot(root);
  expect(await pack()).toEqual({ packed: [sha256("same"), sha256("other")].sort(), missing: [] });
  expect(snapshot(root)).toEqual(before);
});

test.each<[string, (path: string) => unknown]>([
  ["absent", () => {}],
  ["changed", (path) => fs.writeFileSync(path, "SEALED")],
  ["shorter", (path) => fs.writeFileSync(path, "sea")],
  ["a folder", (path) => fs.mkdirSync(path)],
  ["a pipe", (path) => execFileSync("mkfifo", [path])],
  ["a link to the same bytes", (path) => fs.symlinkSync(`${folderWith({ copy: "sealed" })}/copy`, path)],
])("a file that is now %s is missing", async (_, replace) => {
  const { root, pack } = await sealed({ file: "sealed", other: "fine" });
  fs.rmSync(`${root}/file`);
  replace(`${root}/file`);
  for (const search of [false, true]) {
    expect(await pack({ search })).toEqual({ packed: [sha256("fine")], missing: [sha256("sealed")] });
  }
});

test("nothing is read through a parent that is a link, or outside the folder", async () => {
  const { root, wants, pack } = await sealed({ "out/file": "sealed" });
  const outside = `${folderWith()}/out`;
  fs.renameSync(`${root}/out`, outside);
  fs.symlinkSync(outside, `${root}/out`);
  expect(await pack({ search: true })).toEqual({ packed: [], missing: [sha256("sealed")] });
  await expect(packObjects(root, [{ ...wants[0], path: "../file" }])).rejects.toMatchObject({ code: "invalid_path" });
});

test("a search finds renamed files, and chunks at other offsets", async () => {
  const [first, second] = [seededBytes(1, CHUNK_BYTES), seededBytes(2, CHUNK_BYTES)];
  const { root, pack } = await sealed({ small: "sealed", large: Buffer.concat([first, second]) });
  for (const name of ["small", "large"]) fs.rmSync(`${root}/${name}`);
  writeFiles(root, { decoy: "SEALED", "x/y/moved": "sealed", "x/swapped": Buffer.concat([second, first]) });
  expect((await pack()).missing).toHaveLength(3);
  expect(await pack({ search: true })).toEqual({ packed: ["sealed", first, second].map(sha256).sort(), missing: [] });
});

test("the cache vouches for a large file only until it changes", async () => {
  const cache = new StatCache();
  setClock(Date.now() + 60_000);
  const { root, wants, pack } = await sealed({ large: seededBytes(1, 2 * CHUNK_BYTES) }, cache);
  expect((await pack({ cache })).packed).toHaveLength(2);
  nextTick();
  editInDisguise(`${root}/large`, "edit");
  expect(await pack({ cache })).toEqual({ packed: [wants[1].digest], missing: [wants[0].digest] });
});

test("objects join a pack that is under way", async () => {
  const builder = new PackBuilder();
  builder.add(sha256("node"), Buffer.from("node"));
  const { pack } = await sealed({ file: "content" });
  expect((await pack({ builder })).packed).toEqual([sha256("node"), sha256("content")].sort());
});
