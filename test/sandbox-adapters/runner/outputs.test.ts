import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { sh } from "../driver.js";
import { rig } from "./rig.js";

const EARLIER = "mkdir -p dist/sub; echo old > dist/sub/a; echo old > file";

test.each([
  ["a new file", "new", "echo x > new", { fresh: true, readable: true, size: 2 }],
  [
    "a changed file of the same size and time",
    "file",
    "cp -p file t; echo new > file; touch -r t file",
    { fresh: true },
  ],
  ["a file left from before", "file", ":", { fresh: false, readable: true }],
  ["a touched file", "file", "touch file", { fresh: false }],
  ["a file with a new mode", "file", "chmod +x file", { fresh: false }],
  ["a file rewritten with its own bytes", "file", "rm file; echo old > file", { fresh: false }],
  ["an unreadable file", "new", "echo x > new; chmod 244 new", { fresh: true, readable: false }],
  ["a missing file", "new", ":", { fresh: false, readable: false, digest: null }],
  ["a folder with a changed file", "./dist/", "echo new > dist/sub/a", { fresh: true, readable: true }],
  ["a folder with a new file deep down", "dist", "mkdir -p dist/x/y; echo new > dist/x/y/z", { fresh: true }],
  ["a folder that only lost a file", "dist", "rm dist/sub/a", { fresh: false }],
  ["a folder with new modes and an empty folder", "dist", "chmod +x dist/sub/a; mkdir dist/x", { fresh: false }],
  ["a folder with an unreadable file", "dist", "echo x > dist/b; chmod 0 dist/sub/a", { readable: false }],
  ["a path through a link", "link/b", "ln -s dist link; echo x > link/b", { fresh: false, digest: null }],
  ["the whole workspace", ".", "echo x > new", { fresh: true }],
])("%s, excluded or not", async (_, path, script, expected) => {
  for (const exclude of [[], ["dist", "file", "new"]]) {
    const { driver } = rig();
    await driver.run(sh(EARLIER));
    const { outputs } = await driver.run(sh(script, { outputs: [{ path, clean: false }] }), {
      scope: { exclude, include: [] },
    });
    expect(outputs).toMatchObject([{ path, ...expected }]);
  }
});

test("a cleaned output is fresh even if the build repeats its bytes", async () => {
  const { driver } = rig();
  await driver.run(sh(EARLIER));
  const outputs = ["dist", "file", "never/there"].map((path) => ({ path, clean: true }));
  const result = await driver.run(sh(`ls; ${EARLIER}`, { outputs }));
  expect([result.stdout, result.outputs.map(({ fresh }) => fresh)]).toEqual(["", [true, true, false]]);
});

test("nothing is cleaned through a link, or for a command that cannot start", async () => {
  const { driver, folder, path, onDisk } = rig();
  mkdirSync(join(folder, "outside"));
  writeFileSync(join(folder, "outside/precious"), "kept");
  for (const name of ["through", "itself"]) symlinkSync(join(folder, "outside"), path(name));
  const outputs = ["through/precious", "itself"].map((name) => ({ path: name, clean: true }));
  await driver.run({ ...sh(":", { outputs }), command: ["no-such-program"] });
  expect(onDisk("itself/precious")).toBe("kept");
  expect((await driver.run(sh("ls", { outputs }))).stdout).toBe("through\n");
  expect(readFileSync(join(folder, "outside/precious"), "utf8")).toBe("kept");
});
