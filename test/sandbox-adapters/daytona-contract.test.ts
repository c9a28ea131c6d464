import { describe } from "vitest";
import { hasPrograms } from "../support/servers.js";
import { attachContract, sandboxContract } from "./contract.js";
import { setUpDaytona } from "./daytona-fixture.js";
import { scratchFolder } from "./runner/fixtures.js";

describe.runIf(hasPrograms("bwrap"))("daytona, on the stand-in", () => {
  async function setUp() {
    const { adapter, daytona } = await setUpDaytona();
    async function folder() {
      const root = scratchFolder();
      const labels = { tenant: "acme" };
      const { id } = await daytona.callerSandbox(labels, { shared: [root] });
      return { root, externalId: id, grant: { roots: [root], labels } };
    }
    return { adapter, folder };
  }
  sandboxContract(setUp);
  attachContract(setUp);
});
