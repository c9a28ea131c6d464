import fs from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { tempFolder } from "../../support/cli.js";
import { arbitraryEdit, seededBytes, snapshot, wipe, writeFiles, writeTree } from "../../support/trees.js";
import { damage } from "../http/api.js";
import { flipByte, onRoute, startWorld, subject } from "./world.js";

const W = { workspace: "w" };

/** A folder that is in sync with `w`, and a second one through which somebody else changes it. */
async function synced(files: Record<string, string | Buffer>) {
  const world = await startWorld();
  const theirs = tempFolder(files);
  const mine = tempFolder();
  await world.client.push(theirs, "w");
  await world.client.pull(mine, W);
  return Object.assign(world, {
    mine,
    theirs,
    read: (path: string) => fs.readFileSync(join(mine, path), "utf8"),
    async publish(change: (folder: string) => unknown) {
      change(theirs);
      expect((await world.client.push(theirs, "w", { replace: true })).operation.state).toBe("completed");
    },
  });
}

const write = (files: Record<string, string | Buffer>) => (folder: string) => writeFiles(folder, files);
const remove = (path: string) => (folder: string) => wipe(join(folder, path));
const swap = (path: string, files: Record<string, string>) => (folder: string) => {
  remove(path)(folder);
  writeFiles(folder, files);
};

test("any tree, and any edit of it, arrives as it was pushed", async () => {
  const { client } = await startWorld();
  let round = 0;
  const property = fc.asyncProperty(arbitraryEdit(), async ({ before, after }) => {
    const [workspace, from, to] = [`w${round++}`, tempFolder(), join(tempFolder(), "new/folder")];
    writeTree(from, before);
    await client.push(from, workspace);
    await client.pull(to, { workspace });
    expect(snapshot(to)).toEqual(snapshot(from));
    wipe(from);
    writeTree(from, after);
    await client.push(from, workspace, { replace: true });
    await client.pull(to, { workspace });
    expect(snapshot(to, { times: false })).toEqual(snapshot(from, { times: false }));
  });
  await fc.assert(property, { seed: 20261225, numRuns: 12 });
});

describe("local work", () => {
  test.each([
    ["an edit to a changed file", write({ a: "mine" }), write({ a: "theirs" }), "a"],
    ["an edit to a removed file", write({ "d/b": "mine" }), remove("d"), "d/b"],
    ["a new file where they made one", write({ c: "mine" }), write({ c: "theirs" }), "c"],
    ["a new file where they made a folder", write({ c: "mine" }), write({ "c/x": "theirs" }), "c"],
    ["a new file in a folder that became a file", write({ "d/new": "mine" }), swap("d", { d: "theirs" }), "d"],
  ])("%s stops the whole pull, unless it overwrites", async (_, mine, theirs, path) => {
    const world = await synced({ a: "1", "d/b": "1" });
    mine(world.mine);
    await world.publish((folder) => theirs(writeFiles(folder, { harmless: "1" })));
    const before = snapshot(world.mine);
    await expect(world.client.pull(world.mine, W)).rejects.toMatchObject({
      code: "local_changes",
      details: { paths: [path] },
    });
    expect(snapshot(world.mine)).toEqual(before);
    await world.client.pull(world.mine, W, { overwrite: true });
    expect(snapshot(world.mine, { times: false })).toEqual(snapshot(world.theirs, { times: false }));
  });

  test("that the pull does not touch stays, and can be pushed afterwards", async () => {
    const { client, mine, publish, read, head } = await synced({ edited: "1", deleted: "1", a: "1", "d/b": "1" });
    swap("deleted", { edited: "mine", untracked: "mine", "d/untracked": "mine" })(mine);
    await publish(swap("d", { a: "2" }));
    expect(await client.pull(mine, W)).toMatchObject({ written: 1, removed: 1, kept: ["deleted", "edited"] });
    expect(Object.keys(snapshot(mine))).toEqual(["a", "d", "d/untracked", "edited", "untracked"]);
    await client.push(mine, "w");
    expect(await head()).toEqual({ a: "2", deleted: "1", edited: "mine", untracked: "mine", "d/untracked": "mine" });
    writeFiles(mine, { a: "scribble", unrelated: "mine" });
    await client.pull(mine, W, { overwrite: true });
    expect(["a", "deleted", "unrelated"].map(read)).toEqual(["2", "1", "mine"]);
  });

  test.each(["a", "d/e/b", "d/e/new"])("done to %s during the download is not overwritten", async (path) => {
    const world = await synced({ a: "1", "d/e/b": "1" });
    await world.publish(swap("d", { a: "theirs" }));
    const onProgress = ({ phase }) => {
      if (phase !== "scan") return;
      world.wire = onRoute(/objects\/fetch/, async (_, proceed) => {
        // A file system's clock can be a tick behind.
        await sleep(20);
        writeFiles(world.mine, { [path]: "late" });
        return proceed();
      });
    };
    await expect(world.client.pull(world.mine, W, { onProgress })).rejects.toMatchObject({ code: "local_changes" });
    expect(world.read(path)).toBe("late");
  });
});

