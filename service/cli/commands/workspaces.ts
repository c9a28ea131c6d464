import { InvalidArgumentError, type Option } from "commander";
import type { SettingsRequest, VersionRef } from "../../api/requests.js";
import type { Deletion, Workspace, WorkspaceSettings } from "../../api/resources.js";
import type { Paging } from "../../client/connection.js";
import { ifFound } from "../../client/errors.js";
import {
  type Commands,
  decimal,
  option,
  pagingOptions,
  positiveInteger,
  printList,
  repeatable,
  versionOption,
} from "../define.js";
import { confirmDeletion } from "../terminal.js";
import { age, count, fields, size, table } from "../views/format.js";
import { carriedPattern } from "./carried.js";

type Kinds = NonNullable<SettingsRequest["approval"]>["required"];

interface SettingsFlags {
  environment?: string;
  approval?: Kinds;
  approvalTtl?: number;
  exclude?: string[];
  carry?: string[];
  carryAcrossEnvironments?: boolean;
  cache?: string[];
  merge?: WorkspaceSettings["merge"];
  resolver?: WorkspaceSettings["resolver"];
  keepVersions?: number;
  keepDays?: number;
  reset?: string[];
}

const SETTINGS = [
  "environment",
  "approval",
  "exclude",
  "carry",
  "carryAcrossEnvironments",
  "cache",
  "merge",
  "resolver",
  "retention",
];

function settingName(text: string): string {
  if (!SETTINGS.includes(text)) throw new InvalidArgumentError(`The settings are ${SETTINGS.join(", ")}.`);
  return text;
}

export const yesOption = (): Option => option("-y, --yes", "do not ask first, as it does on a terminal");

export function addWorkspaces(commands: Commands): void {
  commands.add<[string], { version?: VersionRef }>({
    usage: "fork <name>",
    summary: "start a new workspace from a version, copying no bytes",
    examples: ["fork site-experiment -w site"],
    workspace: true,
    options: [versionOption()],
    async action(session, [name], { version }) {
      const { workspace } = session;
      const fork = await (await session.client()).workspaces.fork(workspace, { name, version });
      await session.print(fork, () => workspaceLines(fork));
    },
  });

  const group = commands.group("workspaces", "list, configure and delete workspaces", "workspaces list");
  group.add<[], Paging>({
    usage: "list",
    summary: "list workspaces",
    examples: ["workspaces list"],
    options: pagingOptions(),
    async action(session, _, options) {
      const { workspaces } = await session.client();
      await printList(
        session,
        options,
        (paging) => workspaces.list(paging),
        (items) =>
          table(
            ["WORKSPACE", "HEAD", "ENTRIES", "SIZE", "AGE"],
            items.map(({ name, head, files, bytes, createdAt }) => [name, head, files, size(bytes), age(createdAt)]),
            "No workspaces. `handoff push DIR -w NAME` makes one.",
          ),
      );
    },
  });

  group.add<[string?]>({
    usage: "show [name]",
    summary: "show a workspace and its settings",
    examples: ["workspaces show site"],
    async action(session, [name = session.workspace]) {
      const workspace = await (await session.client()).workspaces.get(name);
      await session.print(workspace, () => workspaceLines(workspace));
    },
  });

  group.add<[string?], SettingsFlags>({
    usage: "set [name]",
    summary: "change settings, making the workspace if need be; a list replaces the old one",
    examples: ["workspaces set site --exclude node_modules/ --approval delete,exec --keep-days 30"],
    options: [
      option("--environment <name>", "where its operations run"),
      option("--approval <kinds>", "the kinds that need approval, with commas", (text) =>
        text.split(",").filter(Boolean),
      ),
      option("--approval-ttl <seconds>", "how long an approval lasts", decimal),
      repeatable("--exclude <pattern>", "leave out new paths that match, in gitignore syntax"),
      repeatable("--carry <pattern>", "keep it out of versions, and copy it to the next sandbox", carriedPattern),
      option("--carry-across-environments", "copy home paths and native code to another environment too"),
      option("--no-carry-across-environments", "do not (the default)"),
      repeatable("--cache <pattern>", "the last writer wins what matches, with no conflict"),
      option("--merge <how>", "with lines, text files and git repositories merge").choices(["paths", "lines"]),
      option("--resolver <who>", "with submitter, an agent may end a conflict of its own").choices([
        "operator",
        "submitter",
      ]),
      option("--keep-versions <n>", "let gc remove all but this many versions", positiveInteger),
      option("--keep-days <n>", "let gc remove versions older than this", decimal),
      repeatable("--reset <setting>", `return one of ${SETTINGS.join(", ")} to its default`, settingName),
    ],
    async action(session, [name = session.workspace], flags) {
      const { workspaces } = await session.client();
      const current = (await ifFound(workspaces.get(name)))?.settings;
      const workspace = await session.creating(name, () => workspaces.set(name, settingsOf(flags, current)));
      await session.print(workspace, () => workspaceLines(workspace));
    },
  });

  group.add<[string], { yes?: boolean }>({
    usage: "delete <name>",
    summary: "delete a workspace with its history, logs and sandboxes",
    examples: ["workspaces delete site"],
    options: [yesOption()],
    async action(session, [name], { yes }) {
      if (!yes) await confirmDeletion("the workspace", name);
      const deletion = await (await session.workingClient()).workspaces.delete(name);
      await session.print(deletion, () => deletionLines(deletion));
    },
  });
}

