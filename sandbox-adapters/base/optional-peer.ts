import { hasCode } from "../../common/errors.js";
import manifest from "../../package.json" with { type: "json" };
import { SandboxRefused } from "../adapter.js";

/** Loads an SDK that is not installed with Handoff. `load` imports it, or a module that does. */
export async function importPeer<Module>(
  name: keyof typeof manifest.peerDependencies,
  load: () => Promise<Module>,
): Promise<Module> {
  try {
    return await load();
  } catch (error) {
    if (!hasCode(error, "ERR_MODULE_NOT_FOUND") || !`${error}`.includes(`'${name}'`)) throw error;
    const command = `npm install "${name}@${manifest.peerDependencies[name]}"`;
    throw new SandboxRefused(
      "environment_invalid",
      `this environment needs the package ${name}; run \`${command}\` where Handoff is installed, with -g if Handoff is global`,
    );
  }
}
