// The contract on a provider that keeps commands open, as a container engine does. It only translates.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { PassThrough } from "node:stream";
import { text } from "node:stream/consumers";
import { describe, onTestFinished } from "vitest";
import { removeTree } from "../../exporters/directory/remove.js";
import { ContainerAdapter } from "../../sandbox-adapters/base/container-adapter.js";
import type { Container, Containers } from "../../sandbox-adapters/base/containers.js";
import { hasPrograms } from "../support/servers.js";
import { sandboxContract } from "./contract.js";
import { scratchFolder } from "./runner/fixtures.js";

const HOME = "/home/box";
const SYSTEM = ["/usr", "/etc", "/bin", "/lib", "/lib64", dirname(dirname(process.execPath))];

/** Each command gets a bubblewrap box over the container's two folders. */
function boxes(root: string): Containers {
  const containers = new Map<string, Container>();
  const commands = new Map<ChildProcess, string>();
  const at = (id: string, ...path: string[]) => join(root, id, ...path);

  function exec(id: string, command: string[]) {
    if (containers.get(id)?.presence !== "running") throw new Error(`${id} is not running`);
    const flags = [
      ...["--unshare-user", "--unshare-pid", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--dir", "/tmp"],
      ...SYSTEM.flatMap((folder) => ["--ro-bind-try", folder, folder]),
      ...["--bind", at(id, HOME), HOME, "--bind", at(id, "shm"), "/dev/shm", "--chdir", HOME],
    ];
    const child = spawn("bwrap", [...flags, ...command], {
      env: { HOME, PATH: `${dirname(process.execPath)}:/usr/bin:/bin` },
    });
    commands.set(child, id);
    return child.once("exit", () => commands.delete(child));
  }

  const shellOf = (id: string) => ({
    name: `box ${id}`,
    script: (source, ...args) => text(exec(id, ["sh", "-c", source, "sh", ...args]).stdout),
    async upload(path, bytes) {
      mkdirSync(dirname(at(id, path)), { recursive: true });
      writeFileSync(at(id, path), bytes);
    },
    async start(command) {
      // Plain streams, as an SDK gives them.
      const { stdin, stdout, stderr } = exec(id, command);
      const input = new PassThrough();
      input.pipe(stdin).on("error", () => {});
      return { stdin: input, stdout: stdout.pipe(new PassThrough()), stderr: stderr.pipe(new PassThrough()) };
    },
  });

  async function start({ externalId: id }) {
    for (const folder of [HOME, "shm"]) mkdirSync(at(id, folder), { recursive: true });
    return Object.assign(containers.get(id), { presence: "running" });
  }

  async function stop({ externalId: id }) {
    containers.get(id).presence = "stopped";
    const own = [...commands].filter(([, owner]) => owner === id);
    await Promise.all(own.map(([child]) => child.kill("SIGKILL") && once(child, "exit")));
    rmSync(at(id, "shm"), { recursive: true, force: true, maxRetries: 5 });
  }

  return {
    title: "Boxes",
    isolation: "bubblewrap",
    missingSpacingMs: 0,
    async create(name, labels) {
      if (containers.has(name)) throw new Error(`the name ${name} is in use`);
      containers.set(name, { id: name, name, labels, presence: "stopped", offline: false, shell: () => shellOf(name) });
      return start({ externalId: name });
    },
    lookUp: async (id) => containers.get(id),
    find: async ({ externalId }) => containers.get(externalId),
    start,
    stop,
    async destroy(handle) {
      await stop(handle);
      containers.delete(handle.externalId);
      await removeTree(at(handle.externalId));
    },
    async *list() {
      yield* containers.values();
    },
    check: async () => `boxes under ${root}`,
  };
}

describe.runIf(hasPrograms("bwrap"))("containers that are reached by streams", () => {
  sandboxContract(async () => {
    const adapter = new ContainerAdapter(boxes(scratchFolder()), { network: true });
    onTestFinished(() => adapter.close());
    // Unlike in a real container, a second connection would not see the processes of the first.
    return { adapter, keepsConnection: true };
  });
});