/** The API replaces `approval` and `retention` whole, so a flag for one half carries the other over. */
function settingsOf(flags: SettingsFlags, current: WorkspaceSettings | undefined): SettingsRequest {
  const resets = Object.fromEntries((flags.reset ?? []).map((setting) => [setting, null]));
  const kept = { ...current, ...resets };
  const given = (values: object): object =>
    Object.fromEntries(Object.entries(values).filter(([, v]) => v !== undefined));
  const over = (old: object | null | undefined, values: object): object | undefined =>
    Object.keys(given(values)).length > 0 ? { ...old, ...given(values) } : undefined;
  const { environment, exclude, cache, merge, resolver, keepVersions, keepDays } = flags;
  const carrying = given({ carry: flags.carry, carryAcrossEnvironments: flags.carryAcrossEnvironments });
  const approval = over(kept.approval, { required: flags.approval, ttlSeconds: flags.approvalTtl });
  const retention = over(kept.retention, { keepVersions, keepDays });
  return { ...resets, ...carrying, ...given({ environment, exclude, cache, merge, resolver, approval, retention }) };
}

function workspaceLines({ name, head, treeDigest, files, bytes, forkedFrom, settings }: Workspace): string[] {
  const { environment, approval, exclude, cache, merge, resolver, retention } = settings;
  return fields({
    Workspace: name,
    Head: [`version ${head}: ${count(files, "entry", "entries")}, ${size(bytes)}`, treeDigest],
    "Forked from": forkedFrom && `version ${forkedFrom.version} of ${forkedFrom.workspace}`,
    Environment: environment ?? "the service's default",
    Approval: approval && [approval.required.join(", "), approval.ttlSeconds && `lasts ${approval.ttlSeconds} s`],
    Exclude: exclude.join("  "),
    Carry: [settings.carry?.join("  "), settings.carryAcrossEnvironments && "across environments too"],
    Cache: cache.join("  "),
    Merge: merge && `by ${merge}; the ${resolver} ends a conflict`,
    Keeps: retention
      ? [
          retention.keepVersions && count(retention.keepVersions, "version"),
          retention.keepDays && `${retention.keepDays} days`,
        ]
      : "every version",
  });
}

export function deletionLines({ workspaces, sandboxes, survivingForks, importedBy }: Deletion): string[] {
  const facts = fields({
    Deleted: workspaces,
    Sandboxes: sandboxes,
    "Forks that keep some of it": survivingForks,
    "Imports that keep some of it": importedBy,
  });
  return [...facts, "`handoff gc` frees the bytes."];
}
