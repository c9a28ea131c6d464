import { existsSync, mkdirSync } from "node:fs";
import { split } from "shlex";
import { expect, test } from "vitest";
import { CLI, installCli, launch, tempFolder } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";

test("every --help has an example, whose options exist", async () => {
  const cli = installCli();
  const helps = new Map<string, string>();
  const visit = async (words: string[]) => {
    const { stdout } = await cli.run([...words, "--help"]);
    helps.set(words.join(" "), stdout);
    const listed = stdout.slice(stdout.indexOf("display help"), stdout.indexOf("\nExample"));
    const names = [...listed.matchAll(/^ {2}([a-z][\w-]*) {2}/gm)]
      .map(([, name]) => name)
      .filter((name) => name !== "help");
    await Promise.all(names.map((name) => visit([...words, name])));
  };
  await visit([]);
  expect([...helps.keys()]).toEqual(expect.arrayContaining(["run", "sandboxes drain", "keys create", "rebuild"]));
  for (const [command, help] of helps) {
    const examples = [...help.matchAll(/^ {2}handoff (.*)/gm)].map(([, line]) => split(line.split(" -- ")[0]));
    expect(examples.length, command).toBeGreaterThan(0);
    expect(help).not.toMatch(/retry/i);
    for (const words of examples) {
      const own = helps.get(words.slice(0, 2).join(" ")) ?? helps.get(words[0]);
      for (const flag of words.filter((word) => word.startsWith("--")))
        expect(own).toMatch(new RegExp(`^ +(-\\w, )?${flag} `, "m"));
    }
  }
  expect(existsSync(cli.env.HANDOFF_HOME)).toBe(false);
});

test.each([
  [[]],
  [["retry", "op"]],
  [["sandboxes"]],
  [["run", "--", "true"]],
  [["run", "-w", "w"]],
  [["run", "-w", "w", "--timeout", "5m", "--", "true"]],
  [["run", "-w", "w", "--env", "NAME", "--", "true"]],
  [["run", "-w", "w", "--clean", "--", "true"]],
  [["pull", "x", "-w", "w", "--version", "1,5"]],
  [["revert", "HEAD~1", "-w", "w"]],
  [["approve", "op"]],
  [["review", "op"]],
  [["merge", "op", "--choose", "a=mine"]],
  [["ls", "a", "b", "-w", "w"]],
  [["-w", "a", "ls", "-w", "b"]],
  [["sandboxes", "-w", "a", "list", "-w", "b"]],
  [["--as", "a", "reject", "op", "--as", "b"]],
])("%j is a usage error that touches nothing", async (args) => {
  const cli = installCli();
  expect(await cli.json(args, { status: 2 })).toMatchObject({ code: "usage" });
  expect(existsSync(cli.env.HANDOFF_HOME)).toBe(false);
});

test("a bad config is an error with a code, and doctor still answers", async () => {
  const cli = installCli({ config: { enviroments: {} } });
  expect(await cli.json(["workspaces", "list"], { status: 1 })).toMatchObject({ code: "invalid_config" });
  expect(await cli.json(["doctor"], { status: 1 })).toMatchObject({ ok: false });
});

test("a damaged ledger is an error that names the way back", async () => {
  const cli = installCli({ env: { HANDOFF_HOME: tempFolder({ "ledger.db": "not a database".repeat(100) }) } });
  const problem = await cli.json(["workspaces", "list"], { status: 1 });
  expect(problem).toMatchObject({ code: "ledger_corrupt", detail: expect.stringContaining("handoff rebuild") });
});

test.runIf(hasPrograms("bwrap"))("a full disk under the ledger is named, and passes once there is room", async () => {
  const { env } = installCli();
  mkdirSync(env.HANDOFF_HOME);
  const script = `cd "$HANDOFF_HOME"; "$@" >&2; cat /dev/zero > filler; "$@"; rm filler; "$@" >&2`;
  const disk = ["--dev-bind", "/", "/", "--size", "4000000", "--tmpfs", env.HANDOFF_HOME];
  const command = ["sh", "-c", script, "sh", process.execPath, CLI, "--json", "workspaces", "set", "w"];
  const { stdout, status } = await launch("bwrap", [...disk, ...command], { env }).ended;
  expect([JSON.parse(stdout).code, status]).toEqual(["disk_full", 0]);
});
