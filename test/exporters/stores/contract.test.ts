import { randomBytes } from "node:crypto";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { eachAhead } from "../../../common/concurrency.js";
import { MIB } from "../../../exporters/format/limits.js";
import { openStore } from "../../../exporters/stores/open.js";
import { probeStore } from "../../../exporters/stores/probe.js";
import { hasServers, sharedEnv } from "../../support/servers.js";
import { keysOf } from "./keys-of.js";

const kinds = [{ name: "folder", env: async () => ({}) }, ...(hasServers() ? [{ name: "S3", env: sharedEnv }] : [])];

describe.each(kinds)("the $name store", (kind) => {
  async function open() {
    const env: Record<string, string> = await kind.env();
    const parent = await mkdtemp(join(tmpdir(), "handoff-store-"));
    const store = await openStore({ url: env.HANDOFF_STORE_URL, folder: join(parent, "not", "yet"), env });
    onTestFinished(() => store.close().then(() => rm(parent, { recursive: true })));
    return store;
  }

  test("starts empty, passes the probe and is empty after it", async () => {
    const store = await open();
    expect(await keysOf(store)).toEqual([]);
    await probeStore(store);
    expect(await keysOf(store)).toEqual([]);
  });

  test.each([0, 1, 3 * MIB, 33 * MIB])("keeps %i bytes, accepts them again and refuses others", async (size) => {
    const [store, bytes] = [await open(), randomBytes(size)];
    await store.create("a/b", bytes);
    await store.create("a/b", bytes);
    await expect(store.create("a/b", randomBytes(size || 1))).rejects.toMatchObject({ code: "store_conflict" });
    await expect(store.create("a/b", Buffer.from("short"))).rejects.toMatchObject({ code: "store_conflict" });
    expect((await store.read("a/b"))?.equals(bytes)).toBe(true);
    expect(await store.size("a/b")).toBe(size);
  });

  test("stores only the part of a buffer that it was given", async () => {
    const store = await open();
    await store.create("k", Buffer.from("0123456789").subarray(3, 6));
    expect(`${await store.read("k")}`).toBe("345");
  });

  test("lets exactly one of 32 racing writers win", async () => {
    const store = await open();
    const values = Array.from({ length: 32 }, () => randomBytes(100_000));
    const results = await Promise.allSettled(values.map((value) => store.create("x/y/raced", value)));
    const winners = values.filter((_, index) => results[index].status === "fulfilled");
    expect(winners).toHaveLength(1);
    expect(results.filter((result) => result.reason?.code === "store_conflict")).toHaveLength(31);
    expect((await store.read("x/y/raced"))?.equals(winners[0])).toBe(true);
  });

  test("reads the part of a range that exists", async () => {
    const store = await open();
    await store.create("k", Buffer.from("0123456789"));
    await store.create("empty", Buffer.alloc(0));
    const read = async (offset, length, key = "k") => (await store.read(key, { offset, length }))?.toString();
    expect(await read(0, 1)).toBe("0");
    expect(await read(2, 3)).toBe("234");
    expect(await read(8, 100)).toBe("89");
    for (const offset of [10, 11]) expect(await read(offset, 5)).toBe("");
    expect(await read(3, 0)).toBe("");
    expect(await read(0, 5, "empty")).toBe("");
    for (const length of [0, 5]) expect(await read(0, length, "absent")).toBeUndefined();
  });

  test("has no value at a missing key, a key's folder or below a key", async () => {
    const store = await open();
    await store.create("a/b", Buffer.from("x"));
    for (const key of ["nothing", "a", "a/b/c"]) {
      expect(await store.read(key)).toBeUndefined();
      expect(await store.size(key)).toBeUndefined();
      await store.delete(key);
    }
    expect(await keysOf(store)).toEqual(["a/b"]);
  });

  test("lists in byte order, under any prefix and past any key", async () => {
    const store = await open();
    const keys = ["a-1", "a.1", "a/1", "a/b-", "a/b/c", "a/b/d", "a/b0", "a0", "Z", "_/.x", "ab/1"].sort();
    for (const key of keys) await store.create(key, Buffer.from(key));
    for (const prefix of ["", "a/", "a/b/", "none/"]) {
      for (const after of [undefined, "", "0", "a", "a/", "a/b", "a/b/", "a/b/cc", "zz", ...keys]) {
        const expected = keys.filter((key) => key.startsWith(prefix) && key > (after ?? ""));
        expect(await keysOf(store, prefix, after), `${prefix} after ${after}`).toEqual(expected);
      }
    }
    for await (const { key, size } of store.list("")) expect(size).toBe(key.length);
  });

  test("lists more keys than one page holds", async () => {
    const store = await open();
    const keys = Array.from({ length: 1010 }, (_, index) => `p/${`${index}`.padStart(4, "0")}`);
    await eachAhead(keys, 32, (key) => store.create(key, Buffer.alloc(1)));
    expect(await keysOf(store, "p/", "p/0002")).toEqual(keys.slice(3));
  });

  test("deletes one key, twice if asked, while its neighbours are written", async () => {
    const store = await open();
    await eachAhead(Array(60).keys(), 4, async (index) => {
      const key = `deep/er/${index}`;
      await store.create(key, Buffer.from(key));
      expect(`${await store.read(key)}`).toBe(key);
      await store.delete(key);
      await store.delete(key);
    });
    expect(await keysOf(store)).toEqual([]);
  });

  test.each(["", "/a", "a/", "a//b", "../a", "a/./b", "a b", "a\n", "+staging/a", "é"])(
    "refuses key %j",
    async (key) => {
      const store = await open();
      for (const call of [store.create(key, Buffer.alloc(1)), store.read(key), store.size(key), store.delete(key)]) {
        await expect(call).rejects.toMatchObject({ code: "invalid_key" });
      }
    },
  );
});
