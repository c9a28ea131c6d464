import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect } from "vitest";
import { operator, PATIENTLY } from "../../support/service.js";
import { startRig } from "../operations/rig.js";

export const NODE = process.execPath;
/** Appends 1, 2, 3… to `count` without a break, and says on SIGTERM that it stopped gently. */
export const COUNTER = `trap 'echo bye >> farewell; exit 0' TERM; i=$(cat count 2>/dev/null | wc -l)
while :; do i=$((i+1)); echo $i >> count; sleep 0.005; done`;

export const server = (port: number) => [
  NODE,
  "-e",
  `require("http").createServer((_, r) => r.end(require("fs").readFileSync("page"))).listen(${port}, "127.0.0.1", () => console.log("up"))`,
];
export const fetching = (port: number) => [
  NODE,
  "-e",
  `fetch("http://127.0.0.1:${port}").then((r) => r.text()).then(console.log)`,
];

export async function freePort(): Promise<number> {
  const listener = createServer();
  await new Promise((resolve) => listener.listen(0, "127.0.0.1", () => resolve(undefined)));
  const { port } = listener.address();
  await new Promise((resolve) => listener.close(resolve));
  return port;
}

export const counted = (lines: number) => Array.from({ length: lines }, (_, index) => `${index + 1}\n`).join("");
export const eventually = <T>(read: () => T | Promise<T>) => expect.poll(read, { timeout: 60_000, interval: 20 });

/** A rig with shortcuts for the processes of workspace "w". */
export async function startWorld(options: Parameters<typeof startRig>[0] = {}) {
  const rig = await startRig(options);
  const { service } = rig;
  const all = async (name?: string) => (await service.processes.list(operator, { name, all: true })).items;
  const process = async (name: string) => (await all(name))[0];
  const own = async () =>
    (await rig.sandboxes()).findLast(({ workspace, task }) => workspace === "w" && task === "main");
  const folder = async () => (await own()).path;
  const log = async (id: string) => {
    const { stdout, stderr } = await service.operations.logs(operator, id, { stdout: 0, stderr: 0 });
    return stdout + stderr;
  };
  const onDisk = async (path: string) => {
    const file = join(await folder(), path);
    return existsSync(file) ? readFileSync(file, "utf8") : "";
  };
  const input = (name: string, content: string, more: object = {}, key?: string) =>
    rig.run("w", { kind: "input", process: name, content, waitMs: 30_000, ...more }, key);
  return {
    ...rig,
    all,
    process,
    folder,
    log,
    onDisk,
    input,
    start: (name: string, script: string | string[], more: object = {}) =>
      rig.run("w", { kind: "start", name, command: Array.isArray(script) ? script : ["sh", "-c", script], ...more }),
    answer: async (name: string, content: string) => log((await input(name, content)).id),
    stop: async (name: string) => service.processes.stop(operator, (await process(name)).id, PATIENTLY),
    replace: async () => service.sandboxes.replace(operator, (await own()).id, PATIENTLY),
    processLog: async (name: string, query: object = {}, waiting?: { seconds: number }) =>
      service.processes.logs(operator, (await process(name)).id, { stdout: 0, stderr: 0, ...query }, waiting),
    operations: async () => (await service.operations.list(operator, { limit: 1000 })).items.reverse(),
    /** Waits until a process has written to the file again. */
    async grown(path: string) {
      const before = await onDisk(path);
      await eventually(async () => (await onDisk(path)).length).toBeGreaterThan(before.length);
    },
  };
}

export type World = Awaited<ReturnType<typeof startWorld>>;
