import fs from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { readIndex } from "../../../exporters/directory/ignore/git-index.js";
import { type ScanOptions, scanDirectory } from "../../../exporters/directory/scan/scan.js";
import { hasPrograms } from "../../support/servers.js";
import { writeFiles } from "../../support/trees.js";
import { folderWith } from "./folder.js";
import { commitFiles, insertRow, shell } from "./git.js";
import { entriesOf } from "./transfer.js";

async function filesOf(root: string, options: ScanOptions): Promise<string[]> {
  const entries = [...(await entriesOf(await scanDirectory(root, options)))];
  return entries.flatMap(([path, { type }]) => (type === "folder" ? [] : [path])).sort();
}

const workFilesOf = async (root: string, options: ScanOptions) =>
  (await filesOf(root, options)).filter((path) => !/(^|\/)\.git\//.test(path));

const HARMFUL = ["build/", "logs/", "*.pack", "*.idx", "config", "index", "packed-*", "lfs/", "modules", "worktrees"];

describe.runIf(hasPrograms("git"))("inside a git folder", () => {
  test("no pattern matches, in any layout", async () => {
    const library = commitFiles(folderWith(), { file: "1" });
    const root = commitFiles(folderWith(), { file: "1" });
    shell(
      root,
      `git submodule -q add ${library} sub; git commit -qm sub; git gc -q; git branch build/fix
       echo 2 > file; git stash -q; git worktree add -q linked
       git clone -q ${library} nested; git clone -q --bare . mirror; git -C mirror gc -q; git -C mirror branch build/new`,
    );
    const all = await scanDirectory(root);
    expect((await scanDirectory(root, { exclude: HARMFUL })).tree).toEqual(all.tree);
    expect((await scanDirectory(root, { exclude: [".*", "*.git"] })).tree).toEqual(all.tree);
    const ignoring = writeFiles(root, { ".gitignore": HARMFUL.join("\n") });
    expect((await scanDirectory(ignoring, { gitignore: true })).tree).toEqual((await scanDirectory(root)).tree);
    const mirror = `${root}/mirror`;
    expect((await scanDirectory(mirror, { exclude: ["*"] })).tree).toEqual((await scanDirectory(mirror)).tree);
  });

  test.runIf(hasPrograms("git-lfs"))("LFS objects stay, unless a pattern names them through .git", async () => {
    const root = commitFiles(folderWith(), { file: "1" });
    shell(root, "git lfs install --local; git lfs track '*.bin'; echo big > a.bin; git add .; git commit -qm lfs");
    const objectsWith = async (exclude: string[]) =>
      (await filesOf(root, { exclude })).filter((path) => path.startsWith(".git/lfs/objects/"));
    expect(await objectsWith(["lfs/", "objects/", "*.bin"])).toHaveLength(1);
    expect(await objectsWith([".git/lfs/"])).toEqual([]);
  });

  test.each([[".git"], [".git/"], ["/.git"], ["**/.git"], [".git*"], [".git/**"], [".git  "]])(
    "%j is about .git, and leaves it out",
    async (pattern) => {
      expect(await filesOf(commitFiles(folderWith(), { file: "" }), { exclude: [pattern] })).toEqual(["file"]);
    },
  );

  test("Handoff's own patterns spare nothing", async () => {
    const root = commitFiles(folderWith(), { a: "", b: "" });
    expect(await filesOf(root, { omit: ["*"], include: ["b"] })).toEqual(["b"]);
  });
});

describe.runIf(hasPrograms("git"))("what git tracks", () => {
  const many = Array.from({ length: 200 }, (_, n) => `build/many/${String(n).padStart(3, "0")}`);
  const names = ["a.log", "build.txt", "build/keep", "build/é \n.o", `build/${"long".repeat(50)}/x`, "logs/.gitkeep"];
  const TRACKED = Object.fromEntries([...names, ...many].map((path) => [path, path]));
  const LITTER = { "b.log": "", "build/kee": "", "build/keep2": "", "build/deep/x": "", "logs/today": "", new: "" };
  const RULES = ["build/", "logs/", "*.log"];
  const EDITS =
    "git rm -q --cached build/many/0* build/many/1[0-3]* build/many/177; echo 2 > a.log; git add -f a.log b.log";
  const SPLIT = "git config splitIndex.maxPercentChange 100; git update-index --split-index";

  test.each([
    ["version 2", "", "true", 2],
    ["version 3", "", "git add -fN logs/today", 3],
    ["version 4", "", "git update-index --index-version 4; git add -fN logs/today", 4],
    ["version 4 in blocks", "", `git config index.threads 4; git update-index --index-version 4; ${EDITS}`, 4],
    ["a split index", "", `${SPLIT}; ${EDITS}`, 2],
    ["SHA-256", "--object-format=sha256", "true", 2],
    [
      "SHA-256, split, version 4",
      "--object-format=sha256",
      `git update-index --index-version 4; ${SPLIT}; ${EDITS}`,
      4,
    ],
  ])("is kept, and nothing else that is ignored: %s", async (_, flags, script, version) => {
    const root = writeFiles(commitFiles(folderWith(), TRACKED, flags), {
      ...LITTER,
      ".git/info/exclude": RULES.join("\n"),
    });
    shell(root, script);
    expect(fs.readFileSync(`${root}/.git/index`).readUInt32BE(4)).toBe(version);
    const expected = shell(root, "git ls-files -z --cached --others --exclude-standard")
      .split("\0")
      .slice(0, -1)
      .sort();
    expect(await workFilesOf(root, { exclude: RULES })).toEqual(expected);
    expect(await workFilesOf(root, { gitignore: true })).toEqual(expected);
  });

  test("a sparse index keeps a file that was put back outside the cone", async () => {
    const root = commitFiles(folderWith(), { "in/a.log": "", "out/b.log": "" });
    shell(root, "git sparse-checkout set --cone --sparse-index in");
    expect(shell(root, "git ls-files --sparse")).toBe("in/a.log\nout/\n");
    writeFiles(root, { "in/litter.log": "", "out/b.log": "edited" });
    expect(await workFilesOf(root, { exclude: ["*.log"] })).toEqual(["in/a.log", "out/b.log"]);
  });

  test("a name that is not UTF-8 is found", async () => {
    const root = commitFiles(folderWith(), { file: "" });
    shell(root, `touch "$(printf '\\377').log" "$(printf '\\376').log"; git add "$(printf '\\377').log"`);
    expect(await workFilesOf(root, { exclude: ["*.log"] })).toEqual(["file", "\uFFFDff.log"]);
  });

  test("a submodule and a linked worktree have indexes of their own, also once the folder has moved", async () => {
    const library = commitFiles(folderWith(), { "lib.log": "" });
    const home = folderWith();
    shell(
      commitFiles(`${home}/before`, { "a.log": "" }),
      `git worktree add -q linked; git submodule -q add ${library} vendor/lib
       touch linked/litter.log vendor/litter vendor/lib/litter; mv ../before ../after`,
    );
    expect(await workFilesOf(`${home}/after`, { exclude: ["vendor/", "*.log"] })).toEqual([
      ...[".gitmodules", "a.log", "linked/.git", "linked/a.log", "vendor/lib/.git", "vendor/lib/lib.log"],
    ]);
  });

  test("an index outside the root is read only for a user's own folder", async () => {
    const [root, other] = [commitFiles(folderWith(), { "part/a.log": "" }), folderWith({ "link/part/a.log": "" })];
    shell(root, `git worktree add -q ${other}/linked; touch part/litter.log; ln -s ${root}/.git ${other}/link/.git`);
    const logsOf = async (folder: string, beyondRoot: boolean) =>
      (await filesOf(folder, { exclude: ["*.log"], beyondRoot })).filter((path) => path.endsWith(".log"));
    for (const folder of [`${root}/part`, `${other}/linked`, `${other}/link`]) {
      expect(await logsOf(folder, true)).toEqual([expect.stringMatching(/a\.log$/)]);
      expect(await logsOf(folder, false)).toEqual([]);
    }
  });

  test("an excluded folder is entered only as far as something in it is tracked", async () => {
    const root = commitFiles(folderWith(), { "node_modules/patched/a.js": "" });
    writeFiles(root, { "node_modules/other/b.js": "", "web/node_modules/c/c.js": "" });
    const listed: string[] = [];
    await scanDirectory(root, { exclude: ["node_modules/"], onFolder: (path) => listed.push(path) });
    expect(listed.filter((path) => path.includes("node_modules"))).toEqual(["node_modules/patched", "node_modules"]);
  });

  test("a damaged index or pointer tracks nothing, and is no error", async () => {
    const root = commitFiles(folderWith(), { "a.log": "", file: "" });
    fs.truncateSync(`${root}/.git/index`, 100);
    writeFiles(root, { "long/.git": `gitdir: ${"x".repeat(5000)}`, "nul/.git": "gitdir: \0", "up/.git": "gitdir: /" });
    const damaged: string[] = [];
    const options = { exclude: ["*.log"], beyondRoot: true, onDamagedIndex: (path: string) => damaged.push(path) };
    expect(await workFilesOf(root, options)).toEqual(["file", "long/.git", "nul/.git", "up/.git"]);
    expect(damaged).toEqual([""]);
  });

  test("no damage to an index makes reading it throw, and one that is cut in its entries is refused", async () => {
    const root = writeFiles(commitFiles(folderWith(), TRACKED), LITTER);
    const read = async (name: string) => fs.promises.readFile(`${root}/.git/${name}`).catch(() => undefined);
    const samples: Buffer[] = [];
    for (const script of ["true", "git update-index --index-version 4", `${SPLIT}; ${EDITS}`]) {
      shell(root, script);
      samples.push(fs.readFileSync(`${root}/.git/index`));
    }
    const edits = fc.array(fc.tuple(fc.nat(), fc.constantFrom(0, 1, 0x7f, 0x80, 0xff)), { maxLength: 4 });
    await fc.assert(
      fc.asyncProperty(fc.constantFrom(...samples), edits, fc.nat(150), async (sample, changes, cut) => {
        const bytes = Buffer.from(sample);
        for (const [at, value] of changes) bytes[at % bytes.length] = value;
        expect((await readIndex(bytes, read))?.of("never/tracked", false)).toBeUndefined();
        expect(await readIndex(sample.subarray(0, cut), read)).toBeUndefined();
      }),
      { seed: 4, numRuns: 1500 },
    );
  });
});

describe.runIf(hasPrograms("sqlite3"))("files that belong together", () => {
  const FAMILY = ["data/app.db", "data/app.db-shm", "data/app.db-wal"];

  test.each<[string, ScanOptions, string[]]>([
    ["a log stays with its database", { exclude: ["*-wal", "*-shm"] }, FAMILY],
    ["also under .gitignore", { gitignore: true }, FAMILY],
    ["a log goes with its database", { exclude: ["*.db"] }, []],
    ["an included database brings its log", { exclude: ["data/"], include: ["data/app.db"] }, FAMILY],
  ])("%s", async (_, options, expected) => {
    const root = folderWith({ "data/.gitignore": ".gitignore\n*-wal" });
    shell(root, insertRow("data/app.db", "row"));
    expect((await filesOf(root, options)).filter((path) => path.includes("app"))).toEqual(expected);
  });

  test("a name alone drops nothing, and a log without a database is an ordinary file", async () => {
    const root = folderWith({ travel: "notes", "travel-journal": "", "lone-wal": "", "dir/x": "", "dir-wal": "" });
    expect(await filesOf(root, { exclude: ["travel", "*-wal"] })).toEqual(["dir/x", "travel-journal"]);
  });

  test("*.log spares the log of a LevelDB, and no pattern matches in a PostgreSQL data folder", async () => {
    const kept = ["kv/000003.log", "kv/CURRENT", "kv/MANIFEST-000002", "pg/PG_VERSION", "pg/base/1", "pg/global/a.log"];
    const root = folderWith(Object.fromEntries([...kept, "kv/debug.log"].map((path) => [path, ""])));
    expect(await filesOf(root, { exclude: ["*.log", "base/"] })).toEqual(kept);
  });
});
