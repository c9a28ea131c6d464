import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { removeTree } from "../../../exporters/directory/remove.js";
import { applyBatch } from "../../../exporters/directory/restore/apply.js";
import { BATCH_STEPS, batchesFor } from "../../../exporters/directory/restore/plan.js";
import type { Batch, Step } from "../../../exporters/directory/restore/steps.js";
import { scanDirectory } from "../../../exporters/directory/scan/scan.js";
import { sha256 } from "../../../exporters/format/digest.js";
import { CHUNK_BYTES, MAX_PATH_BYTES } from "../../../exporters/format/limits.js";
import { unpack } from "../../../exporters/format/pack.js";
import { hasPrograms } from "../../support/servers.js";
import { seededBytes, snapshot, writeFiles } from "../../support/trees.js";
import { folderWith } from "./folder.js";
import { entriesOf, planFrom, sourceOf, sync } from "./transfer.js";

const LARGE = seededBytes(1, 3 * CHUNK_BYTES + 7);
const NO_PACK = Buffer.alloc(0);

async function applyAll(root: string, batches: Batch[]) {
  for (const batch of batches) await applyBatch(root, batch);
}

describe("the plan", () => {
  test("is one batch for a small tree and none for an equal one, and asks for each object once, in order", async () => {
    const [root, copy] = [folderWith({ "a/z": "1", "a.b": "2", b: "1", "c/": "", d: "3" }), folderWith()];
    const { batches, asked } = await sync(root, copy);
    expect(batches).toHaveLength(1);
    expect(asked).toEqual(["1", "2", "3"].map(sha256));
    expect((await sync(root, copy)).batches).toEqual([]);
  });

  test("fetches only the chunks that a large file lacks", async () => {
    const edited = Buffer.concat([LARGE, Buffer.from("more")]).fill(0, CHUNK_BYTES, CHUNK_BYTES + 10);
    const [root, copy] = [folderWith({ large: edited }), folderWith({ large: LARGE })];
    const { to, asked } = await sync(root, copy, { replay: true });
    const { chunks } = (await entriesOf(to)).get("large");
    expect(asked).toEqual([chunks[1], chunks[3]]);
    expect(snapshot(copy)).toEqual(snapshot(root));
  });

  test("bounds its batches, each of which carries what it writes", async () => {
    const root = folderWith({ file: "shared" });
    const scan = await scanDirectory(root);
    const after = (await entriesOf(scan)).get("file");
    const changes = Array.from({ length: 2 * BATCH_STEPS + 1 }, (_, index) => ({ path: `f${index}`, after }));
    const lengths = [];
    for await (const { steps, pack } of batchesFor([changes], await sourceOf(root, scan), { keepTimes: true })) {
      expect([...(await unpack(pack)).keys()]).toEqual([after.digest]);
      lengths.push(steps.length);
    }
    expect(lengths).toEqual([BATCH_STEPS, BATCH_STEPS, 1]);
  });

  test("throws if the source ends early", async () => {
    const after = (await entriesOf(await scanDirectory(folderWith({ file: "1" })))).get("file");
    const batches = batchesFor([[{ path: "file", after }]], { async *packs() {} }, { keepTimes: true });
    await expect(batches.next()).rejects.toMatchObject({ code: "content_missing" });
  });
});

test("without keepTimes a changed file gets the current time and the others keep theirs", async () => {
  const [root, copy] = [folderWith({ changed: "new", same: "1" }), folderWith({ changed: "old", same: "1" })];
  for (const name of ["changed", "same"]) {
    fs.utimesSync(`${root}/${name}`, 1000, 1000);
    fs.utimesSync(`${copy}/${name}`, 2000, 2000);
  }
  const start = fs.statSync(`${copy}/same`).ctimeMs;
  await sync(root, copy, { keepTimes: false });
  expect(fs.statSync(`${copy}/changed`).mtimeMs).toBeGreaterThanOrEqual(start);
  expect(fs.statSync(`${copy}/same`).mtimeMs).toBe(2_000_000);
});

