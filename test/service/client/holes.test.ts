import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { stagedPath } from "../../../exporters/directory/restore/apply.js";
import { copyKeepingHoles, dataRuns } from "../../../exporters/directory/restore/holes.js";
import { sync } from "../../exporters/directory/transfer.js";
import { tempFolder } from "../../support/cli.js";
import { startWorld } from "./world.js";

const MIB = 2 ** 20;
const SPARSE = `truncate -s 40M hole; truncate -s 3M small; truncate -s 21000001 mixed; chmod 640 mixed
for at in 0 70001 4194303 13000000; do printf data | dd of=mixed bs=1 seek=$at conv=notrunc 2>/dev/null; done
printf data | dd of=small bs=1 seek=1000000 conv=notrunc 2>/dev/null`;
const NAMES = ["hole", "mixed", "small"];

function made(script: string): string {
  const folder = tempFolder();
  execFileSync("sh", ["-ec", script], { cwd: folder });
  return folder;
}

function expectSparseCopy(copy: string, original: string) {
  expect(readFileSync(copy).equals(readFileSync(original)), copy).toBe(true);
  expect(statSync(copy).blocks * 512, copy).toBeLessThan(MIB / 4);
}

test("holes stay holes in a new sandbox, a pull, an updated file and a download", async () => {
  const { client, sh } = await startWorld();
  const original = made(SPARSE);
  const first = await sh(SPARSE);
  const [sandbox] = (await client.sandboxes.list()).items;
  await client.sandboxes.replace(sandbox.id);
  const second = await sh("test $(du -k hole small mixed -c | tail -1 | cut -f1) -lt 512");
  expect([first.state, second.state, (await client.sandboxes.list()).items[0].id === sandbox.id]).toEqual([
    "completed",
    "completed",
    false,
  ]);

  const folder = tempFolder();
  await client.pull(folder, { workspace: "w" });
  for (const name of NAMES) expectSparseCopy(join(folder, name), join(original, name));

  await sh("echo end >> mixed");
  execFileSync("sh", ["-c", "echo end >> mixed"], { cwd: original });
  await client.pull(folder, { workspace: "w" });
  expectSparseCopy(join(folder, "mixed"), join(original, "mixed"));

  for (const name of NAMES) {
    await client.files.download({ workspace: "w" }, name, join(folder, "saved"));
    expectSparseCopy(join(folder, "saved"), join(original, name));
  }
});

test("what an interrupted restore staged does not show through a hole", async () => {
  const [original, target] = [made(SPARSE), tempFolder()];
  writeFileSync(join(target, stagedPath("mixed")), Buffer.alloc(9 * MIB, 7));
  await sync(original, target, { replay: true });
  expect(readdirSync(target)).toEqual(NAMES);
  expect(readFileSync(join(target, "mixed")).equals(readFileSync(join(original, "mixed")))).toBe(true);
});

test("a copy keeps holes and the mode, and takes no name that is in use", async () => {
  const folder = made(`${SPARSE}; echo plain > plain`);
  for (const name of [...NAMES, "plain"]) {
    const [from, to] = [join(folder, name), join(folder, `${name}.copy`)];
    await copyKeepingHoles(from, to);
    await expect(copyKeepingHoles(join(folder, "small"), to)).rejects.toMatchObject({ code: "EEXIST" });
    expectSparseCopy(to, from);
    expect(statSync(to).mode).toBe(statSync(from).mode);
  }
});

test("the runs of any bytes at any offset add up to them", () => {
  const marks = fc.array(fc.nat(30_000), { maxLength: 6 });
  const property = fc.property(fc.nat(30_000), marks, fc.nat(9000), (length, positions, offset) => {
    const bytes = Buffer.alloc(length);
    for (const at of positions) bytes[at] = 1;
    const file = Buffer.alloc(offset + length);
    let written = 0;
    for (const run of dataRuns(bytes, offset)) written += run.bytes.copy(file, run.offset);
    expect(file.subarray(offset).equals(bytes)).toBe(true);
    expect(written).toBeLessThanOrEqual(positions.length * 4096);
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});
