import { EventEmitter } from "node:events";
import { failureOf } from "../../../common/errors.js";
import { parsePath } from "../../../exporters/format/names.js";
import type { RunnerConfig } from "../config.js";
import type { Calls, Ending } from "../protocol.js";
import type { Claim, Records, Ticket } from "../state/records.js";
import { encodeNodes, type Trees } from "../state/trees.js";
import { newMark } from "../system/process-family.js";
import { identityOf, ownIdentity } from "../system/processes.js";
import { type ChangeAction, changeFiles } from "./change-files.js";
import { type CommandContext, type ExecAction, type Outcome, planCommand, runCommand } from "./command.js";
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

export interface SupervisorParts {
  config: RunnerConfig;
  records: Records;
  trees: Trees;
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
    const { config, records } = this.#parts;
    const { key } = ticket;
    const { action, scope } = launch;
    const outputs = action.kind === "exec" ? action.outputs.map(({ path }) => path) : [];
    const named = action.kind === "exec" ? outputs : pathsOf(action);
    const claim: Claim = {
      supervisor: ownIdentity(),
      mark: newMark(),
      startedAt: Date.now(),
      base: ticket.tree,
      scope,
      named: named.flatMap((path) => normalised(path) ?? []),
      outputs,
      hasSecrets: Object.keys(launch.secrets ?? {}).length > 0,
      ...(action.kind === "exec" && { isolation: config.bubblewrap ? "bubblewrap" : "none" }),
    };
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
    const limit = action.kind === "exec" ? action.maxOutputBytes : FILE_ACTION_LOG_BYTES;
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
    const context = { config, pipes: this.pipes, mark: claim.mark, secrets, logs, cancelled, onStart };
    let outcome: Outcome;
    try {
      records.ballast.reserve();
      outcome = await (action.kind === "exec"
        ? this.#exec(key, action, context)
        : this.#edit(action, body, logs.stderr));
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

  async #exec(key: string, action: ExecAction, context: CommandContext): Promise<Outcome> {
    const { records } = this.#parts;
    const invocation = planCommand(action, context);
    if (action.outputs.length > 0) await records.lock.hold(() => this.#snapshotOutputs(key, action));
    await this.#parts.beforeEffect();
    if (records.has(`${key}.cancel`)) return { exit: { kind: "cancelled" }, killed: [] };
    return runCommand(action, invocation, context);
  }

  async #snapshotOutputs(key: string, { outputs }: ExecAction): Promise<void> {
    const { config, records, trees } = this.#parts;
    const include = outputs.map(({ path }) => parsePath(path));
    for (const { path, clean } of outputs) if (clean) await cleanOutput(config.workspace, path);
    const { tree, nodes } = await trees.scan({ exclude: [], omit: ["*"], include });
    records.writeBytes(`${key}.before`, encodeNodes(nodes));
    records.write(`${key}.snapshot`, tree);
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
  if (action.kind !== "exec") return launch;
  const [env, secrets]: [Record<string, string>, Record<string, string>] = [{ ...action.env }, {}];
  for (const [name, value] of Object.entries(launch.secrets ?? {}))
    (shown.includes(name) ? env : secrets)[name] = value;
  return { ...launch, action: { ...action, env }, secrets };
}
