import { join } from "node:path";
import { expect, test } from "vitest";
import { installCli, tempFolder } from "../../support/cli.js";

test("a fork is compared, tried, merged with each kind of choice, and deleted", async () => {
  const cli = await installCli().serve();
  const said = async (line: string, status = 0) => (await cli.run(line.split(" "), { status })).stdout;
  const push = (workspace: string, files: Record<string, string>) =>
    cli.run(["push", tempFolder(files), "-w", workspace, "--overwrite"]);
  await push("site", { a: "1\n2\n3\n", b: "base\n" });
  await said("fork draft -w site");
  await push("draft", { a: "draft\n2\n3\n", b: "draft\n", c: "new\n", ".git/objects/ab/cd": "", "d/.git/HEAD": "" });
  await push("site", { a: "1\n2\nsite\n", b: "site\n" });

  expect(await said("diff --from draft -w site")).toMatch(/^A .git\/\nM a\n.*-1\n\+draft\n 2\n 3\nM b\n.*A c\n/s);
  expect(await said("merge --from draft -w site --dry-run", 3)).toMatch(
    /held for 2 conflicts.*Changes +A .git\/\s+A c\s+A d\/\s+A d\/.git\/\n/s,
  );
  expect(await said("diff --from draft -w site --path .git")).toContain("A .git/objects/ab/cd");
  const { id } = await cli.json(["merge", "--from", "draft@2", "-w", "site"], { status: 3 });
  expect(await said(`conflicts ${id}`)).toMatch(/^a: .*can merge by line.*\+draft.*\+site.*--head 2/s);
  expect(await said(`conflicts ${id} b --side base`)).toBe("base\n");

  const both = join(tempFolder({ both: "both\n" }), "both");
  expect(await said(`merge ${id} --content b=${both} --rest lines`)).toContain("Merged by line: a");
  expect([await said("cat a -w site"), await said("cat b -w site")]).toEqual(["draft\n2\nsite\n", "both\n"]);
  expect(await said("merge --from draft -w site --dry-run")).toContain("nothing to merge");
  for (const line of ["merge", `merge ${id} --from draft`, `merge ${id} --dry-run`, "merge --from draft@ -w site"]) {
    await said(line, 2);
  }
  expect(await said("workspaces delete draft")).toMatch(/keep some of it +site/);
});
