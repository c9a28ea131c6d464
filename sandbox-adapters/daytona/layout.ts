import { posix } from "node:path";
import { z } from "zod";
import { HandoffError } from "../../exporters/format/errors.js";
import { type AttachSpec, type SandboxHandle, SandboxRefused } from "../adapter.js";
import { MIN_NODE_MAJOR, type RunnerConfig } from "../runner/config.js";
import { isInside } from "../runner/mounts.js";
import type { Toolbox } from "./toolbox.js";

const layoutSchema = z.object({
  workspace: z.string(),
  /** Everything that Handoff installs. */
  folder: z.string(),
  node: z.string(),
  attached: z.boolean(),
});

/** Where things are inside one sandbox. It is kept in the handle. */
export type Layout = z.output<typeof layoutSchema>;

export function layoutOf({ name, data }: SandboxHandle): Layout {
  const parsed = layoutSchema.safeParse(data);
  if (parsed.success) return parsed.data;
  throw new HandoffError("provider_error", `sandbox ${name} was only listed; create it by name to call its runner`);
}

export function runnerConfig({ workspace, folder, attached }: Layout): RunnerConfig {
  return { workspace, state: `${folder}/state`, inheritEnv: true, attached };
}

/** Where an uploaded Node goes. */
export function ownNode(folder: string): string {
  return `${folder}/node`;
}

/** The workspace's path does not depend on the name, so it is the same in every sandbox of an image. */
export async function planCreated(toolbox: Toolbox, name: string): Promise<Layout> {
  const { node, home } = await survey(toolbox, []);
  if (!home) {
    throw new SandboxRefused("environment_invalid", "the image's user has no home folder; set HOME in the image");
  }
  const folder = posix.join(home, ".handoff", name);
  return { workspace: posix.join(home, "handoff/workspace"), folder, node: node ?? ownNode(folder), attached: false };
}

export async function planAttached(toolbox: Toolbox, name: string, spec: AttachSpec): Promise<Layout> {
  const { root, create, grant } = spec;
  const { node, home, resolved } = await survey(toolbox, [root, "/var/tmp", "/tmp", ...(grant?.roots ?? [])]);
  const [workspace, varTmp, tmp, ...roots] = resolved;
  if (grant && !(workspace && roots.some((allowed) => allowed && isInside(workspace, allowed)))) {
    throw new SandboxRefused("attach_forbidden", `${root} is not a folder within the roots granted to this tenant`);
  }
  if (!workspace || !(create || (await toolbox.script(IS_FOLDER, workspace)).includes(MARK))) {
    throw new SandboxRefused("attach_forbidden", `${root} is not a folder in sandbox ${toolbox.id}`);
  }
  // Callers often attach their whole home, and nothing of Handoff's may appear in what they attach.
  const folder = [home, tmp, varTmp]
    .flatMap((parent) => (parent ? posix.join(parent, `.handoff-${name}`) : []))
    .find((candidate) => !isInside(candidate, workspace));
  if (!folder) throw new SandboxRefused("attach_forbidden", `${root} leaves no room for the runner; attach less`);
  return { workspace, folder, node: node ?? ownNode(folder), attached: true };
}

const MARK = "handoff-survey";
const IS_FOLDER = `if [ -d "$1" ]; then echo ${MARK}; fi`;

// Prints fields that end in NUL, the one byte that no path has: Node's version and path, then each folder with its
// links resolved. A folder need not exist yet (BusyBox lacks -m). An empty field means "none".
const SURVEY = String.raw`
printf '\000${MARK}\000%s\000%s\000' "$(node --version 2>/dev/null)" "$(command -v node)"
for path in "$HOME" "$@"; do
  if [ -d "$path" ] || [ ! -e "$path" ]; then readlink -m -- "$path" || readlink -f -- "$path"; fi 2>/dev/null
  printf '\000'
done
printf '${MARK}\000'`;

async function survey(
  toolbox: Toolbox,
  paths: string[],
): Promise<{ node?: string; home?: string; resolved: string[] }> {
  const output = await toolbox.script(SURVEY, ...paths);
  const fields = output.split("\0");
  const answers = fields.slice(fields.indexOf(MARK) + 1, fields.lastIndexOf(MARK));
  if (!fields.includes(MARK) || answers.length !== paths.length + 3) throw unexpected(toolbox, "its survey", output);
  const [version = "", node, home, ...resolved] = answers.map((field) => field.replace(/\n$/, ""));
  return { node: Number.parseInt(version.slice(1), 10) >= MIN_NODE_MAJOR ? node : undefined, home, resolved };
}

export function unexpected(toolbox: Toolbox, what: string, output: string): HandoffError {
  const printed = JSON.stringify(output.trim().slice(-500));
  return new HandoffError("provider_error", `sandbox ${toolbox.id} did not finish ${what}; it printed ${printed}`);
}
