import { afterAll, beforeAll } from "vitest";
import { ContainerEngine, type EngineKind } from "../../infra/container-engine.js";
import { hasPrograms } from "./servers.js";

/** `npm run test:podman` sets the variable, and then a Podman that cannot be started is a failure. */
export const engineKind: EngineKind = process.env.HANDOFF_TEST_ENGINE === "podman" ? "podman" : "docker";

/** For `describe.runIf(hasEngine())`. */
export function hasEngine(): boolean {
  return engineKind === "podman" || hasPrograms("dockerd", "busybox");
}

/** Gives the suite that calls it a daemon of its own, with the image that `environment` names. */
export function suiteEngine(kind: EngineKind = engineKind): () => ContainerEngine {
  let engine: ContainerEngine;
  beforeAll(async () => {
    engine = await ContainerEngine.start(kind);
    await engine.addImage();
  });
  afterAll(() => engine?.close());
  return () => engine;
}
