import { execFileSync } from "node:child_process";
import { chmodSync, cpSync, readFileSync, symlinkSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { installCli, tempFolder } from "../../support/cli.js";
import { hasPrograms, stacks } from "../../support/servers.js";
import { snapshot } from "../../support/trees.js";

const GIT = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"];

/** A git repository with an installed package, a virtualenv, and the things that copies tend to lose. */
function realProject(): string {
  const root = tempFolder({
    ".gitignore": "node_modules/\n.venv/\n",
    "build.sh": "#!/bin/sh\nnode -p 'require(\"commander\").Command.name' > built.txt\n",
    "empty/inside/": "",
    "locked/notes.txt": "read only\n",
  });
  cpSync("node_modules/commander", join(root, "node_modules/commander"), { recursive: true });
  execFileSync("python3", ["-m", "venv", "--without-pip", ".venv"], { cwd: root });
  symlinkSync("/no/such/place", join(root, "dangling"));
  chmodSync(join(root, "build.sh"), 0o755);
  utimesSync(join(root, "build.sh"), 1e9, 1e9);
  chmodSync(join(root, "locked/notes.txt"), 0o444);
  chmodSync(join(root, "locked"), 0o555);
  for (const args of [["init"], ["add", "."], ["commit", "-m", "first"]]) {
    execFileSync("git", [...GIT, ...args], { cwd: root, stdio: "pipe" });
  }
  return root;
}

describe.runIf(hasPrograms("git", "python3")).each(stacks)("on the $name stack", ({ env }) => {
  test("a project is pushed, changed, read in a replacement sandbox and pulled whole", async () => {
    const cli = installCli({ env: await env() });
    const project = realProject();
    await cli.run(["push", project, "-w", "app"]);
    const script = `./build.sh && git add built.txt && git ${GIT.join(" ")} commit -qm second`;
    const first = await cli.json(["run", "-w", "app", "--output", "built.txt", "--", "sh", "-c", script]);
    expect(first).toMatchObject({ state: "completed", handoff: { version: 2 } });

    const [old] = (await cli.json(["sandboxes", "list"])).items;
    const made = snapshot(old.path);
    await cli.run(["sandboxes", "replace", old.id]);
    const reading = '.venv/bin/python -B -c \'import sys; print(sys.prefix[-5:], open("built.txt").read(), end="")\'';
    expect((await cli.run(["run", "-w", "app", "--", "sh", "-c", reading])).stdout).toBe(".venv Command\n");
    const [fresh] = (await cli.json(["sandboxes", "list"])).items;
    expect(fresh.id).not.toBe(old.id);
    expect(snapshot(fresh.path)).toEqual(made);

    const copy = tempFolder();
    await cli.run(["pull", copy, "-w", "app", "--version", "1"]);
    expect(snapshot(copy)).toEqual(snapshot(project));
    for (const folder of [tempFolder(), project]) {
      await cli.run(["pull", folder, "-w", "app"]);
      expect(snapshot(folder, { times: folder !== project })).toEqual(
        folder === project ? snapshot(fresh.path, { times: false }) : made,
      );
      execFileSync("git", ["fsck", "--full", "--strict"], { cwd: folder, stdio: "pipe" });
      expect(String(execFileSync("git", ["log", "--format=%s"], { cwd: folder }))).toBe("second\nfirst\n");
      expect(readFileSync(join(folder, "built.txt"), "utf8")).toBe("Command\n");
    }
  });
});
