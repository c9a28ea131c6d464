import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, renameSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { sameContent } from "../../../exporters/format/tree.js";
import { sh } from "../driver.js";
import { rig } from "./rig.js";

const body = Buffer.from("written");
const MAKE = {
  file: (name) => `echo ${name} > ${name}; chmod 750 ${name}`,
  folder: (name) => `mkdir -p ${name}/empty; echo x > ${name}/${name}; ln -s / ${name}/link; chmod 500 ${name}/empty`,
  "empty folder": (name) => `mkdir ${name}`,
  "dangling link": (name) => `ln -s nowhere-${name} ${name}`,
};
const SOURCES = ["file", "folder", "dangling link"];
const CREATING = [
  { kind: "write", source: "file" },
  ...["copy", "move"].flatMap((kind) => SOURCES.map((source) => ({ kind, source }))),
];

function actionOf(kind, destination, overwrite) {
  return kind === "write" ? { kind, path: destination, overwrite } : { kind, source: "source", destination, overwrite };
}

function sandbox(script, options) {
  const made = rig(options);
  const shell = (line) => execFileSync("sh", ["-c", line], { cwd: made.config.workspace, encoding: "utf8" });
  shell(script);
  const entry = async (path) => made.driver.reader.lookup(await made.driver.tree(), path);
  return { ...made, shell, entry };
}

describe.each(CREATING)("$kind of a $source", ({ kind, source }) => {
  async function expectDone({ driver, entry, onDisk }, destination, overwrite) {
    const before = await entry("source");
    expect((await driver.run(actionOf(kind, destination, overwrite), { body })).exit).toEqual({
      kind: "exited",
      code: 0,
    });
    if (kind === "write") expect(onDisk(destination)).toBe("written");
    else expect(sameContent(await entry(destination), before)).toBe(true);
    expect(sameContent(await entry("source"), kind === "move" ? undefined : before)).toBe(true);
  }

  test("onto an absent target is done, with its parents", async () => {
    await expectDone(sandbox(MAKE[source]("source")), "a/b/target", false);
  });

  test.each(Object.keys(MAKE))("onto a %s is refused, also if that appears at the last moment", async (target) => {
    const reference = sandbox(`${MAKE[source]("source")}; ${MAKE[target]("target")}`);
    const { digest } = await reference.driver.tree();
    const late = sandbox(MAKE[source]("source"), { beforeEffect: () => late.shell(MAKE[target]("target")) });
    for (const { driver } of [reference, late]) {
      const result = await driver.run(actionOf(kind, "target", false), { body });
      expect([result.exit.failure?.code, result.tree.digest]).toEqual(["target_exists", digest]);
    }
    if (kind === "write" && target.includes("folder")) {
      const result = await reference.driver.run(actionOf(kind, "target", true), { body });
      expect([result.exit.failure?.code, result.tree.digest]).toEqual(["target_exists", digest]);
    } else {
      await expectDone(reference, "target", true);
      expect(readdirSync(reference.config.workspace).filter((name) => name !== "source")).toEqual(["target"]);
    }
  });
});

test("a write keeps a file's mode, and replaces a link instead of following it", async () => {
  const { driver, entry, onDisk } = sandbox(`${MAKE.file("tool")}; ${MAKE.file("other")}; ln -s other link`);
  for (const path of ["tool", "link"]) await driver.run({ kind: "write", path, overwrite: true }, { body });
  expect([await entry("tool"), await entry("link")]).toMatchObject([{ mode: 0o750 }, { type: "file", mode: 0o644 }]);
  expect(onDisk("other")).toBe("other\n");
});

test.each([
  [{ kind: "write", path: "link/new", overwrite: true }, "invalid_path"],
  [{ kind: "write", path: "file/new", overwrite: true }, "invalid_path"],
  [{ kind: "write", path: "../new", overwrite: true }, "invalid_path"],
  [{ kind: "copy", source: "link/d", destination: "new", overwrite: true }, "invalid_path"],
  [{ kind: "move", source: "file", destination: "link/new", overwrite: true }, "invalid_path"],
  [{ kind: "copy", source: "d", destination: "d/empty/new", overwrite: true }, "invalid_path"],
  [{ kind: "move", source: "d/d", destination: "d", overwrite: true }, "invalid_path"],
  [{ kind: "move", source: "file", destination: "./file", overwrite: true }, "invalid_path"],
  [{ kind: "move", source: "absent/x", destination: "new/x", overwrite: true }, "source_missing"],
  [{ kind: "delete", path: "link/d", recursive: true }, "invalid_path"],
  [{ kind: "delete", path: ".", recursive: true }, "invalid_path"],
  [{ kind: "delete", path: "absent", recursive: true }, "source_missing"],
  [{ kind: "delete", path: "d", recursive: false }, "not_empty"],
])("%j is refused as %s", async (action, code) => {
  const { driver } = sandbox(`${MAKE.file("file")}; ${MAKE.folder("d")}; ln -s d link`);
  const { digest } = await driver.tree();
  const result = await driver.run(action, { body });
  expect([result.exit.failure?.code, result.tree.digest]).toEqual([code, digest]);
});

test("delete takes a link and not what it points to, an empty folder, and with recursive a full one", async () => {
  const { driver, shell } = sandbox("mkdir -p d/empty; touch d/file; ln -s d link");
  for (const path of ["link", "d/empty"]) await driver.run({ kind: "delete", path, recursive: false });
  expect(shell("find . -mindepth 1")).toBe("./d\n./d/file\n");
  expect((await driver.run({ kind: "delete", path: "d", recursive: true })).tree.count).toBe(0);
});

test("a parent that turns into a link at the last moment is not followed", async () => {
  const made = sandbox("mkdir d", {
    beforeEffect() {
      renameSync(made.path("d"), made.path("was-d"));
      symlinkSync(outside, made.path("d"));
    },
  });
  const outside = join(made.folder, "outside");
  mkdirSync(outside);
  await made.driver.run({ kind: "write", path: "d/new", overwrite: true }, { body });
  expect([readdirSync(outside), made.onDisk("was-d/new")]).toEqual([[], "written"]);
});

test("a move onto another name of the same file removes the source", async () => {
  const { driver, shell } = sandbox("echo x > source; ln source target");
  await driver.run(actionOf("move", "target", true));
  expect(shell("ls -A")).toBe("target\n");
});

test("a path that is excluded, or is not UTF-8, is sealed when an action names it", async () => {
  const { driver } = sandbox(":");
  const path = "dist/\uFFFDff/\uFFFDfe";
  const { tree } = await driver.run(
    { kind: "write", path, overwrite: false },
    { body, scope: { exclude: ["dist"], include: [] } },
  );
  expect(await driver.read(path, tree)).toBe("written");
  expect((await driver.run({ kind: "delete", path: "dist/\uFFFDff", recursive: true })).tree.count).toBe(1);
});

test("a copy keeps a file's holes", async () => {
  const { driver, path } = rig();
  await driver.run(sh("truncate -s 40M f; echo end >> f"));
  const { tree } = await driver.run({ kind: "copy", source: "f", destination: "g", overwrite: false });
  const [original, copy] = await Promise.all(["f", "g"].map((name) => driver.reader.lookup(tree, name)));
  expect(sameContent(original, copy)).toBe(true);
  expect(statSync(path("g")).blocks).toBeLessThan(1024);
});
