import { Readable } from "node:stream";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { sha256 } from "../../../exporters/format/digest.js";
import { isWithin } from "../../../exporters/format/names.js";
import { EMPTY_TREE, type Entry, type TreeRef } from "../../../exporters/format/tree.js";
import { TreeReader } from "../../../exporters/format/tree-reader.js";
import { type MergeRules, mergeTrees } from "../../../service/workspaces/merge/merge.js";
import { settingsOf } from "../../../service/workspaces/rows.js";
import { TreeEditor } from "../../../service/workspaces/tree-editor.js";

/** A path and what is put there: text, "x:text" (executable), "->target", "/755" (an empty folder), or nothing. */
type Edit = [path: string, value: string | null];

const OLD = 5;
const NOW_MS = 1000;

const bytesByDigest = new Map<string, Buffer>();

/** A git index with no entries, which differs from another only in an optional extension. */
function refreshedIndex(mark: number): string {
  return `DIRC\0\0\0\x02\0\0\0\0MARK\0\0\0\x01${mark}${"\0".repeat(20)}`;
}

function entryOf(value: string): Entry {
  const common = { name: "", mtime: OLD };
  if (value.startsWith("->")) return { ...common, type: "link", target: value.slice(2) };
  if (value.startsWith("/"))
    return { ...common, ...EMPTY_TREE, type: "folder", mode: Number.parseInt(value.slice(1), 8) };
  const text = value.replace("x:", "");
  bytesByDigest.set(sha256(text), Buffer.from(text));
  return { ...common, type: "file", mode: text === value ? 0o644 : 0o755, size: text.length, digest: sha256(text) };
}

function describeEntry(entry: Entry): string {
  if (entry.type === "link") return `->${entry.target}`;
  return entry.type === "folder" ? `/${entry.mode.toString(8)}` : `${entry.mode} ${entry.digest}`;
}

async function merge(edits: { base: Edit[]; operation: Edit[]; head: Edit[] }, rules: Partial<MergeRules> = {}) {
  const editor = new TreeEditor(new TreeReader(async () => new Map()), NOW_MS);
  const apply = async (from: TreeRef, list: Edit[]) => {
    let tree = from;
    for (const [path, value] of list) tree = await editor.put(tree, path, value === null ? undefined : entryOf(value));
    return tree;
  };
  const flatten = async (tree: TreeRef) => {
    const flat = new Map<string, string>();
    for await (const { path, entry } of editor.reader.walk(tree)) flat.set(path, describeEntry(entry));
    return flat;
  };
  const base = await apply(EMPTY_TREE, edits.base);
  const trees = { base, operation: await apply(base, edits.operation), head: await apply(base, edits.head) };
  const read = (file) => Readable.from([bytesByDigest.get(file.digest)]);
  const { cache } = settingsOf({ settings: {} });
  const merged = await mergeTrees(editor, trees, {
    cache,
    guarded: [],
    read,
    load: async () => bytesByDigest,
    ...rules,
  });
  return {
    ...merged,
    lookup: (path: string) => editor.reader.lookup(merged.tree, path),
    flat: {
      base: await flatten(base),
      operation: await flatten(trees.operation),
      head: await flatten(trees.head),
      merged: await flatten(merged.tree),
    },
  };
}

const name = fc.constantFrom("a", "b", "c", ".git", "index", "__pycache__");
const path = fc.array(name, { minLength: 1, maxLength: 3 }).map((names) => names.join("/"));
const edits = (maxLength: number) =>
  fc.array(fc.tuple(path, fc.constantFrom("1", "2", "x:1", "->a", "/755", "/700", null, null)), { maxLength });
const sides = fc.record({ base: edits(10), operation: edits(4), head: edits(4) });
const RUNS = { seed: 7, numRuns: 1500 };

