import type { PullResult, PushOptions, PushPreview, PushResult } from "../../client/index.js";
import { type Commands, option, type SourceOptions, sourceOf, sourceOptions } from "../define.js";
import { conclude, submitOptions } from "../follow.js";
import { withProgress } from "../progress.js";
import type { Session } from "../session.js";
import { note } from "../terminal.js";
import { count, size, some } from "../views/format.js";

export function addSync(commands: Commands): void {
  commands.add<[string], PushOptions & { dryRun?: boolean }>({
    usage: "push <dir>",
    summary: "store a folder's changes in the workspace",
    examples: ["push . -w site", "push . -w site --gitignore --dry-run"],
    workspace: true,
    options: [
      option("--overwrite", "let these files win over the head's, instead of merging from the last sync"),
      option("--replace", "also remove what the folder lacks"),
      option("--gitignore", "leave out untracked files that .gitignore files match"),
      option("--dry-run", "list what would change, and write nothing"),
      ...submitOptions(),
    ],
    async action(session, [folder], options) {
      if (!options.dryRun) return conclude(session, (await pushFolder(session, folder, options)).operation);
      const { workspace } = session;
      const client = await session.client();
      const preview = await withProgress((onProgress) =>
        client.previewPush(folder, workspace, { ...options, onProgress }),
      );
      await session.print(preview, () => previewLines(preview));
      return note(...warningLines(preview));
    },
  });

  commands.add<[string], SourceOptions & { overwrite?: boolean }>({
    usage: "pull <dir>",
    summary: "bring a folder to a version, verifying every byte and keeping local work",
    examples: ["pull . -w site", "pull salvaged --operation OP"],
    workspace: true,
    options: [...sourceOptions(), option("--overwrite", "discard local edits to the workspace's files")],
    async action(session, [folder], { overwrite, ...options }) {
      const source = sourceOf(session, options);
      const client = await session.client();
      const result = await withProgress((onProgress) => client.pull(folder, source, { overwrite, onProgress }));
      await session.print(result, () => [pulledLine(result)]);
      if (result.kept.length > 0)
        note(`Kept local edits and deletions (--overwrite discards them): ${some(result.kept)}`);
      const collisions = result.collisions.map((group) => group.join(" and "));
      if (collisions.length > 0) note(`Warning: these collide where case is ignored, as on macOS: ${some(collisions)}`);
    },
  });
}

export async function pushFolder(session: Session, folder: string, options: PushOptions): Promise<PushResult> {
  const { workspace } = session;
  const client = await session.workingClient();
  const result = await session.creating(workspace, () =>
    withProgress((onProgress) => client.push(folder, workspace, { ...options, onProgress })),
  );
  note(`Sent what the service lacked of ${folder} (${totals(result)}).`, ...warningLines(result));
  return result;
}

function totals({ files, bytes }: PushPreview): string {
  return `${count(files, "entry", "entries")}, ${size(bytes)}`;
}

function previewLines(preview: PushPreview): string[] {
  return [
    ...preview.added.map((path) => `A ${path}`),
    ...preview.modified.map((path) => `M ${path}`),
    ...preview.removed.map((path) => `D ${path}`),
    `Dry run: ${totals(preview)}, of which ${size(preview.bytesToUpload)} would be uploaded.`,
  ];
}

function warningLines({ likelySecrets, leftBehind, skipped, warnings }: PushPreview): string[] {
  const lists: [string[], string][] = [
    [
      likelySecrets,
      "Warning: these look like secrets (--gitignore or `workspaces set --exclude` leaves out those that git does not track)",
    ],
    [leftBehind, "Deleted here but left in the workspace (--replace removes them)"],
    [skipped.map(({ path, type }) => `${path} (${type})`), "Skipped"],
  ];
  return [
    ...warnings.map(({ message }) => `Warning: ${message}.`),
    ...lists.filter(([items]) => items.length > 0).map(([items, what]) => `${what}: ${some(items)}`),
  ];
}

function pulledLine({ workspace, version, operation, written, bytesWritten, removed }: PullResult): string {
  const what = operation ? `the result of ${operation}` : `version ${version} of ${workspace}`;
  return `Pulled ${what}, verified: ${count(written, "file")} written (${size(bytesWritten)}), ${removed} removed.`;
}
