import { describe, expect, test } from "vitest";
import { commitFiles, insertRow, shell } from "../../exporters/directory/git.js";
import { tempFolder } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { startWorld } from "./world.js";

/** Gives the paths that a push would add, outside git's own folders. */
async function previewing(settings: object) {
  const { client } = await startWorld();
  await client.workspaces.set("w", settings);
  const all = async (folder: string, options = {}) => (await client.previewPush(folder, "w", options)).added;
  const added = async (folder: string, options = {}) =>
    (await all(folder, options)).filter((path) => !/(^|\/)\.git\//.test(path));
  return { all, added };
}

test("a push leaves out what the workspace carries", async () => {
  const { added } = await previewing({ carry: ["node_modules/", "!node_modules/.cache/", "~/.npmrc"] });
  const files = { ".npmrc": "1", "node_modules/a": "1", "node_modules/.cache/b": "1", "d/node_modules/c": "1" };
  expect(await added(tempFolder(files))).toEqual([".npmrc", "d"]);
});

describe.runIf(hasPrograms("git", "sqlite3"))("no pattern makes a push leave out", () => {
  test("what git tracks, whatever the form of its index", async () => {
    const { added } = await previewing({ exclude: ["build/", "*.log"] });
    for (const [init, change] of [
      ["", "git update-index --index-version 4"],
      ["", "git update-index --skip-worktree a.log"],
      ["", "git update-index --split-index"],
      ["--object-format=sha256", "true"],
    ]) {
      const root = commitFiles(tempFolder(), { "a.log": "1", "b.log": "1", "build/d/kept": "1" }, init);
      const edit = "git -c splitIndex.maxPercentChange=100";
      shell(root, `${change}; touch c.log build/new build/d/new; ${edit} rm -q --cached b.log; ${edit} add c.log`);
      expect(await added(root), change).toEqual(["a.log", "build/d/kept", "c.log"]);
    }
  });

  test("what a submodule, a linked worktree or a repository above tracks", async () => {
    const { added } = await previewing({ exclude: ["vendor/", "*.log"] });
    const library = commitFiles(tempFolder(), { "l.log": "1" });
    const root = commitFiles(tempFolder(), { "d/a.log": "1" });
    shell(root, `git worktree add -q linked; git submodule -q add ${library} vendor/l; touch d/b.log vendor/l/new`);
    const [linked, vendor] = [
      ["linked/.git", "linked/d/a.log"],
      ["vendor/l/.git", "vendor/l/l.log"],
    ];
    expect(await added(root)).toEqual([".gitmodules", "d/a.log", ...linked, ...vendor]);
    expect(await added(`${root}/d`)).toEqual(["a.log"]);
  });

  test("a repository's history, or the log of a database that is kept", async () => {
    const { all, added } = await previewing({ exclude: ["logs/", "*-wal", "*-shm", "scratch.db", "notes"] });
    const root = commitFiles(tempFolder(), { a: "1" });
    shell(root, `${insertRow("app.db", "1")}; ${insertRow("scratch.db", "1")}`);
    shell(root, "touch scratch.db-journal lone-wal notes notes.wal");
    expect(await all(root)).toContain(".git/logs/HEAD");
    expect(await added(root)).toEqual(["a", "app.db", "app.db-shm", "app.db-wal", "notes.wal"]);
  });
});
