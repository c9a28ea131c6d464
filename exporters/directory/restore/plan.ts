import { HandoffError } from "../../../common/errors.js";
import type { Digest } from "../../format/digest.js";
import { MAX_REPORTED_DIGESTS, MIB } from "../../format/limits.js";
import { comparePaths } from "../../format/names.js";
import { type Block, encodePack, type ObjectSource, parsePack } from "../../format/pack.js";
import {
  chunksOf,
  type Entry,
  type FileEntry,
  type FolderEntry,
  sameContent,
  type TreeRef,
} from "../../format/tree.js";
import { type Change, diffTrees } from "../../format/tree-diff.js";
import type { TreeReader } from "../../format/tree-reader.js";
import type { Batch, Step } from "./steps.js";

/** These three keep a batch within one frame, and the call that applies it to seconds. */
export const BATCH_STEPS = 10_000;
const BATCH_TEXT_CHARACTERS = 4 * MIB;
const BATCH_WRITE_BYTES = 512 * MIB;

const NO_PACK = Buffer.alloc(0);

export interface PlanOptions {
  /** Restore the recorded times. Otherwise what changes gets the current time, so that `make` notices. */
  keepTimes: boolean;
}

/** The batches that turn a folder holding `from` into one holding `to`. */
export function restoreBatches(
  reader: TreeReader,
  from: TreeRef,
  to: TreeRef,
  source: ObjectSource,
  options: PlanOptions,
): AsyncGenerator<Batch> {
  return batchesFor(diffTrees(reader, from, to, { times: options.keepTimes }), source, options);
}

/**
 * The batches that carry out some changes. Each `before` must be what the disk holds: chunks that a large file
 * keeps are copied from it, not fetched. Throws `content_missing` if the source ends early.
 */
export async function* batchesFor(
  changes: AsyncIterable<Change[]> | Iterable<Change[]>,
  source: ObjectSource,
  { keepTimes }: PlanOptions,
): AsyncGenerator<Batch> {
  const plan = await planOf(changes, keepTimes);
  const { uses } = plan;
  const batcher = new Batcher(plan.large);
  yield* batcher.addAll([...plan.removals, ...plan.local]);
  for await (const pack of uses.size > 0 ? source.packs([...uses.keys()]) : []) {
    const blocks = parsePack(pack);
    for (const block of blocks) {
      const steps = block.objects.flatMap(([digest]) => {
        const using = uses.get(digest) ?? [];
        uses.delete(digest);
        return using;
      });
      yield* batcher.addAll(steps, { pack, blocks, block });
    }
    // The last pack shares its batch with the closing steps, so a small restore is one call.
    if (uses.size > 0) yield* batcher.flush();
  }
  if (uses.size > 0) {
    const message = `the source ended without ${uses.size} of the objects that the restore needs`;
    throw new HandoffError("content_missing", message, {
      details: { digests: [...uses.keys()].slice(0, MAX_REPORTED_DIGESTS) },
    });
  }
  // Naming a file changes its folder's time, so every file is finished before the folders are.
  while (batcher.unfinished) yield* batcher.flush();
  yield* batcher.addAll(plan.closing.reverse());
  yield* batcher.flush();
}

async function planOf(changes: AsyncIterable<Change[]> | Iterable<Change[]>, keepTimes: boolean): Promise<Plan> {
  const all: Change[] = [];
  for await (const group of changes) for (const change of group) all.push(change);
  const plan = new Plan(keepTimes);
  // Depth first is the order of an export, and so the order in which objects lie in packs.
  for (const change of all.sort((a, b) => comparePaths(a.path, b.path))) plan.add(change);
  return plan;
}

interface LargeFile {
  finish: Step;
  chunksLeft: number;
}

/** Sorts changes into steps by when they can run. */
class Plan {
  /** First, which frees space and lets a name change only its case. */
  readonly removals: Step[] = [];
  /** Steps that need no object. */
  readonly local: Step[] = [];
  readonly uses = new Map<Digest, Step[]>();
  readonly large = new Map<string, LargeFile>();
  /** Applied in reverse, so a folder is closed after those in it. */
  readonly closing: Step[] = [];
  readonly #keepTimes: boolean;

  constructor(keepTimes: boolean) {
    this.#keepTimes = keepTimes;
  }

