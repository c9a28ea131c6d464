import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, copyFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer, text } from "node:stream/consumers";
import { expect, onTestFinished } from "vitest";
import { removeTree } from "../../../exporters/directory/remove.js";
import { decodeFrame, encodeFrame } from "../../../exporters/format/frame.js";
import { runnerArguments } from "../../../sandbox-adapters/runner/config.js";
import { initSandbox, stopSandbox } from "../../../sandbox-adapters/runner/lifecycle.js";
import { Runner } from "../../../sandbox-adapters/runner/runner.js";
import { keyOf, Records } from "../../../sandbox-adapters/runner/state/records.js";
import { commandLineOf, isAlive, liveProcesses, pidOf } from "../../../sandbox-adapters/runner/system/processes.js";
import { RunnerConnection } from "../../../sandbox-adapters/runner/transport/connection.js";
import { runnerPath } from "../../../sandbox-adapters/runner-script.js";
import { isolations } from "../../support/servers.js";
import { Driver } from "../driver.js";
import { scratchFolder } from "./fixtures.js";

const NOBODY = 65534;

export const SETTINGS = ["serve", "call"].flatMap((mode) => isolations().map((isolation) => ({ mode, isolation })));

/** The live processes whose command line holds `marker`. */
export function processesWith(marker) {
  return liveProcesses().filter(({ pid }) => commandLineOf(pid).includes(marker));
}

/** A `sleep` that no other test runs. */
export function uniqueSleep() {
  return `sleep 600.${Math.floor(Math.random() * 1e9)}`;
}

/**
 * One sandbox with no adapter. `mode` is `serve`, `call` or `inProcess`. `wrap` changes the command that starts the
 * runner, and `ordinaryUser` gives up root for it.
 */
export function rig({
  mode = "inProcess",
  isolation = "none",
  wrap = (argv) => argv,
  ordinaryUser,
  beforeEffect,
} = {}) {
  const folder = scratchFolder();
  const disk = join(folder, "disk");
  const bubblewrap = isolation === "bubblewrap" ? { network: true, mounts: [], hidden: [] } : undefined;
  const config = {
    workspace: join(disk, "workspace"),
    state: join(disk, "state"),
    volatile: join(folder, "volatile"),
    bubblewrap,
  };
  let program = [process.execPath, runnerPath()];
  if (ordinaryUser && process.getuid() === 0) {
    // Node and the runner may lie where only root can reach, so Node gives up root itself and runs a copy.
    const [preload, runner] = [join(folder, "drop-root.cjs"), join(folder, "runner.cjs")];
    writeFileSync(preload, `process.setgroups([]); process.setgid(${NOBODY}); process.setuid(${NOBODY});`);
    copyFileSync(runnerPath(), runner);
    chmodSync(folder, 0o777);
    program = [process.execPath, "--require", preload, runner];
    execFileSync(process.execPath, [...program.slice(1), ...runnerArguments("init", config)]);
  } else {
    initSandbox(config);
  }

  const start = (command) => {
    const [file, ...rest] = wrap([...program, ...runnerArguments(command, config)], disk);
    return spawn(file, rest, { cwd: "/", env: { PATH: process.env.PATH }, detached: true });
  };
  const closers = [];
  const transports = {
    inProcess() {
      const runner = new Runner(config, { beforeEffect });
      closers.push(() => runner.close());
      return { call: (_, frame) => runner.handle(frame) };
    },
    serve() {
      const child = start("serve");
      const connection = new RunnerConnection(child);
      closers.push(() => connection.close());
      return { call: (_, frame) => connection.call(frame), child, connection };
    },
    call: () => ({
      async call(_, frame) {
        const child = start("call");
        child.stdin.end(Buffer.concat(encodeFrame(frame)));
        const [reply, said, [code]] = await Promise.all([
          buffer(child.stdout),
          text(child.stderr),
          once(child, "close"),
        ]);
        if (code !== 0) throw new Error(said);
        return decodeFrame(reply);
      },
    }),
  };
  onTestFinished(async () => {
    await stopSandbox(config, { refuseCalls: true });
    await Promise.all(closers.map((close) => close()));
  });

  const transport = transports[mode]();
  const driver = new Driver(transport, { name: "sb" });
  const claimOf = ({ request }) => new Records(config).read(`${keyOf(request.operationId)}.claim`);
  return {
    folder,
    config,
    driver,
    transport,
    connect: transports[mode],
    claimOf,
    path: (name) => join(config.workspace, name),
    /** What is on the disk, without asking the runner. */
    onDisk: (name) =>
      existsSync(join(config.workspace, name)) ? readFileSync(join(config.workspace, name), "utf8") : undefined,
    async killSupervisor(operation) {
      const { supervisor } = claimOf(operation);
      process.kill(pidOf(supervisor), "SIGKILL");
      await expect.poll(() => isAlive(supervisor), { timeout: 30_000 }).toBe(false);
      driver.use(transports[mode]());
    },
    /** Returns a function that puts the disk back as it is now. */
    backUp() {
      execFileSync("cp", ["-a", disk, `${disk}.backup`]);
      return async () => {
        await removeTree(disk);
        execFileSync("mv", [`${disk}.backup`, disk]);
      };
    },
  };
}
