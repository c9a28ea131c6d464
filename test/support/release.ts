import { builtRelease, RELEASED_COMMIT } from "../../infra/release.js";
import { didNotRun, hasPrograms } from "./servers.js";

/** For `describe.runIf(dist)`: the release's `dist`, or false where it cannot be built. */
export async function releasedDist(suite: string): Promise<string | false> {
  if (!hasPrograms("git", "tar")) return false;
  const lack = `this checkout lacks ${RELEASED_COMMIT}; \`git fetch --unshallow\` brings it.`;
  return (await builtRelease()) ?? didNotRun(suite, lack);
}
