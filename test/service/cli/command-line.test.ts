import { execFileSync } from "node:child_process";
import { split } from "shlex";
import { expect, test } from "vitest";
import { installCli, tempFolder } from "../../support/cli.js";

const OP = "op_none";

test("a value that is refused exits 2 and changes nothing, whoever refuses it", async () => {
  const cli = await installCli().serve();
  const folder = tempFolder({ a: "1" });
  await cli.run(["push", folder, "-w", "w"]);
  const fresh = tempFolder({ b: "2" });
  const refused = {
    "run -w w --timeout 0 true": "invalid_request",
    [`run -w w --from ${fresh} --success-exit-code 256 true`]: "invalid_request",
    "run -w w --output ../x true": "invalid_path",
    "run -w w --environment nowhere true": "unknown_environment",
    "run -w w --secret NONE true": "unknown_secret",
    "run -w w --idempotency-key ☃ true": "usage",
    "run -w 'two words' true": "invalid_request",
    [`push ${fresh} -w w --task a/b`]: "invalid_request",
    "cat /etc/passwd -w w": "invalid_path",
    "ls -w w --limit 99999": "invalid_request",
    "diff -w w --cursor nonsense": "invalid_cursor",
    "link a -w w --ttl 99999999999": "invalid_request",
    "operations --state finished": "invalid_request",
    "events --cursor yesterday": "invalid_request",
    [`approve ${OP} --digest abc`]: "invalid_request",
    "workspaces set w --approval everything": "invalid_request",
    "drain local --to nowhere": "unknown_environment",
    "keys create --role agent --tenant a/b": "invalid_request",
    "scrub --sample 2": "invalid_request",
    "mcp --task a/b": "usage",
  };
  const answers = {};
  for (const line of Object.keys(refused)) {
    const { status, stdout } = await cli.start(["--json", ...split(line)]).ended;
    answers[line] = status === 2 ? JSON.parse(stdout).code : `exit ${status}: ${stdout}`;
  }
  expect(answers).toEqual(refused);
  expect((await cli.json(["workspaces", "list"])).items).toMatchObject([{ name: "w", head: 1 }]);
});

test("a bad path inside an archive is a failure, since the command line was right", async () => {
  const stdin = execFileSync("tar", ["-cP", "../a"], { cwd: `${tempFolder({ a: "1", "d/": "" })}/d` });
  const problem = await installCli().json(["import", "-", "-w", "w"], { stdin, status: 1 });
  expect(problem.code).toMatch(/^invalid_(path|tar)$/);
});

test("each command that makes a workspace says so, once", async () => {
  const cli = installCli();
  const folder = tempFolder({ a: "1" });
  const stdin = execFileSync("tar", ["-c", "a"], { cwd: folder });
  const lines = [
    "run true",
    "run --detach true",
    `run --from ${folder} true`,
    `push ${folder}`,
    "write a",
    "delete a",
    "upload - a",
    "import -",
    `sandboxes attach ${tempFolder()}`,
    "workspaces set",
  ];
  const announced = async (workspace: string, line: string) =>
    (await cli.start(["-w", workspace, ...split(line)], { stdin }).ended).stderr.match(/^Created .*/gm);
  for (const [at, line] of lines.entries()) {
    expect(await announced(`w${at}`, line), line).toEqual([`Created workspace w${at}.`]);
  }
  expect(await announced("w0", "run true")).toBeNull();
  expect(await announced("new", `push ${folder} --dry-run`)).toBeNull();
  expect(await announced("new", "run --environment nowhere true")).toBeNull();
});

test("approvals lists what waits in every workspace, a page at a time", async () => {
  const cli = installCli();
  expect((await cli.run(["approvals"])).stdout).toBe("Nothing awaits approval.\n");
  const ask = (workspace: string) =>
    cli.json(["run", "-w", workspace, "--require-approval", "--", "true"], { status: 3 });
  const [first, second] = [await ask("a"), await ask("b")];
  const page = await cli.json(["approvals", "--limit", "1"]);
  expect(page).toMatchObject({ total: 2, items: [{ id: first.id }] });
  const { stdout } = await cli.run(["approvals", "--cursor", page.nextCursor]);
  expect(stdout.split("\n").slice(1)).toEqual([expect.stringMatching(`^${second.id} +b +main .* true$`), ""]);
});