describe("for any three trees", () => {
  test("every change survives, or a conflict or a stated rule names it, and nothing is invented", async () => {
    const seen = new Set<string>();
    await fc.assert(
      fc.asyncProperty(sides, async (given) => {
        const { flat, conflicts, notes } = await merge(given);
        for (const { rule } of notes) seen.add(rule);
        seen.add(conflicts.length > 0 ? "conflict" : "clean");
        for (const at of new Set(Object.values(flat).flatMap((tree) => [...tree.keys()]))) {
          expect([flat.operation.get(at), flat.head.get(at)]).toContain(flat.merged.get(at));
          for (const side of ["operation", "head"] as const) {
            if (flat[side].get(at) === flat.base.get(at) || flat[side].get(at) === flat.merged.get(at)) continue;
            const excuses = [...conflicts, ...notes.filter(({ kept }) => kept !== side)];
            expect(
              excuses.some((excuse) => isWithin(at, excuse.path)),
              `${side} lost ${at}`,
            ).toBe(true);
            // A rule may drop only what it is about, or what stood in the way of that.
            const rule = notes.find((note) => note.kept !== side && isWithin(at, note.path));
            if (rule) expect(at).toMatch(rule.rule === "cache" ? /__pycache__/ : /\.git\/index/);
          }
        }
      }),
      RUNS,
    );
    expect([...seen]).toEqual(expect.arrayContaining(["cache", "clean", "conflict"]));
  });

  test("choosing a side for each conflict settles the merge with that side's content", async () => {
    await fc.assert(
      fc.asyncProperty(sides, fc.constantFrom("operation", "head"), async (given, side) => {
        const open = await merge(given);
        const { flat, conflicts } = await merge(given, { choose: () => side });
        expect(conflicts).toEqual([]);
        for (const conflict of open.conflicts)
          expect(flat.merged.get(conflict.path)).toBe(flat[side].get(conflict.path));
      }),
      { ...RUNS, numRuns: 400 },
    );
  });

  test("changes in different top folders never conflict", async () => {
    const under = (folder: string, list: Edit[]) => list.map(([at, value]): Edit => [`${folder}/${at}`, value]);
    await fc.assert(
      fc.asyncProperty(sides, async ({ base, operation, head }) => {
        const both = [...under("x", base), ...under("y", base)];
        const merged = await merge({ base: both, operation: under("x", operation), head: under("y", head) });
        expect([merged.conflicts, merged.notes]).toEqual([[], []]);
      }),
      { ...RUNS, numRuns: 300 },
    );
  });
});

describe("for any three trees that hold databases", () => {
  // Written out here, so that the test does not ask the code under test what a family is.
  const FAMILIES = {
    "d/app.db": ["d/app.db", "d/app.db-wal", "d/app.db-shm", "d/app.db-journal"],
    "d/duck": ["d/duck", "d/duck.wal"],
    "level/CURRENT": ["level/CURRENT", "level/MANIFEST-000002", "level/000003.log", "level/000005.ldb"],
    pg: ["pg/PG_VERSION", "pg/base/1", "pg/global/pg_control", "pg/pg_wal/1"],
    bare: ["bare/HEAD", "bare/objects/1", "bare/refs/a", "bare/packed-refs"],
  };
  const OTHERS = ["d/app.db.bak", "d/app.db-notes", "d/lone-wal", "level/README", "level/debug.log"];
  const files = [...Object.values(FAMILIES).flat(), ...OTHERS];
  const whole = files.filter((at) => !/-wal$|-shm$|-journal$|\.wal$/.test(at)).map((at): Edit => [at, "0"]);
  const changes = fc.array(fc.tuple(fc.constantFrom(...files), fc.constantFrom("1", "2", "3", null)), { maxLength: 7 });
  const logs = fc.subarray(files).map((some) => some.map((at): Edit => [at, "0"]));
  const trees = fc.record({ base: logs.map((some) => [...whole, ...some]), operation: changes, head: changes });

  test("a family in the result is wholly one side's, whatever is guarded, cached or chosen", async () => {
    const guards = fc.subarray([...files, "d", "level"], { maxLength: 3 });
    const caches = fc.subarray(["*.log", "*-wal", "app.db", "pg_wal/", "bare/"]);
    const picks = fc.func(fc.constantFrom("operation", "head"));
    await fc.assert(
      fc.asyncProperty(trees, guards, caches, picks, async (given, guarded, cache, choose) => {
        const { flat, conflicts } = await merge(given, { guarded, cache, choose });
        expect(conflicts).toEqual([]);
        for (const members of Object.values(FAMILIES)) {
          const of = (side: string) => members.map((at) => flat[side].get(at));
          expect([of("operation"), of("head")]).toContainEqual(of("merged"));
        }
      }),
      { ...RUNS, numRuns: 500 },
    );
  });

  test("the conflicts are exactly the families and other files whose data both sides changed", async () => {
    const units = { ...FAMILIES, ...Object.fromEntries(OTHERS.map((at) => [at, [at]])) };
    const seen = new Set<string>();
    await fc.assert(
      fc.asyncProperty(trees, async (given) => {
        const { flat, conflicts } = await merge(given);
        const contested = Object.entries(units).filter(([, members]) => {
          const data = members.filter((at) => !at.endsWith("-shm"));
          const versions = ["base", "operation", "head"].map((side) => data.map((at) => flat[side].get(at)).join());
          return new Set(versions).size === 3;
        });
        expect(conflicts.map(({ path }) => path)).toEqual(contested.map(([at]) => at).sort());
        for (const { path } of conflicts) seen.add(path);
      }),
      { ...RUNS, numRuns: 500 },
    );
    expect([...seen]).toEqual(expect.arrayContaining(Object.keys(FAMILIES)));
  });
});

