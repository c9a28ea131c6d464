import prettyBytes from "pretty-bytes";
import { tryImage } from "../base/trial.js";
import { inTime, refused } from "./client.js";
import { bytesOf } from "./container-options.js";
import type { Engine } from "./engine.js";
import { ExecShell } from "./exec.js";
import { hasImage } from "./images.js";

/** A trial container ends and removes itself after this long, should `doctor` be interrupted. */
const TRIAL_SECONDS = 60;

export async function checkDocker(engine: Engine): Promise<string> {
  const { image } = engine.environment;
  const { OSType, ServerVersion, BuildahVersion } = await engine.info();
  const daemon = `${BuildahVersion ? "Podman" : "Docker"} ${ServerVersion} at ${engine.socket}`;
  if (OSType !== "linux") throw refused(`${daemon} runs ${OSType} containers; switch it to Linux containers`);
  if (!(await hasImage(engine.docker, image))) return `${daemon} answers`;
  return `${daemon} runs ${image}, with ${await runTrial(engine)}`;
}

/** Only running a container proves the permission to, the limits and the image. Says which Node the runner gets. */
async function runTrial(engine: Engine): Promise<string> {
  const { image, nodeBinary } = engine.environment;
  const container = await engine.make({
    Entrypoint: ["/bin/sh", "-c", `sleep ${TRIAL_SECONDS}`],
    Labels: { "handoff.doctor": "trial" },
    HostConfig: { AutoRemove: true },
  });
  try {
    await engine.startFirst(await container.inspect(inTime()));
    return await tryImage(new ExecShell(container, `a container of ${image}`), `image ${image}`, nodeBinary);
  } finally {
    await engine.destroy({ name: container.id, externalId: container.id }).catch(() => {});
  }
}

export async function dockerWarnings(engine: Engine): Promise<string[]> {
  const { image, resources, maxSandboxes = 1 } = engine.environment;
  const { MemTotal, PidsLimit, SwapLimit, SecurityOptions } = await engine.info();
  const warnings: string[] = [];
  if (!(await hasImage(engine.docker, image))) {
    warnings.push(
      `The first turn will pull ${image}, which is unchecked. Run \`docker pull ${image}\`, then check again.`,
    );
  }
  const promised = bytesOf(resources?.memory ?? 0) * maxSandboxes;
  if (promised > MemTotal) {
    const [wanted, total] = [promised, MemTotal].map((bytes) => prettyBytes(bytes, { binary: true }));
    warnings.push(
      `Sandboxes may use ${wanted} of memory, and the engine has ${total}. Lower "resources.memory" or "maxSandboxes".`,
    );
  }
  if (resources?.memory && !SwapLimit) {
    warnings.push(
      'The engine cannot limit swap, so a sandbox may swap beyond "resources.memory". Turn swap accounting on.',
    );
  }
  if (!PidsLimit) warnings.push("The engine cannot limit a container's processes. Give it the pids cgroup controller.");
  if (!SecurityOptions?.some((option) => /^name=seccomp(?!.*unconfined)/.test(option))) {
    warnings.push("The engine filters no system calls. Turn its default seccomp profile on.");
  }
  return warnings;
}
