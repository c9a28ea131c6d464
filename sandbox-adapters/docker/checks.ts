import prettyBytes from "pretty-bytes";
import { SandboxRefused } from "../adapter.js";
import { MIN_NODE_MAJOR } from "../runner/config.js";
import { inTime, refused } from "./client.js";
import { bytesOf } from "./container-options.js";
import type { Engine } from "./engine.js";
import { ExecShell } from "./exec.js";
import { hasImage } from "./images.js";

/** A trial container ends and removes itself after this long, should `doctor` be interrupted. */
const TRIAL_SECONDS = 60;
const TRIAL = 'echo "home:$([ -w "$HOME" ] && echo writable)"; echo "node:$(node --version 2>/dev/null)"';

export async function checkDocker(engine: Engine): Promise<string> {
  const { image } = engine.environment;
  const { OSType, ServerVersion, BuildahVersion } = await engine.info();
  const daemon = `${BuildahVersion ? "Podman" : "Docker"} ${ServerVersion} at ${engine.socket}`;
  if (OSType !== "linux") throw refused(`${daemon} runs ${OSType} containers; switch it to Linux containers`);
  if (!(await hasImage(engine.docker, image))) return `${daemon} answers`;
  return `${daemon} runs ${image}, with ${await tryImage(engine)}`;
}

/** Only running a container proves the permission to, the limits and the image. Says which Node the runner gets. */
async function tryImage(engine: Engine): Promise<string> {
  const { image, nodeBinary } = engine.environment;
  const container = await engine.make({
    Entrypoint: ["/bin/sh", "-c", `sleep ${TRIAL_SECONDS}`],
    Labels: { "handoff.doctor": "trial" },
    HostConfig: { AutoRemove: true },
  });
  let output: string;
  try {
    await engine.startFirst(await container.inspect(inTime()));
    output = await new ExecShell(container, `a container of ${image}`).script(TRIAL);
  } finally {
    await engine.destroy({ name: container.id, externalId: container.id }).catch(() => {});
  }
  if (!output.includes("home:")) throw refused(`the shell of image ${image} does not run: ${output.slice(-500)}`);
  if (!output.includes("home:writable")) {
    throw refused(`the user of image ${image} has no writable home folder; set HOME in the image, or change "user"`);
  }
  const major = Number(/^node:v(\d+)/m.exec(output)?.[1] ?? 0);
  if (major >= MIN_NODE_MAJOR) return `Node ${major}`;
  if (nodeBinary) return `the Node at ${nodeBinary}`;
  throw new SandboxRefused(
    "node_missing",
    `image ${image} has ${major ? `Node ${major}` : "no Node"}, and the runner needs Node ${MIN_NODE_MAJOR} or later. ` +
      'Use an image that has it, such as node:24, or set "nodeBinary" to one built for its processor and C library',
  );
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
