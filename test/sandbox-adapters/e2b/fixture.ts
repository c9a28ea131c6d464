import { randomUUID } from "node:crypto";
import { tmpdir } from "node:os";
import { onTestFinished } from "vitest";
import { environmentSchema } from "../../../sandbox-adapters/environments.js";
import { openAdapter } from "../../../sandbox-adapters/open.js";
import { startE2b } from "../../fakes/e2b/index.js";
import { drive, SPEC } from "../daytona-fixture.js";

/** The adapter, on the real SDK, on a stand-in of its own. */
export async function setUpE2b(settings: object = {}) {
  const e2b = await startE2b();
  onTestFinished(() => e2b.close());
  const open = (env: Record<string, string> = e2b.env, more: object = {}) =>
    openAdapter(environmentSchema.parse({ ...e2b.environment, ...settings, ...more }), { home: tmpdir(), env });
  const adapter = await open();

  async function create(name = `sb-${randomUUID()}`) {
    const handle = await adapter.create(name, SPEC);
    return { handle, sandbox: e2b.provider.get(handle.externalId), ...drive(adapter, handle) };
  }
  return { e2b, provider: e2b.provider, adapter, open, create };
}
