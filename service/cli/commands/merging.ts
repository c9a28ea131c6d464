import { readFile } from "node:fs/promises";
import { InvalidArgumentError } from "commander";
import { HandoffError } from "../../../common/errors.js";
import { MIB } from "../../../exporters/format/limits.js";
import { parsePath } from "../../../exporters/format/names.js";
import type { ConflictPage } from "../../api/merges.js";
import type { Choice, NamedChoice } from "../../api/requests.js";
import type { MergeSource } from "../../client/resources.js";
import { type Commands, option, repeatable, versionRef, wholeNumber } from "../define.js";
import { carryOut, conclude, type SubmitFlags, settle, submitOptions } from "../follow.js";
import type { Session } from "../session.js";
import { EXIT, usageError } from "../status.js";
import { write } from "../terminal.js";
import { conflictLines, previewLines } from "../views/merges.js";

interface ResolveFlags {
  hold?: string;
  choose?: [string, NamedChoice][];
  content?: [string, string][];
  rest?: NamedChoice;
  head?: number;
}

interface MergeFlags extends ResolveFlags, SubmitFlags {
  from?: MergeSource;
  dryRun?: boolean;
}

const RESOLVE_FLAGS = ["hold", "choose", "content", "rest", "head"];
/** The most that fits a request as base64. */
const MAX_CONTENT_BYTES = 9 * MIB;

function choice(text: string): [string, NamedChoice] {
  const [, path, side] = /^(.+)=(operation|head|lines)$/s.exec(text) ?? [];
  if (!path) throw new InvalidArgumentError("Write it as PATH=operation, PATH=head or PATH=lines.");
  return [path, side as NamedChoice];
}

function content(text: string): [string, string] {
  const [, path, file] = /^(.+)=(.+)$/s.exec(text) ?? [];
  if (!path || !file) throw new InvalidArgumentError("Write it as PATH=FILE.");
  return [path, file];
}

/** `FORK` or `FORK@VERSION`. */
export function mergeSource(text: string): MergeSource {
  const [workspace = "", version] = text.split(/@(.*)/s);
  return version === undefined || version === "head" ? { workspace } : { workspace, version: versionRef(version) };
}

export function addMerging(commands: Commands): void {
  commands.add<[string?], MergeFlags>({
    usage: "merge [op]",
    summary: "end an operation's conflict with a choice for each path, or merge from a fork",
    examples: [
      "merge OP --choose src/app.js=operation --rest head",
      "merge OP --content src/app.js=./app.js --rest lines",
      "merge --from site-experiment -w site --dry-run",
    ],
    workspace: true,
    options: [
      repeatable("--choose <path=side>", "keep the operation's or the head's, or merge it by lines", choice),
      repeatable("--content <path=file>", "give the path what this local file holds", content),
      option("--head <version>", "the version you read; refuse if a chosen path has changed since", wholeNumber),
      option("--rest <side>", "the choice for every other conflict").choices(["operation", "head", "lines"]),
      option("--hold <digest>", "act only if this is still the open hold"),
      option("--from <fork[@version]>", "merge this workspace in", mergeSource).conflicts(RESOLVE_FLAGS),
      option("--dry-run", "with --from, only say what would change and what would conflict"),
      ...submitOptions(),
    ],
    async action(session, [id], flags) {
      const { from, dryRun, task, requireApproval, idempotencyKey } = flags;
      if ((id === undefined) === (from === undefined)) throw usageError("name a held operation, or give --from FORK");
      if (from) return dryRun ? preview(session, from) : carryOut(session, { kind: "merge", from }, flags);
      if (dryRun || task || requireApproval || idempotencyKey) {
        throw usageError("--dry-run, --task, --require-approval and --idempotency-key go with --from");
      }
      return resolve(session, id as string, flags);
    },
  });

  commands.add<[string, string?], { side?: "base" | "operation" | "head" }>({
    usage: "conflicts <op> [path]",
    summary: "show what each side of a conflict changed since the base",
    examples: ["conflicts OP", "conflicts OP src/app.js --side base > base.js"],
    options: [option("--side <side>", "print this version of one text file").choices(["base", "operation", "head"])],
    async action(session, [id, path], { side }) {
      if (side && (path === undefined || session.json)) throw usageError("--side needs a path, and no --json");
      const { holds } = await session.client();
      const all: ConflictPage = await holds.conflicts(id, { path });
      while (all.nextCursor !== null) {
        const { items, nextCursor } = await holds.conflicts(id, { path, cursor: all.nextCursor });
        Object.assign(all, { items: all.items.concat(items), nextCursor });
      }
      if (!side) {
        const lines = await conflictLines(id, all);
        return void (await session.print(all, () => lines));
      }
      const text = all.items.find((item) => item.path === parsePath(path as string))?.[side]?.text;
      if (text === undefined) {
        throw new HandoffError(
          "not_a_file",
          `${JSON.stringify(path)} is not in conflict, or its ${side} is no text of up to 1 MiB`,
        );
      }
      await write(process.stdout, text);
    },
  });
}

async function preview(session: Session, from: MergeSource): Promise<number> {
  const { workspace } = session;
  const found = await (await session.client()).workspaces.previewMerge(workspace, from);
  await session.print(found, () => previewLines(workspace, found));
  return found.conflicts.length > 0 ? EXIT.needsPerson : EXIT.done;
}

async function resolve(session: Session, id: string, flags: ResolveFlags): Promise<number> {
  const { hold, choose = [], content = [], rest, head } = flags;
  const given = await Promise.all(content.map(async ([path, file]) => [path, await contentOf(file)] as const));
  const client = await session.workingClient();
  const held = await client.operations.get(id);
  const digest = hold ?? held.hold?.digest;
  if (!digest) throw new HandoffError("not_held", `${id} is ${held.state}, so there is nothing to merge`);
  const choices = Object.fromEntries<Choice>([...choose, ...given]);
  return conclude(session, await settle(client, await client.holds.merge(id, { hold: digest, head, choices, rest })));
}

async function contentOf(file: string): Promise<Choice> {
  const bytes = await readFile(file);
  if (bytes.length > MAX_CONTENT_BYTES) {
    throw new HandoffError("limit_exceeded", `${file} is over 9 MiB; choose a side, and then use \`handoff upload\``);
  }
  return { content: bytes.toString("base64"), encoding: "base64" };
}
