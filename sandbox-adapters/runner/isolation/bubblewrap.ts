import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync } from "node:fs";
import { join, relative } from "node:path";
import type { ErrorCode } from "../../../common/codes.js";
import { messageOf } from "../../../common/errors.js";
import type { BubblewrapConfig, RunnerConfig } from "../config.js";
import type { Exit } from "../protocol.js";
import { volatileRoot } from "../state/volatile.js";
import { clearMountPoints } from "./mount-points.js";
import { hostView } from "./mounts.js";
import { findProgram, toolFolders } from "./programs.js";

export const INNER_WORKSPACE = "/workspace";
export const INNER_HOME = "/handoff/home";
export const OPTIONS_DESCRIPTOR = 3;
export const STATUS_DESCRIPTOR = 4;
const PROBE_TIMEOUT_MS = 20_000;

export function bubblewrapProgram(PATH?: string): string | undefined {
  return findProgram("bwrap", toolFolders(PATH));
}

// There is no --die-with-parent: it would end what the command leaves running before the runner could list it.
// There is no --new-session either, because the action has no terminal to protect.
function confinement(network: boolean): string[] {
  return ["--unshare-all", ...(network ? ["--share-net"] : []), "--cap-drop", "ALL"];
}

/** Why bubblewrap cannot confine an action here, if it cannot. */
export function bubblewrapProblem(network: boolean, PATH?: string): string | undefined {
  const program = bubblewrapProgram(PATH);
  if (!program) return "bwrap is not installed";
  const view = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "--json-status-fd", "1"];
  const options = { env: {}, encoding: "utf8", timeout: PROBE_TIMEOUT_MS } as const;
  const probe = spawnSync(program, [...confinement(network), ...view, "/bin/sh", "-c", ":"], options);
  if (probe.status === 0) return undefined;
  return probe.error ? messageOf(probe.error) : probe.stderr.trim() || "bwrap failed";
}

function tmpFolder({ state }: RunnerConfig): string {
  return join(state, "tmp");
}

/** Only a confined action gets a `/tmp` of its own, and no such action can remove that folder. */
export function hasRunConfined(config: RunnerConfig): boolean {
  return existsSync(tmpFolder(config));
}

/** The options that build an action's view of the files. */
export function viewOptions(config: RunnerConfig, { network, mounts, hidden }: BubblewrapConfig): string[] {
  const reserved = [INNER_WORKSPACE, "/handoff", "/proc", "/dev"];
  const { shown, linked, masked } = hostView(mounts, [...hidden, config.state, volatileRoot(config)], reserved);
  const [home, tmp] = [join(config.state, "home"), tmpFolder(config)];
  for (const folder of [home, tmp]) mkdirSync(folder, { recursive: true });
  clearMountPoints(tmp, "/tmp", shown);
  return [
    ...confinement(network),
    ...["--bind", tmp, "/tmp"],
    ...shown.flatMap(({ source, path }) => ["--ro-bind-try", source, path]),
    ...linked.flatMap(({ source, path }) => ["--symlink", relative("/", source), path]),
    ...masked.flatMap(({ path, isFolder }) => (isFolder ? ["--tmpfs", path] : ["--ro-bind", "/dev/null", path])),
    ...["--proc", "/proc", "--dev", "/dev", "--dir", "/var/tmp"],
    ...["--bind", home, INNER_HOME, "--bind", config.workspace, INNER_WORKSPACE],
  ];
}

/**
 * How the command ended. Bubblewrap reports an exit code only if the program was really started, so its own
 * failure is never mistaken for the command's. It reports a signal as 128 plus its number, as shells do.
 */
export function exitUnderBubblewrap(own: Exit, status: string, stderrStart: string): Exit {
  const reported = /"exit-code": *(\d+)/.exec(status);
  if (reported) return { kind: "exited", code: Number(reported[1]) };
  if (own.kind !== "exited") return own;
  const complaint = /^bwrap: (.*)/.exec(stderrStart)?.[1];
  if (complaint === undefined) return { kind: "lost" };
  const refused = (code: ErrorCode, message: string): Exit => ({ kind: "refused", failure: { code, message } });
  if (complaint.startsWith("execvp ")) {
    const hint = "a host tool must be on the service's PATH or in the environment's mounts";
    return refused("program_not_found", `cannot run ${complaint.slice("execvp ".length)}; ${hint}`);
  }
  return refused(complaint.startsWith("Can't chdir") ? "cwd_missing" : "isolation_failed", `bubblewrap: ${complaint}`);
}
