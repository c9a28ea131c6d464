import { expect, test } from "vitest";
import { sha256 } from "../../../exporters/format/digest.js";
import { DigestTable } from "../../../service/maintenance/gc/digest-table.js";

test("keeps every digest and its first value as it grows, also digests that differ little", () => {
  const count = 20_000;
  const alike = (n: number) => n.toString(16).padStart(32, "0").padEnd(64, "0");
  const digests = Array.from({ length: count }, (_, n) => (n % 2 ? sha256(String(n)) : alike(n)));
  const table = new DigestTable();
  expect(digests.every((digest, n) => table.add(digest, n + 1))).toBe(true);
  expect(digests.some((digest) => table.add(digest, 7))).toBe(false);
  expect(digests.every((digest, n) => table.get(digest) === n + 1)).toBe(true);
  expect([table.size, table.has(sha256("absent")), table.has(alike(1))]).toEqual([count, false, false]);
});
