import { setTimeout as delay } from "node:timers/promises";
import { HandoffError } from "../../../common/errors.js";
import { type CommandContext, type Outcome, planCommand, type Running, spawnCommand } from "../actions/command.js";
import { Leftovers } from "../actions/leftovers.js";
import { Redactor } from "../actions/redactor.js";
import type { Action, Exit } from "../protocol.js";
import type { InstantParts } from "./instant.js";
import { Keeper } from "./keeper.js";
import { isListedAsListening, isListening } from "./ports.js";
import { terminalRefusal } from "./terminal.js";

export type StartAction = Extract<Action, { kind: "start" }>;

const LONGEST_POLL_MS = 50;

/** Starts a process and waits until it is ready. It throws only if nothing was started. */
export async function runStart(action: StartAction, parts: InstantParts, given: CommandContext): Promise<Outcome> {
  const keeper = await Keeper.open(parts, action.process, given);
  try {
    const { context } = keeper;
    const { port, tty } = action;
    const invocation = planCommand(action, context);
    const others = (): number[] =>
      parts.table.live().flatMap((record) => parts.table.membersOf(record).map(({ pid }) => pid));
    // The runner is outside a private network, and sees its ports through a process that is in it.
    const listens = async (inside: () => number[]): Promise<boolean> =>
      port !== undefined &&
      (context.network
        ? inside()
            .slice(-1)
            .some((pid) => isListedAsListening(pid, port))
        : await isListening(port));
    if (await listens(others)) throw new HandoffError("port_in_use", `something already listens on port ${port}`);
    if (!(await context.begin())) return { exit: { kind: "cancelled" }, killed: [] };

    const running = await spawnCommand(invocation, context, keeper.openStdin());
    const own = (): number[] => keeper.own(running).map(({ pid }) => pid);
    let seenAt: number | undefined;
    const exit = await untilReady(running, action, context, async () => {
      if (port !== undefined) return listens(own);
      if (own().length > 0) seenAt ??= performance.now();
      return seenAt !== undefined && performance.now() - seenAt >= action.settleMs;
    });
    if (!exit || (port === undefined && exit.kind === "exited" && exit.code === 0)) {
      await running.catchUp();
      return { exit: { kind: "exited", code: 0 }, killed: [], process: await keeper.adopt(running, { tty }) };
    }
    const { workspace, bubblewrap } = context.config;
    const leftovers = new Leftovers(
      { mark: context.mark, leader: running.pid },
      { workspace, confined: !!bubblewrap, outputs: [] },
    );
    const killed = await leftovers.end((line) => Redactor.text(Object.values(context.secrets), line));
    await running.drain();
    return { exit: (tty && terminalRefusal(running.complaint())) || running.explain(exit), killed };
  } finally {
    keeper.close();
  }
}

/** Returns how the wait ended, unless that is by being ready. */
async function untilReady(
  running: Running,
  { timeoutSeconds }: StartAction,
  { cancelled }: CommandContext,
  isReady: () => Promise<boolean>,
): Promise<Exit | undefined> {
  let exit: Exit | undefined;
  void Promise.race([running.exited, cancelled.then((): Exit => ({ kind: "cancelled" }))]).then((first) => {
    exit = first;
  });
  for (let pollMs = 2; ; pollMs = Math.min(pollMs * 2, LONGEST_POLL_MS)) {
    await delay(pollMs);
    const ready = !exit && (await isReady());
    if (exit || ready) return exit;
    if (performance.now() - running.startedAt >= timeoutSeconds * 1000) return { kind: "timeout" };
  }
}
