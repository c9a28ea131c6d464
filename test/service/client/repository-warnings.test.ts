import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { commitFiles, shell } from "../../exporters/directory/git.js";
import { tempFolder } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { startWorld } from "./world.js";

const SECRET = "s3cr3t0123456789abcdefgh";

describe.runIf(hasPrograms("git"))("a push warns", () => {
  test("of a repository that lies elsewhere, and each fix that it names works", async () => {
    const { client } = await startWorld();
    const home = tempFolder();
    commitFiles(`${home}/library`, { file: "1" });
    shell(
      commitFiles(`${home}/main`, { file: "1" }),
      `git submodule -q add ../library sub; git commit -qm sub; git worktree add -q ../linked
       cd ..; git clone -q --shared library borrower; git clone -q --bare --shared library bare
       git clone -q --separate-git-dir=apart library separate; mkdir link; ln -s ../library/.git link/.git`,
    );
    const warningsOf = async (folder: string) => (await client.previewPush(`${home}/${folder}`, "w")).warnings;
    for (const [folder, path, words] of [
      ["linked", ".git", /linked worktree.*Push the main worktree.*git clone/],
      ["main/sub", ".git", /submodule.*\.\.\/\.git\/modules\/sub.*Push the superproject/],
      ["separate", ".git", /only points to its repository.*apart/],
      ["link", ".git", /only points to its repository.*library/],
      ["borrower", ".git/objects/info/alternates", /borrows objects.*git repack -a -d/],
      ["bare", "objects/info/alternates", /borrows objects/],
    ] as const) {
      const message = expect.stringMatching(words);
      expect(await warningsOf(folder)).toEqual([{ code: "repository_elsewhere", path, message }]);
    }
    expect(await warningsOf("main")).toEqual([]);

    shell(
      home,
      "git clone -q linked own; cd borrower; git repack -qad; rm .git/objects/info/alternates; rm -r ../library",
    );
    for (const folder of ["own", "borrower"]) {
      expect(await client.push(`${home}/${folder}`, folder)).toMatchObject({ warnings: [] });
      const checked = await client.run(folder, { kind: "exec", command: ["git", "fsck", "--full"] });
      expect(checked.state).toBe("completed");
    }
  });

  test("of a worktree inside the folder, which git knows by this machine's path", async () => {
    const { client, sh } = await startWorld();
    const root = commitFiles(tempFolder(), { file: "1" });
    shell(root, "git worktree add -q linked");
    const { warnings } = await client.push(root, "w");
    expect(warnings).toMatchObject([{ path: "linked/.git", message: expect.stringContaining("git worktree repair") }]);
    fs.rmSync(`${root}/.git`, { recursive: true });
    expect((await sh("git -C linked status")).state).toBe("failed");
    expect((await sh("git worktree repair linked; git -C linked status")).state).toBe("completed");
  });

  test("of credentials on every push, by path and never by value", async () => {
    const { client } = await startWorld();
    const library = commitFiles(tempFolder(), { file: "1" });
    const root = commitFiles(tempFolder(), { config: `https://me:${SECRET}@example.com/not-gits` });
    shell(root, `git submodule -q add ${library} sub; git remote add origin https://me@example.com/a.git`);
    expect((await client.push(root, "w")).warnings).toEqual([]);
    shell(
      root,
      `git remote set-url origin https://me:${SECRET}@example.com/a.git
       git -C sub config http.https://example.com/.extraheader 'AUTHORIZATION: basic ${SECRET}'
       git config -f .gitmodules submodule.sub.url https://${SECRET}@example.com/b.git
       printf 'url=https://me:${SECRET}@example.com\\n' | git credential-store --file .git/.git-credentials store`,
    );
    const paths = [".git/.git-credentials", ".git/config", ".git/modules/sub/config", ".gitmodules"];
    for (const result of [await client.push(root, "w"), await client.previewPush(root, "w")]) {
      expect(result.warnings.map(({ code, path }) => [code, path]).sort()).toEqual(
        paths.map((path) => ["git_credentials", path]),
      );
      expect(JSON.stringify(result)).not.toContain(SECRET);
    }
    await client.workspaces.set("w", { exclude: [".git"] });
    expect((await client.previewPush(root, "w")).warnings).toMatchObject([{ path: ".gitmodules" }]);
  });

  test("of a damaged index, if ignore rules needed it", async () => {
    const { client } = await startWorld();
    const root = commitFiles(tempFolder(), { ".gitignore": "*.log", "a.log": "tracked" });
    expect(await client.previewPush(root, "w", { gitignore: true })).toMatchObject({
      added: expect.arrayContaining(["a.log"]),
      warnings: [],
    });
    fs.truncateSync(`${root}/.git/index`, 50);
    expect((await client.previewPush(root, "w")).warnings).toEqual([]);
    expect(await client.push(root, "w", { gitignore: true })).toMatchObject({
      operation: { state: "completed" },
      warnings: [{ code: "git_index_damaged", path: ".git" }],
    });
  });
});
