import type { AdapterContext, SandboxAdapter } from "../adapter.js";
import { ContainerAdapter } from "../base/container-adapter.js";
import { checkDocker, dockerWarnings } from "./checks.js";
import { socketOf } from "./client.js";
import { Engine } from "./engine.js";
import type { DockerEnvironment } from "./settings.js";

export function openDockerAdapter(environment: DockerEnvironment, { env }: AdapterContext): SandboxAdapter {
  const engine = new Engine(socketOf(environment, env), environment);
  const checks = { check: () => checkDocker(engine), warnings: () => dockerWarnings(engine) };
  return new ContainerAdapter(Object.assign(engine, checks), environment);
}
