import { randomBytes } from "node:crypto";
import { mkdtempSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { removeTree } from "../../../exporters/directory/remove.js";
import { environmentSchema } from "../../../sandbox-adapters/environments.js";
import { openAdapter } from "../../../sandbox-adapters/open.js";
import { Driver } from "../driver.js";

export function scratchFolder(parent = tmpdir()) {
  const folder = realpathSync(mkdtempSync(join(parent, "handoff-test-")));
  onTestFinished(() => removeTree(folder));
  return folder;
}

/** An adapter that is closed after the test. */
export async function adapterFor(environment, { home = scratchFolder(), env = process.env } = {}) {
  const adapter = await openAdapter(environmentSchema.parse(environment), { home, env });
  onTestFinished(() => adapter.close());
  return { adapter, home };
}

/** A sandbox that is destroyed after the test. */
export async function sandboxIn(adapter, slot = randomBytes(4).toString("hex")) {
  const handle = await adapter.create(`sb-${randomBytes(6).toString("hex")}`, { owner: "owner", tenant: "acme", slot });
  onTestFinished(() => adapter.destroy(handle));
  return { handle, driver: new Driver(adapter, handle) };
}
