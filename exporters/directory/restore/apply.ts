import {
  chmodSync,
  closeSync,
  constants,
  fchmodSync,
  fstatSync,
  ftruncateSync,
  mkdirSync,
  openSync,
  renameSync,
  symlinkSync,
  unlinkSync,
  write,
  writeSync,
} from "node:fs";
import { promisify } from "node:util";
import { HandoffError, hasCode } from "../../../common/errors.js";
import { assertDigest, type Digest, labelled, sha256 } from "../../format/digest.js";
import { CHUNK_BYTES } from "../../format/limits.js";
import { diskPath, joinPath, nameToBytes } from "../../format/names.js";
import { type DiskPath, isAbsent, lstatIfPresent, openToRead, PLAIN_OPEN, readInto, TO_EDIT } from "../disk.js";
import { Pacer } from "../pacer.js";
import { baseName, Parents, parentOf } from "../parents.js";
import { removeTree } from "../remove.js";
import { hashWholeFile, peekChunk } from "../scan/hash-file.js";
import { setMtime } from "../scan/stamps.js";
import type { StatCache } from "../scan/stat-cache.js";
import { dataRuns, type Run } from "./holes.js";
import { PackReader } from "./pack-reader.js";
import { RunningHashes } from "./running-hashes.js";
import { type Batch, checkStep, type FileStep, type Step } from "./steps.js";
import { WrittenFiles } from "./written-files.js";

type StepOf<Op extends Step["op"]> = Extract<Step, { op: Op }>;

export interface OpenBatch extends Batch {
  objects: PackReader;
}

/** What one batch leaves for later work in the same folder. Both only save time. */
export interface Remembering {
  cache?: StatCache;
  hashes?: RunningHashes;
}

const NO_BYTES = Buffer.alloc(0);
const STAGED_MODE = 0o600;

/** For reading what a staged file has where a chunk has zeros. */
let gap: Buffer | undefined;

/**
 * Carries out a batch under `root`, which is made if need be. A file gets its name only when all of its bytes are
 * written and hashed, and by a rename, so nothing is written through a link of either kind.
 */
export async function applyBatch(root: string, batch: Batch, options: Remembering = {}): Promise<void> {
  await applyOpened(root, openBatch(batch), options);
}

/** Checks a batch and starts decoding its pack, which can go on while an earlier batch is written. */
export function openBatch(batch: Batch): OpenBatch {
  const needed = new Set<Digest>();
  for (const step of batch.steps) {
    checkStep(step);
    if (step.op === "chunk" || (step.op === "file" && step.size > 0)) needed.add(step.digest);
  }
  return { ...batch, objects: new PackReader(batch.pack, needed) };
}

export async function applyOpened(
  root: string,
  { steps, objects }: OpenBatch,
  { cache, hashes = new RunningHashes() }: Remembering,
): Promise<void> {
  const written = cache && new WrittenFiles(cache);
  mkdirSync(root, { recursive: true });
  await new Writer(root, objects, hashes, written).run(steps).finally(() => objects.close());
  await written?.commit();
}

/** Beside the file, so the rename cannot cross a mount; the same each time, so a later attempt takes it over. */
export function stagedPath(path: string): string {
  return joinPath(parentOf(path), `.handoff-${sha256(baseName(path)).slice(0, 16)}.part`);
}

/** Excludes what `stagedPath` names. */
export const STAGED_PATTERN = `.handoff-${"[0-9a-f]".repeat(16)}.part`;

export function isStagedName(name: string): boolean {
  return /^\.handoff-[0-9a-f]{16}\.part$/.test(name);
}

class Writer {
  readonly #root: string;
  readonly #objects: PackReader;
  readonly #hashes: RunningHashes;
  readonly #written?: WrittenFiles;
  readonly #parents: Parents;
  readonly #pacer = new Pacer();

  constructor(root: string, objects: PackReader, hashes: RunningHashes, written: WrittenFiles | undefined) {
    this.#root = root;
    this.#objects = objects;
    this.#hashes = hashes;
    this.#written = written;
    this.#parents = new Parents(root, TO_EDIT);
  }

