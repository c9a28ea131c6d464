import { InvalidArgumentError, type Option } from "commander";
import type { OperationInput } from "../../api/requests.js";
import { isSettled } from "../../api/states.js";
import { type Commands, decimal, option, positiveInteger, repeatable, wholeNumber } from "../define.js";
import { carryOut, conclude, environmentOption, type SubmitFlags, submit, submitOptions } from "../follow.js";
import type { Session } from "../session.js";
import { EXIT, usageError } from "../status.js";
import { encoded, hasInput, readWhole } from "../stdin.js";
import { note } from "../terminal.js";
import { outcomeLines } from "../views/operation.js";
import { pushFolder } from "./sync.js";

export interface OutputFlags {
  output?: string[];
  optionalOutput?: string[];
  allowUnchanged?: boolean;
  allowEmpty?: boolean;
}

export interface CommandFlags {
  environment?: string;
  cwd?: string;
  env?: [string, string][];
  secret?: string[];
}

interface RunFlags extends SubmitFlags, OutputFlags, CommandFlags {
  from?: string;
  gitignore?: boolean;
  stdin?: boolean;
  background?: "kill" | "keep";
  clean?: boolean;
  timeout?: number;
  successExitCode?: number[];
  onFailure?: "salvage" | "keep";
  maxOutput?: number;
  tolerate?: "output_limit";
  approvalPath?: string[];
  detach?: boolean;
}

type ExecInput = Extract<OperationInput, { kind: "exec" }>;
type CommandSettings = Pick<ExecInput, "environment" | "cwd" | "env" | "secrets">;
type DeclaredOutput = NonNullable<Extract<OperationInput, { kind: "checkpoint" }>["outputs"]>[number];

export const outputOptions = (): Option[] => [
  repeatable("--output <path>", "a file or folder that must come out fresh and not empty"),
  repeatable("--optional-output <path>", "an output that may be absent"),
  option("--allow-unchanged", "outputs need not be fresh"),
  option("--allow-empty", "outputs may be empty"),
];

export function outputsOf({
  output = [],
  optionalOutput = [],
  allowUnchanged,
  allowEmpty,
}: OutputFlags): DeclaredOutput[] {
  const all = [...output.map((path) => ({ path })), ...optionalOutput.map((path) => ({ path, optional: true }))];
  return all.map((declared) => ({ ...declared, allowUnchanged, allowEmpty }));
}

function variable(text: string): [string, string] {
  const at = text.indexOf("=");
  if (at < 1) throw new InvalidArgumentError("Write it as NAME=VALUE.");
  return [text.slice(0, at), text.slice(at + 1)];
}

export const commandOptions = (): Option[] => [
  environmentOption(),
  option("--cwd <path>", "start in this folder of the workspace"),
  repeatable("--env <name=value>", "set a variable; it is recorded, so not for secrets", variable),
  repeatable("--secret <name>", "pass a secret that the service's config names"),
];

export const approvalPathOption = (): Option =>
  repeatable("--approval-path <path>", "bind the approval to this path instead of the whole tree");

export function commandSettingsOf({ environment, cwd, env, secret }: CommandFlags): CommandSettings {
  return { environment, cwd, env: env && Object.fromEntries(env), secrets: secret };
}

export function addRun(commands: Commands): void {
  commands.add<[string[]], RunFlags>({
    usage: "run <command...>",
    summary: "run a command in the workspace's sandbox and store what it leaves",
    examples: ["run -w site --from . --output dist --clean -- npm run build", "run -w site -- sh -c 'ls | wc -l'"],
    workspace: true,
    passThrough: true,
    options: [
      option("--from <dir>", "push this folder first"),
      option("--gitignore", "with --from, leave out untracked files that .gitignore files match"),
      ...commandOptions(),
      option("--stdin", "read all of stdin first, and give it to the command; it is recorded"),
      option("--background <what>", "keep: what it leaves running becomes a process").choices(["kill", "keep"]),
      ...outputOptions(),
      option("--clean", "remove the outputs before it starts"),
      option("--timeout <seconds>", "end it after this long (default: 3600)", decimal),
      repeatable("--success-exit-code <n>", "an exit code that counts as success, instead of 0", wholeNumber),
      option("--on-failure <what>", "keep: a failed run's files become the head").choices(["salvage", "keep"]),
      option("--max-output <bytes>", "the most it may print on each stream (default: 16 MiB)", positiveInteger),
      option("--tolerate <kind>", "succeed despite this, if the outputs are fresh").choices(["output_limit"]),
      ...submitOptions(),
      approvalPathOption(),
      option("--detach", "submit and return at once"),
    ],
    async action(session, [command], flags) {
      const request = requestOf(command, flags);
      if (flags.stdin) {
        if (process.stdin.isTTY) note(`Type the input for the command in ${session.workspace}, then Ctrl-D.`);
        request.stdin = encoded(await readWhole(process.stdin, "run --stdin", "handoff upload"));
      }
      if (flags.from !== undefined) {
        await assertValid({ ...request, task: flags.task });
        const { operation } = await pushFolder(session, flags.from, { task: flags.task, gitignore: flags.gitignore });
        if (operation.state !== "completed") {
          note("The command was not submitted, because the push did not complete.");
          return conclude(session, operation);
        }
        note(...outcomeLines(operation));
      }
      const status = await (flags.detach ? detach : carryOut)(session, request, flags);
      // Looking last gives a slow writer time to fill the pipe.
      if (!flags.stdin && hasInput()) note(...unpassedInputLines(session.workspace));
      return status;
    },
  });
}

/** Refuses a bad flag before the push, so that a wrong command line changes nothing. */
async function assertValid(request: OperationInput): Promise<void> {
  const [{ validated }, { operationRequest }] = await Promise.all([
    import("../../http/input.js"),
    import("../../api/requests.js"),
  ]);
  validated(operationRequest, request, "field");
}

function unpassedInputLines(workspace: string): string[] {
  return [
    "Note: standard input (stdin) is not passed to the command. Add --stdin, or store the data first:",
    `  … | handoff upload - FILE -w ${workspace}`,
    `  handoff run -w ${workspace} -- sh -c 'COMMAND < FILE'`,
    "If the input is meant for something else, add < /dev/null.",
  ];
}

function requestOf(command: string[], flags: RunFlags): ExecInput {
  const outputs = outputsOf(flags).map((output) => ({ ...output, clean: flags.clean }));
  if (flags.clean && outputs.length === 0) throw usageError("--clean removes declared outputs; name one with --output");
  if (flags.gitignore && flags.from === undefined) throw usageError("--gitignore applies to the folder of --from");
  return {
    kind: "exec",
    command,
    ...commandSettingsOf(flags),
    background: flags.background,
    timeoutSeconds: flags.timeout,
    outputs,
    successExitCodes: flags.successExitCode,
    onFailure: flags.onFailure,
    maxOutputBytes: flags.maxOutput,
    tolerate: flags.tolerate && [flags.tolerate],
    approvalPaths: flags.approvalPath,
  };
}

async function detach(session: Session, request: OperationInput, flags: SubmitFlags): Promise<number> {
  const operation = await submit(session, session.workspace, request, flags);
  const status = await conclude(session, operation);
  if (isSettled(operation)) return status;
  if (session.inProcess) note("With no HANDOFF_URL, it starts when `wait`, `worker` or `serve` next runs.");
  return EXIT.done;
}
