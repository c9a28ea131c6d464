import { existsSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { commitFiles, shell } from "../../../exporters/directory/git.js";
import { installCli, tempFolder } from "../../../support/cli.js";
import { hasPrograms } from "../../../support/servers.js";
import { operator } from "../../../support/service.js";
import { seededBytes, writeFiles } from "../../../support/trees.js";
import { signIn, startConsole } from "../../console/console.js";
import { sha256 } from "../../http/api.js";
import { startWorld } from "../guards/world.js";
import { startRig } from "../rig.js";
import { comparePatch, git, treeIn } from "./random-patches.js";

const patch = (text: string, more = {}) => ({ kind: "patch", patch: text, ...more }) as const;
const change = (path: string, old: string, fresh: string) =>
  `--- a/${path}\n+++ b/${path}\n@@ -1 +1 @@\n-${old}\n+${fresh}\n`;
const create = (path: string, line = "new") => `--- /dev/null\n+++ b/${path}\n@@ -0,0 +1 @@\n+${line}\n`;
const remove = (path: string, line: string) => `--- a/${path}\n+++ /dev/null\n@@ -1 +0,0 @@\n-${line}\n`;
const rename = (from: string, to: string) => `diff --git a/${from} b/${to}\nrename from ${from}\nrename to ${to}\n`;
const numbers = (length: number) => Array.from({ length }, (_, at) => `${at + 1}\n`).join("");

describe.runIf(hasPrograms("git"))("with what git prints", () => {
  test("seeded random patches leave what git apply leaves, and are refused where it refuses", async () => {
    const outcomes = new Set();
    for (let seed = 1; seed <= 150; seed++) outcomes.add(await comparePatch(seed));
    expect([...outcomes]).toEqual(expect.arrayContaining(["applied", "shifted", "refused"]));
  });

  test("of two places that fit a hunk equally well, it takes the one that git takes", async () => {
    const folder = tempFolder({ f: "top\na\nx\nb\nmiddle\na\nx\nb\nend\n" });
    const text = "--- a/f\n+++ b/f\n@@ -4,3 +4,3 @@\n a\n-x\n+y\n b\n";
    const rig = await startConsole();
    await rig.upload("w", "f", shell(folder, "cat f"));
    await rig.run("w", patch(text));
    expect(git(folder, ["apply"], Buffer.from(text)).status).toBe(0);
    expect(await rig.files("w")).toEqual({ f: shell(folder, "cat f") });
  });

  test("the CLI applies a mailed commit with every kind of change, and then an edit", async () => {
    const files = {
      "src/long": numbers(40),
      "old/only": "x\n",
      moved: numbers(9),
      run: "",
      crlf: "a\r\nb\r\n",
      bare: "a",
    };
    const repository = writeFiles(tempFolder(), {
      image: seededBytes(1, 5000),
      latin: Buffer.from("caf\xe9\n", "latin1"),
    });
    commitFiles(repository, files);
    const cli = await installCli().serve();
    const copy = tempFolder();
    shell(repository, `git archive HEAD | tar -x -C ${copy}`);
    await cli.run(["push", copy, "-w", "w"]);
    const mail = join(tempFolder(), "mail");
    shell(
      repository,
      String.raw`sed -i 's/^20$/twenty/' src/long; rm -r old; mv moved 'src/é "q"'; chmod +x run; ln -s src link
        printf 'a\r\nB\r\n' > crlf; printf 'a\nb' > bare; printf '\0more' >> image; printf '\350\n' >> latin; : > empty
        git add -A; git commit -qm 'Change it all' -m '- a list, as in many messages'
        git format-patch -1 --stdout > ${mail}; rm -rf .git; sed -i 's/^twenty$/--20/' src/long`,
    );
    expect((await cli.run(["patch", mail, "-w", "w"])).stdout).toContain("has version 2");
    await cli.run(["edit", "src/long", "-w", "w", "--old", "twenty", "--new", "--20"]);
    const pulled = tempFolder();
    await cli.run(["pull", pulled, "-w", "w"]);
    expect(treeIn(pulled)).toEqual(treeIn(repository));
    const refused = await cli.run(["patch", "-w", "w"], { stdin: change("bare", "x", "y"), status: 1 });
    expect(refused.stdout).toMatch(/hunk 1 of "bare".*\[patch_rejected\]\. It had no effect/);
  });
});

test("it takes diff -u of two files or two folders, also as an editor or a shell leaves it", async () => {
  const rig = await startRig();
  const root = tempFolder({ "old/d/f": "a\n\nb\n", "old/gone": "x\n", "new/d/f": "a\n\nB\n", "new/n ew": "y\n" });
  const before = { "d/f": "a\n\nb\n", gone: "x\n" };
  const one = { ...before, "d/f": "a\n\nB\n" };
  const diff = (script: string) => shell(root, `${script} || true`);
  const plain = diff("diff -u old/d/f new/d/f");
  await rig.sh("w", "mkdir d; printf 'a\\n\\nb\\n' > d/f; echo x > gone");
  for (const [text, expected] of [
    [diff("diff -ruN old new"), { "d/f": "a\n\nB\n", "n ew": "y\n" }],
    [diff("cd new; cp ../old/d/f d/f.orig; diff -u d/f.orig d/f"), one],
    [diff("cd old; cp ../new/d/f d/changed; diff -u d/f d/changed"), one],
    [`\ufeff${plain.replaceAll("\n", "\r\n")}`, one],
    [plain.replace("\n \n", "\n\n").trimEnd(), one],
  ] as const) {
    expect((await rig.run("w", patch(text))).error, text).toBeNull();
    expect(await rig.files("w")).toEqual(expected);
    await rig.run("w", { kind: "revert", version: 1 });
  }
});

test("names without git's prefixes mean the files that they spell", async () => {
  const rig = await startRig();
  await rig.sh("w", "mkdir src; echo x > f; echo x > src/f");
  const under = (prefix: string, text: string) => text.replace(/^(---|\+\+\+) [ab]\//gm, `$1 ${prefix}`);
  for (const text of [
    under("", change("src/f", "x", "y")),
    under("", create("src/one")),
    under("/workspace/", create("src/two")),
    create("three") + under("", create("src/four")),
  ]) {
    expect((await rig.run("w", patch(text))).error, text).toBeNull();
  }
  const made = ["src/one", "src/two", "three", "src/four"].map((path) => [path, "new\n"]);
  expect(await rig.files("w")).toEqual({ f: "x\n", "src/f": "y\n", ...Object.fromEntries(made) });
});

test("a patch with one bad part changes nothing, and says which part", async () => {
  const rig = await startRig();
  await rig.sh("w", "echo a > a; echo b > b; seq 9 > n; mkdir d; ln -s d link");
  const before = await rig.files("w");
  for (const [bad, said] of [
    [change("b", "x", "y"), 'it expects "x" at line 1, which is "b"'],
    [change("none", "x", "y"), "not a stored file"],
    [create("b"), "already exists"],
    [create("link/x"), "links are never followed"],
    [create("../x"), ".."],
    [create(".git/hooks/pre-commit"), "repository's own folder"],
    [`${change("b", "b", "B")}+uncounted\n`, "beyond the counts"],
    ["--- a/b\n+++ b/b\n@@ -1,3 +1,3 @@\n-b\n+B\n", "does not fit the counts"],
    ["--- a/n\n+++ b/n\n@@ -3,0 +4 @@\n+x\n", "without -U0"],
    ["diff --git a/b b/b\nindex 1..2 100644\nBinary files a/b and b/b differ\n", "git diff --binary"],
    ["diff --git a/m b/m\nnew file mode 160000\n", "submodule"],
  ]) {
    const error = { code: "patch_rejected", message: expect.stringContaining(said) };
    expect(await rig.run("w", patch(change("a", "a", "A") + bad))).toMatchObject({ effect: "none", error });
  }
  expect((await rig.run("w", patch("*** Begin Patch\n"))).error.message).toContain("not a unified diff");
  expect(await rig.files("w")).toEqual(before);
});

test("a patch of thousands of files in one folder is shown to its approver, and one of too many is refused", async () => {
  const { run, service } = await startRig();
  const many = (length: number, name: (at: number) => string) =>
    patch(Array.from({ length }, (_, at) => create(name(at))).join(""), { requireApproval: true });
  const asked = await run(
    "w",
    many(3000, (at) => `d/${at}`),
  );
  expect((await service.operations.trees(operator, asked.id)).proposed.count).toBe(3001);
  expect((await run("files", many(20_001, String))).error.message).toContain("more than 20000 files");
  const deep = many(30, (at) => `${at}${"/d".repeat(1000)}`);
  expect((await run("folders", deep)).error.message).toContain("more than 20000 folders");
});

test("what is in the sandbox but not stored is neither replaced nor removed", async () => {
  const rig = await startConsole();
  await rig.admin.workspaces.set("w", { exclude: ["*.log"] });
  await rig.sh("w", "echo a > a; echo mine > x.log; mkdir d; echo f > d/f; echo kept > d/y.log");
  const [{ path: folder }] = await rig.sandboxes();
  for (const blocked of [create("x.log"), create("x.log/in/side"), remove("d/f", "f") + create("d")]) {
    const refused = await rig.run("w", patch(change("a", "a", "A") + blocked));
    expect(refused, blocked).toMatchObject({ effect: "none", error: { code: "target_exists" } });
    expect(readdirSync(folder, { recursive: true }).sort()).toEqual(["a", "d", "d/f", "d/y.log", "x.log"]);
  }
  expect((await rig.run("w", patch(remove("d/f", "f") + create("new.log")))).state).toBe("completed");
  expect(await rig.files("w")).toEqual({ a: "a\n", "new.log": "new\n" });
  expect(existsSync(join(folder, "d/y.log"))).toBe(true);

  rig.intercept("call:launch", ({ deliver }) => {
    writeFileSync(join(folder, "new.log"), "newer\n");
    return deliver();
  });
  const late = await rig.run("w", patch(change("a", "a", "A") + remove("new.log", "new")));
  expect(late.error.code).toBe("target_changed");
  expect(shell(folder, "cat a new.log")).toBe("a\nnewer\n");
});

test("a policy for write, delete, move or copy covers the edits and patches that do the same", async () => {
  const { admin, agent } = await startWorld();
  await agent.put("f", "a\n");
  const requests = {
    edit: { kind: "edit", path: "f", edits: [{ old: "a", new: "b" }] },
    change: patch(change("f", "a", "b")),
    create: patch(create("g")),
    chmod: patch("diff --git a/f b/f\nold mode 100644\nnew mode 100755\n"),
    remove: patch(remove("f", "a")),
    rename: patch(rename("f", "g")),
    renameAndChange: patch(`${rename("f", "g")}--- a/f\n+++ b/g\n@@ -1 +1 @@\n-a\n+b\n`),
    copy: patch(rename("f", "g").replaceAll("rename", "copy")),
  };
  const covered = {
    write: ["edit", "change", "create", "chmod", "renameAndChange"],
    delete: ["remove"],
    move: ["rename", "renameAndChange"],
    copy: ["copy"],
  };
  for (const [kind, expected] of Object.entries(covered)) {
    await admin.ok("PUT", "/workspaces/w", { approval: { required: [kind] } });
    for (const [name, request] of Object.entries(requests)) {
      const operation = await agent.submit(request);
      expect(operation.state, `${name} under ${kind}`).toBe(
        expected.includes(name) ? "awaiting_approval" : "completed",
      );
      if (operation.state === "completed") await agent.run({ kind: "revert", version: 1 });
      else await agent.act(operation, "cancel");
    }
  }
});

test("an approval binds the result, shows it where the hunk lands, and goes stale with any of its files", async () => {
  const rig = await startConsole();
  const { key } = await rig.keyFor("approver");
  await rig.sh("w", "seq 30 > n; echo x > gone");
  const shifted = "--- a/n\n+++ b/n\n@@ -2,3 +2,3 @@\n 19\n-20\n+<b>twenty\n 21\n";
  const request = patch(shifted + remove("gone", "x"), { requireApproval: true });
  const result = numbers(30).replace("20", "<b>twenty");
  const asked = await rig.run("w", request);
  expect(asked.binding.targets).toMatchObject([
    { path: "n", result: sha256(result) },
    { path: "gone", result: null },
  ]);
  const cli = installCli({ env: { HANDOFF_URL: rig.url, HANDOFF_API_KEY: key } });
  expect((await cli.run(["show", asked.id])).stdout).toMatch(/gone +removed.*@@ -17,7 \+17,7 @@.*\+<b>twenty/s);
  const { text } = await (await signIn(rig.url, key)).get(`/operations/${asked.id}`);
  expect(text).toMatch(/becomes.*is removed.*id="proposal".*&lt;b&gt;twenty/s);

  await rig.upload("w", "gone", "y\n", { overwrite: true, task: "rival" });
  const refused = await cli.run(["approve", asked.id, "--digest", asked.operationDigest], { status: 1 });
  expect(refused.stderr).toMatch(/[^,] "gone" changed.*approval_stale/);
  await rig.upload("w", "gone", "x\n", { overwrite: true });
  const again = await rig.run("w", request);
  await cli.run(["approve", again.id, "--digest", again.operationDigest, "--wait"]);
  expect(await rig.files("w")).toEqual({ n: result });
});
