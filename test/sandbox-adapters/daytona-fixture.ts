import { randomUUID } from "node:crypto";
import { tmpdir } from "node:os";
import { onTestFinished } from "vitest";
import { sha256 } from "../../exporters/format/digest.js";
import { unpack } from "../../exporters/format/pack.js";
import type { SandboxAdapter, SandboxHandle } from "../../sandbox-adapters/adapter.js";
import { environmentSchema } from "../../sandbox-adapters/environments.js";
import { openAdapter } from "../../sandbox-adapters/open.js";
import { type DaytonaOptions, startDaytona } from "../fakes/daytona/index.js";
import { Driver, sh } from "./driver.js";

export const WORKSPACE = "/home/daytona/handoff/workspace";
export const SPEC = { owner: "owner-1", tenant: "acme", slot: "abc123" };

/** The adapter, on the real SDK, on a stand-in of its own. */
export async function setUpDaytona(settings: object = {}, options?: DaytonaOptions) {
  const daytona = await startDaytona(options);
  onTestFinished(() => daytona.close());
  const open = (env: Record<string, string> = daytona.env, more: object = {}) =>
    openAdapter(environmentSchema.parse({ ...daytona.environment, ...settings, ...more }), { home: tmpdir(), env });
  const adapter = await open();

  async function create(name = `sb-${randomUUID()}`) {
    const handle = await adapter.create(name, SPEC);
    const { id, machine, creation } = daytona.provider.get(handle.externalId);
    return { handle, id, machine, creation, ...drive(adapter, handle) };
  }

  /** The routes that some work used. */
  async function routesOf(work: () => Promise<unknown>): Promise<string[]> {
    const before = daytona.requests.length;
    await work();
    return daytona.requests.slice(before).map(({ route }) => route);
  }
  return { daytona, adapter, open, create, routesOf };
}

/** Shorthands for the turns that these tests take. */
export function drive(adapter: SandboxAdapter, handle: SandboxHandle) {
  const driver = new Driver(adapter, handle);
  return {
    driver,
    scan: () => driver.tree(),
    run: (script: string) => driver.run(sh(script)),
    write: (path: string, body: Buffer) => driver.run({ kind: "write", path, overwrite: true }, { body }),

    async prepare() {
      const operation = await driver.prepare();
      return {
        launch: (action: object, options = {}) => driver.launch(operation, action, { waitMs: 30_000, ...options }),
        watch: () => driver.status(operation),
      };
    },

    /** Exports, in one call, a file of at most one chunk that is expected to hold these bytes. */
    async fetch(path: string, expected: Buffer): Promise<Buffer | undefined> {
      const digest = sha256(expected);
      const wants = [{ path, digest, offset: 0, size: expected.length }];
      return (await unpack((await driver.call("objects", { wants, search: false })).body)).get(digest);
    },
  };
}
