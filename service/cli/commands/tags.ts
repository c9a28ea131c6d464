import type { VersionRef } from "../../api/requests.js";
import type { Paging } from "../../client/connection.js";
import { type Commands, option, pagingOptions, printList, versionOption } from "../define.js";
import { usageError } from "../status.js";
import { age, table } from "../views/format.js";

export function addTags(commands: Commands): void {
  commands.add<[string], { version?: VersionRef; move?: boolean; delete?: boolean }>({
    usage: "tag <name>",
    summary: "name a version and keep it from retention; the name then works wherever a version does",
    examples: ["tag stable -w lib", "tag stable -w lib --version 7 --move"],
    workspace: true,
    options: [
      versionOption(),
      option("--move", "change a tag that names another version"),
      option("--delete", "remove the tag"),
    ],
    async action(session, [name], { version, move, delete: remove }) {
      if (remove && (move || version !== undefined)) throw usageError("--delete takes neither --version nor --move");
      const { workspace } = session;
      const { tags } = await session.client();
      const tag = await (remove ? tags.delete(workspace, name) : tags.set(workspace, name, { version, move }));
      const named = `version ${tag.version} of ${workspace}`;
      await session.print(tag, () => [remove ? `Removed ${name}, which named ${named}.` : `${name} names ${named}.`]);
    },
  });

  commands.add<[], Paging>({
    usage: "tags",
    summary: "list a workspace's tags",
    examples: ["tags -w lib"],
    workspace: true,
    options: pagingOptions(),
    async action(session, _, options) {
      const { workspace } = session;
      const { tags } = await session.client();
      await printList(
        session,
        options,
        (paging) => tags.list(workspace, paging),
        (items) =>
          table(
            ["TAG", "VERSION", "MOVED FROM", "AGE", "BY"],
            items.map(({ name, version, movedFrom, at, by }) => [name, version, movedFrom, age(at), by]),
            "No tags.",
          ),
      );
    },
  });
}
