import type { LogPage, LogQuery } from "../../api/operation.js";
import type { LogBytes } from "../../client/operations.js";
import { type Commands, option } from "../define.js";
import { printableLog } from "../log.js";
import type { Session } from "../session.js";
import { usageError } from "../status.js";
import { note, write } from "../terminal.js";
import { size } from "../views/format.js";
import { processNamed, taskOption } from "./processes.js";

interface LogFlags extends Pick<LogQuery, "encoding"> {
  follow?: boolean;
  process?: string;
  task?: string;
}

type ReadPage = (query: Partial<LogQuery>) => Promise<LogPage>;

export function addLogs(commands: Commands): void {
  commands.add<[string | undefined], LogFlags>({
    usage: "logs [op]",
    summary: "print what an action or a process printed, each stream to its own",
    examples: ["logs OP --follow", "logs --process web -w site --follow"],
    workspace: true,
    options: [
      option("--process <name>", "this process's log, instead of an operation's"),
      taskOption(),
      option("-f, --follow", "keep printing until it has ended or needs a person"),
      option("--encoding <name>", "with --json: base64 gives the exact bytes").choices(["utf8", "base64"]),
    ],
    action(session, [id], flags) {
      if (flags.encoding && !session.json) {
        throw usageError("--encoding applies to --json; without it the bytes are exact");
      }
      if (id === undefined && flags.process !== undefined) return printProcessLog(session, flags.process, flags);
      if (id !== undefined && flags.process === undefined) return printOperationLog(session, id, flags);
      throw usageError("name either an operation, or a process with --process NAME");
    },
  });
}

async function printOperationLog(session: Session, id: string, { follow, encoding }: LogFlags): Promise<void> {
  const { operations } = await (follow ? session.workingClient() : session.client());
  if (!session.json) return passThrough(operations.logBytes(id, { follow }));
  if (follow) await operations.wait(id);
  await session.print(await wholeLog((query) => operations.logPage(id, query), encoding), () => []);
}

async function printProcessLog(session: Session, name: string, { follow, encoding, task }: LogFlags): Promise<void> {
  const { id } = await processNamed(session, name, task);
  const { processes } = await (follow ? session.workingClient() : session.client());
  const onSkipped = (stream: string, bytes: number): void => note(`Note: ${size(bytes)} of ${stream} are not kept.`);
  if (!session.json) return passThrough(processes.logBytes(id, { follow, onSkipped }));
  if (follow) for await (const _ of processes.logBytes(id, { follow }));
  await session.print(await wholeLog((query) => processes.logPage(id, query), encoding), () => []);
}

async function passThrough(log: AsyncIterable<LogBytes>): Promise<void> {
  for await (const { to, content } of printableLog(log)) await write(to, content);
}

/** Pages hold a MiB. This ends a read that a process outruns. */
const MAX_PAGES = 80;

async function wholeLog(read: ReadPage, encoding: LogQuery["encoding"]): Promise<LogPage> {
  let page = await read({ encoding });
  const pages = [page];
  while (!page.done && (page.stdout || page.stderr) && pages.length < MAX_PAGES) {
    page = await read({ ...page.next, encoding });
    pages.push(page);
  }
  const joined = (stream: "stdout" | "stderr"): string =>
    Buffer.concat(pages.map((each) => Buffer.from(each[stream], encoding))).toString(encoding);
  // The first page says how much of the start was not kept, and the last says where the log ends.
  return { ...pages[0], ...page, stdout: joined("stdout"), stderr: joined("stderr") };
}
