import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { hasCode } from "../../../../common/errors.js";
import { nameFromBytes, nameToBytes } from "../../../../exporters/format/names.js";
import { EMPTY_TREE } from "../../../../exporters/format/tree.js";
import { TreeReader } from "../../../../exporters/format/tree-reader.js";
import { changeFiles } from "../../../../sandbox-adapters/runner/actions/change-files.js";
import { parsePatch } from "../../../../service/operations/editing/parse-patch.js";
import { actionOf, treeOf } from "../../../../service/operations/editing/plan.js";
import { planPatch } from "../../../../service/operations/editing/plan-patch.js";
import { TreeEditor } from "../../../../service/workspaces/tree-editor.js";
import { GIT_ENV } from "../../../exporters/directory/git.js";
import { Dice } from "../../../simulation/dice.js";
import { snapshot, withFolder } from "../../../support/trees.js";

// Paths and content are latin1 text: one character for each byte.

type Files = Map<string, { text: string; kind: "file" | "program" | "link" }>;

const PATHS = [
  "a",
  "b.txt",
  "d/a",
  "d/e/f",
  "d",
  "a/x",
  "with space",
  'q"uo\\te',
  "tab\there",
  "caf\xc3\xa9",
  "caf\xe9",
];
/** Few, so that a hunk fits in several places; and some look like parts of a patch. */
const LINES = ["one", "two", "three", "", "}", " indented", "-- a/x", "++ b/x", "@@ -1 +1 @@", "\\ x", "caf\xe9"];

function textOf(dice: Dice, length: number, ending = dice.pick(["\n", "\n", "\n", "\r\n"])): string {
  const line = () => (dice.chance(0.7) ? dice.pick(LINES) : `line ${dice.below(1000)}`);
  return Array.from({ length }, () => line() + (dice.chance(0.02) ? "\n" : ending)).join("");
}

function add(dice: Dice, files: Files, file = undefined) {
  const path = dice.pick(PATHS);
  for (const other of files.keys())
    if (other.startsWith(`${path}/`) || path.startsWith(`${other}/`)) files.delete(other);
  const kind = dice.weighted([
    [8, "file"],
    [2, "program"],
    [1, "link"],
  ]);
  const binary = dice.chance(0.08) ? "\0" : "";
  const text = (binary + textOf(dice, dice.pick([0, 1, 3, 20, 60, 60]))).slice(0, dice.chance(0.15) ? -1 : undefined);
  files.set(path, file ?? { kind, text: kind === "link" ? `to/${dice.below(9)}` : text });
}

function changeLines(dice: Dice, files: Files, path: string) {
  const { kind, text } = files.get(path);
  if (kind === "link") return void files.set(path, { kind, text: `${text}x` });
  const lines = text.split(/(?<=\n)/);
  const ending = text.includes("\r\n") ? "\r\n" : "\n";
  for (let times = 1 + dice.below(3); times > 0; times--) {
    lines.splice(dice.below(lines.length + 1), dice.below(3), textOf(dice, dice.below(4), ending));
  }
  files.set(path, { kind, text: lines.join("").slice(0, dice.chance(0.1) ? -1 : undefined) });
}

function changed(dice: Dice, before: Files, times: number): Files {
  const files = new Map(before);
  for (let done = 0; done < times; done++) {
    const path = dice.pick([...files.keys()]);
    const file = files.get(path);
    const how = dice.weighted([
      [7, "lines"],
      [1, "add"],
      [1, "remove"],
      [2, "rename"],
      [1, "copy"],
      [1, "mode"],
    ]);
    if (!file || how === "add") add(dice, files);
    else if (how === "lines") changeLines(dice, files, path);
    else if (how === "mode" && file.kind !== "link")
      files.set(path, { ...file, kind: file.kind === "file" ? "program" : "file" });
    else if (how !== "copy") files.delete(path);
    if (file && (how === "rename" || how === "copy")) add(dice, files, file);
  }
  return files;
}

function write(root: string, files: Files): string {
  const at = (path: string) => Buffer.from(join(root, path), "latin1");
  fs.mkdirSync(root);
  for (const [path, { text, kind }] of files) {
    fs.mkdirSync(at(dirname(path)), { recursive: true });
    if (kind === "link") fs.symlinkSync(text, at(path));
    else fs.writeFileSync(at(path), text, { encoding: "latin1", mode: kind === "program" ? 0o755 : 0o644 });
  }
  return root;
}

