import { EventEmitter } from "node:events";
import { openSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { failureOf } from "../../../common/errors.js";
import { parsePath } from "../../../exporters/format/names.js";
import type { RunnerConfig } from "../config.js";
import { runInput } from "../processes/input.js";
import type { InstantParts } from "../processes/instant.js";
import { Keeper } from "../processes/keeper.js";
import { runStart } from "../processes/start.js";
import type { Calls, Ending } from "../protocol.js";
import type { Claim, Ticket } from "../state/records.js";
import { encodeNodes } from "../state/trees.js";
import { ensureVolatile } from "../state/volatile.js";
import { newMark } from "../system/process-family.js";
import { identityOf, ownIdentity } from "../system/processes.js";
import { type ChangeAction, changeFiles } from "./change-files.js";
import {
  type CommandContext,
  type ExecAction,
  followCommand,
  type Outcome,
  planCommand,
  spawnCommand,
} from "./command.js";
import { type BeforeEffect, type FileAction, Incomplete, runFileAction } from "./file-actions.js";
import { LogWriter } from "./log-writer.js";
import { OutputPipes } from "./output-pipes.js";
import { cleanOutput, normalised } from "./outputs.js";
import { Redactor } from "./redactor.js";
import { type Sealer, supervised } from "./sealer.js";

type Launch = Calls["launch"]["request"];

/** The service has read an operation's log and seal long before this many others have run. */
const KEPT_OPERATIONS = 3;
/** How soon a cancel that reached another process is noticed. */
const CANCEL_POLL_MS = 100;
const FILE_ACTION_LOG_BYTES = 64 * 1024;

export interface SupervisorParts extends InstantParts {
  config: RunnerConfig;
  sealer: Sealer;
  beforeEffect: BeforeEffect;
}

/** Claims actions, runs them and sees them sealed. */
export class Supervisor {
  /** Emits `logged` when a log grows, and `settled` when it is done with an action. */
  readonly events = new EventEmitter().setMaxListeners(0);
  readonly pipes: OutputPipes;
  readonly #parts: SupervisorParts;
  #current?: { key: string; cancel(): void; done: Promise<void> };

  constructor(parts: SupervisorParts) {
    this.#parts = parts;
    this.pipes = new OutputPipes(parts.records.volatile);
  }

  /** Settles once the running action is sealed; nothing if there is none. */
  get running(): Promise<void> | undefined {
    return this.#current?.done;
  }

  supervises(key: string): boolean {
    return this.#current?.key === key;
  }

  /** Trades the ticket for a claim and starts the action. Needs the lock. */
  start(ticket: Ticket, received: Launch, body: Buffer): void {
    const launch = withShownAsVariables(received);
    const { config, records, table, aside } = this.#parts;
    const { key } = ticket;
    const alongside = table.live().map(({ id, name }) => ({ id, name }));
    const { action, scope } = launch;
    const outputs = action.kind === "exec" ? action.outputs.map(({ path }) => path) : [];
    const named = "maxOutputBytes" in action ? outputs : pathsOf(action);
    const claim: Claim = {
      supervisor: ownIdentity(),
      mark: newMark(),
      startedAt: Date.now(),
      base: ticket.tree,
      scope,
      named: named.flatMap((path) => normalised(path) ?? []),
      outputs,
      hasSecrets: Object.keys(launch.secrets ?? {}).length > 0,
      ...("command" in action && { isolation: config.bubblewrap ? "bubblewrap" : "none" }),
      ...(alongside.length > 0 && { alongside }),
    };
    // The base is stored, so no earlier scan is waited for.
    aside.remove();
    const recent = [...(records.read("recent") ?? []).filter((old) => old !== key), key].slice(-KEPT_OPERATIONS);
    records.removeWhere((name) => name.startsWith("op-") && !recent.some((kept) => name.startsWith(kept)));
    records.write("recent", recent);
    // Nothing starts until the ticket is gone. A crash between these two leaves a claim that is sealed as lost.
    records.write(`${key}.claim`, claim);
    records.voidTicket();

    supervised.add(claim.mark);
    let cancel = (): void => {};
    const cancelled = new Promise<void>((resolve) => {
      cancel = resolve;
    });
    const poll = setInterval(() => records.has(`${key}.cancel`) && cancel(), CANCEL_POLL_MS);
    const done = this.#supervise(key, claim, launch, body, cancelled)
      // The records could not be written. Whoever looks next finds the claim abandoned and seals what there is.
      .catch(() => {})
      .finally(() => {
        clearInterval(poll);
        supervised.delete(claim.mark);
        if (this.supervises(key)) this.#current = undefined;
        this.events.emit("settled");
      });
    this.#current = { key, cancel, done };
  }

  /** Asks whichever process supervises the operation to end it. */
  cancel(key: string): void {
    this.#parts.records.write(`${key}.cancel`, true);
    if (this.supervises(key)) this.#current?.cancel();
  }

  async #supervise(key: string, claim: Claim, launch: Launch, body: Buffer, cancelled: Promise<void>): Promise<void> {
    const { config, records, sealer } = this.#parts;
    const { action, secrets = {} } = launch;
    const limit = "maxOutputBytes" in action ? action.maxOutputBytes : FILE_ACTION_LOG_BYTES;
    const log = (stream: string): LogWriter =>
      new LogWriter(records.pathOf(`${key}.${stream}`), limit, Object.values(secrets), () =>
        this.events.emit("logged"),
      );
    const logs = { stdout: log("stdout"), stderr: log("stderr") };
    const onStart = (pid: number): void => {
      try {
        records.write(`${key}.leader`, identityOf(pid) ?? "");
      } catch {
        // The command is running, so this must not pass for a refusal. Its mark still finds it.
      }
    };
    const begin = async (): Promise<boolean> => {
      await this.#parts.beforeEffect();
      if (records.has(`${key}.cancel`)) return false;
      if (claim.alongside) await records.lock.hold(() => this.#parts.pause.end());
      return true;
    };
    const context = { config, pipes: this.pipes, mark: claim.mark, secrets, logs, cancelled, onStart, begin };
    let outcome: Outcome;
    try {
      records.ballast.reserve();
      if (action.kind === "exec") outcome = await this.#exec(key, action, body, context);
      else if (action.kind === "start") outcome = await runStart(action, this.#parts, context);
      else if (action.kind === "input") outcome = await runInput(action, body, this.#parts, context);
      else outcome = await this.#edit(action, body, logs.stderr);
    } catch (error) {
      const { code, message } = failureOf(error, "start_failed");
      const failure = { code, message: Redactor.text(Object.values(secrets), message) };
      outcome = { exit: { kind: "refused", failure }, killed: [] };
    }
    records.ballast.releaseIfLow();
    const finished = { stdout: logs.stdout.finish(), stderr: logs.stderr.finish() };
    const ending: Ending = { ...outcome, startedAt: claim.startedAt, endedAt: Date.now(), logs: finished };
    records.write(`${key}.ending`, ending);
    await records.lock.hold(() => sealer.seal(key, claim, ending));
  }

  async #exec(key: string, action: ExecAction, stdin: Buffer, given: CommandContext): Promise<Outcome> {
    const { records, table } = this.#parts;
    const keeper = action.keep && (await Keeper.open(this.#parts, action.keep, given));
    const context = keeper?.context ?? { ...given, network: table.openNetwork() };
    try {
      const invocation = planCommand(action, context);
      if (action.outputs.length > 0) await records.lock.hold(() => this.#snapshotOutputs(key, action));
      if (!(await context.begin())) return { exit: { kind: "cancelled" }, killed: [] };
      const running = await spawnCommand(invocation, context, stdin.length > 0 ? this.#asFile(stdin) : undefined);
      return await followCommand(action, running, context, keeper);
    } finally {
      if (keeper) keeper.close();
      else context.network?.close();
    }
  }

  /** A file with no name, on the memory disk. Unlike Node's pipes it can be opened again as /dev/stdin. */
  #asFile(bytes: Buffer): number {
    const file = join(ensureVolatile(this.#parts.config), "pipe-stdin");
    try {
      writeFileSync(file, bytes, { mode: 0o600 });
      return openSync(file, "r");
    } finally {
      rmSync(file, { force: true });
    }
  }

  async #snapshotOutputs(key: string, { outputs }: ExecAction): Promise<void> {
    const { config, records, trees } = this.#parts;
    const include = outputs.map(({ path }) => parsePath(path));
    for (const { path, clean } of outputs) if (clean) await cleanOutput(config.workspace, path);
    const { tree, nodes } = await trees.scan({ exclude: [], omit: ["*"], include });
    records.writeBytes(`${key}.before`, encodeNodes(nodes));
    records.write(`${key}.snapshot`, tree);
    this.#parts.pause.renew();
  }

  async #edit(action: FileAction | ChangeAction, body: Buffer, stderr: LogWriter): Promise<Outcome> {
    const { config, records, beforeEffect } = this.#parts;
    try {
      await records.lock.hold(() =>
        action.kind === "change"
          ? changeFiles(config.workspace, action, body, beforeEffect)
          : runFileAction(config.workspace, action, body, beforeEffect),
      );
      return { exit: { kind: "exited", code: 0 }, killed: [] };
    } catch (error) {
      if (!(error instanceof Incomplete)) throw error;
      stderr.write(Buffer.from(`${error.message}\n`));
      return { exit: { kind: "exited", code: 1 }, killed: [] };
    }
  }
}

function pathsOf(action: FileAction | ChangeAction): string[] {
  if (action.kind === "change") return action.files.map(({ path }) => path);
  return "path" in action ? [action.path] : [action.source, action.destination];
}

/** A secret that may be shown is an ordinary variable from here on. Neither kind is written to the disk. */
function withShownAsVariables(launch: Launch): Launch {
  const { action, shown = [] } = launch;
  if (!("command" in action)) return launch;
  const [env, secrets]: [Record<string, string>, Record<string, string>] = [{ ...action.env }, {}];
  for (const [name, value] of Object.entries(launch.secrets ?? {}))
    (shown.includes(name) ? env : secrets)[name] = value;
  return { ...launch, action: { ...action, env }, secrets };
}
