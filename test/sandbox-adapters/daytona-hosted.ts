// The contract suite on hosted Daytona. It makes real sandboxes, so only `npm run test:daytona` picks it up.
import { randomUUID } from "node:crypto";
import { tmpdir } from "node:os";
import { afterAll, describe } from "vitest";
import { environmentSchema } from "../../sandbox-adapters/environments.js";
import { openAdapter } from "../../sandbox-adapters/open.js";
import { sandboxContract } from "./contract.js";

const snapshot = process.env.DAYTONA_SNAPSHOT || undefined;
const environment = environmentSchema.parse({ adapter: "daytona", snapshot, autoStopMinutes: 15 });
const adapter = await openAdapter(environment, { home: tmpdir(), env: process.env });
const owner = `contract-${randomUUID()}`;

describe("daytona, hosted", () => {
  sandboxContract(async () => ({ adapter, owner }));

  // A test that fails inside `create` has no handle to clean up with.
  afterAll(async () => {
    for await (const handle of adapter.list(owner)) await adapter.destroy(handle);
  });
});
