import { Command, CommanderError } from "commander";
import { failureOf, HandoffError, hasCode } from "../../common/errors.js";
import { steadyHeap, steadyHeapSoon } from "../../common/heap.js";
import manifest from "../../package.json" with { type: "json" };
import { ApiError } from "../client/errors.js";
import { addAdministration } from "./commands/administration.js";
import { addAttestations } from "./commands/attestations.js";
import { addBackup } from "./commands/backup.js";
import { addCarried } from "./commands/carried.js";
import { addDecisions } from "./commands/decisions.js";
import { addFileOperations } from "./commands/file-operations.js";
import { addOperations } from "./commands/operations.js";
import { addProcesses } from "./commands/processes.js";
import { addReading } from "./commands/reading.js";
import { addRun } from "./commands/run.js";
import { addSandboxes } from "./commands/sandboxes.js";
import { addServing } from "./commands/serving.js";
import { addSync } from "./commands/sync.js";
import { addTags } from "./commands/tags.js";
import { addTenants } from "./commands/tenants.js";
import { addWebhooks } from "./commands/webhooks.js";
import { addWorkspaces } from "./commands/workspaces.js";
import { Commands, describe, globalOptionsOf } from "./define.js";
import { Session } from "./session.js";
import { EXIT, isUsageError, usageError } from "./status.js";
import { jsonLine, note, writeIfRead } from "./terminal.js";

const FOOTER = `
Without HANDOFF_URL, each command runs the service itself, on the data in HANDOFF_HOME.
Exit status: 0 done, 1 failed, 2 usage, 3 needs a person.`;

/** These move many bytes, or run for long. */
const HEAVY_COMMANDS = ["push", "pull", "serve", "worker"];

/** Resolves to the exit status. */
export async function runProgram(argv: string[]): Promise<number> {
  let session: Session | undefined;
  let status: number = EXIT.done;
  const program = new Command("handoff")
    .description("Run commands in replaceable sandboxes, and keep what they make in verified storage.")
    .version(manifest.version)
    .enablePositionalOptions()
    .exitOverride()
    .configureOutput({ outputError: () => {} })
    .configureHelp({ subcommandTerm: (command) => command.name() });
  const examples = ["run -w site --from . --output dist -- npm run build", "pull . -w site"];
  describe(program, examples, true).addHelpText("after", FOOTER);
  const commands = new Commands(program, async (command, action) => {
    session = new Session(globalOptionsOf(command));
    if (HEAVY_COMMANDS.includes(command.name())) await steadyHeap();
    else steadyHeapSoon();
    const outcome = await action(session);
    if (typeof outcome === "number") status = outcome;
  });
  addRun(commands.heading("Work"));
  addSync(commands);
  addFileOperations(commands);
  addProcesses(commands.heading("Keep running"));
  addReading(commands.heading("Read"));
  addOperations(commands.heading("Follow"));
  addDecisions(commands.heading("Decide"));
  addTags(commands.heading("Hand on"));
  addWebhooks(commands);
  addAttestations(commands);
  addWorkspaces(commands.heading("Manage"));
  addSandboxes(commands);
  addCarried(commands);
  addServing(commands.heading("Operate"));
  addTenants(commands);
  addAdministration(commands);
  addBackup(commands);
  try {
    await program.parseAsync(argv, { from: "user" });
  } catch (error) {
    // The signal's handler ends the process, with its own status.
    if (session?.leaving) await new Promise(() => {});
    const ownArguments = argv.includes("--") ? argv.slice(0, argv.indexOf("--")) : argv;
    status = await report(error, ownArguments, session?.json ?? ownArguments.includes("--json"));
  }
  await session?.close();
  return status;
}

async function report(error: unknown, words: string[], json: boolean): Promise<number> {
  if (hasCode(error, "output_closed")) return EXIT.done;
  if (error instanceof CommanderError) {
    if (error.exitCode === 0) return EXIT.done;
    const message = error.code === "commander.help" ? "name a command" : error.message.replace(/^error: /, "");
    return report(usageError(message), words, json);
  }
  const { code, message } = failureOf(error, isSystemError(error) ? "io_error" : "internal_error");
  const [first, ...rest] = message.split("\n");
  note(`handoff: ${first} [${code}]`, ...rest.map((line) => `  ${line}`));
  const misused = isUsageError(error, words);
  if (misused) note("Add --help to see the options and an example.");
  if (code === "internal_error" && error instanceof Error && !(error instanceof ApiError))
    note(...(error.stack?.split("\n").slice(1) ?? []));
  const details = error instanceof HandoffError ? error.details : {};
  const problem = error instanceof ApiError ? error.problem : { ...details, code, detail: message };
  if (json) await writeIfRead(process.stdout, jsonLine(problem, 2));
  return misused ? EXIT.usage : EXIT.failed;
}

function isSystemError(error: unknown): boolean {
  return error instanceof Error && "syscall" in error;
}
