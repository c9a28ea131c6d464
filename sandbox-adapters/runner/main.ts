import { isMainThread } from "node:worker_threads";
import { messageOf } from "../../common/errors.js";
import { steadyHeapSoon } from "../../common/heap.js";
import { helpWithSweeps, SweepThread } from "../../exporters/directory/scan/sweep-thread.js";
import { encodeFrame, type Frame, NO_BODY, readFrames } from "../../exporters/format/frame.js";
import type { RunnerCommand, RunnerConfig } from "./config.js";
import { type HostRequest, manageHost } from "./host.js";
import { initSandbox, removeSandbox, stopSandbox } from "./lifecycle.js";
import { answerOnce } from "./transport/call.js";
import { GREETING } from "./transport/connection.js";
import { relay } from "./transport/relay.js";
import { serve } from "./transport/serve.js";
import { serveTunnel } from "./tunnel/server.js";

function print(frame: Frame): void {
  for (const part of encodeFrame(frame)) process.stdout.write(part);
}

async function firstFrame(): Promise<Frame> {
  for await (const frame of readFrames(process.stdin)) return frame;
  throw new Error("expected a request frame on stdin");
}

async function main(command: RunnerCommand | "host" | "tunnel", argument: string | undefined): Promise<void> {
  if (command === "host") {
    const header = await manageHost((await firstFrame()).header as HostRequest);
    process.stdout.write(GREETING);
    return print({ header, body: NO_BODY });
  }
  if (argument === undefined) throw new Error("usage: runner.cjs init|call|relay|serve|stop|remove CONFIG_AS_JSON");
  if (command === "tunnel") return serveTunnel(JSON.parse(argument));
  const config: RunnerConfig = JSON.parse(argument);
  switch (command) {
    case "init":
      return initSandbox(config);
    case "call":
      return print(await answerOnce(config, await firstFrame()));
    case "relay":
      return void process.stdout.write(await relay(config));
    case "serve":
      return serve(config, { sweepThread: new SweepThread(process.argv[1] as string) });
    case "stop":
      return stopSandbox(config, { refuseCalls: false });
    case "remove":
      return removeSandbox(config);
    default:
      throw new Error(`unknown command ${command}`);
  }
}

function start(): void {
  // A caller that has gone cannot be told anything, and must not take a supervisor with it.
  process.stderr.on("error", () => {});
  // The same command must leave the same modes in every sandbox, whatever the login's own mask is.
  process.umask(0o022);
  steadyHeapSoon();
  main(process.argv[2] as RunnerCommand, process.argv[3]).catch((error) => {
    process.stderr.write(`${messageOf(error)}\n`);
    process.exitCode = 1;
  });
}

if (isMainThread) start();
else helpWithSweeps();