describe("nothing outside is changed", () => {
  test("through a link or a hard link at a file's path", async () => {
    const outside = folderWith({ soft: "old", hard: "old", mode: "same", "folder/": "" });
    const root = folderWith({ soft: "new", hard: LARGE, mode: "same", "folder/inner": "new" });
    fs.chmodSync(`${root}/mode`, 0o700);
    const copy = folderWith();
    for (const name of ["soft", "folder"]) fs.symlinkSync(`${outside}/${name}`, `${copy}/${name}`);
    for (const name of ["hard", "mode"]) fs.linkSync(`${outside}/${name}`, `${copy}/${name}`);
    const before = snapshot(outside);
    await sync(root, copy);
    expect(snapshot(copy)).toEqual(snapshot(root));
    expect(snapshot(outside)).toEqual(before);
  });

  test.each([fs.symlinkSync, fs.linkSync])("through a link where a file is staged (%#)", async (link) => {
    const [root, copy, outside] = [folderWith({ file: LARGE }), folderWith(), folderWith({ other: "old" })];
    const large = await planFrom(root);
    await applyBatch(copy, large.batches[0]);
    const [staged] = fs.readdirSync(copy);
    fs.rmSync(`${copy}/${staged}`);
    for (const { batches } of [large, await planFrom(folderWith({ file: "small" }))]) {
      link(`${outside}/other`, `${copy}/${staged}`);
      await applyAll(copy, batches);
      expect(fs.readdirSync(copy)).toEqual(["file"]);
      expect(fs.readFileSync(`${outside}/other`, "utf8")).toBe("old");
    }
  });

  test("through a parent that is a link, even one made by the same batch", async () => {
    const [root, outside] = [folderWith(), folderWith({ file: "old" })];
    const before = { mode: fs.statSync(outside).mode, content: snapshot(outside) };
    const swap: Step[] = [
      { op: "folder", path: "in", mode: 0o755 },
      { op: "folder", path: "in/real", mode: 0o755 },
      { op: "link", path: "in", target: outside },
    ];
    const apply = (step: Step) => applyBatch(root, { steps: [...swap, step], pack: NO_PACK });
    for (const step of [
      { op: "file", path: "in/file", mode: 0o644, size: 0, digest: sha256("") },
      { op: "folder", path: "in/new", mode: 0o755 },
      { op: "link", path: "in/new", target: "x" },
      { op: "attributes", path: "in/file", mtime: 0 },
    ] satisfies Step[]) {
      await expect(apply(step)).rejects.toMatchObject({ code: "invalid_path" });
    }
    await apply({ op: "remove", path: "in/file" });
    await apply({ op: "attributes", path: "in", mode: 0o777 });
    expect({ mode: fs.statSync(outside).mode, content: snapshot(outside) }).toEqual(before);
  });
});

test.each([
  ...["", ".", "../x", "/x", "a//b", "a\0", 7].map((path) => [{ op: "remove", path }, "invalid_path"]),
  [{ op: "folder", path: "a", mode: 0o4755 }, "invalid_step"],
  [{ op: "link", path: "a", target: "" }, "invalid_step"],
  [{ op: "chunk", path: "a", offset: -1, size: 1, digest: sha256("") }, "invalid_step"],
  [{ op: "format", path: "a" }, "invalid_step"],
  [{ op: "file", path: "a", mode: 0o644, size: 1, digest: sha256("1") }, "content_missing"],
])("a batch with the step %j is refused whole", async (step, code) => {
  const root = folderWith({ kept: "1" });
  const steps = [{ op: "remove", path: "kept" }, step] as Step[];
  await expect(applyBatch(root, { steps, pack: NO_PACK })).rejects.toMatchObject({ code });
  expect(fs.readdirSync(root)).toEqual(["kept"]);
});

