import fs from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { tempFolder } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { snapshot } from "../../support/trees.js";
import { shell } from "../workspaces/real.js";
import { onRoute, startWorld } from "./world.js";

const W = { workspace: "w" };

/** A folder that is in sync with `w`, and a second one through which somebody else changes it. */
async function synced(setUp: string) {
  const world = await startWorld();
  const { client } = world;
  const [mine, theirs] = [tempFolder(), tempFolder()];
  const publish = async (script: string) => {
    shell(theirs, script);
    expect((await client.push(theirs, "w", { replace: true })).operation.state).toBe("completed");
  };
  await publish(setUp);
  await client.pull(mine, W);
  return Object.assign(world, {
    mine,
    publish,
    locally: (script: string) => shell(mine, script),
    pull: (options = {}) => client.pull(mine, W, options),
    expectTheirs: () => expect(snapshot(mine, { times: false })).toEqual(snapshot(theirs, { times: false })),
    async expectRefusal(...paths: string[]) {
      const before = snapshot(mine);
      await expect(client.pull(mine, W)).rejects.toMatchObject({ code: "local_changes", details: { paths } });
      expect(snapshot(mine)).toEqual(before);
    },
    async atHead(script: string) {
      const copy = tempFolder();
      await client.pull(copy, W);
      return shell(copy, script);
    },
  });
}

describe.runIf(hasPrograms("sqlite3"))("a SQLite database", () => {
  test.each([
    ["insert_and_exit mine", "insert theirs"],
    ["insert mine", "insert_and_exit theirs"],
    ["insert_and_exit mine", "rm app.db"],
  ])("after %s here and %s there stops a pull, and is replaced whole by overwrite", async (mine, theirs) => {
    const world = await synced("create; touch other");
    world.locally(mine);
    await world.publish(theirs);
    await world.expectRefusal("app.db");
    await world.pull({ overwrite: true });
    world.expectTheirs();
  });

  test.each([
    ["leaves a -shm", "create", "rows -readonly; test -e app.db-shm"],
    ["empties the log into it", "create; insert_and_exit late", "rows; test ! -e app.db-wal"],
  ])("is pulled after a reader that %s", async (_, setUp, reading) => {
    const world = await synced(setUp);
    world.locally(reading);
    expect(await world.pull()).toMatchObject({ written: 0, removed: 0, kept: [] });
    await world.publish("insert_and_exit theirs");
    await world.pull();
    world.expectTheirs();
    expect(world.locally("rows")).toMatch(/^ok base.* theirs$/);
  });

  test("that was only read there keeps its local rows", async () => {
    const world = await synced("create; insert_and_exit late");
    world.locally("insert_and_exit mine");
    await world.publish("rows");
    expect(await world.pull()).toMatchObject({ written: 0, kept: ["app.db"] });
    await world.client.push(world.mine, "w");
    expect(await world.atHead("rows")).toBe("ok base late mine");
  });

  test("that gains a row during the download is not overwritten", async () => {
    const world = await synced("create");
    await world.publish("insert theirs");
    const onProgress = ({ phase }) => {
      if (phase !== "scan") return;
      world.wire = onRoute(/objects\/fetch/, (_, proceed) => {
        // A file system's clock can be a tick behind.
        world.locally("sleep 0.02; insert_and_exit late");
        return proceed();
      });
    };
    await expect(world.pull({ onProgress })).rejects.toMatchObject({ code: "local_changes" });
    expect(world.locally("rows")).toBe("ok base late");
  });

  test("leaves no stale log behind when it is pushed, uploaded or imported over an older one", async () => {
    const world = await synced("create; insert_and_exit late");
    world.locally("insert mine");
    const pushed = await world.client.push(world.mine, "w");
    expect(pushed).toMatchObject({ removed: ["app.db-shm", "app.db-wal"], leftBehind: [] });
    expect(await world.atHead("ls; rows")).toBe("app.db\nok base late mine");

    const backup = fs.readFileSync(join(world.mine, "app.db"));
    world.locally("insert_and_exit unwanted");
    await world.client.push(world.mine, "w");
    const upload = async (overwrite: boolean) =>
      world.client.operations.wait((await world.client.files.upload("w", "app.db", backup, { overwrite })).id);
    // The main file has the same bytes, and the log makes it another database.
    expect(await upload(false)).toMatchObject({ state: "failed", error: { code: "target_exists" } });
    expect((await upload(true)).state).toBe("completed");
    expect(await world.atHead("ls; rows")).toBe("app.db\nok base late mine");
  });

  test("that both sides wrote to holds a push, and a revert from an older base", async () => {
    const world = await synced("create");
    await world.publish("insert second");
    await world.publish("insert_and_exit third");
    world.locally("insert_and_exit mine");
    const pushed = await world.client.push(world.mine, "w", { task: "push" });
    const reverted = await world.client.run("w", { kind: "revert", version: 1, baseVersion: 2, task: "revert" });
    for (const { hold } of [pushed.operation, reverted]) expect(hold.conflicts).toMatchObject([{ path: "app.db" }]);
    expect(await world.atHead("rows")).toBe("ok base second third");
  });
});