/** Has the runner's own code change the folder, which must then be the tree that an approver would be shown. */
async function applyHere(folder: string, files: Files, patch: Buffer) {
  const editor = new TreeEditor(new TreeReader(async () => new Map()), 0);
  let tree = EMPTY_TREE;
  for (const [path, { text, kind }] of files) {
    const file = editor.file("", Buffer.from(text, "latin1"), kind === "program" ? 0o755 : 0o644);
    const entry = kind === "link" ? { type: "link", name: "", mtime: 0, target: text } : file;
    tree = await editor.put(tree, nameFromBytes(Buffer.from(path, "latin1")), entry);
  }
  const reader = Object.assign(editor.reader, { readFile: (file) => Readable.from(editor.madeChunks(file)) });
  const plan = await planPatch(parsePatch(patch), reader, tree);
  const { action, body } = actionOf(plan);
  await changeFiles(folder, action, body, () => {});

  const addFile = async (bytes) => editor.file("", await buffer(bytes));
  const shown = await treeOf(plan, { editor, base: tree, content: { stage: () => ({ addFile, finish() {} }) } });
  const listed = {};
  for await (const { path, entry } of reader.walk(shown)) {
    const content = { file: { sha256: entry.digest }, link: { target: entry.target } }[entry.type];
    listed[nameToBytes(path).toString("latin1")] = { type: entry.type, ...content, runs: (entry.mode & 0o100) > 0 };
  }
  assert.deepEqual(listed, treeIn(folder));
}

/** Files and links, with as much of a mode as git knows. */
export function treeIn(folder: string) {
  const entries = Object.entries(snapshot(folder, { times: false }));
  return Object.fromEntries(
    entries.map(([path, { mode, ...entry }]) => [path, { ...entry, runs: (mode & 0o100) > 0 }]),
  );
}

export function git(cwd: string, args: string[], input?: Buffer) {
  const env = { PATH: process.env.PATH, ...GIT_ENV, GIT_CEILING_DIRECTORIES: dirname(cwd) };
  return spawnSync("git", args, { cwd, env, input, maxBuffer: 2 ** 30 });
}

/**
 * Has git make a patch between two random trees, and applies it with `git apply` and with Handoff to a tree that may
 * have changed since. Throws unless both leave the same files or both refuse.
 */
export function comparePatch(seed: number): Promise<"applied" | "shifted" | "refused" | "empty"> {
  const dice = new Dice(seed);
  const before: Files = new Map();
  for (let count = 1 + dice.below(5); count > 0; count--) add(dice, before);
  const after = changed(dice, before, 1 + dice.below(5));
  const drifted = dice.chance(0.7);
  const target = drifted ? changed(dice, before, dice.below(2)) : before;
  for (const [path, { kind, text }] of drifted ? target : []) {
    if (kind === "link" || text.length < 200 || dice.chance(0.4)) continue;
    // Repeating some of its own lines shifts the hunks, and gives them a second place that fits.
    const lines = text.split(/(?<=\n)/);
    const from = dice.below(lines.length);
    lines.splice(dice.below(lines.length), 0, ...lines.slice(from, from + 1 + dice.below(12)));
    target.set(path, { kind, text: lines.join("") });
  }
  const flags = ["--binary", `-U${dice.pick([1, 2, 3, 3, 3, 6])}`, dice.pick(["--no-renames", "-M", "-M30%", "-C"])];
  if (flags.includes("-C")) flags.push("--find-copies-harder");

  return withFolder(async (root) => {
    git(root, ["init", "-q", "--bare", "--template=", "git"]);
    const [first] = [before, after].map((files, index) => {
      const folder = write(join(root, `side${index}`), files);
      git(folder, ["--git-dir=../git", "--work-tree=.", "add", "-A"]);
      return index === 0 && String(git(root, ["--git-dir=git", "write-tree"]).stdout).trim();
    });
    const quoting = `core.quotePath=${dice.chance(0.7)}`;
    const made = git(root, ["--git-dir=git", "-c", quoting, "diff", "--cached", ...flags, first]);
    assert.equal(made.status, 0, String(made.stderr));
    const patch = made.stdout;
    if (patch.length === 0) return "empty";

    const [theirs, ours] = ["theirs", "ours"].map((name) => write(join(root, name), target));
    const untouched = treeIn(ours);
    const applied = git(theirs, ["apply", "--whitespace=nowarn"], patch);
    const refusal = await applyHere(ours, target, patch).catch((error) =>
      hasCode(error, "patch_rejected") ? error : Promise.reject(error),
    );
    const context = `seed ${seed}\ngit: ${applied.stderr}\nHandoff: ${refusal?.message}\n${patch.toString("latin1")}`;
    assert.equal(refusal === undefined, applied.status === 0, context);
    // Git can fail halfway through, so a refusal is compared with the files as they were.
    assert.deepEqual(treeIn(ours), refusal ? untouched : treeIn(theirs), context);
    return refusal ? "refused" : drifted ? "shifted" : "applied";
  });
}
