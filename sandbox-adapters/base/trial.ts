import { SandboxRefused } from "../adapter.js";
import { MIN_NODE_MAJOR } from "../runner/config.js";
import type { Shell } from "./shell.js";

const TRIAL = 'echo "home:$([ -w "$HOME" ] && echo writable)"; echo "node:$(node --version 2>/dev/null)"';

/** For `doctor`, in a container made for the purpose. `source` is "image X" or the like. Says which Node the runner gets. */
export async function tryImage(shell: Shell, source: string, nodeBinary: string | undefined): Promise<string> {
  const output = await shell.script(TRIAL);
  if (!output.includes("home:")) {
    throw new SandboxRefused("environment_invalid", `the shell of ${source} does not run: ${output.slice(-500)}`);
  }
  if (!output.includes("home:writable")) {
    throw new SandboxRefused("environment_invalid", `the user of ${source} has no writable home folder; give it one`);
  }
  const major = Number(/^node:v(\d+)/m.exec(output)?.[1] ?? 0);
  if (major >= MIN_NODE_MAJOR) return `Node ${major}`;
  if (nodeBinary) return `the Node at ${nodeBinary}`;
  throw new SandboxRefused(
    "node_missing",
    `${source} has ${major ? `Node ${major}` : "no Node"}, and the runner needs Node ${MIN_NODE_MAJOR} or later. ` +
      'Use one that has it, or set "nodeBinary" to a Node built for its processor and C library',
  );
}
