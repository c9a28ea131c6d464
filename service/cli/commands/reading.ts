import { HandoffError } from "../../../common/errors.js";
import { parsePath } from "../../../exporters/format/names.js";
import type { Paging } from "../../client/connection.js";
import {
  type Commands,
  option,
  pagingOptions,
  positiveInteger,
  printList,
  type SourceOptions,
  sourceOf,
  sourceOptions,
  versionRef,
} from "../define.js";
import { usageError } from "../status.js";
import { note, write } from "../terminal.js";
import { diffLines, entryLines } from "../views/files.js";
import { age, size, table } from "../views/format.js";

export function addReading(commands: Commands): void {
  commands.add<[string?], SourceOptions & Paging & { recursive?: boolean }>({
    usage: "ls [path]",
    summary: "list stored files",
    examples: ["ls dist -w site --recursive"],
    workspace: true,
    options: [...sourceOptions(), option("-r, --recursive", "everything below it"), ...pagingOptions()],
    async action(session, [path], { recursive, ...options }) {
      const source = sourceOf(session, options);
      const { files } = await session.client();
      await printList(session, options, (paging) => files.list(source, { path, recursive, ...paging }), entryLines);
    },
  });

  commands.add<[string], SourceOptions>({
    usage: "cat <path>",
    summary: "print a stored file, once all of it is verified",
    examples: ["cat dist/index.html -w site --version 3"],
    workspace: true,
    options: sourceOptions(),
    async action(session, [path], options) {
      const source = sourceOf(session, options);
      const { cat } = await import("../cat.js");
      await cat(await session.client(), source, path, session.json);
    },
  });

  commands.add<[string], SourceOptions>({
    usage: "digest <path>",
    summary: "print a stored file's digest, for `write --if-digest`",
    examples: ["digest notes.txt -w site"],
    workspace: true,
    options: sourceOptions(),
    async action(session, [path], options) {
      const source = sourceOf(session, options);
      const [entry] = (await (await session.client()).files.list(source, { path, limit: 1 })).items;
      // A folder lists what is in it.
      if (entry?.type !== "file" || entry.path !== parsePath(path)) {
        throw new HandoffError("not_a_file", `${JSON.stringify(path)} is not a file`);
      }
      await session.print(entry, () => [entry.digest]);
    },
  });

  commands.add<[string?, string?], Paging & { operation?: string; path?: string; patch?: boolean }>({
    usage: "diff [from] [to]",
    summary: "compare two versions (by default the head with the one before), or an operation with its base",
    examples: ["diff 3 head -w site", "diff --operation OP --no-patch"],
    workspace: true,
    options: [
      option("--operation <op>", "what this operation changed, or proposes to"),
      option("--path <path>", "only at and below this path"),
      option("--patch", "show changed text (the default)").default(true).hideHelp(),
      option("--no-patch", "paths only"),
      ...pagingOptions(),
    ],
    async action(session, [older, newer = "head"], { operation, path, patch, ...paging }) {
      if (operation !== undefined && older !== undefined) throw usageError("give either versions or --operation");
      const source = sourceOf(session, { operation, version: versionRef(newer) });
      const ref = older === undefined ? undefined : versionRef(older);
      const { files, workspaces } = await session.client();
      const from = ref === "head" ? (await workspaces.get(session.workspace)).head : ref;
      await printList(session, paging, (page) => files.diff(source, { from, path, patch, ...page }), diffLines);
    },
  });

  commands.add<[], Paging>({
    usage: "history",
    summary: "list a workspace's versions, newest first",
    examples: ["history -w site --limit 10"],
    workspace: true,
    options: pagingOptions(),
    async action(session, _, options) {
      const { workspace } = session;
      const { workspaces } = await session.client();
      await printList(
        session,
        options,
        (paging) => workspaces.versions(workspace, paging),
        (versions) =>
          table(
            ["VERSION", "AGE", "KIND", "ENTRIES", "SIZE", "OPERATION", "BY"],
            versions.map((v) => [v.version, age(v.createdAt), v.kind, v.files, size(v.bytes), v.operation, v.by]),
            "No versions yet.",
          ),
      );
    },
  });

  commands.add<[string], SourceOptions & { path?: string; gzip?: boolean }>({
    usage: "archive <file>",
    summary: "save a version as a tar (- for stdout); a name ending in gz is compressed",
    examples: ["archive site.tar.gz -w site --path dist"],
    workspace: true,
    options: [
      ...sourceOptions(),
      option("--path <path>", "only this folder's content"),
      option("--gzip", "compress it"),
    ],
    async action(session, [file], { path, gzip = /\.t?gz$/.test(file), ...options }) {
      if (file === "-" && session.json) throw usageError("--json needs stdout, so name a file for the archive");
      const source = sourceOf(session, options);
      const tar = await (await session.client()).files.archive(source, { path, gzip });
      if (file === "-") {
        for await (const chunk of tar) await write(process.stdout, chunk);
        return;
      }
      const { saveWhole } = await import("../../client/save.js");
      await saveWhole(file, tar);
      await session.print({ file }, () => [`Saved ${file}`]);
    },
  });

  commands.add<[string], { version?: number | "head"; ttl?: number }>({
    usage: "link <path>",
    summary: "make an expiring link to one file, which a browser can open without a key",
    examples: ["link report.pdf -w site --ttl 600"],
    workspace: true,
    options: [
      option("--version <n>", "this version instead of the head", versionRef),
      option("--ttl <seconds>", "how long it works (default: 3600)", positiveInteger),
    ],
    async action(session, [path], { version, ttl }) {
      const { workspace } = session;
      const link = await (await session.client()).files.link({ workspace, version, path, ttlSeconds: ttl });
      await session.print(link, () => [link.url]);
      note(`It expires at ${link.expiresAt}.`);
      if (session.inProcess)
        note("It opens only through `handoff serve`: put that service's address in front of its path.");
    },
  });
}
