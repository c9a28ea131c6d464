import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { sha256 as hex } from "../../../exporters/format/digest.js";
import { encodeNode } from "../../../exporters/format/tree.js";
import { TreeReader } from "../../../exporters/format/tree-reader.js";
import { pageOfChanges } from "../../../service/files/changes.js";
import { hasPrograms } from "../../support/servers.js";
import { scratch, sha256, shell, startApi, tarOf } from "./api.js";

const HEAD = "/workspaces/w/versions/head";

/** Trees from plain objects: a string is a file's content. */
function forest() {
  const nodes = new Map();
  const loaded = [];
  const build = (folder) => {
    const entries = Object.entries(folder).map(([name, value]) =>
      typeof value === "string"
        ? { type: "file", name, mtime: 0, mode: 0o644, size: value.length, digest: hex(value) }
        : { type: "folder", name, mtime: 0, mode: 0o755, ...build(value) },
    );
    const { ref, bytes } = encodeNode(entries);
    nodes.set(ref.node, bytes);
    return ref;
  };
  const reader = () =>
    new TreeReader(async (wanted) => {
      loaded.push(...wanted);
      return nodes;
    });
  return { build, reader, loaded };
}

function flattened(folder, prefix = "") {
  return Object.entries(folder).flatMap(([name, value]) =>
    typeof value === "string"
      ? [[prefix + name, value]]
      : [[prefix + name, null], ...flattened(value, `${prefix}${name}/`)],
  );
}

test("pages of any size give each difference once", async () => {
  const name = fc.constantFrom("a", "a.b", "a0", "b", "é");
  const { folder } = fc.letrec((tie) => ({
    folder: fc.dictionary(name, fc.oneof({ maxDepth: 3 }, fc.constantFrom("1", "2"), tie("folder"))),
  }));
  const property = fc.asyncProperty(folder, folder, fc.integer({ min: 1, max: 4 }), async (old, next, limit) => {
    const { build, reader } = forest();
    const query = { before: build(old), after: build(next), path: "", recursive: true, limit };
    const listed = [];
    for (let cursor: string | undefined, more = true; more; ) {
      const page = await pageOfChanges(reader(), { ...query, cursor });
      listed.push(...page.changes.map((change) => change.path));
      more = page.more;
      if (more) cursor = page.cursorPast(page.changes[limit - 1]);
    }
    const [before, after] = [new Map(flattened(old)), new Map(flattened(next))];
    const differing = [...new Set([...before.keys(), ...after.keys()])].filter((p) => before.get(p) !== after.get(p));
    expect(listed.sort()).toEqual(differing.sort());
  });
  await fc.assert(property, { seed: 1, numRuns: 80 });
});

test("a page late in a large tree opens only the folders near it", async () => {
  const { build, reader, loaded } = forest();
  const fan = (make) => Object.fromEntries(Array.from({ length: 50 }, (_, n) => [`n${n + 10}`, make(n)]));
  const query = { before: build({}), after: build(fan((a) => fan((b) => ({ file: `${a} ${b}` })))), path: "" };
  const first = await pageOfChanges(reader(), { ...query, recursive: true, limit: 1 });
  const cursor = first.cursorPast({ path: "n50/n30/file" });
  loaded.length = 0;
  const page = await pageOfChanges(reader(), { ...query, recursive: true, limit: 3, cursor });
  expect(page.changes.map((change) => change.path)).toEqual(["n50/n31", "n50/n31/file", "n50/n32"]);
  expect(loaded.length).toBeLessThan(15);
});

test("a listing describes entries, and stays on its tree while the head moves", async () => {
  const { admin } = await startApi();
  await admin.importTar(tarOf("mkdir -m 750 d; echo a > d/a; echo b > d/b; ln -s d link; touch -d @1000 d/a"));
  const paths = async (query: string) => (await admin.all(`${HEAD}/tree?limit=1&${query}`)).map((item) => item.path);
  expect(await paths("")).toEqual(["d", "link"]);
  expect(await paths("recursive=true")).toEqual(["d", "d/a", "d/b", "link"]);
  expect(await paths("path=./d/")).toEqual(["d/a", "d/b"]);
  expect((await admin.get(`${HEAD}/tree?path=d/a`)).items).toMatchObject([
    { path: "d/a", type: "file", size: 2, digest: sha256("a\n"), target: null, modifiedAt: "1970-01-01T00:16:40.000Z" },
  ]);
  expect((await admin.get(`${HEAD}/tree`)).items).toMatchObject([{ mode: 0o750, size: 4 }, { target: "d" }]);
  expect((await admin.send("GET", `${HEAD}/tree?path=gone`)).code).toBe("path_not_found");
  expect((await admin.send("GET", `${HEAD}/tree?cursor=abc`)).code).toBe("invalid_cursor");

  const { nextCursor } = await admin.get(`${HEAD}/tree?limit=1`);
  await admin.put("e", "new");
  expect((await admin.get(`${HEAD}/tree?cursor=${nextCursor}`)).items).toMatchObject([{ path: "link" }]);
});

describe.runIf(hasPrograms("git"))("diffs", () => {
  test("git applies the patches, also for odd names, line ends and a total rewrite", async () => {
    const { admin } = await startApi();
    const [old, next] = [scratch(), scratch()];
    const odd = `"$(printf 'a "b"\\n+++ c')"`;
    shell(`seq 50 > edit; mkdir d; echo x > d/gone; printf 'a\\r\\nb' > crlf; seq 5000 > all; echo 1 > ${odd}`, old);
    shell(`seq 2 51 > edit; seq 4000 > new; printf 'a\\r\\nc' > crlf; printf %s "$(seq 6000 9999)" > all`, next);
    shell(`echo 2 > ${odd}; printf '\\357\\273\\277bom' > bom`, next);
    await admin.importTar(shell("tar -cf - .", old));
    await admin.importTar(shell("tar -cf - .", next), "mode=replace&baseVersion=1");
    const changes = await admin.all(`${HEAD}/diff?patch&limit=2`);
    expect(changes.slice(1).map(({ path, change }) => `${change} ${path}`)).toEqual([
      "modified all",
      "added bom",
      "modified crlf",
      "removed d",
      "removed d/gone",
      "modified edit",
      "added new",
    ]);
    shell("git apply --whitespace=nowarn -", old, Buffer.from(changes.map((change) => change.patch ?? "").join("")));
    expect(shell(`diff -r . ${next}`, old)).toHaveLength(0);
    expect(await admin.all("/workspaces/w/versions/1/diff?from=head&path=d")).toMatchObject([{ change: "added" }]);
  });

  test("patches are bounded, and say why one is left out", async () => {
    const { admin } = await startApi();
    const texts = "for n in 1 2 3 4 5 6; do yes text$n-padding-padding | head -c 1000000 > text$n; done";
    await admin.importTar(tarOf(`printf 'a\\0' > binary; printf '\\351' > latin; seq 300000 > long; ${texts}`));
    const { items, nextCursor } = await admin.get(`${HEAD}/diff?patch=true`);
    expect(items.slice(0, 4).map((item) => item.patchOmitted)).toEqual(["binary", "binary", "too_large", undefined]);
    expect(items).toHaveLength(8);
    expect((await admin.get(`${HEAD}/diff?patch=true&cursor=${nextCursor}`)).items).toMatchObject([{ path: "text6" }]);
    expect((await admin.get(`${HEAD}/diff`)).items.filter((item) => item.patch || item.patchOmitted)).toEqual([]);
  });
});
