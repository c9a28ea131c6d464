import { randomBytes } from "node:crypto";
import { appendFileSync, closeSync, openSync, readFileSync, writeFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { readInto } from "../../exporters/directory/disk.js";
import { measurePushAndPull, measureSandboxes } from "./installation.js";
import { measureRclone, measureRestic, measureTar } from "./peers.js";
import { measure, type Round } from "./round.js";

const EDITED = "zod/package.json";
const EDITS = 3;
const BLOCK_BYTES = 4096;
const OVERWRITTEN_BLOCK = 100_000;

/** Overwrites part of a file in place, and returns what was there. */
function swapBytes(path: string, offset: number, bytes: Buffer): Buffer {
  const fd = openSync(path, "r+");
  const before = readInto(Buffer.alloc(bytes.length), fd, offset);
  writeSync(fd, bytes, 0, bytes.length, offset);
  closeSync(fd);
  return before;
}

export async function tree(round: Round): Promise<void> {
  const input = await round.inputs.nodeModules();
  await measurePushAndPull(round, input);
  const backup = round.peers && (await measureRestic(round, input));
  const served = await measureSandboxes(round, input);
  const file = join(input.path, EDITED);
  const original = readFileSync(file);
  for (let edit = 0; edit < EDITS; edit++) {
    await measure(round, `${input.name}: one-file turn`, () => served.turn(`echo ${edit} >> input/${EDITED}`));
    appendFileSync(file, `${edit}\n`);
    if (backup) await measure(round, `${input.name}: restic backup of one edit`, backup);
  }
  writeFileSync(file, original);
  if (!round.allPeers) return;
  await measureTar(round, input);
  await measureRclone(round, input);
}

export async function file(round: Round): Promise<void> {
  const input = await round.inputs.bigFile(1);
  await measurePushAndPull(round, input);
  if (round.peers) await measureRclone(round, input);
  const backup = round.peers && (await measureRestic(round, input));
  const served = await measureSandboxes(round, input);
  if (!round.isFirst) return;
  const appending = measure(round, `${input.name}: append 1 MiB`, () =>
    served.turn("head -c 1M /dev/urandom >> input/big.bin"),
  );
  round.figures.add(`${input.name}: slowest API answer meanwhile`, await served.slowestAnswerDuring(appending));
  await measure(round, `${input.name}: overwrite 4 KiB`, () =>
    served.turn(`dd if=/dev/urandom of=input/big.bin bs=${BLOCK_BYTES} seek=${OVERWRITTEN_BLOCK} count=1 conv=notrunc`),
  );
  if (backup) {
    const big = join(input.path, "big.bin");
    const original = swapBytes(big, OVERWRITTEN_BLOCK * BLOCK_BYTES, randomBytes(BLOCK_BYTES));
    await measure(round, `${input.name}: restic backup of 4 KiB`, backup);
    swapBytes(big, OVERWRITTEN_BLOCK * BLOCK_BYTES, original);
  }
  if (round.allPeers) await measureTar(round, input);
}

export async function huge(round: Round): Promise<void> {
  const input = await round.inputs.bigFile(2);
  await measurePushAndPull(round, input);
  await measureSandboxes(round, input);
}

export async function scale(round: Round): Promise<void> {
  for (const files of [20_000, 200_000]) {
    const input = await round.inputs.generated(files);
    await measurePushAndPull(round, input);
    const served = await measureSandboxes(round, input);
    for (let edit = 0; edit < EDITS; edit++) {
      const script = `echo ${edit} >> input/package-0/folder-0/file-0.js`;
      await measure(round, `${input.name}: one-file turn`, () => served.turn(script));
    }
  }
}
