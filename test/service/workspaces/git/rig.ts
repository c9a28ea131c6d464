// Real git makes the base and both sides, and judges the result. The merge between them runs on trees in memory.
import { lstatSync, mkdirSync, readdirSync, readFileSync, readlinkSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { expect } from "vitest";
import { chunksOf, type Entry, type TreeRef } from "../../../../exporters/format/tree.js";
import { TreeReader } from "../../../../exporters/format/tree-reader.js";
import { type MergeRules, mergeTrees } from "../../../../service/workspaces/merge/merge.js";
import { TreeEditor } from "../../../../service/workspaces/tree-editor.js";
import { tempFolder } from "../../../support/cli.js";
import { wipe } from "../../../support/trees.js";
import { shell } from "../real.js";

export interface Scripts {
  base?: string;
  head: string;
  operation: string;
}

/** Runs each side's script on a copy of the base. All run at one path, as a linked worktree needs. */
export async function diverge({ base = "repository", head, operation }: Scripts) {
  const folder = join(tempFolder(), "workspace");
  const stored = new TreeEditor(new TreeReader(async () => new Map()), Date.now());
  const chunks = (file) => chunksOf(file).map(({ digest }) => stored.nodes.get(digest));
  const store = (path: string): TreeRef =>
    stored.tree(
      readdirSync(path).map((name): Entry => {
        const inner = join(path, name);
        const stat = lstatSync(inner);
        const [mode, mtime] = [stat.mode & 0o777, Math.floor(stat.mtimeMs * 1000)];
        if (stat.isSymbolicLink()) return { type: "link", name, mtime, target: readlinkSync(inner) };
        if (stat.isDirectory()) return { ...store(inner), type: "folder", name, mode, mtime };
        return { ...stored.file(name, readFileSync(inner), mode), mtime };
      }),
    );
  const restore = async (tree: TreeRef) => {
    wipe(folder);
    mkdirSync(folder);
    for await (const { path, entry } of stored.reader.walk(tree)) {
      if (entry.type === "folder") mkdirSync(join(folder, path), entry.mode);
      else if (entry.type === "link") symlinkSync(entry.target, join(folder, path));
      else writeFileSync(join(folder, path), Buffer.concat(chunks(entry)), { mode: entry.mode });
    }
  };
  const after = async (tree: TreeRef, script: string) => {
    await restore(tree);
    shell(folder, script);
    return store(folder);
  };
  const baseTree = await after(stored.tree([]), base);
  const trees = { base: baseTree, head: await after(baseTree, head), operation: await after(baseTree, operation) };
  /** What a script prints, with its lines joined by commas. */
  const sh = (script: string) => shell(folder, `{ ${script}\n} 2>&1`).split("\n").join(", ");

  const merge = async (rules: Partial<MergeRules> = {}) => {
    const editor = new TreeEditor(stored.reader, Date.now());
    const loaded: Buffer[] = [];
    const load = async (digests: string[]) => {
      loaded.push(...digests.map((digest) => stored.nodes.get(digest)));
      return stored.nodes;
    };
    const read = (file) => Readable.from(chunks(file));
    const merged = await mergeTrees(editor, trees, { cache: [], guarded: [], lines: true, read, load, ...rules });
    for (const [digest, bytes] of editor.nodes) stored.nodes.set(digest, bytes);
    await restore(merged.tree);
    return { ...merged, sh, loaded, details: merged.notes.flatMap(({ detail }) => detail ?? []) };
  };
  return Object.assign(merge, { trees, stored, chunks });
}

export const FSCK = "git fsck --strict --no-dangling --no-progress";
export const STATUS = "git status --porcelain";
/** The subject of every commit that a ref reaches, but for merges. */
export const REACHABLE = "git log --all --no-merges --format=%s | sort";
export const KEPT = "git for-each-ref --format='%(refname:rstrip=1) %(subject)' refs/handoff";

/** A merge that has no conflict, and that git finds sound. */
export async function merged(scripts: Scripts, rules?: Partial<MergeRules>) {
  const result = await (await diverge(scripts))(rules);
  expect(result.conflicts).toEqual([]);
  expect(result.sh(FSCK)).toBe("");
  return result;
}
