import { execFileSync } from "node:child_process";
import fs from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { exclusionsOf } from "../../../exporters/directory/ignore/exclusions.js";
import { type ScanOptions, scanDirectory } from "../../../exporters/directory/scan/scan.js";
import { hasPrograms } from "../../support/servers.js";
import { writeFiles } from "../../support/trees.js";
import { folderWith } from "./folder.js";
import { entriesOf, pathsOf } from "./transfer.js";

const scanned = async (root: string, options: ScanOptions) => pathsOf(await scanDirectory(root, options));

function git(root: string, ...args: string[]): string {
  const env = { PATH: process.env.PATH, GIT_CONFIG_NOSYSTEM: "1" };
  return execFileSync("git", args, { cwd: root, env, encoding: "utf8", stdio: "pipe" });
}

function repositoryWith(files: Record<string, string>): string {
  const root = folderWith();
  git(root, "init", "--template=");
  return writeFiles(root, files);
}

async function expectSameAsGit(root: string, options: ScanOptions, ...gitOptions: string[]) {
  const entries = [...(await entriesOf(await scanDirectory(root, options)))];
  const ours = entries.filter(([path, { type }]) => type !== "folder" && !path.startsWith(".git/"));
  const theirs = git(root, "ls-files", "-z", "--others", ...gitOptions).split("\0");
  expect(ours.map(([path]) => path).sort()).toEqual(theirs.filter(Boolean).sort());
}

describe.runIf(hasPrograms("git"))("against git", () => {
  const NAMES = ["x.log", "X.LOG", "keep", "...", "a\\b", "sp ace ", "#h", "!n", "[z]", "é", "line\nbreak", "(p)+"];
  const FOLDERS = ["", "a/", "a/build/", "a/build/deep/", "build/", "b/a/", "x.log.d/"];
  const FILES = Object.fromEntries(FOLDERS.flatMap((folder) => NAMES.map((name) => [folder + name, ""])));
  const PATTERNS = [
    ...["*", "*/", "**", "/*", "*.log", "keep", "/keep", "keep/", "build", "build/", "/build", "build/*", "build/**"],
    ...["a", "a/", "a/build", "**/build", "a/**/keep", "*/keep", "**/a/keep", "deep/", "?.log", "[xX].*", "[!x].LOG"],
    ...["...", "a\\\\b", "sp ace\\ ", "keep  ", "\\#h", "#h", "\\!n", "\\[z\\]", "[", "\\", "é", "line*", "(p)+", ""],
  ];
  const pattern = fc.tuple(fc.constantFrom("", "", "!"), fc.constantFrom(...PATTERNS)).map((parts) => parts.join(""));
  const patterns = fc.array(pattern, { maxLength: 4 });

  test("exclude leaves out what the same patterns do in git", async () => {
    const [root, list] = [repositoryWith(FILES), `${folderWith()}/patterns`];
    await fc.assert(
      fc.asyncProperty(patterns, async (exclude) => {
        fs.writeFileSync(list, exclude.join("\n"));
        await expectSameAsGit(root, { exclude }, `--exclude-from=${list}`);
      }),
      { seed: 1, numRuns: 150 },
    );
  });

  test("ignore files at every level combine as they do in git", async () => {
    const root = repositoryWith(FILES);
    const places = [".git/info/exclude", ".gitignore", "a/.gitignore", "a/build/.gitignore"];
    await fc.assert(
      fc.asyncProperty(fc.tuple(...places.map(() => patterns)), async (lists) => {
        writeFiles(root, Object.fromEntries(places.map((place, index) => [place, lists[index].join("\n")])));
        await expectSameAsGit(root, { gitignore: true }, "--exclude-standard");
      }),
      { seed: 2, numRuns: 150 },
    );
  });

  test.each([
    ["a byte order mark and CRLF", { ".gitignore": "\uFEFFkeep\r\n*.log\r\n" }],
    ["a folder taken back by a nearer file", { ".gitignore": "build/\n*.log", "a/.gitignore": "!build/" }],
    ["a folder named .gitignore", { ".gitignore/inner": "*" }],
  ])("%s", async (_, files) => {
    await expectSameAsGit(repositoryWith({ ...FILES, ...files }), { gitignore: true }, "--exclude-standard");
  });

  test("a .gitignore that is a link is not followed", async () => {
    const root = repositoryWith({ patterns: "*" });
    fs.symlinkSync("patterns", `${root}/.gitignore`);
    expect(await scanned(root, { gitignore: true })).toContain("patterns");
  });
});

test("ignore files count only when asked, and never inside .git or another repository", async () => {
  const root = folderWith({ ".gitignore": "*\n!*/", ".git/HEAD": "", file: "", "sub/.git/HEAD": "", "sub/file": "" });
  const kept = [".git", ".git/HEAD", "sub", "sub/.git", "sub/.git/HEAD", "sub/file"];
  expect(await scanned(root, { gitignore: true })).toEqual(kept);
  expect(await scanned(root, { gitignore: true, exclude: [".git"] })).toEqual(["sub", "sub/file"]);
  expect(await scanned(root, {})).toContain("file");
});

test("an included path is scanned whole, and an excluded folder above it holds nothing else", async () => {
  const root = folderWith({ "out/dist/a.log": "", "out/dist/b": "", "out/other": "", "out/tmp/c": "", "d.log": "" });
  const exclude = ["out", "*.log"];
  const dist = ["out", "out/dist", "out/dist/a.log", "out/dist/b"];
  expect(await scanned(root, { exclude, include: ["out/dist", "out/tmp/absent"] })).toEqual(dist);
  expect(await scanned(root, { exclude, include: ["./d.log"] })).toEqual(["d.log"]);
  expect(await scanned(root, { exclude, include: ["out/absent", "out/other/below"] })).toEqual([]);
  expect(await scanned(root, { exclude, include: [""] })).toHaveLength(8);
});

test("an included path is not reached through a link", async () => {
  const root = folderWith();
  fs.symlinkSync(folderWith({ dist: "" }), `${root}/out`);
  expect(await scanned(root, { exclude: ["out"], include: ["out/dist"] })).toEqual([]);
});

test("no pattern and no name makes a match throw", () => {
  const text = fc.string({ unit: fc.constantFrom(..."ab-/\\*?[]!^:(){}+|$.# \n"), minLength: 1 });
  fc.assert(
    fc.property(text, text, fc.boolean(), (pattern, path, isFolder) => {
      exclusionsOf([pattern])(path.replaceAll("/", "x"), isFolder);
    }),
    { seed: 3, numRuns: 5000 },
  );
});

test("exclusionsOf covers what an excluded folder holds, and never the root", () => {
  const excludes = exclusionsOf(["cache/", "*.o"]);
  expect(excludes("a/cache/b/c", false)).toBe(true);
  expect([excludes("cache", true), excludes("cache", false), excludes("Cache", true)]).toEqual([true, false, false]);
  expect(exclusionsOf(["*"])("", true)).toBe(false);
});
