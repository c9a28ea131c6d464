import * as fs from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { FolderStore } from "../../../exporters/stores/folder.js";
import { probeStore } from "../../../exporters/stores/probe.js";
import { keysOf } from "./keys-of.js";

vi.mock("node:fs/promises", { spy: true });
const real = await vi.importActual<typeof fs>("node:fs/promises");
const bytes = Buffer.from("bytes");

async function setUp() {
  const folder = await fs.mkdtemp(join(tmpdir(), "handoff-folder-"));
  onTestFinished(() => {
    vi.resetAllMocks();
    return fs.rm(folder, { recursive: true });
  });
  return { folder, store: new FolderStore(folder) };
}

test("syncs the bytes before naming them, and every folder on the way to the name", async () => {
  const { folder, store } = await setUp();
  const effects: string[] = [];
  vi.mocked(fs.open).mockImplementation(async (path, flags) => {
    const name = relative(folder, `${path}`).replace(/^\+staging.*/, "bytes");
    return Object.assign(await real.open(path, flags), { sync: async () => effects.push(`sync /${name}`) });
  });
  vi.mocked(fs.link).mockImplementation((from, to) => real.link(from, to).then(() => void effects.push("link")));
  await store.create("a/b/k", bytes);
  expect(effects).toEqual(["sync /bytes", "sync /", "sync /a", "link", "sync /a/b"]);
});

test("a full disk is named, and leaves nothing behind", async () => {
  const { folder, store } = await setUp();
  vi.mocked(fs.open).mockImplementationOnce(async (path, flags) => {
    const write = () => Promise.reject(Object.assign(new Error("no space"), { code: "ENOSPC" }));
    return Object.assign(await real.open(path, flags), { write });
  });
  await expect(store.create("k", bytes)).rejects.toMatchObject({ code: "disk_full" });
  expect(await fs.readdir(folder, { recursive: true })).toEqual(["+staging"]);
  await store.create("k", bytes);
  expect(await store.read("k")).toEqual(bytes);
});

test("what a killed writer left is never listed, and is removed once it is old", async () => {
  const { folder, store } = await setUp();
  const staging = join(folder, "+staging");
  await fs.mkdir(staging);
  for (const name of ["old", "recent"]) await fs.writeFile(join(staging, name), "half");
  await fs.utimes(join(staging, "old"), 0, 0);
  expect(await keysOf(store)).toEqual([]);
  await store.create("k", bytes);
  expect(await fs.readdir(staging)).toEqual(["recent"]);
});

test("a write survives another process removing its emptied folder", async () => {
  const { folder, store } = await setUp();
  await store.create("a/b/first", bytes);
  await new FolderStore(folder).delete("a/b/first");
  expect(await fs.readdir(folder)).toEqual(["+staging"]);
  await store.create("a/b/second", bytes);
  expect(await keysOf(store)).toEqual(["a/b/second"]);
});

test("a listing looks only at what follows its starting point", async () => {
  const { store } = await setUp();
  for (const key of ["a/1", "b/1", "b/2", "b/3"]) await store.create(key, bytes);
  vi.clearAllMocks();
  expect(await keysOf(store, "", "b/2")).toEqual(["b/3"]);
  expect(fs.stat).toHaveBeenCalledTimes(1);
  expect(fs.readdir).toHaveBeenCalledTimes(2);
});

test("a store that cannot be written says where it is", async () => {
  const { folder } = await setUp();
  await fs.writeFile(join(folder, "file"), "");
  await expect(probeStore(new FolderStore(join(folder, "file")))).rejects.toMatchObject({
    code: "store_unavailable",
    message: expect.stringContaining(folder),
  });
});
