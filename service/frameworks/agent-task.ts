import { HandoffError, hasCode } from "../../common/errors.js";
import { hasLog, isAlive, startedProcess } from "../api/states.js";
import { ifFound } from "../client/errors.js";
import {
  HandoffClient,
  type Operation,
  type OperationInput,
  type Preview,
  type PreviewRequest,
  type Process,
} from "../client/index.js";
import { newSandboxLine } from "../mcp/known-sandboxes.js";
import { type InSandbox, ROOT, StoredFiles } from "./files.js";
import { currentCall, type ToolCall } from "./tool-call.js";
import { type Turn, Turns } from "./turns.js";
import { exitCodeOf, notesOn } from "./words.js";

/** A model waits for its command, so one that never ends must not take the service's hour. */
const DEFAULT_TIMEOUT_SECONDS = 600;
const RECENT_PROCESSES = 100;

export interface BackendOptions {
  /** Default: one for `HANDOFF_URL` and `HANDOFF_API_KEY`. */
  client?: HandoffClient;
  /** It is created if need be. */
  workspace: string;
  /** Agents that work at the same time each need their own. Default: `main`. */
  task?: string;
  /** Default: the workspace's. */
  environment?: string;
  /** Runs each command, as `SHELL -c LINE`. Default: `bash`. */
  shell?: string;
  /** Variables for each command. They are recorded with its operation. */
  env?: Record<string, string>;
  /** Names of the service's secrets that each command gets. */
  secrets?: string[];
  /** For each command. Default: 600. */
  timeoutSeconds?: number;
}

export interface Line {
  line: string;
  /** Relative to the workspace. */
  cwd?: string;
  shell?: string;
  env?: Record<string, string>;
}

export interface Ran {
  stdout: string;
  stderr: string;
  /** Both streams, in about the order of their printing. */
  output: string;
  exitCode: number | null;
  notes: string[];
  /** What it started, or left running. */
  process?: { id: string; name: string };
  operation: Operation;
}

/** One agent's task in a workspace: what the backends have in common. */
export class AgentTask {
  readonly client: HandoffClient;
  readonly workspace: string;
  readonly name: string;
  readonly turns: Turns;
  readonly files: StoredFiles = new StoredFiles(this);
  readonly #options: BackendOptions;
  readonly #started = new Set<string>();
  /** Where the model's last command ran. */
  #sandbox?: string;

  constructor(options: BackendOptions, callOf: () => ToolCall | undefined = () => currentCall.getStore()) {
    if (!options.workspace) throw new HandoffError("invalid_request", "name a workspace for the agent's files");
    this.#options = options;
    this.client = options.client ?? new HandoffClient();
    this.workspace = options.workspace;
    this.name = options.task ?? "main";
    this.turns = new Turns(this.client, this.workspace, this.name, callOf);
  }

  inSandbox(request: InSandbox): OperationInput {
    return { ...request, environment: this.#options.environment };
  }

  /** Runs a line to its end. Its files are kept even if it fails, and what it leaves running becomes a process. */
  async exec(line: Line): Promise<Ran> {
    const { timeoutSeconds = DEFAULT_TIMEOUT_SECONDS } = this.#options;
    const fields = { ...this.#command(line), timeoutSeconds, onFailure: "keep", background: "keep" } as const;
    const ran = await this.report(await this.turns.run(this.inSandbox({ kind: "exec", ...fields })));
    if (ran.exitCode && line.line.includes(ROOT)) ran.notes.push(...(await this.#realRoot(ran.operation)));
    return ran;
  }

  /** A call is the same as an earlier one whatever its `madeUpName`. */
  async start(
    line: Line,
    options: { tty?: boolean; port?: number } & ({ name: string } | { madeUpName: string }),
  ): Promise<Ran> {
    const { tty = false, port } = options;
    const fields = { kind: "start", ...this.#command(line), tty, port } as const;
    const name = "name" in options ? options.name : options.madeUpName;
    const identity = "name" in options ? { ...fields, name } : fields;
    return this.report(await this.turns.carryOut({ identity, request: () => this.inSandbox({ ...fields, name }) }));
  }

  async report(turn: Turn): Promise<Ran> {
    const { operation } = turn;
    const printed = { stdout: "", stderr: "", output: "" };
    // The log of a held operation may be in a sandbox that does not answer.
    if (hasLog(operation) && operation.execution) {
      for await (const { stream, text } of this.client.operations.logs(operation.id)) {
        printed[stream] += text;
        printed.output += text;
      }
    }
    const process = startedProcess(operation);
    if (process) this.#started.add(process.id);
    const notes = [...notesOn(turn), ...(await this.#newSandbox(operation))];
    return { ...printed, exitCode: exitCodeOf(operation), notes, process, operation };
  }

  /** Newest first, with those that have ended. */
  async processes(): Promise<Process[]> {
    const filter = { workspace: this.workspace, task: this.name, all: true, limit: RECENT_PROCESSES };
    return (await ifFound(Promise.resolve(this.client.processes.list(filter))))?.items ?? [];
  }

  /** A preview of whichever of the task's processes listens on the port. */
  async preview(port: number, request: Omit<PreviewRequest, "port"> = {}): Promise<Preview> {
    for (const { id } of (await this.processes()).filter(isAlive)) {
      try {
        return await this.client.processes.preview(id, { ...request, port });
      } catch (error) {
        if (!hasCode(error, "port_not_listening", "process_ended")) throw error;
      }
    }
    throw new HandoffError("port_not_listening", `no process of task ${this.name} listens on port ${port}`);
  }

  /** Stops the processes that were started through this object, and any others that are named. */
  async close(others: string[] = []): Promise<void> {
    for (const id of new Set([...this.#started, ...others])) await ifFound(this.client.processes.stop(id));
    this.#started.clear();
  }

  #command({ line, cwd, shell, env }: Line): {
    command: string[];
    cwd: string;
    env: Record<string, string>;
    secrets: string[];
  } {
    const options = this.#options;
    return {
      command: [shell ?? options.shell ?? "bash", "-c", line],
      cwd: cwd || ".",
      env: { ...options.env, ...env },
      secrets: options.secrets ?? [],
    };
  }

  async #newSandbox(operation: Operation): Promise<string[]> {
    const sandbox = operation.execution?.sandbox;
    if (!sandbox) return [];
    const isEarlier = (other: Operation): boolean =>
      hasLog(other) && other.createdAt < operation.createdAt && !!other.execution;
    const before = this.#sandbox ?? (await this.turns.recent()).find(isEarlier)?.execution?.sandbox;
    this.#sandbox = sandbox;
    return before && before !== sandbox ? [await newSandboxLine(this.client, operation)] : [];
  }

  /** Commands are not rewritten, so a model that took the tools' paths for the sandbox's is told the difference. */
  async #realRoot({ execution }: Operation): Promise<string[]> {
    if (!execution?.sandbox || execution.isolation === "bubblewrap") return [];
    const { path } = await this.client.sandboxes.get(execution.sandbox);
    if (!path || path === ROOT) return [];
    return [`For commands, the workspace is ${path} and not ${ROOT}. They start there, so use relative paths.`];
  }
}
