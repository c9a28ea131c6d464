import type { Option } from "commander";
import { HandoffError } from "../../../common/errors.js";
import { parsePath } from "../../../exporters/format/names.js";
import type { ListedVersion } from "../../api/files.js";
import type { VersionRef } from "../../api/requests.js";
import type { Paging } from "../../client/connection.js";
import type { SearchOptions } from "../../client/files.js";
import type { MergeSource } from "../../client/resources.js";
import {
  type Commands,
  option,
  pagingOptions,
  positiveInteger,
  printList,
  type SourceOptions,
  sourceOf,
  sourceOptions,
  versionOption,
  versionRef,
} from "../define.js";
import { usageError } from "../status.js";
import { note, write } from "../terminal.js";
import { diffLines, entryLines } from "../views/files.js";
import { age, clipped, size, table } from "../views/format.js";
import { mergeSource } from "./merging.js";

const COMMAND_WIDTH = 100;

const globOption = (): Option => option("--glob <glob>", "only paths that match, at any depth if it has no slash");

function historyLines(versions: ListedVersion[]): string[] {
  return table(
    ["VERSION", "AGE", "KIND", "ENTRIES", "SIZE", "OPERATION", "BY"],
    versions.map((v) => [v.version, age(v.createdAt), v.kind, v.files, size(v.bytes), v.operation, v.by]),
    "No versions yet.",
  );
}

function pathHistoryLines(versions: ListedVersion[]): string[] {
  return table(
    ["VERSION", "AGE", "CHANGE", "TASK", "OPERATION", "BY", "COMMAND"],
    versions.map((v) => [
      v.version,
      age(v.createdAt),
      v.change,
      v.task,
      v.operation,
      v.by,
      clipped(v.command ?? v.kind, COMMAND_WIDTH),
    ]),
    "No version changed that path.",
  );
}

export function addReading(commands: Commands): void {
  commands.add<[string?], SourceOptions & Paging & { recursive?: boolean; glob?: string }>({
    usage: "ls [path]",
    summary: "list stored files",
    examples: ["ls dist -w site --recursive", "ls --glob '*.test.ts' -w site"],
    workspace: true,
    options: [...sourceOptions(), option("-r, --recursive", "everything below it"), globOption(), ...pagingOptions()],
    async action(session, [path], { recursive, glob, ...options }) {
      const source = sourceOf(session, options);
      const { files } = await session.client();
      await printList(
        session,
        options,
        (paging) => files.list(source, { path, recursive, glob, ...paging }),
        entryLines,
      );
    },
  });

  commands.add<[string, string?], SourceOptions & SearchOptions & { filesWithMatches?: boolean }>({
    usage: "grep <pattern> [path]",
    summary: "search stored text files, with no sandbox",
    examples: ["grep 'parse(' -w site --glob '*.ts'", "grep -Ei '^(todo|fixme)' src -w site --version 3"],
    workspace: true,
    options: [
      ...sourceOptions(),
      globOption(),
      option("-E, --regex", "the pattern is a JavaScript regular expression"),
      option("-F, --fixed-strings", "the pattern is plain text (the default)").conflicts("regex"),
      option("-i, --ignore-case", "upper and lower case are alike"),
      option("-l, --files-with-matches", "print only the files' names"),
      ...pagingOptions(),
    ],
    async action(session, [pattern, path], { glob, regex, ignoreCase, filesWithMatches, ...options }) {
      const source = sourceOf(session, options);
      const { files } = await session.client();
      const search = (paging: Paging) => files.search(source, pattern, { path, glob, regex, ignoreCase, ...paging });
      await printList(session, options, search, (matches) => {
        const looksLikeRegex = !regex && /[|^$\\]|\.[*+]/.test(pattern);
        if (matches.length === 0) note(`No line matches.${looksLikeRegex ? " For a regular expression, add -E." : ""}`);
        if (filesWithMatches) return [...new Set(matches.map((match) => match.path))];
        return matches.map((match) => `${match.path}:${match.line}:${match.text}${match.truncated ? "…" : ""}`);
      });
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

  commands.add<[string?, string?], Paging & { operation?: string; from?: MergeSource; path?: string; patch?: boolean }>(
    {
      usage: "diff [from] [to]",
      summary:
        "compare two versions (by default the head with the one before), or an operation or a fork with its base",
      examples: ["diff 3 head -w site", "diff --operation OP --no-patch", "diff --from site-experiment -w site"],
      workspace: true,
      options: [
        option("--operation <op>", "what this operation changed, or proposes to"),
        option("--from <fork[@version]>", "what a merge from it would bring", mergeSource).conflicts("operation"),
        option("--path <path>", "only at and below this path"),
        option("--patch", "show changed text (the default)").default(true).hideHelp(),
        option("--no-patch", "paths only"),
        ...pagingOptions(),
      ],
      async action(session, [older, newer = "head"], { operation, from: fork, path, patch, ...paging }) {
        if (fork) {
          if (older !== undefined) throw usageError("give either versions or --from");
          const { workspace } = session;
          const { workspaces } = await session.client();
          const list = (page: Paging) => workspaces.diffFrom(workspace, fork, { path, patch, ...page });
          return printList(session, paging, list, diffLines);
        }
        if (operation !== undefined && older !== undefined) throw usageError("give either versions or --operation");
        const source = sourceOf(session, { operation, version: versionRef(newer) });
        const from = older === undefined ? undefined : versionRef(older);
        const { files } = await session.client();
        await printList(session, paging, (page) => files.diff(source, { from, path, patch, ...page }), diffLines);
      },
    },
  );

  commands.add<[string?], Paging>({
    usage: "history [path]",
    summary: "list a workspace's versions, or those that changed a path, newest first",
    examples: ["history -w site --limit 10", "history src/app.ts -w site"],
    workspace: true,
    options: pagingOptions(),
    async action(session, [path], options) {
      const { workspace } = session;
      const { workspaces } = await session.client();
      await printList(
        session,
        options,
        (paging) => workspaces.versions(workspace, { path, ...paging }),
        path === undefined ? historyLines : pathHistoryLines,
      );
    },
  });

  commands.add<[string], SourceOptions & { path?: string; gzip?: boolean; prefix?: string }>({
    usage: "archive <file>",
    summary: "save a version as a tar (- for stdout); a name ending in gz is compressed",
    examples: ["archive site.tar.gz -w site --path dist"],
    workspace: true,
    options: [
      ...sourceOptions(),
      option("--path <path>", "only this folder's content"),
      option("--prefix <folder>", "put it all in a folder of this name"),
      option("--gzip", "compress it"),
    ],
    async action(session, [file], { path, prefix, gzip = /\.t?gz$/.test(file), ...options }) {
      if (file === "-" && session.json) throw usageError("--json needs stdout, so name a file for the archive");
      const source = sourceOf(session, options);
      const tar = await (await session.client()).files.archive(source, { path, gzip, prefix });
      if (file === "-") {
        for await (const chunk of tar) await write(process.stdout, chunk);
        return;
      }
      const { saveWhole } = await import("../../client/save.js");
      await saveWhole(file, tar);
      await session.print({ file }, () => [`Saved ${file}`]);
    },
  });

  commands.add<[string], { version?: VersionRef; ttl?: number }>({
    usage: "link <path>",
    summary: "make an expiring link to one file, which a browser can open without a key",
    examples: ["link report.pdf -w site --ttl 600"],
    workspace: true,
    options: [versionOption(), option("--ttl <seconds>", "how long it works (default: 3600)", positiveInteger)],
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
