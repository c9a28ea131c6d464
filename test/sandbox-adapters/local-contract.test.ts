import { describe } from "vitest";
import { isolations } from "../support/servers.js";
import { attachContract, sandboxContract } from "./contract.js";
import { adapterFor, scratchFolder } from "./runner/fixtures.js";

describe.each(isolations())("local, isolation %s", (isolation) => {
  const setUp = async () => ({
    ...(await adapterFor({ adapter: "local", isolation })),
    folder: async () => {
      const root = scratchFolder();
      return { root, grant: { roots: [root], labels: {} } };
    },
  });
  sandboxContract(setUp);
  attachContract(setUp);
});
