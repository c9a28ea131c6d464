import { rmSync } from "node:fs";
import { join } from "node:path";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { steadyHeap } from "../../common/heap.js";
import { labelled } from "../../exporters/format/digest.js";
import { type Entry, encodeNode } from "../../exporters/format/tree.js";
import type { Staging } from "../../exporters/staging.js";
import { operationRequest } from "../../service/api/requests.js";
import { openService } from "../../service/app/open.js";
import type { Actor, Service } from "../../service/app/service.js";
import { clocked } from "./figures.js";
import { quiesce } from "./processes.js";
import type { Round } from "./round.js";

const OBJECTS = 1_000_000;
const FILES_PER_FOLDER = 500;
/** Under half of each pack stays needed, so that all of them are compacted. */
const KEPT_OF_TEN = 4;
const RESOLUTION_MS = 5;
const ACTOR: Actor = { tenant: "default", name: "benchmark", role: "operator" };

export const MAINTENANCE_JOBS = ["gc", "scrub", "rebuild", "gc that compacts"] as const;

export const longestStallOf = (job: string): string => `a million objects: longest stall of ${job}`;

async function* once(text: string): AsyncGenerator<Buffer> {
  yield Buffer.from(text);
}

async function addFolder(staging: Staging, name: string, entries: Entry[]): Promise<Entry & { node: string }> {
  const { ref, bytes } = encodeNode(entries);
  await staging.addNode(ref.node, bytes);
  return { type: "folder", name, mode: 0o755, mtime: 1, ...ref };
}

/** Makes a version of tiny files that are on no disk, with `ofTen` in every ten of them. */
async function importFiles(service: Service, objects: number, ofTen: number): Promise<void> {
  const staging = service.content(ACTOR).stage();
  const folders: Entry[] = [];
  for (let first = 0; first < objects; first += FILES_PER_FOLDER) {
    const files: Entry[] = [];
    for (let number = first; number < first + FILES_PER_FOLDER; number++) {
      if (number % 10 >= ofTen) continue;
      const file = await staging.addFile(once(`file ${number}\n`));
      files.push({ type: "file", name: `${number}`, mode: 0o644, mtime: 1, ...file });
    }
    folders.push(await addFolder(staging, `${first}`, files));
  }
  const tree = labelled((await addFolder(staging, "root", folders)).node);
  await staging.finish();
  const request = operationRequest.parse({ kind: "import", tree, mode: "replace", overwrite: true });
  const { operation } = await service.operations.submit(ACTOR, "w", request);
  const { state } = await service.operations.get(ACTOR, operation.id, { seconds: 600 });
  if (state !== "completed") throw new Error(`the import is ${state}`);
}

/** Runs the jobs in this process, on SQLite, whose queries the event loop waits for. */
export async function maintenance(round: Round, objects = OBJECTS): Promise<void> {
  const watched = async <T>(name: (typeof MAINTENANCE_JOBS)[number], job: () => Promise<T>): Promise<T> => {
    await quiesce();
    const delays = monitorEventLoopDelay({ resolution: RESOLUTION_MS });
    delays.enable();
    // A stall is seen only between two ticks of the monitor.
    await sleep(3 * RESOLUTION_MS);
    const done = job();
    round.figures.add(`a million objects: ${name}`, await clocked(() => done));
    await sleep(3 * RESOLUTION_MS);
    delays.disable();
    round.figures.add(longestStallOf(name), { seconds: delays.max / 1e9 });
    return done;
  };
  // As `handoff serve` does.
  await steadyHeap();
  const home = round.freshPath();
  const options = { env: { PATH: process.env.PATH, HANDOFF_HOME: home, ...round.minio } };
  const gc = { dryRun: false, graceSeconds: 0 };

  const first = await openService(options);
  try {
    await first.startWorker();
    // The first job loads its code, which here has to be compiled from TypeScript too.
    await first.maintenance.gc(gc);
    await importFiles(first, objects, 10);
    await importFiles(first, objects, KEPT_OF_TEN);
    await watched("gc", () => first.maintenance.gc(gc));
    await watched("scrub", () => first.maintenance.scrub({ sample: 1 }));
  } finally {
    await first.close();
  }

  for (const suffix of ["", "-wal", "-shm"]) rmSync(join(home, `ledger.db${suffix}`), { force: true });
  const second = await openService(options);
  round.atEnd(() => second.close());
  const { problems } = await watched("rebuild", () => second.maintenance.rebuild());
  if (problems.length > 0) throw new Error(problems.join("; "));
  await second.workspaces.put(ACTOR, "w", { retention: { keepVersions: 1 } });
  const { packsCompacted } = await watched("gc that compacts", () => second.maintenance.gc(gc));
  if (packsCompacted === 0) throw new Error("the collection compacted nothing");
}
