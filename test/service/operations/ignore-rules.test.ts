import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { commitFiles, GIT_ENV, insertRow, shell } from "../../exporters/directory/git.js";
import { tempFolder } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { operator, PATIENTLY } from "../../support/service.js";
import { writeFiles } from "../../support/trees.js";
import { startWorld } from "../client/world.js";

async function workspaceExcluding(exclude: string[]) {
  const world = await startWorld();
  const { client, service } = world;
  await client.workspaces.set("w", { exclude });
  let sandbox = "";
  return {
    ...world,
    /** Runs a turn that must complete, and gives what it printed. */
    async turn(script: string, more: object = {}) {
      const operation = await client.run("w", { kind: "exec", command: ["sh", "-ec", script], env: GIT_ENV, ...more });
      const { stdout, stderr } = await service.operations.logs(operator, operation.id, { stdout: 0, stderr: 0 });
      expect(operation, stderr).toMatchObject({ state: "completed" });
      sandbox = operation.execution.sandbox;
      return stdout;
    },
    /** No salvage means that the sandbox's scan found exactly what is stored. */
    async replace() {
      const replaced = await service.sandboxes.replace(operator, sandbox, PATIENTLY);
      expect(replaced).toMatchObject({ state: "released", salvage: null });
    },
    async workFiles() {
      const paths: string[] = [];
      for await (const { type, path } of client.files.list({ workspace: "w" }, { recursive: true })) {
        if (type === "file" && !path.startsWith(".git/")) paths.push(path);
      }
      return paths.sort();
    },
  };
}

describe.runIf(hasPrograms("git", "sqlite3"))("a workspace's exclusions", () => {
  test("cost no branch, stash or tracked file when the sandbox is replaced", async () => {
    const { turn, replace } = await workspaceExcluding(["build/", "logs/"]);
    await turn(`git init -q --template=; git checkout -qb build/fix; mkdir build; echo 1 > build/rules; echo 1 > file
      git add .; git commit -qm fix; echo stashed > file; git stash -q; echo edited > build/rules; touch build/out`);
    await replace();
    const seen = await turn("git fsck --full; git branch --show-current; git stash pop -q; cat file build/*; ls build");
    expect(seen).toBe("build/fix\nstashed\nedited\nrules\n");
  });

  test("go on holding in a folder of which git tracks a part, whatever becomes of the index", async () => {
    const { client, turn, replace, workFiles } = await workspaceExcluding(["logs/", "vendor/"]);
    const library = commitFiles(tempFolder(), { "src/lib": "1" });
    const root = commitFiles(tempFolder(), { "logs/.gitkeep": "" });
    shell(root, `git submodule -q add ${library} vendor/lib; touch logs/local vendor/local`);
    await client.push(root, "w");
    const tracked = [".gitmodules", "logs/.gitkeep", "vendor/lib/.git", "vendor/lib/src/lib"];
    await turn("touch logs/a vendor/a vendor/lib/src/a");
    expect(await workFiles()).toEqual(tracked);
    await turn("test -e logs/a; echo kept > logs/b; git add logs/b");
    expect(await workFiles()).toEqual([...tracked, "logs/b"].sort());
    await replace();
    await turn("echo damage > .git/index");
    await replace();
    expect(await turn("cat logs/b vendor/lib/src/lib; ls -A logs")).toBe("kept\n1.gitkeep\nb\n");
  });

  test("leave a folder stored whole once it holds something that git does not track", async () => {
    const { client, turn, workFiles } = await workspaceExcluding(["dist/"]);
    await client.push(commitFiles(tempFolder(), { "dist/.gitkeep": "" }), "w");
    await turn("echo 1 > dist/a", { outputs: [{ path: "dist" }] });
    await turn("echo 2 > dist/b");
    expect(await workFiles()).toEqual(["dist/.gitkeep", "dist/a", "dist/b"]);
  });

  test("hold beside a tracked package of more files than a scope lists", async () => {
    const { client, turn, workFiles } = await workspaceExcluding(["node_modules/"]);
    const files = Array.from({ length: 1100 }, (_, n) => `node_modules/patched/${n}`);
    await client.push(commitFiles(tempFolder(), Object.fromEntries(files.map((path) => [path, ""]))), "w");
    await turn("mkdir node_modules/other; touch node_modules/other/a");
    expect(await workFiles()).toEqual(files.sort());
  });

  test("keep a committed row that is still in the log", async () => {
    const { turn, replace, workFiles } = await workspaceExcluding(["*-wal", "*-shm", "data/", "scratch.db"]);
    const script = `mkdir data; ${["app.db", "data/out.db", "scratch.db"].map((path) => insertRow(path, path)).join(";")}`;
    await turn(script, { outputs: [{ path: "data/out.db" }] });
    expect(await workFiles()).toEqual(
      ["app.db", "data/out.db"].flatMap((path) => [path, `${path}-shm`, `${path}-wal`]),
    );
    await replace();
    expect(await turn("for db in app.db data/out.db; do sqlite3 $db 'select v from t'; done")).toBe(
      "app.db\ndata/out.db\n",
    );
  });

  test("restore a version that lacks tracked files and has a log without its database", async () => {
    const { client, put, turn, workFiles } = await workspaceExcluding(["*.db", "logs/"]);
    await turn(`${insertRow("app.db", "left out")}; mkdir logs; echo leftover > logs/a`);
    const root = commitFiles(tempFolder(), { "logs/a": "tracked" });
    for (const path of ["logs", ".git/logs"]) fs.rmSync(`${root}/${path}`, { recursive: true });
    await client.push(writeFiles(root, { file: "" }), "w");
    await put("app.db-wal", "stored");
    expect(await turn("cat app.db-wal; test ! -e logs/a")).toBe("stored");
    expect(await workFiles()).toEqual(["app.db-wal", "file"]);
  });
});
