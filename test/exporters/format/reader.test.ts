import { describe, expect, test } from "vitest";
import { EMPTY_TREE, type TreeRef } from "../../../exporters/format/tree.js";
import { type DiffOptions, diffTrees } from "../../../exporters/format/tree-diff.js";
import type { TreeReader } from "../../../exporters/format/tree-reader.js";
import { file, forest, link } from "./entries.js";

async function walked(reader: TreeReader, tree: TreeRef) {
  const paths = [];
  for await (const { path } of reader.walk(tree)) paths.push(path);
  return paths;
}

async function diffed(reader: TreeReader, from: TreeRef, to: TreeRef, options?: DiffOptions) {
  const lines = [];
  for await (const changes of diffTrees(reader, from, to, options)) {
    for (const { path, before, after } of changes) lines.push(`${!before ? "+" : !after ? "-" : "~"}${path}`);
  }
  return lines;
}

describe("the reader", () => {
  test("walks depth first and loads sibling folders together, once", async () => {
    const { folder, reader, loads } = forest();
    const tree = folder("", file("a.b"), folder("a", file("z")), folder("b", file("y")), folder("empty"));
    expect(await walked(reader, tree)).toEqual(["a", "a/z", "a.b", "b", "b/y", "empty"]);
    await walked(reader, tree);
    expect(loads.map((nodes) => nodes.length)).toEqual([1, 2]);
  });

  test("loads large folders a few at a time", async () => {
    const { folder, reader, loads } = forest();
    const files = Array.from({ length: 1024 }, (_, index) => file(`${index}`));
    const shared = folder("shared", ...files);
    const tree = folder("", ...files.slice(0, 40).map((own) => folder(own.name, own, shared)));
    expect(await walked(reader, tree)).toHaveLength(tree.count);
    expect(loads.map((nodes) => nodes.length)).toEqual([1, 32, 1, 8]);
  });

  test("lets a malformed node fail only those who asked for it", async () => {
    const { folder, reader, nodes } = forest();
    const [good, bad] = [folder("", file("a")), folder("", file("b"))];
    nodes.set(bad.node, Buffer.from("{}"));
    expect(await Promise.allSettled([reader.entries(bad), reader.entries(good)])).toMatchObject([
      { reason: { code: "invalid_tree" } },
      { value: [file("a")] },
    ]);
  });

  test("looks up paths without following links", async () => {
    const { folder, reader } = forest();
    const tree = folder("", folder("a", file("z")), link("b", "a"));
    expect(await reader.lookup(tree, "a/z")).toEqual(file("z"));
    expect(await reader.lookup(tree, "")).toEqual({ ...tree, mtime: 0 });
    for (const path of ["b/z", "a/z/below", "absent"]) expect(await reader.lookup(tree, path)).toBeUndefined();
  });

  test("reports a missing node, and finds it among those it is given", async () => {
    const { reader } = forest();
    const other = forest();
    const tree = other.folder("", file("a"));
    await expect(reader.entries(tree)).rejects.toMatchObject({ code: "content_missing" });
    expect(await reader.including(other.nodes).entries(tree)).toEqual([file("a")]);
  });

  test.each([{ size: 0 }, { count: 0 }, { digest: EMPTY_TREE.digest }])("refuses a false claim of %j", async (lie) => {
    const { folder, reader } = forest();
    const tree = folder("", { ...folder("a", file("z")), ...lie });
    await expect(walked(reader, tree)).rejects.toMatchObject({ code: "invalid_tree" });
  });

  test("refuses a path too long to restore", async () => {
    const { folder, reader } = forest();
    let tree = folder("");
    for (let depth = 0; depth < 20; depth++) tree = folder("", { ...tree, name: "d".repeat(200) });
    await expect(walked(reader, tree)).rejects.toMatchObject({ code: "limit_exceeded" });
    await expect(diffed(reader, EMPTY_TREE, tree)).rejects.toMatchObject({ code: "limit_exceeded" });
  });
});

describe("a diff", () => {
  test("lists changes breadth first, and never opens an equal folder", async () => {
    const { folder, reader, loads } = forest();
    const same = folder("same", file("untouched"));
    const from = folder("", same, folder("edit", file("f", "1")), folder("gone", file("g")), file("turn"));
    const to = folder("", same, folder("edit", file("f", "2")), link("new", "x"), folder("turn", file("t")));
    expect(await diffed(reader, from, to)).toEqual(["~edit", "-gone", "+new", "~turn", "~edit/f", "+turn/t"]);
    expect(await diffed(reader, from, to, { removedContent: true })).toContain("-gone/g");
    expect(loads.flat()).not.toContain(same.node);
  });

  test("sees times only when asked", async () => {
    const { folder, reader } = forest();
    const from = folder("", folder("a", file("f"), file("g")));
    const to = folder("", folder("a", { ...file("f"), mtime: 2 }, file("g")));
    expect(await diffed(reader, from, to)).toEqual([]);
    expect(await diffed(reader, from, to, { times: true })).toEqual(["~a", "~a/f"]);
  });
});
