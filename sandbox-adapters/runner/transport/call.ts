import type { Frame } from "../../../exporters/format/frame.js";
import type { RunnerConfig } from "../config.js";
import { Runner } from "../runner.js";
import { RunnerConnection, spawnServer } from "./connection.js";

/**
 * Answers one call in a process of the bundle that is about to exit. A launch is handed through a pipe to a
 * detached `serve`, which stays to supervise the action. A throw means that the outcome is unknown.
 */
export async function answerOnce(config: RunnerConfig, request: Frame): Promise<Frame> {
  const launching = (request.header as { call?: unknown } | null)?.call === "launch";
  if (launching) {
    const connection = new RunnerConnection(spawnServer(process.argv[1] as string, config, process.env));
    return connection.call(request).finally(() => connection.close());
  }
  const runner = new Runner(config);
  return runner.handle(request).finally(() => runner.close());
}
