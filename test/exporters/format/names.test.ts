import fc from "fast-check";
import { expect, test } from "vitest";
import { MAX_NAME_BYTES, MAX_PATH_BYTES } from "../../../exporters/format/limits.js";
import {
  byteLength,
  diskPath,
  isCanonical,
  isValidName,
  isWithin,
  nameFromBytes,
  nameToBytes,
  parsePath,
} from "../../../exporters/format/names.js";

const piece = fc.oneof(
  fc.uint8Array({ min: 1, maxLength: 3 }).map((bytes) => Buffer.from(bytes)),
  fc.constantFrom("\uFFFD", "\uFEFF", "ff", "2f", "é", "😀").map((text) => Buffer.from(text)),
  // A surrogate, an overlong "/", a cut character, and one past the last.
  fc.constantFrom("eda080", "c0af", "f09f98", "f4908080").map((hex) => Buffer.from(hex, "hex")),
);

test("any bytes survive the escape, JSON and a URL", () => {
  fc.assert(
    fc.property(fc.array(piece), (pieces) => {
      const bytes = Buffer.concat(pieces);
      const name = nameFromBytes(bytes);
      expect(nameToBytes(decodeURIComponent(encodeURIComponent(JSON.parse(JSON.stringify(name)))))).toEqual(bytes);
      expect([isCanonical(name), byteLength(name)]).toEqual([true, bytes.length]);
    }),
    { seed: 1, numRuns: 2000 },
  );
});

test("valid text is left alone and other bytes are spelled out", () => {
  expect(nameFromBytes(Buffer.from("100% é\\😀"))).toBe("100% é\\😀");
  expect(nameFromBytes(Buffer.from("caf\xe9", "latin1"))).toBe("caf\uFFFDe9");
  expect(diskPath("/é", "\uFFFDe9")).toEqual(Buffer.from("/\xc3\xa9/\xe9", "latin1"));
});

test.each([
  ...["", ".", "..", "a/b", "a\0", "\uD800", "\uFFFD", "\uFFFDFF"],
  // Second spellings of "/", "..", NUL and "é".
  ...["\uFFFD2f", "\uFFFD2e\uFFFD2e", "\uFFFD00", "\uFFFDc3\uFFFDa9"],
])("%j is not a name", (name) => {
  expect(isValidName(name)).toBe(false);
});

test("a name's length counts in bytes", () => {
  expect(isValidName("\uFFFDff".repeat(MAX_NAME_BYTES))).toBe(true);
  expect(isValidName("é".repeat(128))).toBe(false);
});

test("paths are normalised", () => {
  expect(["", ".", "./a//b/", "...", "a\\..\\b"].map(parsePath)).toEqual(["", "", "a/b", "...", "a\\..\\b"]);
});

test.each(["/a", "..", "a/../b", "a/\uFFFD2e\uFFFD2e", "a\0", "a/".repeat(MAX_PATH_BYTES)])(
  "a path that could leave the workspace or not be restored is refused (%#)",
  (path) => {
    expect(() => parsePath(path)).toThrow(expect.objectContaining({ code: "invalid_path" }));
  },
);

test("a path is within a folder by whole names", () => {
  expect(["", "a", "a/b", "a/bc"].map((folder) => isWithin("a/bc", folder))).toEqual([true, true, false, true]);
});