test("nothing is written through a link, even with overwrite", async () => {
  const { client, mine, publish, read } = await synced({ "d/b": "1", a: "1" });
  const outside = tempFolder({ b: "outside" });
  const before = snapshot(outside);
  for (const name of ["d", "a"]) wipe(join(mine, name));
  fs.symlinkSync(outside, join(mine, "d"));
  fs.symlinkSync(join(outside, "b"), join(mine, "a"));
  await publish(write({ "d/b": "2", a: "2" }));
  await expect(client.pull(mine, W)).rejects.toMatchObject({ details: { paths: ["a", "d"] } });
  await client.pull(mine, W, { overwrite: true });
  expect([read("a"), read("d/b")]).toEqual(["2", "2"]);
  expect(snapshot(outside)).toEqual(before);
});

test("files that the folder never held, or lost with the folder itself, are not taken for deletions", async () => {
  const { client, put } = await startWorld();
  await put("d/theirs", "1");
  const folder = tempFolder({ "d/mine": "1" });
  await client.push(folder, "w");
  await client.pull(folder, W);
  expect(fs.readdirSync(join(folder, "d"))).toEqual(["mine", "theirs"]);
  wipe(join(folder, "d"));
  await client.pull(folder, W);
  expect(fs.readdirSync(join(folder, "d"))).toEqual(["mine", "theirs"]);
});

test("names that differ only in case are named", async () => {
  const { client, put } = await startWorld();
  await put("d/README", "1");
  await put("d/readme", "2");
  const outcome = await client.pull(tempFolder(), W).catch((error) => error.details);
  expect(outcome.collisions).toEqual([["d/README", "d/readme"]]);
});

// The Python client downloads everything before it changes anything, so its own tests interrupt it elsewhere.
if (subject.language === "TypeScript") {
  test("an interrupted pull is finished by the next, even after the head has moved", async () => {
    const world = await synced({ "d/a": "1" });
    await world.publish(write({ "d/a": "2", "d/big": seededBytes(1, 20 << 20) }));
    const asKilled = tempFolder();
    const onProgress = () => {
      if (world.read("d/a") !== "2") return;
      fs.cpSync(world.mine, asKilled, { recursive: true });
      throw new Error("interrupted");
    };
    await expect(world.client.pull(world.mine, W, { onProgress })).rejects.toThrow("interrupted");
    expect(fs.readdirSync(join(world.mine, "d"))).toEqual(["a"]);
    // A killed process has no chance to tidy up.
    fs.cpSync(asKilled, world.mine, { recursive: true });
    expect(fs.readdirSync(join(world.mine, "d")).join()).toMatch(/^\.handoff-\w+\.part,a$/);
    expect((await world.client.previewPush(world.mine, "w")).added).toEqual([]);
    await world.publish(swap("d/big", { "d/a": "3" }));
    await world.client.pull(world.mine, W);
    expect(snapshot(world.mine)).toEqual(snapshot(world.theirs));
  });
}

test("a download that breaks is taken up where it broke", async () => {
  const world = await synced({ big: seededBytes(1, 20 << 20) });
  const sizes: number[] = [];
  world.wire = async (_, proceed) => {
    const response = await proceed();
    const bytes = await response.arrayBuffer();
    if (bytes.byteLength > 1 << 20) sizes.push(bytes.byteLength >> 20);
    return new Response(bytes.slice(0, 13 << 20), response);
  };
  const folder = tempFolder();
  await world.client.pull(folder, W);
  expect(sizes).toEqual([20, 12]);
  expect(snapshot(folder)).toEqual(snapshot(world.theirs));
});

test("damage on the way is asked for again once, and never delivered", async () => {
  const world = await synced({ a: seededBytes(1, 100_000) });
  const content = async (request, proceed) => {
    const response = await proceed();
    const bytes = await response.arrayBuffer();
    const whole = async () => new Response(bytes, response);
    return bytes.byteLength > 100_000 ? flipByte(request, whole) : whole();
  };
  const folder = tempFolder();
  world.wire = onRoute(/objects\/fetch/, content, 100);
  await expect(world.client.pull(folder, W)).rejects.toMatchObject({ code: "content_corrupt" });
  expect(fs.readdirSync(folder)).toEqual([]);
  world.wire = onRoute(/objects\/fetch/, content, 2);
  await world.client.pull(folder, W);
  expect(snapshot(folder)).toEqual(snapshot(world.theirs));
});

