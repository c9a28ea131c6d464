import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { finderOf } from "../../../../service/operations/editing/find.js";
import { replaceIn } from "../../../../service/operations/editing/replace.js";
import { operator } from "../../../support/service.js";
import { sha256 } from "../../http/api.js";
import { eventually, startWorld } from "../../processes/world.js";
import { startRig } from "../rig.js";

const edit = (path: string, old: string, fresh: string, more = {}) =>
  ({ kind: "edit", path, edits: [{ old, new: fresh }], ...more }) as const;
const replaced = (text: string, old: string, fresh: string, all = false) =>
  replaceIn(text, { old, new: fresh, all }, "it");

test.each([
  ["LF text in a CRLF file", "a\r\nb\r\nc\r\n", "a\nb\n", "a\nx\ny\n", "a\r\nx\r\ny\r\nc\r\n"],
  ["CRLF text in an LF file", "a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n"],
  ["a line added to one with CRLF", "a\r\nb\r\n", "a", "a\nx", "a\r\nx\r\nb\r\n"],
  ["a line added after an unended one", "a\r\nb", "b", "b\nc", "a\r\nb\r\nc"],
  ["mixed endings around the change", "a\r\nb\nc\r\n", "a\nb\nc\n", "a\nB\nc\n", "a\r\nB\nc\r\n"],
  ["an ending that is changed on purpose", "a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n"],
  ["what would be a pattern elsewhere", "a.*b", ".*", "$&$1\\0", "a$&$1\\0b"],
])("%s", (_, text, old, fresh, expected) => {
  expect(replaced(text, old, fresh)).toBe(expected);
});

