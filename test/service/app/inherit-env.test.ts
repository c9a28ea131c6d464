import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startService } from "../../support/service.js";

const OPEN = { adapter: "local", isolation: "none" };
const env = {
  HTTPS_PROXY: "http://me:hunter2@127.0.0.1:1",
  NO_PROXY: "plain.example",
  A_TOKEN: "t0k3n",
  OTHER: "private",
};
const inheritEnv = ["HTTPS_PROXY", "NO_PROXY", "A_TOKEN", "UNSET"];
const serviceWith = (settings: object) =>
  startService({ env, config: { environments: { local: { ...OPEN, ...settings } } } });

test("actions and setup get the listed variables and no others, and their own settings win", async () => {
  const setup = ["sh", "-c", '[ "$A_TOKEN" = t0k3n ]'];
  const { sh, files } = await serviceWith({ inheritEnv, setup });
  await sh("site", 'echo "$HTTPS_PROXY $NO_PROXY [$OTHER]" > a; printenv UNSET || echo unset >> a');
  await sh("site", 'echo "$NO_PROXY" > b', { env: { NO_PROXY: "own" } });
  expect(await files("site")).toEqual({ a: `${env.HTTPS_PROXY} plain.example []\nunset\n`, b: "own\n" });
});

test("no value is stored, and only credentials are redacted from what a command prints", async () => {
  const { sh, service, operator, home } = await serviceWith({ inheritEnv });
  const { id } = await sh("site", 'echo "$HTTPS_PROXY $A_TOKEN"');
  const entries = await readdir(home, { recursive: true, withFileTypes: true });
  const stored = entries
    .filter((entry) => entry.isFile())
    .map((entry) => readFile(join(entry.parentPath, entry.name), "latin1").catch(() => ""));
  const everything = (await Promise.all(stored)).join("");
  expect(everything).toContain("inheritEnv");
  expect(everything.match(/hunter2|t0k3n|plain\.example/g)).toBeNull();

  const printed = async (operation: string) =>
    JSON.stringify(await service.operations.logs(operator, operation, { stdout: 0, stderr: 0 }));
  expect(await printed(id)).toContain("[redacted] [redacted]\\n");
  expect(await printed((await sh("site", 'echo "$NO_PROXY"')).id)).toContain("plain.example\\n");
});

test("without the setting nothing is inherited, and the recipe does not mention it", async () => {
  const { sh, files } = await serviceWith({});
  const operation = await sh("site", 'echo "[$HTTPS_PROXY]" > a');
  expect(await files("site")).toEqual({ a: "[]\n" });
  expect(JSON.stringify(operation)).not.toContain("inheritEnv");
});
