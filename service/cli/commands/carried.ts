import { homedir } from "node:os";
import { InvalidArgumentError } from "commander";
import type { Paging } from "../../client/connection.js";
import { type Commands, option, pagingOptions, printList } from "../define.js";
import { age, fields, size, table } from "../views/format.js";

/** A shell turns an unquoted `~` into this machine's home folder, which would match nothing in a workspace. */
export function carriedPattern(text: string): string {
  if (!text.startsWith(`${homedir()}/`)) return text;
  throw new InvalidArgumentError(`For the sandbox's home folder, quote it: '~${text.slice(homedir().length)}'.`);
}

export function addCarried(commands: Commands): void {
  const group = commands.group("carried", "list and discard the copies of carried paths", "carried list -w site");
  group.add<[], Paging>({
    usage: "list",
    summary: "list each task's stored copy",
    examples: ["carried list -w site"],
    workspace: true,
    options: pagingOptions(),
    async action(session, _, options) {
      const { workspace } = session;
      const { workspaces } = await session.client();
      await printList(
        session,
        options,
        (paging) => workspaces.carried(workspace, paging),
        (copies) =>
          table(
            ["TASK", "AGE", "ENTRIES", "SIZE", "ENVIRONMENT", "DIGEST"],
            copies.map((c) => [c.task, age(c.storedAt), c.files, size(c.bytes), c.environment, c.digest]),
            "No copy is stored. One is made when a sandbox with carried paths is idle or released.",
          ),
      );
    },
  });

  group.add<[], { task?: string }>({
    usage: "discard",
    summary: "discard a task's copy and release its sandbox, so that it starts clean",
    examples: ["carried discard -w site"],
    workspace: true,
    options: [option("--task <name>", "the task (default: main)")],
    async action(session, _, { task }) {
      const { workspace } = session;
      const discarded = await (await session.client()).workspaces.discardCarried(workspace, task);
      const { copy, sandbox } = discarded;
      await session.print(discarded, () =>
        fields({ Discarded: copy?.digest ?? "no copy was stored", Releasing: sandbox }),
      );
    },
  });
}
