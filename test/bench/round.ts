import type { Figures, Sample } from "./figures.js";
import { assertSame, fingerprintOf, type Input, type Inputs } from "./inputs.js";
import { quiesce } from "./processes.js";

/** What one round of one suite works with. */
export interface Round {
  inputs: Inputs;
  figures: Figures;
  /** The variables of an empty MinIO, which every tool in the round uses. */
  minio: Record<string, string>;
  /** Where each peer is. Undefined when only Handoff is measured. */
  peers?: Record<"restic" | "rclone" | "zstd", string>;
  /** Whether to run the peers that no target names too. That is at most in the first round. */
  allPeers: boolean;
  isFirst: boolean;
  /** A path that does not exist yet, removed with the round. */
  freshPath(): string;
  /** Registers what to do once the round is over. */
  atEnd(close: () => Promise<unknown>): void;
}

export async function measure(round: Round, name: string, work: () => Promise<Sample>): Promise<void> {
  await quiesce();
  round.figures.add(name, await work());
}

/** Reads the input first, so that every tool finds it in the page cache. */
export async function measureExport(
  round: Round,
  input: Input,
  name: string,
  work: () => Promise<Sample>,
): Promise<void> {
  assertSame(input, await fingerprintOf(input.path));
  await measure(round, `${input.name}: ${name}`, work);
}

/** Times a restore into a new folder, and then checks what it wrote. */
export async function measureRestore(
  round: Round,
  input: Input,
  name: string,
  restore: (target: string) => Promise<Sample>,
): Promise<void> {
  const target = round.freshPath();
  await measure(round, `${input.name}: ${name}`, () => restore(target));
  assertSame(input, await fingerprintOf(target));
}
