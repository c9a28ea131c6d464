import { once } from "node:events";
import { createRequire } from "node:module";
import { Worker } from "node:worker_threads";
import { LRUCache } from "lru-cache";
import pLimit, { type LimitFunction } from "p-limit";
import { HandoffError, hasCode, messageOf } from "../../../common/errors.js";
import type { Jobs } from "./matcher-thread.js";

/**
 * How long one batch may take; an ordinary pattern needs a few milliseconds. Shorter refuses good patterns on a busy
 * machine, and longer lets a runaway one keep a core and its tenant's other searches.
 */
const DEADLINE_SECONDS = 5;
const THREADS_PER_TENANT = 2;

interface Thread {
  worker: Worker;
  progress: Int32Array;
}

/** Starting a thread costs more than most searches, so one is kept. */
let spare: Thread | undefined;
/** A tenant's slow patterns delay only its own searches. */
const queues = new LRUCache<string, LimitFunction>({ max: 1000, memoMethod: () => pLimit(THREADS_PER_TENANT) });

function takeThread(): Thread {
  const kept = spare;
  spare = undefined;
  if (kept) return kept;
  const progress = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
  const worker = new Worker(createRequire(import.meta.url).resolve("#matcher"), { workerData: progress });
  // It may fail while it is being ended, when nothing else listens.
  worker.on("error", () => {});
  return { worker, progress };
}

/** Matches on a thread, the only place where a regular expression can be stopped. `paths` name the job's items. */
export function matchAside<Name extends keyof Jobs>(
  tenant: string,
  job: Name,
  request: Jobs[Name]["request"],
  paths: string[],
): Promise<Jobs[Name]["reply"]> {
  return queues.memo(tenant)(async () => {
    const thread = takeThread();
    const { worker, progress } = thread;
    try {
      worker.ref();
      worker.postMessage({ job, ...request }, "bytes" in request ? [request.bytes.buffer as ArrayBuffer] : []);
      const [reply] = await once(worker, "message", { signal: AbortSignal.timeout(DEADLINE_SECONDS * 1000) });
      worker.unref();
      if (spare) await worker.terminate();
      else spare = thread;
      return reply;
    } catch (error) {
      await worker.terminate();
      // A range error is the stack running out in the pattern.
      if (!hasCode(error, "ABORT_ERR") && !(error instanceof RangeError)) throw error;
      const what = job === "paths" ? "glob" : "pattern";
      const why = error instanceof RangeError ? "ran out of memory" : `took over ${DEADLINE_SECONDS} s`;
      const at = JSON.stringify(paths[progress[0] ?? 0]);
      throw new HandoffError("pattern_too_slow", `the ${what} ${why}, at ${at}; simplify it or search fewer files`);
    }
  });
}

export function expressionOf(query: { pattern: string; regex: boolean; ignoreCase: boolean }): RegExp {
  const { pattern, regex, ignoreCase } = query;
  const flags = ignoreCase ? "is" : "s";
  if (!regex) return new RegExp(pattern.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), flags);
  // JavaScript would accept one, and match something else.
  if (/\[:[a-z]+:\].*\]/.test(pattern)) {
    throw new HandoffError("invalid_request", "pattern: has a POSIX class; use \\w, \\d, \\s or a range instead");
  }
  try {
    // A leading ".*" matches the same lines in quadratic time. The "u" flag refuses "\-" and a lone "{".
    return new RegExp(pattern.replace(/^\.\*\??(?![*+?{])/, ""), /\\[pPu]\{/.test(pattern) ? `${flags}u` : flags);
  } catch (error) {
    throw new HandoffError("invalid_request", `pattern: ${messageOf(error)}`);
  }
}