  async run(steps: readonly Step[]): Promise<void> {
    try {
      for (const step of steps) {
        if (this.#pacer.due) await this.#pacer.rest();
        await this.#apply(step);
      }
    } finally {
      this.#parents.close();
    }
  }

  async #apply(step: Step): Promise<void> {
    if (step.op === "remove") {
      if (this.#parents.reach(step.path)) await this.#remove(step.path);
      return;
    }
    this.#parents.make(step.path);
    switch (step.op) {
      case "folder":
        return this.#makeFolder(step);
      case "file":
        return this.#writeFile(step);
      case "chunk":
        return this.#writeChunk(step);
      case "keep":
        return this.#keepChunk(step);
      case "finish":
        return this.#finish(step);
      case "link":
        return this.#makeLink(step);
      case "attributes":
        return this.#setAttributes(step);
    }
  }

  #disk(path: string): DiskPath {
    return diskPath(this.#root, path);
  }

  #remove(path: string): Promise<void> {
    this.#parents.forget(path);
    return removeTree(this.#root, path);
  }

  #makeFolder({ path, mode }: StepOf<"folder">): void {
    const disk = this.#disk(path);
    const stats = lstatIfPresent(disk);
    if (stats?.isDirectory()) return;
    if (stats) unlinkSync(disk);
    mkdirSync(disk, mode | TO_EDIT);
  }

