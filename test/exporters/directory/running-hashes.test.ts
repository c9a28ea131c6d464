import fs from "node:fs";
import { expect, test } from "vitest";
import { applyBatch, stagedPath } from "../../../exporters/directory/restore/apply.js";
import { RunningHashes } from "../../../exporters/directory/restore/running-hashes.js";
import type { Step } from "../../../exporters/directory/restore/steps.js";
import { sha256 } from "../../../exporters/format/digest.js";
import { encodePack } from "../../../exporters/format/pack.js";
import { folderWith } from "./folder.js";

const PARTS = ["aaaa", "bbbb", "cccc", "\0\0\0\0"];
const WHOLE = PARTS.join("");

/** Stages a file's chunks, each in a batch of its own. */
function staging() {
  const root = folderWith({ file: "old" });
  const hashes = new RunningHashes();
  const staged = `${root}/${stagedPath("file")}`;
  const stage = async (index: number, text = PARTS[index]) => {
    const digest = sha256(PARTS[index]);
    const pack = encodePack([{ codec: "none", rawLength: 4, objects: [[digest, 0, 4]], bytes: Buffer.from(text) }]);
    const steps: Step[] = [{ op: "chunk", path: "file", offset: index * 4, size: 4, digest }];
    await applyBatch(root, { steps, pack }, { hashes });
  };
  const finish = () => {
    const steps: Step[] = [{ op: "finish", path: "file", mode: 0o644, size: 16, digest: sha256(WHOLE), chunks: [] }];
    return applyBatch(root, { steps, pack: Buffer.alloc(0) }, { hashes });
  };
  const takeHashedLength = () => {
    const fd = fs.openSync(staged, "r");
    const { length } = hashes.take("file", fd);
    fs.closeSync(fd);
    return length;
  };
  return { stage, finish, staged, takeHashedLength, text: () => fs.readFileSync(`${root}/file`, "utf8") };
}

test.each([
  { order: [0, 1, 2, 3], hashed: 16 },
  { order: [0, 2, 1, 3], hashed: 8 },
  { order: [0, 1, 1, 2, 3], hashed: 0 },
  { order: [0, 1, 0, 1, 2, 3], hashed: 16 },
  { order: [3, 2, 1, 0], hashed: 4 },
])("chunks in the order $order leave $hashed bytes hashed, and the rest is read", async ({ order, hashed }) => {
  const [measured, finished] = [staging(), staging()];
  for (const index of order) for (const { stage } of [measured, finished]) await stage(index);
  expect(measured.takeHashedLength()).toBe(hashed);
  await finished.finish();
  expect(finished.text()).toBe(WHOLE);
});

type Staging = ReturnType<typeof staging>;

function overwrite({ staged }: Staging) {
  fs.writeFileSync(staged, "x", { flag: "r+" });
  // Stands in for the clock, which may not have ticked since the last chunk.
  fs.utimesSync(staged, 1000, 1000);
}

test.each([
  ["a chunk arrives damaged", [0, ({ stage }: Staging) => stage(1, "bxbb"), 2, 3]],
  ["a damaged chunk replaces one that was hashed", [0, 1, 2, 3, ({ stage }: Staging) => stage(1, "bxbb")]],
  ["something else writes to it between two chunks", [0, 1, overwrite, 2, 3]],
  ["something else writes to it after the last chunk", [0, 1, 2, 3, overwrite]],
])("a staged file does not get its name when %s", async (_, events) => {
  const file = staging();
  for (const event of events) await (typeof event === "number" ? file.stage(event) : event(file));
  await expect(file.finish()).rejects.toMatchObject({ code: "content_corrupt" });
  expect(file.text()).toBe("old");
});
