import os from "node:os";
import { parentPort, Worker, workerData } from "node:worker_threads";
import { STAMP_WIDTH } from "./stamps.js";
import { judgeNext, type Look, type Sweep } from "./sweep.js";

/** An upgrade may replace the script under a running process, so this must change whenever `Message` or `Look` does. */
const PROTOCOL = "sweep 1";
/** A smaller sweep is over in a few milliseconds, which is not worth a thread's memory. */
const LEAST_ENTRIES = 2000;
const LIMITS = { maxYoungGenerationSizeMb: 4, codeRangeSizeMb: 16 };

interface Message extends Omit<Sweep, "looks"> {
  ids: Float64Array;
  /** Those that the last message did not name. */
  added: Look[];
}

export function isWorthSharing({ looks }: Sweep): boolean {
  let entries = 0;
  for (const { stamps } of looks) entries += stamps.length / STAMP_WIDTH;
  // Node has `availableParallelism` only from 18.14.
  return entries >= LEAST_ENTRIES && (os.availableParallelism?.() ?? os.cpus().length) > 1;
}

/** A second thread for sweeps, started by the first. If it fails or falls behind, they only take longer. */
export class SweepThread {
  readonly #script: string;
  #worker?: Worker;
  #ended = false;
  #newestSent = -1;

  /** `script` calls `helpWithSweeps` when it is run as a thread. */
  constructor(script: string) {
    this.#script = script;
  }

  share({ root, looks, board }: Sweep): void {
    if (this.#ended) return;
    // Copied, because a view would be sent with all of the memory that it lies in.
    const added = looks
      .filter(({ id }) => id > this.#newestSent)
      .map((look) => ({ ...look, stamps: look.stamps.slice() }));
    for (const { id } of added) this.#newestSent = Math.max(this.#newestSent, id);
    const message: Message = { root, board, added, ids: Float64Array.from(looks.map(({ id }) => id)) };
    try {
      this.#worker ??= this.#start();
      this.#worker.postMessage(message);
    } catch {
      this.#ended = true;
    }
  }

  async close(): Promise<void> {
    this.#ended = true;
    await this.#worker?.terminate();
  }

  #start(): Worker {
    // With streams of its own, because opening `process.stdout` would make writes to that descriptor block.
    const worker = new Worker(this.#script, {
      workerData: PROTOCOL,
      stdout: true,
      stderr: true,
      resourceLimits: LIMITS,
    });
    worker.on("error", () => {}).on("exit", () => (this.#ended = true));
    worker.unref();
    return worker;
  }
}

/** The other end of a `SweepThread`. */
export function helpWithSweeps(): void {
  if (workerData !== PROTOCOL) return;
  let known = new Map<number, Look>();
  parentPort?.on("message", ({ root, board, ids, added }: Message) => {
    for (const look of added) known.set(look.id, look);
    const sweep = { root, board, looks: Array.from(ids, (id) => known.get(id) as Look) };
    while (judgeNext(sweep));
    if (known.size > ids.length) known = new Map(sweep.looks.map((look) => [look.id, look]));
  });
}
