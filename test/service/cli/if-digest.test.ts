import { createHash } from "node:crypto";
import { expect, test } from "vitest";
import { installCli, tempFolder } from "../../support/cli.js";

test("write --if-digest replaces only the file whose digest was taken", async () => {
  const cli = await installCli().serve();
  const file = ["d/f", "-w", "w"];
  await cli.run(["push", tempFolder({ "d/f": "base" }), "-w", "w"]);
  const digest = (await cli.run(["digest", ...file])).stdout.trim();
  expect(digest).toBe(`sha256:${createHash("sha256").update("base").digest("hex")}`);
  await cli.run(["write", ...file, "--if-digest", digest], { stdin: "first" });
  const late = await cli.run(["write", ...file, "--if-digest", digest, "--task", "b"], { stdin: "second", status: 1 });
  expect(late.stdout).toMatch(/target_changed.*handoff digest d\/f -w w/s);
  expect((await cli.run(["cat", ...file])).stdout).toBe("first");
  await cli.run(["write", ...file, "--if-digest", "abc"], { status: 2 });
  expect(await cli.json(["digest", "d", "-w", "w"], { status: 1 })).toMatchObject({ code: "not_a_file" });
});
