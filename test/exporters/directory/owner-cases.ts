import assert from "node:assert/strict";
import fs from "node:fs";
import fc from "fast-check";
import { packObjects } from "../../../exporters/directory/pack-objects.js";
import { removeTree } from "../../../exporters/directory/remove.js";
import { applyBatch } from "../../../exporters/directory/restore/apply.js";
import { scanDirectory } from "../../../exporters/directory/scan/scan.js";
import { StatCache } from "../../../exporters/directory/scan/stat-cache.js";
import { unpack } from "../../../exporters/format/pack.js";
import { CarriedFiles } from "../../../sandbox-adapters/runner/state/carried.js";
import { arbitraryEdit, arbitraryTree, snapshot, withFolder, writeFiles, writeTree } from "../../support/trees.js";
import { planFrom, sync, wantsOf } from "./transfer.js";

// These run in a child process as an ordinary user too, so they use node:assert.

const EVERYTHING = { large: true, unreadable: true };

/** They hold for root and for anyone else. */
export const properties: Record<string, (seed: number) => Promise<void>> = {
  "any tree survives scan, pack and restore": (seed) =>
    fc.assert(
      fc.asyncProperty(arbitraryTree(EVERYTHING), fc.boolean(), (tree, replay) =>
        withFolder(async (home) => {
          writeTree(`${home}/a`, tree);
          fs.mkdirSync(`${home}/b`);
          const original = snapshot(`${home}/a`);
          const cache = new StatCache();
          const { to } = await sync(`${home}/a`, `${home}/b`, { replay, cache });
          assert.deepEqual((await scanDirectory(`${home}/b`, { cache })).tree, to.tree);
          assert.deepEqual(snapshot(`${home}/b`), original);
          assert.deepEqual(snapshot(`${home}/a`), original);
          assert.equal(to.tree.count, Object.keys(original).length);
          await removeTree(`${home}/b`);
          assert.deepEqual(fs.readdirSync(home), ["a"]);
        }),
      ),
      { seed, numRuns: 60 },
    ),

  "any carried folder is scanned, staged and put in place, also over another": (seed) =>
    fc.assert(
      fc.asyncProperty(arbitraryEdit(EVERYTHING), ({ before, after }) =>
        withFolder(async (home) => {
          const sandbox = (name: string) =>
            new CarriedFiles({ workspace: `${home}/${name}`, state: `${home}/${name}.state` });
          const scan = async (name: string) =>
            (
              await sandbox(name).scan(
                { carry: ["deps/"], stored: [] },
                { atRest: (work) => work(), isClosing: () => false },
              )
            ).workspace;
          for (const name of ["a", "b", "c"]) fs.mkdirSync(`${home}/${name}.state`);
          writeTree(`${home}/a/deps`, after);
          fs.mkdirSync(`${home}/b`);
          writeTree(`${home}/c/deps`, before);
          const { to, batches } = await planFrom(`${home}/a`);
          for (const name of ["b", "c"]) {
            for (const batch of batches) await sandbox(name).stage("workspace", batch);
            await sandbox(name).settle(true);
          }
          assert.deepEqual([await scan("a"), await scan("b")], [to.tree, to.tree]);
          const [original, united] = [snapshot(`${home}/a`), snapshot(`${home}/c`)];
          assert.deepEqual(snapshot(`${home}/b`), original);
          for (const [path, entry] of Object.entries(original)) {
            if (entry.type !== "folder") assert.deepEqual(united[path], entry);
          }
        }),
      ),
      { seed, numRuns: 25 },
    ),

  "any edit is carried over, and seen through the cache": (seed) =>
    fc.assert(
      fc.asyncProperty(arbitraryEdit(EVERYTHING), fc.boolean(), fc.boolean(), ({ before, after }, keepTimes, replay) =>
        withFolder(async (home) => {
          writeTree(`${home}/a`, after);
          writeTree(`${home}/b`, before);
          const cache = await StatCache.load(`${home}/cache`);
          const { to } = await sync(`${home}/a`, `${home}/b`, { keepTimes, replay, cache });
          await cache.save(`${home}/cache`);
          const { tree } = await scanDirectory(`${home}/b`, { cache: await StatCache.load(`${home}/cache`) });
          assert.deepEqual(snapshot(`${home}/b`, { times: keepTimes }), snapshot(`${home}/a`, { times: keepTimes }));
          assert.deepEqual(tree, (await scanDirectory(`${home}/b`)).tree);
          assert.equal(tree.digest, to.tree.digest);
        }),
      ),
      { seed, numRuns: 100 },
    ),
};

/** Permissions do not bind root, so these need an ordinary user. */
export const permissionCases: Record<string, () => Promise<void>> = {
  "an untouched scan names what it cannot read, and changes nothing": () =>
    withFolder(async (root) => {
      writeFiles(root, { "shut/inner": "1", "open/secret": "2" });
      for (const path of ["shut", "open/secret"]) {
        fs.chmodSync(`${root}/${path}`, 0);
        const { ctimeMs } = fs.statSync(`${root}/${path}`);
        await assert.rejects(scanDirectory(root, { untouched: true }), { code: "unreadable", details: { path } });
        await scanDirectory(root, { untouched: true, exclude: [path] });
        assert.equal(fs.statSync(`${root}/${path}`).ctimeMs, ctimeMs);
        fs.chmodSync(`${root}/${path}`, 0o700);
      }
      assert.equal((await scanDirectory(root, { untouched: true })).tree.count, 4);
    }),

  "packing borrows owner bits unless untouched, also while searching": () =>
    withFolder(async (root) => {
      writeFiles(root, { "shut/secret": "hidden" });
      fs.chmodSync(`${root}/shut/secret`, 0);
      fs.chmodSync(`${root}/shut`, 0);
      const wants = await wantsOf(await scanDirectory(root));
      await assert.rejects(packObjects(root, wants, { untouched: true }), { code: "unreadable" });
      fs.renameSync(`${root}/shut`, `${root}/moved`);
      const before = snapshot(root);
      assert.equal((await packObjects(root, wants, { search: true, untouched: true })).missing.length, 1);
      const { pack } = await packObjects(root, wants, { search: true });
      assert.deepEqual([...(await unpack(pack)).values()].map(String), ["hidden"]);
      assert.deepEqual(snapshot(root), before);
    }),

  "a root that was made unreadable is scanned and restored into": () =>
    withFolder(async (home) => {
      writeFiles(home, { "a/new": "1", "b/old": "2" });
      fs.chmodSync(`${home}/b`, 0);
      await sync(`${home}/a`, `${home}/b`);
      assert.equal(fs.statSync(`${home}/b`).mode & 0o777, 0);
      fs.chmodSync(`${home}/b`, 0o700);
      assert.deepEqual(snapshot(`${home}/b`), snapshot(`${home}/a`));
    }),

  "a batch that fails gives back the bits it borrowed": () =>
    withFolder(async (home) => {
      writeFiles(home, { "a/fixed/file": "new", "b/fixed/file": "old" });
      for (const side of ["a", "b"]) fs.chmodSync(`${home}/${side}/fixed`, 0o555);
      const before = snapshot(`${home}/b`);
      const [batch] = (await planFrom(`${home}/a`, await scanDirectory(`${home}/b`))).batches;
      batch.pack.write("wen", batch.pack.length - 3);
      await assert.rejects(applyBatch(`${home}/b`, batch), { code: "content_corrupt" });
      assert.deepEqual(snapshot(`${home}/b`), before);
    }),
};
