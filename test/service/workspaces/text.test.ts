import { describe, expect, test } from "vitest";
import { MAX_TEXT_BYTES, mergeText } from "../../../service/workspaces/merge/text.js";
import { hasPrograms } from "../../support/servers.js";
import { withFolder } from "../../support/trees.js";
import { compareWithGit, noVerdicts, randomVersions } from "./git/merge-file.js";

function merge(base: string, operation: string, head: string) {
  const bytes = (text: string) => Buffer.from(text, "latin1");
  const result = mergeText({ base: bytes(base), operation: bytes(operation), head: bytes(head) });
  return "merged" in result ? result.merged.toString("latin1") : result;
}

const numbered = (count: number) => Array.from({ length: count }, (_, line) => `line ${line}\n`);

describe("a line merge", () => {
  test.each([
    ["separate lines", "a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", "A\nb\nC\n"],
    ["a change that both sides made", "a\nb\nc\n", "A\nb\nc\n", "A\nb\nC\n", "A\nb\nC\n"],
    ["CRLF", "a\r\nb\r\nc\r\n", "A\r\nb\r\nc\r\n", "a\r\nb\r\n", "A\r\nb\r\n"],
    ["no last line ending", "a\nb\nc", "A\nb\nc", "a\nb\nc\nd", "A\nb\nc\nd"],
    ["bytes that are not UTF-8", "\xe9\nb\nc\n", "\xe9\xff\nb\nc\n", "\xe9\nb\n\x80\n", "\xe9\xff\nb\n\x80\n"],
  ])("keeps %s", (_, base, operation, head, merged) => {
    expect(merge(base, operation, head)).toBe(merged);
  });

  test.each([
    ["one line", "a\nb\nc\n", "a\nB\nc\n", "a\nX\nc\n", "same lines, near line 2"],
    ["neighbouring lines", "a\nb\nc\n", "A\nb\nc\n", "a\nB\nc\n", "same lines, near line 1"],
    ["the end", "a\n", "a\nb\n", "a\nc\n", "same lines, near line 2"],
    ["an empty file", "", "a\n", "b\n", "same lines, near line 1"],
    ["a file with a NUL", "a\n\0\nc\n", "A\n\0\nc\n", "a\n\0\nC\n", "not text"],
  ])("is a conflict where both sides changed %s", (_, base, operation, head, reason) => {
    expect(merge(base, operation, head)).toEqual({ conflict: expect.stringContaining(reason) });
  });

  test("takes thousands of edits to a long file", () => {
    const lines = numbered(50_000);
    const edited = (...offsets: number[]) =>
      lines.map((line, at) => (offsets.includes(at % 10) ? `new ${line}` : line));
    expect(merge(lines.join(""), edited(0).join(""), edited(5).join("")) === edited(0, 5).join("")).toBe(true);
  });

  test.each([
    ["bytes", "x".repeat(MAX_TEXT_BYTES)],
    ["lines", "\n".repeat(500_000)],
  ])("refuses too many %s", (_, middle) => {
    expect(merge(`a\n${middle}\nb\n`, `A\n${middle}\nb\n`, `a\n${middle}\nB\n`)).toEqual({
      conflict: expect.stringContaining("too large"),
    });
  });

  test("gives up on a long file that one side turned upside down", () => {
    const lines = numbered(20_000);
    expect(merge(lines.join(""), lines.toReversed().join(""), `${lines.join("")}more\n`)).toEqual({
      conflict: expect.stringContaining("too many lines moved"),
    });
  });

  test("gives up on a long file of one repeated line", () => {
    const every = (count: number) => `x\n${`${"\n".repeat(count)}x\n`.repeat(200)}`;
    expect(merge(`a\nb\n${every(2000)}`, `A\nb\n${every(2000)}`, `a\nb\n${every(2002)}`)).toEqual({
      conflict: expect.stringContaining("too many lines moved or repeat"),
    });
  });

  test("takes a change that lies outside all that the other side moved", () => {
    const [top, middle] = ["a\nb\n", numbered(2000)];
    const moved = middle.toReversed().join("");
    expect(merge(top + middle.join(""), top + moved, `A\nb\n${middle.join("")}`)).toBe(`A\nb\n${moved}`);
  });

  test.runIf(hasPrograms("git"))("gives git's bytes and has all of git's conflicts, on seeded random edits", () =>
    withFolder(async (scratch) => {
      const counts = noVerdicts();
      for (let seed = 1; seed <= 600; seed++) counts[compareWithGit(scratch, randomVersions(seed))]++;
      expect(counts).toMatchObject({ "only git conflicts": 0, "other bytes": 0 });
      expect(counts["same bytes"]).toBeGreaterThan(250);
      expect(counts["both conflict"]).toBeGreaterThan(150);
      expect(counts["only we conflict"]).toBeLessThan(15);
    }),
  );
});