describe.each([
  ["a block that is wanted only in part", 100_000],
  ["a chunk of a large file", 5_000_000],
])("rot in %s", (_, size) => {
  test.each(["pull", "run"])("stops a %s, and is recorded so that a push heals it", async (reader) => {
    const bytes = seededBytes(1, size);
    const { client, service, theirs, publish, sh } = await synced({ kept: bytes, stale: seededBytes(2, 1000) });
    await publish((folder) => fs.rmSync(join(folder, "stale")));
    await damage(service, bytes.subarray(0, 64), "corrupt");
    const folder = tempFolder();
    if (reader === "pull") await expect(client.pull(folder, W)).rejects.toMatchObject({ code: "content_corrupt" });
    else expect(await sh("true")).toMatchObject({ state: "failed", effect: "none" });
    expect(fs.readdirSync(folder)).toEqual([]);

    await client.push(theirs, "w");
    await client.pull(folder, W);
    expect(fs.readFileSync(join(folder, "kept")).equals(bytes)).toBe(true);
  });
});

test("salvage can be pulled, mended and pushed whole", async () => {
  const { client, mine, sh, head, read } = await synced({ a: "1" });
  const failed = await sh("printf half > work; printf 2 > a; exit 1");
  await client.pull(mine, { operation: failed.id });
  expect(read("work")).toBe("half");
  await client.push(writeFiles(mine, { work: "whole" }), "w");
  expect(await head()).toEqual({ a: "2", work: "whole" });
  await client.pull(mine, { ...W, version: 1 });
  expect(Object.keys(snapshot(mine))).toEqual(["a"]);
  const waiting = await client.run("w", { kind: "delete", path: "a", requireApproval: true });
  await expect(client.pull(mine, { operation: waiting.id })).rejects.toMatchObject({ code: "no_result" });
});

test("a build that pushes leave out is pulled again and again, unless it was edited", async () => {
  const { client, sh } = await startWorld();
  const folder = tempFolder({ ".gitignore": "dist\n" });
  const build = async (text: string) => {
    await client.push(folder, "w", { gitignore: true });
    await sh(`rm -rf dist; mkdir dist; printf ${text} | tee dist/app dist/${text}`);
    return client.pull(folder, W);
  };
  await build("one");
  await build("two");
  expect(fs.readdirSync(join(folder, "dist"))).toEqual(["app", "two"]);
  expect(fs.readFileSync(join(folder, "dist/app"), "utf8")).toBe("two");
  writeFiles(folder, { "dist/app": "mine" });
  await expect(build("three")).rejects.toMatchObject({ code: "local_changes", details: { paths: ["dist/app"] } });
});

test("an edit is seen whatever the file's name", async () => {
  const names = ["a\t", "b\u00a0", "c\u3000", "d\\", "e\\*", "f\\ ", "g\u2028h", "i\n", "[j", "**", "k\\\\l"];
  const all = (text: string) => Object.fromEntries(names.map((name) => [name, text]));
  const world = await synced(all("1"));
  writeFiles(world.mine, all("mine"));
  await world.publish(write(all("theirs")));
  await expect(world.client.pull(world.mine, W)).rejects.toMatchObject({ details: { paths: names.toSorted() } });
  expect(names.map(world.read)).toEqual(names.map(() => "mine"));
});

test("a local file that differs only in case from a pulled one is named, and stays", async () => {
  const { client, put } = await startWorld();
  await put("README", "theirs");
  const folder = tempFolder({ readme: "mine" });
  const outcome = await client.pull(folder, W).catch((error) => error.details);
  expect(outcome.collisions).toEqual([["README", "readme"]]);
  expect(fs.readFileSync(join(folder, "readme"), "utf8")).toBe("mine");
});

test("a failed run that was kept can be pulled, mended and pushed", async () => {
  const { client, mine, head } = await synced({ a: "1" });
  const command = ["sh", "-c", "printf half > work; printf 2 > a; exit 1"];
  const failed = await client.run("w", { kind: "exec", command, onFailure: "keep" });
  await client.pull(mine, { operation: failed.id });
  await client.push(writeFiles(mine, { work: "whole", a: "3" }), "w");
  expect(await head()).toEqual({ a: "3", work: "whole" });
});
