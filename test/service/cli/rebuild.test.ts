import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { installCli, tempFolder } from "../../support/cli.js";

test("a lost ledger is pointed out by other commands, but not by the rebuild that brings it back", async () => {
  const cli = installCli();
  await cli.run(["push", tempFolder({ a: "kept" }), "-w", "w"]);
  rmSync(join(cli.env.HANDOFF_HOME, "ledger.db"));
  expect((await cli.run(["workspaces", "list"])).stderr).toContain("history that this ledger lacks");
  expect((await cli.run(["rebuild"])).stderr).toBe("");
  expect(await cli.run(["cat", "a", "-w", "w"])).toMatchObject({ stdout: "kept", stderr: "" });
});
