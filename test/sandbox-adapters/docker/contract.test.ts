import { describe, onTestFinished } from "vitest";
import { NODE_IMAGE } from "../../../infra/container-engine.js";
import { engineKind, hasEngine, suiteEngine } from "../../support/engine.js";
import { attachContract, sandboxContract } from "../contract.js";
import { scratchFolder } from "../runner/fixtures.js";
import { setUpDocker } from "./fixture.js";

describe.runIf(hasEngine())(`docker, on a real ${engineKind}`, () => {
  const engine = suiteEngine();

  async function folder() {
    const root = scratchFolder();
    const labels = { tenant: "acme" };
    const container = await engine().client.createContainer({
      Image: NODE_IMAGE,
      Cmd: ["sleep", "600"],
      Labels: labels,
      StopSignal: "SIGKILL",
      HostConfig: { Binds: [`${root}:${root}`], NetworkMode: "none" },
    });
    onTestFinished(() => container.remove({ force: true }));
    return { root, externalId: container.id, grant: { roots: [root], labels } };
  }

  const setUp = async () => ({ ...(await setUpDocker(engine(), { network: false })), folder });
  sandboxContract(setUp);
  attachContract(setUp);
});
