import { describe } from "vitest";
import { hasPrograms } from "../../support/servers.js";
import { attachContract, sandboxContract } from "../contract.js";
import { scratchFolder } from "../runner/fixtures.js";
import { setUpE2b } from "./fixture.js";

describe.runIf(hasPrograms("bwrap"))("e2b, through the real SDK, on the stand-in", () => {
  async function setUp() {
    const { e2b, adapter } = await setUpE2b();
    async function folder() {
      const [root, labels] = [scratchFolder(), { tenant: "acme" }];
      const { id } = await e2b.callerSandbox({ metadata: labels }, { shared: [root] });
      return { root, externalId: id, grant: { roots: [root], labels } };
    }
    return { adapter, folder };
  }
  sandboxContract(setUp);
  attachContract(setUp);
});