  add({ path, before, after }: Change): void {
    if (!after || (before?.type === "folder" && after.type !== "folder")) this.removals.push({ op: "remove", path });
    if (!after) return;
    const mtime = this.#keepTimes ? after.mtime : undefined;
    if (after.type === "folder") {
      this.#addFolder(path, before, after, mtime);
    } else if (sameContent(before, after)) {
      if (mtime !== undefined) this.local.push({ op: "attributes", path, mtime });
    } else if (after.type === "link") {
      this.local.push({ op: "link", path, target: after.target, mtime });
    } else {
      // Written anew even for a change of mode, because chmod would reach every hard link to the old file.
      this.#addFile(path, before, after, mtime);
    }
  }

  #addFolder(path: string, before: Entry | undefined, { mode }: FolderEntry, mtime: number | undefined): void {
    if (before?.type !== "folder") this.local.push({ op: "folder", path, mode });
    if (before?.type !== "folder" || before.mode !== mode) this.closing.push({ op: "attributes", path, mode, mtime });
    else if (mtime !== undefined) this.closing.push({ op: "attributes", path, mtime });
  }

  #addFile(path: string, before: Entry | undefined, after: FileEntry, mtime: number | undefined): void {
    const { chunks } = after;
    const file: Step = { op: "file", path, mode: after.mode, mtime, size: after.size, digest: after.digest };
    if (!chunks) {
      if (after.size === 0) this.local.push(file);
      else this.#use(after.digest, file);
      return;
    }
    this.large.set(path, { finish: { ...file, op: "finish", chunks }, chunksLeft: chunks.length });
    const held = new Map((before?.type === "file" ? chunksOf(before) : []).map((old) => [old.digest, old.offset]));
    for (const { digest, offset, size } of chunksOf(after)) {
      const from = held.get(digest);
      if (from === undefined) this.#use(digest, { op: "chunk", path, offset, size, digest });
      else this.local.push({ op: "keep", path, offset, digest, from, size });
    }
  }

  #use(digest: Digest, step: Step): void {
    const steps = this.uses.get(digest);
    if (steps) steps.push(step);
    else this.uses.set(digest, [step]);
  }
}

/** Where a step's object is. */
interface Supply {
  pack: Buffer;
  blocks: Block[];
  block: Block;
}

/** Cuts a run of steps into bounded batches, each with the blocks that it needs. */
class Batcher {
  readonly #large: Map<string, LargeFile>;
  #steps: Step[] = [];
  #blocks = new Set<Block>();
  #supply?: Supply;
  #characters = 0;
  #writeBytes = 0;
  /** Files whose last chunk is in the open batch or an earlier one. */
  #staged: Step[] = [];

  constructor(large: Map<string, LargeFile>) {
    this.#large = large;
  }

  get unfinished(): boolean {
    return this.#staged.length > 0;
  }

  /** Yields the batches that these steps fill. */
  *addAll(steps: readonly Step[], supply?: Supply): Generator<Batch> {
    for (const step of steps) {
      this.#push(step);
      if (supply) {
        this.#supply = supply;
        this.#blocks.add(supply.block);
      }
      if (step.op === "chunk" || step.op === "keep") {
        const file = this.#large.get(step.path) as LargeFile;
        if (--file.chunksLeft === 0) this.#staged.push(file.finish);
      }
      if (this.#isFull()) yield* this.flush({ midPack: true });
    }
  }

  /** No two batches share a pack, so whoever has applied one may `discard` it. */
  flush({ midPack = false } = {}): Batch[] {
    const batches = this.#steps.length > 0 ? [{ steps: this.#steps, pack: this.#pack(midPack) }] : [];
    this.#steps = [];
    this.#blocks = new Set();
    this.#supply = undefined;
    this.#characters = 0;
    this.#writeBytes = 0;
    while (this.unfinished && !this.#isFull()) this.#push(this.#staged.shift() as Step);
    return batches;
  }

  #push(step: Step): void {
    this.#steps.push(step);
    this.#characters += step.path.length + (step.op === "link" ? step.target.length : 0);
    this.#writeBytes += "size" in step ? step.size : 0;
  }

  #isFull(): boolean {
    return (
      this.#steps.length >= BATCH_STEPS ||
      this.#characters >= BATCH_TEXT_CHARACTERS ||
      this.#writeBytes >= BATCH_WRITE_BYTES
    );
  }

  #pack(midPack: boolean): Buffer {
    if (!this.#supply) return NO_PACK;
    const { pack, blocks } = this.#supply;
    const whole = blocks.length === this.#blocks.size && blocks.every((block) => this.#blocks.has(block));
    return whole && !midPack ? pack : encodePack([...this.#blocks]);
  }
}
