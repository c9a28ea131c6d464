import { posix } from "node:path";
import { z } from "zod";
import { HandoffError } from "../../common/errors.js";
import { type AttachSpec, type SandboxHandle, SandboxRefused } from "../adapter.js";
import { type RunnerCommand, type RunnerConfig, runnerArguments } from "../runner/config.js";
import { isInside } from "../runner/isolation/mounts.js";
import { runnerScript } from "../runner-script.js";
import type { Installation } from "./install.js";
import { runScript, type Shell, unexpected } from "./shell.js";

const layoutSchema = z.object({
  workspace: z.string(),
  /** Everything that Handoff installs. */
  folder: z.string(),
  attached: z.boolean(),
});

/** Where things are inside one container. It is kept in the handle. */
export type Layout = z.output<typeof layoutSchema>;

export function layoutOf({ name, data }: SandboxHandle): Layout {
  const parsed = layoutSchema.safeParse(data);
  if (parsed.success) return parsed.data;
  throw new HandoffError("provider_error", `sandbox ${name} was only listed; create it by name to call its runner`);
}

export function runnerConfig({ workspace, folder, attached }: Layout): RunnerConfig {
  return { workspace, state: `${folder}/state`, inheritEnv: true, attached };
}

export function nodeOf({ folder }: Layout): string {
  return `${folder}/node`;
}

export async function installationOf(layout: Layout, nodeBinary?: string): Promise<Installation> {
  const runner = `${layout.folder}/runner-${(await runnerScript()).digest.slice(0, 16)}.cjs`;
  // A hard link changes its file's status, and a caller's Node may be inside the folder that they attach.
  return { runner, node: nodeOf(layout), link: layout.attached ? "symbolic" : "hard", nodeBinary };
}

export async function runnerWords(layout: Layout, command: RunnerCommand): Promise<[string, string, ...string[]]> {
  const { node, runner } = await installationOf(layout);
  return [node, runner, ...runnerArguments(command, runnerConfig(layout))];
}

export async function makeFolders(shell: Shell, layout: Layout): Promise<void> {
  await runScript(shell, "making its workspace", '"$@"', ...(await runnerWords(layout, "init")));
}

export async function uninstall(shell: Shell, layout: Layout): Promise<void> {
  const script = 'folder=$1; shift; [ ! -f "$2" ] || "$@"; rm -rf -- "$folder"';
  await runScript(shell, "removing the runner", script, layout.folder, ...(await runnerWords(layout, "remove")));
}

/** The workspace's path does not depend on the name, so it is the same in every sandbox of an image. */
export async function planCreated(shell: Shell, name: string): Promise<Layout> {
  const { home } = await survey(shell, []);
  if (!home) {
    throw new SandboxRefused(
      "environment_invalid",
      "the image's user has no writable home folder; set HOME in the image",
    );
  }
  const folder = posix.join(home, ".handoff", name);
  return { workspace: posix.join(home, "handoff/workspace"), folder, attached: false };
}

export async function planAttached(shell: Shell, name: string, spec: AttachSpec): Promise<Layout> {
  const { root, create, grant } = spec;
  const { home, resolved } = await survey(shell, [root, "/var/tmp", "/tmp", ...(grant?.roots ?? [])]);
  const [workspace, varTmp, tmp, ...roots] = resolved;
  if (grant && !(workspace && roots.some((allowed) => allowed && isInside(workspace, allowed)))) {
    throw new SandboxRefused("attach_forbidden", `${root} is not a folder within the roots granted to this tenant`);
  }
  if (!workspace || !(create || (await shell.script(IS_FOLDER, workspace)).includes(MARK))) {
    throw new SandboxRefused("attach_forbidden", `${root} is not a folder in ${shell.name}`);
  }
  // Callers often attach their whole home, and nothing of Handoff's may appear in what they attach.
  const folder = [home, tmp, varTmp]
    .flatMap((parent) => (parent ? posix.join(parent, `.handoff-${name}`) : []))
    .find((candidate) => !isInside(candidate, workspace));
  if (!folder) throw new SandboxRefused("attach_forbidden", `${root} leaves no room for the runner; attach less`);
  return { workspace, folder, attached: true };
}

const MARK = "handoff-survey";
const IS_FOLDER = `if [ -d "$1" ]; then echo ${MARK}; fi`;

// Prints fields that end in NUL, the one byte that no path has: each folder with its links resolved.
// A folder need not exist yet (BusyBox lacks -m). An empty field means "none", as for a home that cannot be written.
const SURVEY = String.raw`
printf '\000${MARK}\000'
home=$HOME
[ -w "$home" ] || { [ ! -e "$home" ] && [ -w "$(dirname "$home")" ]; } || home=
for path in "$home" "$@"; do
  if [ -z "$path" ]; then :
  elif [ -d "$path" ] || [ ! -e "$path" ]; then readlink -m -- "$path" || readlink -f -- "$path"; fi 2>/dev/null
  printf '\000'
done
printf '${MARK}\000'`;

async function survey(shell: Shell, paths: string[]): Promise<{ home?: string; resolved: string[] }> {
  const output = await shell.script(SURVEY, ...paths);
  const fields = output.split("\0");
  const answers = fields.slice(fields.indexOf(MARK) + 1, fields.lastIndexOf(MARK));
  if (!fields.includes(MARK) || answers.length !== paths.length + 1) throw unexpected(shell, "its survey", output);
  const [home, ...resolved] = answers.map((field) => field.replace(/\n$/, ""));
  return { home, resolved };
}
