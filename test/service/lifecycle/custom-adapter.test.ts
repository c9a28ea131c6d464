import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { describe, expect, test } from "vitest";
import { sandboxContract } from "../../sandbox-adapters/contract.js";
import { adapterFor, scratchFolder } from "../../sandbox-adapters/runner/fixtures.js";
import { sh, startWorld } from "./world.js";

const ENTRY = fileURLToPath(new URL("../../../sandbox-adapters/index.ts", import.meta.url));

function exampleEnvironment() {
  const page = readFileSync(new URL("../../../docs/adapters.md", import.meta.url), "utf8");
  const root = scratchFolder();
  const module = join(root, "folders.mjs");
  writeFileSync(module, /```js\n(.*?)```/s.exec(page)[1].replace('"sandbox-handoff/adapter"', JSON.stringify(ENTRY)));
  return { adapter: "custom", module, options: { root } };
}

describe("the example adapter in the docs", () => {
  sandboxContract(() => adapterFor(exampleEnvironment()));

  test("carries a workspace through a drain", async () => {
    const { run, drain, head } = await startWorld({ custom: exampleEnvironment() });
    await run(sh("echo one >> log"));
    expect((await drain("custom")).moved).toHaveLength(1);
    expect((await run(sh("echo two >> log"))).execution.sandboxFresh).toBe(true);
    expect(await head()).toEqual({ log: "one\ntwo\n" });
  });
});