const base: Edit[] = [
  ["src/a", "1"],
  ["src/__pycache__/a.pyc", "1"],
  [".git/index", refreshedIndex(1)],
  [".git/HEAD", "1"],
];

test.each<[string, Edit, Edit, string]>([
  ["one path changed differently", ["src/a", "2"], ["src/a", "3"], "src/a"],
  ["a change under a deleted folder", ["src/new", "2"], ["src", null], "src"],
  ["a deletion of a changed file", ["src/a", null], ["src/a", "x:1"], "src/a"],
  ["a file against a folder", ["new", "2"], ["new/inner", "2"], "new"],
  ["two commits, even to different files of a repository", [".git/refs/a", "2"], [".git/refs/b", "2"], ".git"],
])("%s is a conflict", async (_, operation, head, at) => {
  expect((await merge({ base, operation: [operation], head: [head] })).conflicts).toMatchObject([{ path: at }]);
});

test.each<[string, Edit[], Edit[], object]>([
  [
    "a cache goes to the last writer",
    [["src/__pycache__/a.pyc", "2"]],
    [["src/__pycache__/a.pyc", "3"]],
    { rule: "cache", kept: "operation" },
  ],
  [
    "a cache does not keep a deleted folder",
    [["src/__pycache__/a.pyc", "2"]],
    [["src", null]],
    { rule: "cache", kept: "head" },
  ],
  [
    "an index alone yields to the head",
    [[".git/index", refreshedIndex(2)]],
    [[".git/HEAD", "3"]],
    { rule: "git_index", kept: "head" },
  ],
  [
    "the head's index yields to a commit",
    [[".git/HEAD", "2"]],
    [[".git/index", refreshedIndex(3)]],
    { rule: "git_index", kept: "operation" },
  ],
])("%s, and the record says so", async (_, operation, head, note) => {
  const { conflicts, notes, flat } = await merge({ base, operation, head });
  expect([conflicts, notes]).toMatchObject([[], [note]]);
  expect(flat.merged).toEqual(flat[note.kept]);
});

test("an identical change merges, unless the operation relied on that path", async () => {
  const same = { base, operation: [["new", "2"]], head: [["new", "2"]] };
  expect((await merge(same, { guarded: ["src"] })).conflicts).toEqual([]);
  expect((await merge(same, { guarded: ["new"] })).conflicts).toMatchObject([{ path: "new" }]);
});

test("a guarded path guards its whole family, but not against a reader", async () => {
  const copying = { base: [["app.db", "1"]], operation: [["backup", "1"]] };
  const guarded = ["app.db"];
  const written = await merge({ ...copying, head: [["app.db-wal", "2"]] }, { guarded });
  expect(written.conflicts).toMatchObject([{ path: "app.db" }]);
  const read = await merge(
    {
      ...copying,
      head: [
        ["app.db-shm", "2"],
        ["app.db-wal", ""],
      ],
    },
    { guarded },
  );
  expect(read.conflicts).toEqual([]);
});

test("a log that matches a cache pattern keeps its database's deleted folder in conflict", async () => {
  const given = { base: [["d/app.db", "1"]], operation: [["d", null]], head: [["d/app.db-wal", "2"]] };
  expect((await merge(given, { cache: ["*-wal"] })).conflicts).toMatchObject([{ path: "d" }]);
  expect((await merge(given, { cache: ["app.db"] })).conflicts).toEqual([]);
});

test("a workspace that is itself a bare repository is one conflict", async () => {
  const given = {
    base: [
      ["HEAD", "1"],
      ["objects/a", "1"],
      ["refs/a", "1"],
    ],
    operation: [["objects/a", null]],
    head: [["refs/b", "1"]],
  };
  expect((await merge(given)).conflicts).toMatchObject([{ path: "." }]);
  const { flat } = await merge(given, { choose: () => "operation" });
  expect(flat.merged).toEqual(flat.operation);
});

test("what a merge changes gets the current time, and the rest keeps its own", async () => {
  const { lookup } = await merge({ base, operation: [["src/b", "2"]], head: [["other", "3"]] });
  expect([(await lookup("src/b")).mtime, (await lookup("src/a")).mtime]).toEqual([NOW_MS * 1000, OLD]);
});
