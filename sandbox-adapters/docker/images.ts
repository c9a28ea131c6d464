import { promisify } from "node:util";
import type Docker from "dockerode";
import { SandboxBusy } from "../adapter.js";
import { get, hasStatus, reasonOf, refused, translate } from "./client.js";

const PULL_MS = 30 * 60_000;
const RATE_LIMIT_WAIT_MS = 60_000;
/** Engines report most of a registry's answers in the middle of a successful response, so only words tell them apart. */
const RATE_LIMITED = /toomanyrequests|too many requests/i;
const NOT_TO_BE_HAD = /not found|manifest unknown|name unknown|denied|unauthorized|no basic auth|no matching manifest/i;

export async function hasImage(docker: Docker, image: string): Promise<boolean> {
  try {
    await get(docker, `/images/${image}/json`);
    return true;
  } catch (error) {
    if (hasStatus(error, 404)) return false;
    throw translate(error, `find image ${image}`);
  }
}

/** Sends the registry no credentials. */
export async function pullImage(docker: Docker, image: string): Promise<void> {
  try {
    const progress = await docker.pull(image, { abortSignal: AbortSignal.timeout(PULL_MS) });
    const lines: { error?: string }[] = await promisify(docker.modem.followProgress.bind(docker.modem))(progress);
    const failure = lines.find(({ error }) => error);
    if (failure) throw new Error(failure.error);
  } catch (error) {
    const failure = translate(error, `pull image ${image}`);
    if (RATE_LIMITED.test(reasonOf(error))) throw new SandboxBusy(failure.message, RATE_LIMIT_WAIT_MS, error);
    if (!hasStatus(error, 400, 401, 403, 404) && !NOT_TO_BE_HAD.test(reasonOf(error))) throw failure;
    throw refused(`${failure.message}; correct the environment's "image", or \`docker pull\` it if it needs a login`);
  }
}
