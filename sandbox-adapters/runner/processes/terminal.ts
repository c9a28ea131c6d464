import { join as shellWords } from "shlex";
import type { Exit } from "../protocol.js";
import { isBubblewrap, type Member } from "../system/process-family.js";

// Node cannot open a terminal, so `script` does. It stops itself whenever its child is stopped, so a shell that is
// never paused stands between it and the command.

const TAG = ": handoff-terminal;";
const AROUND_TERMINAL = /^(\S*\/)?(sh -c|script -qefc|script -q \/dev\/null \/bin\/sh -c) : handoff-terminal;/;
const SCRIPT = process.platform === "darwin" ? 'script -q /dev/null /bin/sh -c "$2"' : 'script -qefc "$2" /dev/null';
const OPENER = `${TAG} for name in script "$1"; do
command -v -- "$name" >/dev/null || { printf 'handoff-terminal lacks %s' "$name" >&2; exit 127; }; done
SHELL=/bin/sh exec ${SCRIPT}`;

export const TERMINAL_TYPE = "xterm-256color";

/** The command line that runs `command` on a terminal of its own. `shell` is the SHELL that it should see. */
export function onTerminal(command: string[], shell: string | undefined): string[] {
  const restore = shell === undefined ? "unset SHELL" : `SHELL=${shellWords([shell])}`;
  const inner = `${TAG} stty cols 120 rows 40; trap : INT QUIT; ${restore}; (exec ${shellWords(command)}); exit $?`;
  return ["/bin/sh", "-c", OPENER, "sh", command[0] as string, inner];
}

/** Why the command was never started, if it was not. On a terminal, nothing of its own reaches stderr. */
export function terminalRefusal(stderr: string): Exit | undefined {
  const lacking = /^handoff-terminal lacks (.*)/s.exec(stderr)?.[1];
  if (lacking === undefined) return undefined;
  const failure =
    lacking === "script"
      ? ({
          code: "terminal_unavailable",
          message: "a terminal needs `script` in the sandbox; install util-linux",
        } as const)
      : ({
          code: "program_not_found",
          message: `cannot run ${lacking}: no executable file has that name or is on PATH`,
        } as const);
  return { kind: "refused", failure };
}

/** Whether a member is the command's own, and not what the runner put around it. */
export function isOwn(member: Member): boolean {
  return !isBubblewrap(member) && !AROUND_TERMINAL.test(member.line);
}
