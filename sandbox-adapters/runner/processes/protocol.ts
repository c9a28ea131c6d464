import type { Failure } from "../../../common/errors.js";
import { MIB } from "../../../exporters/format/limits.js";

/** The most live processes in one sandbox, and so in one task. */
export const MAX_PROCESSES = 16;
/** Ended processes stay listed until the service has stored their logs, but no more than this many. */
export const MAX_ENDED_PROCESSES = 64;
/** A process's log keeps at least this much of the end of each stream, and less than one segment more. */
export const PROCESS_LOG_BYTES = 8 * MIB;
export const LOG_SEGMENT_BYTES = MIB;
/** Past this many, the paths that a process writes are listed by their folders. */
export const MAX_WRITES = 2000;
/** How long processes stay paused for a caller that says nothing else. */
export const DEFAULT_PAUSE_MS = 10_000;

export interface ProcessName {
  id: string;
  name: string;
}

export interface ProcessEnd {
  /** Both are null if its supervisor died, or if it was only what a command left running. */
  code: number | null;
  signal: string | null;
  endedAt: number;
  /** Why it was asked to stop, if it was. */
  stop?: Failure;
  /** Its supervisor died, or the sandbox was restarted. */
  lost?: boolean;
}

export interface ProcessStatus extends ProcessName {
  end?: ProcessEnd;
  /** Why it stays paused. The moment that each turn takes is not reported. */
  paused?: Failure;
}

type Streams = { stdout: number; stderr: number };

export interface ProcessCalls {
  /** With `writes`, also what each live one has open for writing or was seen to write. `forget` drops ended ones. */
  processes: {
    request: { writes?: boolean; forget?: string[] };
    reply: { processes: (ProcessStatus & { writes?: string[] })[] };
  };
  /**
   * Ends these processes gently, or all of them, and waits for that. It first lets a pause run out, unless
   * `ownsPause` says that the caller began it.
   */
  stop: { request: { ids?: string[]; reason: Failure; ownsPause?: boolean }; reply: { processes: ProcessStatus[] } };
  /** Ends a pause, unless a later epoch has reached the sandbox. */
  resume: { request: { epoch: number }; reply: Record<string, never> };
  /** The body is `logBytes` of each stream, starting at `from`, which is past the offset if the log has dropped that. */
  processLog: {
    request: { id: string; offsets: Streams; waitMs: number };
    reply: { from: Streams; logBytes: Streams; ended: boolean };
  };
}
