import { createReadStream, type Stats } from "node:fs";
import { lstat, readdir, readlink, realpath } from "node:fs/promises";
import { join, relative, sep } from "node:path";
import {
  type Entry,
  type GitRepo,
  isEnvValueReference,
  type Manifest,
  type ManifestInit,
  Permissions,
  SandboxConfigurationError,
  SandboxGitCloneError,
  SandboxUnsupportedFeatureError,
} from "@openai/agents/sandbox";
import { join as shellWords } from "shlex";
import { joinPath, parsePath } from "../../../exporters/format/names.js";
import type { AgentTask } from "../agent-task.js";
import { ROOT } from "../files.js";
import { fileUpload, type Upload } from "../tar.js";
import { withNotes } from "../words.js";

const ENTRY_TYPES = ["file", "dir", "local_file", "local_dir", "git_repo"];
/** The framework's own default, for files too. */
const DEFAULT_MODE = 0o755;

export function unsupported(what: string): never {
  throw new SandboxUnsupportedFeatureError(`Handoff does not support ${what}`);
}

/** Refuses what would otherwise be dropped silently, or stored against the manifest's wish. */
export function assertSupported(manifest: Manifest): void {
  if (manifest.root !== ROOT) unsupported(`a root other than ${ROOT}`);
  if (manifest.users.length > 0 || manifest.groups.length > 0) unsupported("users or groups");
  for (const [name, value] of Object.entries(manifest.environment)) {
    if (value.ephemeral || value.resolver || isEnvValueReference(value)) {
      unsupported(`the ephemeral or resolved variable ${name}, since variables are recorded; use the secrets option`);
    }
  }
  for (const { logicalPath, entry } of manifest.iterEntries()) {
    if (!ENTRY_TYPES.includes(entry.type)) unsupported(`the ${entry.type} at ${logicalPath}`);
    if (entry.ephemeral) unsupported(`the ephemeral entry ${logicalPath}, since every file is stored`);
    if (entry.group) unsupported(`the group of ${logicalPath}`);
  }
}

/** Imports the entries as one version, and then clones any repositories. `trusted` says which local files may be read. */
export async function materialize(task: AgentTask, manifest: Manifest, trusted: Manifest): Promise<void> {
  assertSupported(manifest);
  const entries = [...manifest.iterEntries()].map(({ logicalPath, entry }) => ({
    path: parsePath(logicalPath),
    entry,
  }));
  const uploads: Upload[] = [];
  for (const { path, entry } of entries) {
    for await (const upload of uploadsOf(path, entry, [manifest, trusted]))
      if (upload.path !== "") uploads.push(upload);
  }
  if (uploads.length > 0) await task.files.upload(uploads);
  for (const { path, entry } of entries) if (entry.type === "git_repo") await clone(task, path, entry);
}

async function* uploadsOf(path: string, entry: Entry, manifests: Manifest[]): AsyncGenerator<Upload> {
  const mode = entry.permissions === undefined ? undefined : new Permissions(entry.permissions).toMode() & 0o777;
  if (entry.type === "dir") yield { type: "folder", path, mode: mode ?? DEFAULT_MODE };
  if (entry.type === "file") yield fileUpload(path, Buffer.from(entry.content), mode ?? DEFAULT_MODE);
  if (entry.type === "local_file" || entry.type === "local_dir") {
    yield* localUploads(path, await allowedSource(entry.src, manifests), mode);
  }
}

async function* localUploads(path: string, source: string, givenMode?: number): AsyncGenerator<Upload> {
  const stats: Stats = await lstat(source);
  const mode = givenMode ?? stats.mode & 0o777;
  if (stats.isSymbolicLink()) yield { type: "link", path, mode, target: await readlink(source) };
  if (stats.isFile()) yield { type: "file", path, mode, size: stats.size, bytes: () => bytesOf(source, stats.size) };
  if (!stats.isDirectory()) return;
  yield { type: "folder", path, mode };
  for (const name of await readdir(source)) yield* localUploads(joinPath(path, name), join(source, name));
}

async function* bytesOf(source: string, size: number): AsyncGenerator<Uint8Array> {
  const stream = createReadStream(source);
  for await (const chunk of stream) if (stream.bytesRead <= size) yield chunk;
  if (stream.bytesRead !== size) throw new SandboxConfigurationError(`${source} changed while it was read`);
}

/** The framework's rule: a source is in the working folder, or under one of the manifest's grants. */
async function allowedSource(given: string, manifests: Manifest[]): Promise<string> {
  const source = await realpath(given);
  const granted = manifests.flatMap(({ extraPathGrants }) =>
    extraPathGrants.map(({ path, hostPath }) => hostPath ?? path),
  );
  for (const folder of [process.cwd(), ...granted]) {
    if (relative(await realpath(folder).catch(() => folder), source).split(sep)[0] !== "..") return source;
  }
  throw new SandboxConfigurationError(`${source} is neither in the working folder nor under extraPathGrants`);
}

/** A folder that has files is an earlier session's clone, with its work. */
async function clone(
  task: AgentTask,
  path: string,
  { repo, host = "github.com", ref, subpath = "" }: GitRepo,
): Promise<void> {
  if ((await task.files.list(path, { most: 1 })).items.length > 0) return;
  const url = repo.includes("://") || repo.startsWith("git@") ? repo : `https://${host}/${repo}.git`;
  if (ref?.startsWith("-")) throw new SandboxConfigurationError(`${JSON.stringify(ref)} is not a git ref`);
  const quoted = (word: string): string => shellWords([word]);
  const steps = [
    `clone=$(mktemp -d) && trap 'rm -rf "$clone"' EXIT`,
    `git clone --quiet -- ${quoted(url)} "$clone"`,
    ...(ref ? [`git -C "$clone" checkout --quiet ${quoted(ref)} --`] : []),
    `mkdir -p ${quoted(`./${path}`)}`,
    `cp -RP "$clone"/${quoted(`${parsePath(subpath)}/.`)} ${quoted(`./${path}`)}`,
  ];
  const { exitCode, notes, output } = await task.exec({ line: steps.join(" && "), shell: "sh" });
  if (exitCode !== 0) throw new SandboxGitCloneError(`${path || "."} was not cloned: ${withNotes(notes, output)}`);
}

/** Bytes are spelled as in the framework's own saved states, whose manifest replaces this one in a `RunState`. */
export function manifestToJson(manifest: Manifest): Record<string, unknown> {
  const environment = Object.fromEntries(
    Object.entries(manifest.environment).map(([name, { value }]) => [name, value]),
  );
  const spell = (bytes: unknown): unknown =>
    bytes instanceof Uint8Array ? { type: "base64", data: Buffer.from(bytes).toString("base64") } : bytes;
  const { version, root } = manifest;
  return { version, root, environment, entries: withContents(manifest.entries, spell) };
}

export function manifestFromJson(saved: Record<string, unknown>): ManifestInit {
  const bytesIn = (content: unknown): unknown =>
    typeof content === "string" ? content : Uint8Array.from(Buffer.from((content as { data: string }).data, "base64"));
  return { ...saved, entries: withContents((saved.entries ?? {}) as Record<string, Entry>, bytesIn) };
}

function withContents(entries: Record<string, Entry>, convert: (content: unknown) => unknown): Record<string, Entry> {
  const converted = Object.entries(entries).map(([name, entry]) => {
    if (entry.type === "file") return [name, { ...entry, content: convert(entry.content) }];
    return [
      name,
      entry.type === "dir" && entry.children ? { ...entry, children: withContents(entry.children, convert) } : entry,
    ];
  });
  return Object.fromEntries(converted);
}