test("an edit gives the same lines in a file with either ending as a plain replacement does", () => {
  const text = (minLength: number) => fc.string({ unit: fc.constantFrom("a", "b", "\n"), minLength, maxLength: 8 });
  const crlf = (lines: string) => lines.replaceAll("\n", "\r\n");
  const property = fc.property(text(0), text(1), text(0), text(0), (before, old, after, fresh) => {
    const file = `x\n${before}${old}${after}`;
    const expected = file.split(old).join(fresh);
    expect(replaced(file, old, fresh, true)).toBe(expected);
    expect(replaced(crlf(file), old, fresh, true)).toBe(crlf(expected));
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});

test("a long text is found where indexOf finds it, even in a file of one byte repeated", () => {
  const runs = fc.array(fc.constantFrom("a".repeat(130), "ab".repeat(70), "b"), { minLength: 2, maxLength: 9 });
  const property = fc.property(runs, runs, fc.nat(300), (parts, others, from) => {
    const [text, wanted] = [[...others, ...parts, ...others].join(""), parts.slice(0, 4).join("")];
    expect(finderOf(wanted)(text, from)).toBe(text.indexOf(wanted, from));
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
  expect(finderOf(`b${"a".repeat(1e6)}`)("a".repeat(4e6))).toBe(-1);
});

test("a replacement that would take too much memory is refused", () => {
  const limit = expect.objectContaining({ code: "limit_exceeded" });
  expect(() => replaced("a".repeat(1_000_001), "a", "b", true)).toThrow(limit);
  expect(() => replaced("a".repeat(100), "a", "b".repeat(1e6), true)).toThrow(limit);
});

test("edits apply in order, and keep every other byte and the mode", async () => {
  const rig = await startRig();
  await rig.sh("w", String.raw`printf '\357\273\277caf\351\0\r\né one one\r\nend' > f; chmod 750 f`);
  const edits = [
    { old: "one", new: "two", all: true },
    { old: "é two two\n", new: "😀\nthree\n" },
  ];
  const done = await rig.run("w", { kind: "edit", path: "f", edits });
  expect(done).toMatchObject({ state: "completed", summary: "edit f", handoff: { version: 2 } });
  const expected = "\xef\xbb\xbfcaf\xe9\0\r\n\xf0\x9f\x98\x80\r\nthree\r\nend";
  expect(await rig.files("w")).toEqual({ f: expected });
  expect(done.binding.targets).toMatchObject([{ path: "f", result: sha256(Buffer.from(expected, "latin1")) }]);
  expect((await rig.sh("w", 'test "$(stat -c %a f) $(ls -A)" = "750 f"')).state).toBe("completed");
});

test("a refused edit names its cause, changes nothing and makes no sandbox", async () => {
  const rig = await startRig();
  await rig.sh("w", "printf 'one\\n\\ttwo\\naaa\\none\\n' > f; mkdir d; ln -s f link");
  const before = await rig.files("w");
  const second = { edits: [...edit("f", "two", "2").edits, ...edit("f", "two", "3").edits] };
  for (const [request, code, said] of [
    [edit("f", "three", ""), "edit_not_found", "is not there"],
    [edit("f", "  two", ""), "edit_not_found", "line 2 has it with other spaces or tabs"],
    [edit("f", "", "", second), "edit_not_found", 'edit 2 to "f"'],
    [edit("f", "one", ""), "edit_ambiguous", "2 times (lines 1, 4)"],
    [edit("f", "aa", ""), "edit_ambiguous", "2 times (line 3)"],
    [edit("f", "two", "", { ifDigest: sha256("other") }), "target_changed", "read it again"],
    [edit("none", "a", ""), "source_missing", "not a stored file"],
    [edit("d", "a", ""), "not_a_file", "a folder"],
    [edit("link", "two", ""), "not_a_file", "never followed"],
  ] as const) {
    const error = { code, message: expect.stringContaining(said) };
    expect(await rig.run("w", { ...request, task: "other" })).toMatchObject({ state: "failed", effect: "none", error });
  }
  expect(await rig.files("w")).toEqual(before);
  expect(await rig.sandboxes()).toHaveLength(1);
});

test("a file that changes in the sandbox at the last moment is not overwritten", async () => {
  const rig = await startRig();
  await rig.sh("w", "echo one > f");
  let folder: string;
  rig.intercept("call:launch", ({ handle, deliver }) => {
    folder = handle.path;
    writeFileSync(join(folder, "f"), "one, and more\n");
    return deliver();
  });
  expect((await rig.run("w", edit("f", "one", "two"))).error.code).toBe("target_changed");
  expect([readdirSync(folder), readFileSync(join(folder, "f"), "utf8")]).toEqual([["f"], "one, and more\n"]);
  expect(await rig.files("w")).toEqual({ f: "one\n" });
});

test("an edit that another task overtakes is held, or with ifDigest refused, and both sides are kept", async () => {
  const rig = await startRig();
  for (const [workspace, more, outcome] of [
    ["plain", {}, { state: "held", hold: { kind: "conflict" } }],
    ["guarded", { ifDigest: sha256("one") }, { state: "failed", error: { code: "target_changed" } }],
  ] as const) {
    await rig.sh(workspace, "printf one > f");
    const pause = rig.pauseBefore("call:launch");
    const { id } = await rig.submit(workspace, edit("f", "one", "slow", { task: "slow", ...more }));
    await pause.reached;
    await rig.run(workspace, edit("f", "one", "quick"));
    pause.open();
    expect(await rig.settle(id)).toMatchObject(outcome);
    expect(await rig.filesOf((await rig.service.operations.trees(operator, id)).result)).toEqual({ f: "slow" });
    expect(await rig.files(workspace)).toEqual({ f: "quick" });
  }
});

test("where text merges by line, an edit and a patch merge too, unless a person approved that very result", async () => {
  const rig = await startRig();
  const patch = { kind: "patch", patch: "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n-1\n+one\n 2\n" } as const;
  for (const request of [edit("f", "1", "one"), patch]) {
    for (const requireApproval of [false, true]) {
      const workspace = `${request.kind}-${requireApproval}`;
      await rig.service.workspaces.put(operator, workspace, { merge: "lines" });
      await rig.sh(workspace, "seq 5 > f");
      const pause = rig.pauseBefore("call:launch");
      const { id } = await rig.submit(workspace, { ...request, requireApproval });
      if (requireApproval) {
        const { operationDigest: digest } = await rig.settle(id);
        await rig.service.operations.approve({ ...operator, name: "other" }, id, { digest });
      }
      await pause.reached;
      await rig.run(workspace, edit("f", "5", "five", { task: "quick" }));
      pause.open();
      expect((await rig.settle(id)).state).toBe(requireApproval ? "held" : "completed");
      expect((await rig.files(workspace)).f).toBe(`${requireApproval ? 1 : "one"}\n2\n3\n4\nfive\n`);
    }
  }
});

test("an edit beside a process is made to what the process has written since the last turn", async () => {
  const world = await startWorld();
  await world.sh("w", "echo one > f");
  await world.start("writer", "for line in two three; do until rm go; do sleep 0.02; done; echo $line >> f; done");
  const after = async (line: string, request) => {
    writeFileSync(join(await world.folder(), "go"), "");
    await eventually(() => world.onDisk("f")).toContain(line);
    expect((await world.run("w", request)).error).toBeNull();
  };
  await after("two", edit("f", "one", "1"));
  await after("three", edit("f", "three", "3"));
  expect(await world.files("w")).toEqual({ f: "1\ntwo\n3\n" });
});