describe("a file keeps its old bytes", () => {
  test.each([
    ["a small file", LARGE.subarray(0, 100)],
    ["a large file", LARGE],
  ])("when the pack for %s is corrupt", async (_, file) => {
    const copy = folderWith({ file: "old" });
    const { batches } = await planFrom(folderWith({ file }));
    batches[0].pack[batches[0].pack.length - 1] ^= 1;
    await expect(applyAll(copy, batches)).rejects.toMatchObject({ code: "content_corrupt" });
    expect(fs.readFileSync(`${copy}/file`, "utf8")).toBe("old");
  });

  test("when a batch of its chunks was lost", async () => {
    const { batches } = await planFrom(folderWith({ file: LARGE }));
    for (const rest of [batches.slice(1), batches.slice(-1), batches.filter((_, index) => index !== 1)]) {
      const copy = folderWith({ file: "old" });
      await expect(applyAll(copy, rest)).rejects.toMatchObject({ code: "content_corrupt" });
      expect(Object.values(snapshot(copy))).toMatchObject([{ sha256: sha256("old") }]);
    }
  });

  test("when it changed after the chunks to keep were planned", async () => {
    const copy = folderWith({ file: LARGE });
    const { batches } = await planFrom(folderWith({ file: LARGE.subarray(0, -1) }), await scanDirectory(copy));
    writeFiles(copy, { file: "edited" });
    await expect(applyAll(copy, batches)).rejects.toMatchObject({ code: "tree_changing" });
    expect(fs.readFileSync(`${copy}/file`, "utf8")).toBe("edited");
    fs.rmSync(`${copy}/file`);
    await expect(applyAll(copy, batches)).rejects.toMatchObject({ code: "tree_changing" });
  });
});

test("what an interrupted restore left is removed by the next, or taken over", async () => {
  const { batches } = await planFrom(folderWith({ file: LARGE }));
  const shorter = folderWith({ file: seededBytes(2, CHUNK_BYTES + 1) });
  for (const resume of [
    (copy: string) => sync(shorter, copy),
    async (copy: string) => applyAll(copy, (await planFrom(shorter)).batches),
  ]) {
    const copy = folderWith();
    await applyBatch(copy, batches[0]);
    expect(fs.readdirSync(copy)).toEqual([expect.stringMatching(/\.part$/)]);
    await resume(copy);
    expect(snapshot(copy)).toEqual(snapshot(shorter));
  }
});

test("the deepest tree there can be is scanned, and one nested past what a path can name is removed", async () => {
  const deepest = "d/".repeat(MAX_PATH_BYTES / 2 - 1);
  const [root, more] = [folderWith({ [`${deepest}f`]: "1" }), folderWith({ [`${"n".repeat(200)}/`.repeat(15)]: "" })];
  expect((await scanDirectory(root)).tree.count).toBe(MAX_PATH_BYTES / 2);
  fs.renameSync(more, `${root}/${deepest}d`);
  await expect(scanDirectory(root)).rejects.toMatchObject({ code: "limit_exceeded" });
  await removeTree(root, "d");
  expect(fs.readdirSync(root)).toEqual([]);
});

describe.runIf(hasPrograms("bwrap"))("on a disk of 1 MiB", () => {
  test("a file that does not fit fails with ENOSPC and leaves nothing, and a full disk spoils no scan", () => {
    const [root, disk] = [folderWith({ "big/file": LARGE.subarray(0, CHUNK_BYTES), "small/file": "1" }), folderWith()];
    const script = new URL("full-disk.ts", import.meta.url).pathname;
    const mounts = ["--dev-bind", "/", "/", "--size", String(2 ** 20), "--tmpfs", disk];
    const printed = execFileSync("bwrap", [...mounts, process.execPath, "--import", "tsx", script, root, disk]);
    expect(JSON.parse(String(printed))).toEqual({ code: "ENOSPC", left: [], scanned: ["file", "filler"] });
  });
});
