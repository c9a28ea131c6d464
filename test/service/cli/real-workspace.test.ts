import fs from "node:fs";
import { gunzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { sha256 } from "../../../exporters/format/digest.js";
import { commitFiles, GIT_ENV, insertRow, shell } from "../../exporters/directory/git.js";
import { installCli, tempFolder } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { snapshot } from "../../support/trees.js";

describe.runIf(hasPrograms("git", "sqlite3", "gzip"))("a clone with a database in it", () => {
  test("loses nothing through a push, a build, a commit, a stash, a new sandbox and a pull", async () => {
    const cli = installCli();
    const home = tempFolder();
    const files = {
      ".gitignore": "build/\n*.log\n*-wal\n*-shm\n",
      "build/rules": "1",
      "notes.log": "1",
      source: "1\n",
    };
    commitFiles(`${home}/origin`, files);
    shell(home, `git clone -q --no-local origin clone; cd clone; touch litter.log; ${insertRow("app.db", "local")}`);
    const clone = `${home}/clone`;
    const variables = Object.entries(GIT_ENV).flatMap(([name, value]) => ["--env", `${name}=${value}`]);
    const run = (script: string, ...flags: string[]) =>
      cli.json(["run", "-w", "w", ...variables, ...flags, "--", "bash", "-ec", script]);

    await cli.run(["workspaces", "set", "w", "--exclude", "build/", "--exclude", "logs/", "--exclude", "*-wal"]);
    await cli.run(["push", clone, "-w", "w", "--gitignore"]);
    const build = `seq 300000 | tee >(gzip > out.gz) > build/numbers; ${insertRow("app.db", "sandbox")}`;
    await run(build, "--output", "out.gz");
    const { execution } = await run(
      `git checkout -qb build/fix; echo 2 > build/rules; git commit -qam fix; echo stashed > source; git stash -q`,
    );
    await cli.run(["sandboxes", "replace", execution.sandbox]);
    const checked = await run("git fsck --full --strict; test ! -e build/numbers; test ! -e litter.log");
    expect(checked.execution.sandboxFresh).toBe(true);
    await cli.run(["pull", clone, "-w", "w"]);
    await cli.run(["pull", `${home}/new`, "-w", "w"]);

    fs.rmSync(`${clone}/litter.log`);
    expect(snapshot(clone, { times: false })).toEqual(snapshot(`${home}/new`, { times: false }));
    const numbers = Array.from({ length: 300_000 }, (_, n) => `${n + 1}\n`).join("");
    expect(sha256(gunzipSync(fs.readFileSync(`${clone}/out.gz`)))).toBe(sha256(numbers));
    expect(shell(clone, "git fsck --full --strict; git branch --show-current; git log --format=%s")).toBe(
      "build/fix\nfix\nfirst\n",
    );
    expect(shell(clone, "git status --short --untracked-files=no; git stash pop -q; cat source build/rules")).toBe(
      "stashed\n2\n",
    );
    expect(shell(clone, "sqlite3 app.db 'pragma integrity_check' 'select v from t'")).toBe("ok\nlocal\nsandbox\n");
  });

  test("gets a warning if it is a linked worktree or holds a token", async () => {
    const cli = installCli();
    const home = tempFolder();
    const remote = "git remote add origin https://me:hunter2@example.com/a.git";
    shell(commitFiles(`${home}/main`, { file: "1" }), `git worktree add -q ../linked; ${remote}`);
    const linked = await cli.run(["push", `${home}/linked`, "-w", "linked", "--dry-run"]);
    expect(linked.stderr).toMatch(/Warning: ".git" belongs to a linked worktree.*Push the main worktree/);
    const main = await cli.run(["push", `${home}/main`, "-w", "main"]);
    expect(main.stderr).toContain('Warning: ".git/config" holds a password or token');
    expect(main.stdout + main.stderr).not.toContain("hunter2");
  });
});
