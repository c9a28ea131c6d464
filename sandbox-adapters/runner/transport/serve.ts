import { Socket } from "node:net";
import { basename, dirname } from "node:path";
import { failureOf } from "../../../common/errors.js";
import { encodeFrame, type Frame, NO_BODY, readFrames } from "../../../exporters/format/frame.js";
import type { RunnerConfig } from "../config.js";
import { Runner, type RunnerDependencies } from "../runner.js";
import { GREETING, type ServedReply, type ServedRequest } from "./connection.js";

/** The stat cache is saved after this long without a call, so that saving never delays a reply. */
const SAVE_AFTER_MS = 1500;
/** A caller closes a connection that it has not used for half this long, so after this it has been cut off. */
const ABANDONED_AFTER_MS = 10 * 60_000;

/** Answers numbered calls on stdin and stdout. It outlives its caller for as long as an action runs. */
export async function serve(config: RunnerConfig, dependencies: RunnerDependencies): Promise<void> {
  // Writes to `process.stdout` block, so a caller that stopped reading would freeze supervision and hold the lock.
  const output = new Socket({ fd: 1, readable: false }).on("error", () => {});
  const send = (header: ServedReply, body: Buffer): void => {
    for (const part of encodeFrame({ header, body })) if (part.length > 0) output.write(part);
  };
  // Agents end their own servers with `pkill node`, which must not take the supervisor too.
  process.title = `handoff-runner ${basename(dirname(config.state))}`;
  process.on("SIGHUP", () => {});
  output.write(GREETING);

  const runner = new Runner(config, dependencies);
  const answering = new Set<Promise<void>>();
  let saving = Promise.resolve();
  const idle = setTimeout(() => {
    if (answering.size === 0) saving = saving.then(() => runner.saveCache());
  }, SAVE_AFTER_MS);
  const abandoned = setTimeout(() => answering.size === 0 && process.stdin.destroy(), ABANDONED_AFTER_MS);
  const timers = [idle, abandoned];
  try {
    for await (const { header, body } of readFrames(process.stdin)) {
      const { id, request } = header as ServedRequest;
      const answer: Promise<void> = runner
        .handle({ header: request, body })
        .then(
          (frame: Frame) => send({ id, reply: frame.header }, frame.body),
          (error) => send({ id, failure: failureOf(error, "runner_failed") }, NO_BODY),
        )
        .finally(() => {
          answering.delete(answer);
          for (const timer of timers) timer.refresh();
        });
      answering.add(answer);
    }
  } catch {
    // The caller died in the middle of a request. That is one more way of closing stdin.
  }
  for (const timer of timers.splice(0)) clearTimeout(timer);
  const leave = (): void => send({ leaving: true }, NO_BODY);
  if (runner.busy) leave();
  await saving;
  await Promise.all([runner.close(), ...answering]);
  leave();
}