  async #writeFile(step: StepOf<"file">): Promise<void> {
    const bytes = step.size > 0 ? await this.#objects.read(step.digest) : NO_BYTES;
    if (step.size === 0) assertDigest(bytes, step.digest);
    if (bytes.length !== step.size) throw mismatch(step);
    const staged = stagedPath(step.path);
    const flags = constants.O_WRONLY | constants.O_CREAT | constants.O_EXCL;
    const fd = await this.#create(staged, (disk) => openSync(disk, flags, STAGED_MODE));
    try {
      let end = 0;
      for (const run of dataRuns(bytes, 0)) {
        writeAll(fd, run.bytes, run.offset);
        end = run.offset + run.bytes.length;
      }
      if (end < bytes.length) ftruncateSync(fd, bytes.length);
      await this.#publish(fd, staged, step);
    } catch (error) {
      await this.#remove(staged);
      throw error;
    } finally {
      closeSync(fd);
    }
  }

  async #writeChunk({ path, offset, size, digest }: StepOf<"chunk">): Promise<void> {
    // `finish` checks the digest of the whole file before it gets its name.
    const bytes = await this.#objects.readUnhashed(digest);
    if (bytes.length !== size) throw mismatch({ path, digest });
    const fd = await this.#openStaged(path);
    try {
      await this.#hashes.during(path, fd, offset, bytes, async () => {
        for (const run of runsToStage(fd, bytes, offset)) {
          // On the thread pool, so that this thread can hash it and receive the next pack meanwhile.
          const { bytesWritten } = await promisify(write)(fd, run.bytes, 0, run.bytes.length, run.offset);
          writeAll(fd, run.bytes.subarray(bytesWritten), run.offset + bytesWritten);
        }
      });
    } finally {
      closeSync(fd);
    }
  }

  async #keepChunk({ path, offset, digest, from, size }: StepOf<"keep">): Promise<void> {
    const fd = await this.#openStaged(path);
    let old: number | undefined;
    try {
      if (lstatIfPresent(this.#disk(path))?.isFile()) old = openToRead(this.#disk(path), false);
      const bytes = old === undefined ? NO_BYTES : peekChunk(old, from, from + size);
      if (bytes.length !== size || sha256(bytes) !== digest) {
        const message = `${JSON.stringify(path)} changed while it was being updated; try again when it is at rest`;
        throw new HandoffError("tree_changing", message, { details: { path } });
      }
      await this.#hashes.during(path, fd, offset, bytes, async () => {
        for (const run of runsToStage(fd, bytes, offset)) writeAll(fd, run.bytes, run.offset);
      });
    } finally {
      if (old !== undefined) closeSync(old);
      closeSync(fd);
    }
  }

  /** Opens a large file's staged copy, unless something that is not safe to write to has its name. */
  async #openStaged(path: string): Promise<number> {
    const staged = stagedPath(path);
    const stats = lstatIfPresent(this.#disk(staged));
    const usable = stats?.isFile() && stats.nlink === 1 && (stats.mode & STAGED_MODE) === STAGED_MODE;
    if (stats && !usable) await this.#remove(staged);
    return openSync(this.#disk(staged), constants.O_RDWR | constants.O_CREAT | PLAIN_OPEN, STAGED_MODE);
  }

  async #finish(step: StepOf<"finish">): Promise<void> {
    const staged = stagedPath(step.path);
    const stats = lstatIfPresent(this.#disk(staged));
    // With nothing staged this is a replay, and the file must already be right.
    const subject = stats ?? lstatIfPresent(this.#disk(step.path));
    if (!subject?.isFile()) throw mismatch(step);
    // The file may end in a hole, and what an earlier attempt staged may have been longer.
    const resize = stats !== undefined && stats.size !== step.size;
    const fd = resize ? await this.#openStaged(step.path) : openToRead(this.#disk(stats ? staged : step.path), false);
    try {
      const start = this.#hashes.take(step.path, fd);
      if (resize) ftruncateSync(fd, step.size);
      const fits = fstatSync(fd).size === step.size && start.length <= step.size;
      if (!fits || (await hashWholeFile(fd, step.size, this.#pacer, start)) !== step.digest) {
        await this.#remove(staged);
        throw mismatch(step);
      }
      if (stats) await this.#publish(fd, staged, step);
    } finally {
      closeSync(fd);
    }
  }

  async #publish(fd: number, staged: string, step: FileStep): Promise<void> {
    fchmodSync(fd, step.mode);
    if (step.mtime !== undefined) setMtime(this.#disk(staged), step.mtime);
    await this.#rename(staged, step.path);
    if (step.mtime !== undefined) this.#written?.note(fd, step);
  }

  async #makeLink({ path, target, mtime }: StepOf<"link">): Promise<void> {
    const staged = stagedPath(path);
    await this.#create(staged, (disk) => symlinkSync(nameToBytes(target), disk));
    if (mtime !== undefined) setMtime(this.#disk(staged), mtime);
    await this.#rename(staged, path);
  }

  #setAttributes({ path, mode, mtime }: StepOf<"attributes">): void {
    const disk = this.#disk(path);
    try {
      if (mode !== undefined) {
        this.#parents.forget(path);
        const stats = lstatIfPresent(disk);
        // chmod follows links. The bits that a tree does not record, such as an inherited setgid, stay.
        if (stats?.isDirectory() && (stats.mode & 0o777) !== mode) chmodSync(disk, (stats.mode & 0o7000) | mode);
      }
      if (mtime !== undefined) setMtime(disk, mtime);
    } catch (error) {
      if (!isAbsent(error)) throw error;
    }
  }

  /** Runs an exclusive create, clearing away what an interrupted restore left. */
  async #create<T>(staged: string, create: (disk: DiskPath) => T): Promise<T> {
    try {
      return create(this.#disk(staged));
    } catch (error) {
      if (!hasCode(error, "EEXIST")) throw error;
      await this.#remove(staged);
      return create(this.#disk(staged));
    }
  }

  async #rename(staged: string, path: string): Promise<void> {
    try {
      renameSync(this.#disk(staged), this.#disk(path));
    } catch (error) {
      if (!hasCode(error, "EISDIR")) throw error;
      await this.#remove(path);
      renameSync(this.#disk(staged), this.#disk(path));
    }
  }
}

/** A chunk's data, and its zeros too where an earlier attempt staged something else. */
function* runsToStage(fd: number, bytes: Buffer, offset: number): Generator<Run> {
  let position = offset;
  for (const run of [...dataRuns(bytes, offset), { offset: offset + bytes.length, bytes: NO_BYTES }]) {
    if (position < run.offset) {
      gap ??= Buffer.allocUnsafeSlow(CHUNK_BYTES);
      const stale = [...dataRuns(readInto(gap.subarray(0, run.offset - position), fd, position), position)];
      for (const { offset, bytes } of stale) yield { offset, bytes: Buffer.alloc(bytes.length) };
    }
    if (run.bytes.length > 0) yield run;
    position = run.offset + run.bytes.length;
  }
}

function writeAll(fd: number, bytes: Buffer, offset: number): void {
  for (let written = 0; written < bytes.length; ) {
    written += writeSync(fd, bytes, written, bytes.length - written, offset + written);
  }
}

function mismatch({ path, digest }: { path: string; digest: Digest }): HandoffError {
  const message = `the bytes restored for ${JSON.stringify(path)} do not add up to ${labelled(digest)}`;
  return new HandoffError("content_corrupt", message, { details: { path, digests: [digest] } });
}
