import { existsSync } from "node:fs";
import { homedir, hostname } from "node:os";
import { resolve } from "node:path";
import { type AdapterContext, type SandboxAdapter, SandboxRefused } from "../adapter.js";
import { noIsolationWarning } from "../base/bubblewrap-advice.js";
import { MachineAdapter, NETWORK_NEEDS_ISOLATION, needsBubblewrap } from "../base/machine-adapter.js";
import { manageHost } from "../runner/host.js";
import { bubblewrapProblem } from "../runner/isolation/bubblewrap.js";
import { RunnerConnection, spawnServer } from "../runner/transport/connection.js";
import { runnerPath } from "../runner-script.js";
import type { LocalEnvironment } from "./settings.js";

/** A folder answers for itself at once, so a second look only has to outlast a rename. */
const MISSING_SPACING_MS = 100;

const probes = new Map<string, string | undefined>();

function probeOnce(network: boolean, PATH: string | undefined): string | undefined {
  const key = `${network} ${PATH}`;
  if (!probes.has(key)) probes.set(key, bubblewrapProblem(network, PATH));
  return probes.get(key);
}

/** Sandboxes that are folders on this machine, confined by bubblewrap where it works. */
export async function openLocalAdapter(
  environment: LocalEnvironment,
  context: AdapterContext,
): Promise<SandboxAdapter> {
  const { isolation, network, mounts } = environment;
  const root = resolve(context.home);
  // All that the runner learns of the service's variables: where its tools are, and which folder to keep private.
  const env = { PATH: context.env.PATH ?? process.env.PATH, HOME: context.env.HOME ?? homedir() };
  const problem = isolation === "none" ? undefined : probeOnce(network, env.PATH);
  const required = isolation === "bubblewrap" || !network;
  // Where it is required but broken it stays configured, so that an existing sandbox never runs anything without it.
  const confined = required || (isolation === "auto" && problem === undefined);
  const { HANDOFF_CONFIG } = context.env;
  const hidden = [root, ...(HANDOFF_CONFIG && existsSync(HANDOFF_CONFIG) ? [resolve(HANDOFF_CONFIG)] : [])];

  return new MachineAdapter({
    id: `${hostname()}:${root}`,
    root,
    isLocal: true,
    bubblewrap: confined ? { network, mounts, hidden } : undefined,
    missingSpacingMs: MISSING_SPACING_MS,
    async check() {
      if (isolation === "none" && !network) throw new SandboxRefused("environment_invalid", NETWORK_NEEDS_ISOLATION);
      if (required && problem !== undefined) throw needsBubblewrap("this machine", problem);
      if (process.platform === "win32") {
        throw new SandboxRefused("environment_invalid", "local sandboxes need Linux or macOS; on Windows use WSL");
      }
      if (confined) return `bubblewrap, ${network ? "with" : "without"} network`;
      return `plain processes with no isolation${problem ? ` (${problem})` : ""}`;
    },
    warnings: async () =>
      confined ? [] : [noIsolationWarning("this machine", isolation, probeOnce(network, env.PATH))],
    manage: manageHost,
    connector: async () => (config) => new RunnerConnection(spawnServer(runnerPath(), config, env)),
    close: async () => {},
  });
}
