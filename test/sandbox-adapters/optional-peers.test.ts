import { cpSync, mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { CLI, launch, tempFolder } from "../support/cli.js";

test("without the optional SDKs the built CLI works, and an environment that needs one names its install command", async () => {
  const root = dirname(dirname(CLI));
  const environments = {
    local: { adapter: "local" },
    k8s: { adapter: "kubernetes", image: "node:24", kubeconfig: "/nonexistent" },
    e2b: { adapter: "e2b" },
  };
  const copy = tempFolder({ "package.json": JSON.stringify(manifest), config: JSON.stringify({ environments }) });
  cpSync(dirname(CLI), join(copy, "dist"), { recursive: true });
  mkdirSync(join(copy, "node_modules"));
  for (const name of readdirSync(join(root, "node_modules")).filter((name) => !/^(e2b|@kubernetes)$/.test(name))) {
    symlinkSync(join(root, "node_modules", name), join(copy, "node_modules", name));
  }

  const env = { PATH: process.env.PATH, HANDOFF_HOME: join(copy, "home"), HANDOFF_CONFIG: join(copy, "config") };
  const { stdout } = await launch(process.execPath, [join(copy, "dist/handoff.js"), "doctor", "--json"], { env }).ended;
  expect(JSON.parse(stdout).checks.filter(({ ok }) => !ok)).toMatchObject([
    { name: "environment k8s", detail: expect.stringContaining('npm install "@kubernetes/client-node@^1.') },
    { name: "environment e2b", detail: expect.stringContaining('npm install "e2b@^2.') },
  ]);
});
