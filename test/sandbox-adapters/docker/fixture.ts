import { randomUUID } from "node:crypto";
import { tmpdir } from "node:os";
import { onTestFinished } from "vitest";
import type { ContainerEngine } from "../../../infra/container-engine.js";
import { environmentSchema } from "../../../sandbox-adapters/environments.js";
import { openAdapter } from "../../../sandbox-adapters/open.js";
import { drive, SPEC } from "../daytona-fixture.js";

export async function setUpDocker(engine: ContainerEngine, settings: object = {}, env: Record<string, string> = {}) {
  const environment = environmentSchema.parse({ ...engine.environment, ...settings });
  const adapter = await openAdapter(environment, { home: tmpdir(), env });
  onTestFinished(() => adapter.close());

  async function create() {
    const handle = await adapter.create(`sb-${randomUUID()}`, SPEC);
    onTestFinished(() => adapter.destroy(handle));
    return { handle, container: engine.client.getContainer(handle.externalId), ...drive(adapter, handle) };
  }
  return { adapter, create };
}

/** The containers and volumes that the engine has. */
export async function leftIn({ client }: ContainerEngine): Promise<string[]> {
  const [containers, { Volumes }] = await Promise.all([client.listContainers({ all: true }), client.listVolumes()]);
  return [...containers.flatMap(({ Names }) => Names), ...(Volumes ?? []).map(({ Name }) => Name)];
}
