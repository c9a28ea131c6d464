import { HandoffError } from "../../../common/errors.js";
import { type Digest, isDigest } from "../../format/digest.js";
import { CHUNK_BYTES, MAX_LINK_BYTES, MAX_TREE_BYTES } from "../../format/limits.js";
import { byteLength, isCanonical, parsePath } from "../../format/names.js";
import { type Chunk, isTime } from "../../format/tree.js";

/** `mtime` is in microseconds. Without it, the entry has the time at which it is written. */
export interface FileStep {
  path: string;
  mode: number;
  mtime?: number;
  size: number;
  digest: Digest;
}

/** One change to a folder. A step that makes something replaces whatever else is at its path. */
export type Step =
  /** Removes what is there, with all it holds. */
  | { op: "remove"; path: string }
  /** Makes a folder that its owner can fill. `attributes` gives it its exact mode later. */
  | { op: "folder"; path: string; mode: number }
  /** Writes a file of at most one chunk from the batch's pack. */
  | ({ op: "file" } & FileStep)
  /** Writes an object of the pack into the staged copy of a large file. */
  | ({ op: "chunk"; path: string } & Chunk)
  /** The same, but from offset `from` of the file that is being replaced. */
  | ({ op: "keep"; path: string; from: number } & Chunk)
  /** Hashes the staged copy and gives it its name. Never in a batch with its chunks, whose replay would stage anew. */
  | ({ op: "finish"; chunks: Digest[] } & FileStep)
  | { op: "link"; path: string; target: string; mtime?: number }
  /** Sets a folder's mode, or any entry's time. */
  | { op: "attributes"; path: string; mode?: number; mtime?: number };

/** Applied in order, each by any process. Applying one again straight after itself changes nothing. */
export interface Batch {
  steps: Step[];
  /** May be empty. */
  pack: Buffer;
}

const isUpTo = (value: unknown, most: number): boolean =>
  Number.isSafeInteger(value) && (value as number) >= 0 && (value as number) <= most;
const isMode = (value: unknown): boolean => isUpTo(value, 0o777);
const isOffset = (value: unknown): boolean => isUpTo(value, MAX_TREE_BYTES);
const isTimeOrNone = (value: unknown): boolean => value === undefined || isTime(value);
const isChunk = (step: Chunk): boolean =>
  isOffset(step.offset) && isUpTo(step.size, CHUNK_BYTES) && isDigest(step.digest);
const isFile = (step: FileStep): boolean => isMode(step.mode) && isTimeOrNone(step.mtime) && isDigest(step.digest);

/** Throws `invalid_path` or `invalid_step`. */
export function checkStep(step: Step): void {
  if (typeof step?.path !== "string" || step.path === "" || parsePath(step.path) !== step.path) {
    throw new HandoffError(
      "invalid_path",
      `a restore step names ${JSON.stringify(step?.path)}, not a path in the tree`,
    );
  }
  if (!isWellFormed(step)) {
    throw new HandoffError("invalid_step", `the restore step for ${JSON.stringify(step.path)} is malformed`);
  }
}

function isWellFormed(step: Step): boolean {
  switch (step.op) {
    case "remove":
      return true;
    case "folder":
      return isMode(step.mode);
    case "file":
      return isFile(step) && isUpTo(step.size, CHUNK_BYTES);
    case "chunk":
      return isChunk(step);
    case "keep":
      return isChunk(step) && isOffset(step.from);
    case "finish":
      return isFile(step) && isOffset(step.size) && Array.isArray(step.chunks) && step.chunks.every(isDigest);
    case "link": {
      const { target } = step;
      if (typeof target !== "string" || target === "") return false;
      return isCanonical(target) && byteLength(target) <= MAX_LINK_BYTES && isTimeOrNone(step.mtime);
    }
    case "attributes":
      return (step.mode === undefined || isMode(step.mode)) && isTimeOrNone(step.mtime);
    default:
      return false;
  }
}