describe.runIf(hasPrograms("git"))("a repository", () => {
  test("is pulled again and again after git status", async () => {
    const world = await synced("repository");
    for (const year of [2001, 2002]) {
      world.locally(`refresh ${year}`);
      expect((await world.pull()).kept).toEqual([]);
      await world.publish(`commit a ${year}`);
      await world.pull();
      world.expectTheirs();
    }
    world.locally("refresh 2003");
    await world.publish("rm -rf .git");
    await world.pull();
    world.expectTheirs();
  });

  test.each([
    ["cp b c; git add c", "commit a second"],
    ["git rm -q --cached b", "commit a second"],
    ["git branch mine", "git gc -q"],
    ["commit b mine", "rm -rf .git"],
  ])("after %s here and %s there stops a pull", async (mine, theirs) => {
    const world = await synced("repository");
    world.locally(mine);
    await world.publish(theirs);
    await world.expectRefusal(".git");
  });

  test("keeps a local commit through git status there, and overwrite leaves no part of it", async () => {
    const world = await synced("repository");
    world.locally("git pack-refs --all; commit a mine");
    await world.publish("refresh 2001");
    expect((await world.pull()).kept).toEqual([".git", "a"]);
    expect(world.locally("git status --porcelain; git log -1 --format=%s")).toBe("mine");
    await world.pull({ overwrite: true });
    world.expectTheirs();
  });

  test("keeps local settings, hooks and excluded files while its commits are pulled", async () => {
    const world = await synced("repository");
    await world.client.workspaces.set("w", { exclude: [".git/tool/"] });
    world.locally(
      "git config alias.mine status; echo true > .git/hooks/pre-push; mkdir .git/tool; echo 1 > .git/tool/x",
    );
    await world.publish("commit a second");
    expect((await world.pull()).kept).toEqual([".git/config"]);
    expect(world.locally("git mine -s; git log -1 --format=%s; cat .git/hooks/pre-push .git/tool/x")).toBe(
      "second\ntrue\n1",
    );
  });

  test("is finished after a pull that was interrupted inside it", async () => {
    const world = await synced("repository");
    await world.publish("head -c 20000000 /dev/urandom > .git/objects/info/large; commit a second");
    const onProgress = ({ phase }) => {
      if (phase === "download") throw new Error("interrupted");
    };
    await expect(world.pull({ onProgress })).rejects.toThrow("interrupted");
    await world.publish("rm .git/objects/info/large; commit a third");
    await world.pull();
    world.expectTheirs();
  });

  test.each(["pull", "push"])(
    "is pulled after retention has removed the last %s, unless it was edited",
    async (sync) => {
      const world = await synced("repository");
      await world.client.workspaces.set("w", { retention: { keepVersions: 1 } });
      await (sync === "pull" ? world.pull() : world.client.push(world.mine, "w"));
      world.locally("refresh 2001; echo mine > a");
      await world.publish("git rm -q b; commit a second");
      await world.publish("commit a third");
      await world.client.maintenance.gc({ graceSeconds: 0 });
      await expect(world.client.push(world.mine, "w")).rejects.toMatchObject({ code: "base_pruned" });
      await world.expectRefusal("a");
      world.locally("echo 1 > a");
      await world.pull();
      world.expectTheirs();
    },
  );

  test("that is bare is pushed whole, so a packed branch does not keep its old tip", async () => {
    const world = await synced("repository; git init -q --bare bare; git push -q bare main");
    world.locally("commit a second; git push -q bare main; git -C bare pack-refs --all");
    await world.client.push(world.mine, "w");
    expect(await world.atHead("git -C bare log -1 --format=%s")).toBe("second");
  });
});

test("a cache that was rewritten locally does not stop a pull", async () => {
  const world = await synced("mkdir __pycache__; echo 1 > __pycache__/a.pyc");
  world.locally("echo mine > __pycache__/a.pyc");
  await world.publish("echo theirs > __pycache__/a.pyc");
  await world.pull();
  world.expectTheirs();
});

test("files that are only named like a family stay apart", async () => {
  const world = await synced(
    "echo 1 > travel; echo 1 > travel-journal; echo 1 > a.db; mkdir a.db-wal; echo 1 > a.db-wal/x",
  );
  world.locally("echo mine > travel-journal; echo mine > a.db-wal/x");
  await world.publish("echo theirs > travel; echo theirs > a.db");
  await world.pull();
  await world.client.push(world.mine, "w");
  await world.put("travel", "later");
  expect(await world.head()).toEqual({
    travel: "later",
    "travel-journal": "mine\n",
    "a.db": "theirs\n",
    "a.db-wal/x": "mine\n",
  });
});

test("an import replaces a LevelDB only if it brings one, and spares the files beside it", async () => {
  const { client, put, head } = await startWorld();
  const first = { CURRENT: "2", "MANIFEST-000002": "1", "000003.log": "1", README: "1" };
  await client.push(tempFolder(first), "w");
  await put("CURRENT", "mended");
  expect(await head()).toEqual({ ...first, CURRENT: "mended" });
  const second = { CURRENT: "4", "MANIFEST-000004": "1", "000005.ldb": "1" };
  await client.push(tempFolder(second), "w", { overwrite: true });
  expect(await head()).toEqual({ ...second, README: "1" });
});
