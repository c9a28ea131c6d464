import { describe, expect, test } from "vitest";
import { sha256 } from "../../../exporters/format/digest.js";
import { CHUNK_BYTES, MAX_TREE_BYTES, MAX_TREE_ENTRIES } from "../../../exporters/format/limits.js";
import { chunksOf, decodeNode, EMPTY_TREE, type Entry, encodeNode } from "../../../exporters/format/tree.js";
import { file, forest, link } from "./entries.js";

const { folder } = forest();
const coded = (code: string) => expect.objectContaining({ code });
const decodeText = (text: string) => decodeNode(sha256(text), Buffer.from(text));
const decodeEntries = (entries: unknown[]) => decodeText(JSON.stringify({ format: 1, entries }));
const large = { ...file("large"), size: CHUNK_BYTES + 1, chunks: [sha256("1"), sha256("2")] };

test("format 1 stays as it is", () => {
  const { bytes, ref } = encodeNode([link("b", "a"), file("a")]);
  expect(String(bytes)).toBe(
    `{"format":1,"entries":[{"type":"file","name":"a","mtime":1,"mode":420,"size":1,"digest":"${sha256("a")}"},` +
      '{"type":"link","name":"b","mtime":1,"target":"a"}]}',
  );
  const digest = sha256(["folder", "file", "a", `420 ${sha256("a")}`, "link", "b", "a", ""].join("\0"));
  expect(ref).toEqual({ node: sha256(bytes), digest, size: 1, count: 2 });
  expect(EMPTY_TREE.digest).toBe(sha256("folder\0"));
});

test("a large folder's digest follows the same rule", () => {
  const names = Array.from({ length: 1000 }, (_, index) => `😀${1000 + index}`);
  const lines = names.map((name) => `link\0${name}\0x\0`).join("");
  expect(encodeNode(names.map((name) => link(name, "x"))).ref.digest).toBe(sha256(`folder\0${lines}`));
});

test("what is encoded decodes, whatever the order of its entries and fields", () => {
  const entries = [large, link("link", "/etc"), folder("folder", file("a"), file("b")), file("empty", "")];
  const shuffled = entries.toReversed().map((entry) => Object.fromEntries(Object.entries(entry).reverse()));
  const { bytes, ...node } = encodeNode(entries);
  expect(encodeNode(shuffled as Entry[]).bytes).toEqual(bytes);
  expect(decodeNode(node.ref.node, bytes)).toEqual(node);
  expect(node.ref).toMatchObject({ size: CHUNK_BYTES + 3, count: 6 });
});

test("the digest covers names, types, modes and bytes, and not times", () => {
  const digestOf = (entry: Entry) => encodeNode([entry]).ref.digest;
  const base = file("a", "x");
  const others = [file("b", "x"), file("a", "y"), { ...base, mode: 0o755 }, link("a", "x"), folder("a")];
  expect(new Set([base, ...others].map(digestOf)).size).toBe(6);
  expect(digestOf({ ...base, mtime: 2 })).toBe(digestOf(base));
});

test("a file's chunks tile it", () => {
  expect(chunksOf(file("empty", ""))).toEqual([]);
  expect(chunksOf(large)).toEqual([
    { digest: sha256("1"), offset: 0, size: CHUNK_BYTES },
    { digest: sha256("2"), offset: CHUNK_BYTES, size: 1 },
  ]);
});

describe("one validator serves writing and reading", () => {
  test.each<[string, unknown[]]>([
    ["a name that climbs", [file("..")]],
    ["a name with a slash", [file("a/b")]],
    ["one name twice", [file("a"), link("a", "b")]],
    ["no entry", [null]],
    ["an unknown type", [{ ...file("a"), type: "device" }]],
    ["a setuid mode", [{ ...file("a"), mode: 0o4755 }]],
    ["a negative size", [{ ...file("a"), size: -1 }]],
    ["a fractional time", [{ ...file("a"), mtime: 0.5 }]],
    ["a time that no disk can hold", [{ ...file("a"), mtime: 1e300 }]],
    ["a labelled digest", [{ ...file("a"), digest: `sha256:${sha256("a")}` }]],
    ["an empty file with a digest of something", [{ ...file("a"), size: 0 }]],
    ["a small file with chunks", [{ ...file("a"), chunks: [sha256("a")] }]],
    ["a large file with too few chunks", [{ ...large, chunks: [sha256("1")] }]],
    ["an empty link", [link("a", "")]],
    ["a link with NUL", [link("a", "b\0")]],
    ["an overlong link", [link("a", "b".repeat(4096))]],
    ["a folder without a node", [{ ...folder("a"), node: undefined }]],
  ])("%s", (_, entries) => {
    expect(() => encodeNode(entries as Entry[])).toThrow(coded("invalid_tree"));
    expect(() => decodeEntries(entries)).toThrow(coded("invalid_tree"));
  });

  test.each([
    ["size", MAX_TREE_BYTES],
    ["count", MAX_TREE_ENTRIES - 1],
  ])("the limit on %s", (field, most) => {
    expect(() => encodeNode([{ ...folder("a"), [field]: most }])).not.toThrow();
    expect(() => encodeNode([{ ...folder("a"), [field]: most + 1 }])).toThrow(coded("limit_exceeded"));
    expect(() => decodeEntries([{ ...folder("a"), [field]: most + 1 }])).toThrow(coded("limit_exceeded"));
  });
});

test.each([
  "",
  "null",
  '{"format":2,"entries":[]}',
  '{"format":1}',
  JSON.stringify({ format: 1, entries: [link("b", "x"), link("a", "x")] }),
])("%j is not a node", (text) => {
  expect(() => decodeText(text)).toThrow(coded("invalid_tree"));
});
