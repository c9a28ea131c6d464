import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { installCli, tempFolder, UNISOLATED } from "../../support/cli.js";
import { connect } from "./agent.js";

test("an agent writes, runs, fails, and reads what the failure left", async () => {
  const { client, call } = await connect(installCli(), "-w", "w");
  const { tools } = await client.listTools();
  expect(tools.map(({ name }) => name).sort()).toEqual([
    "cancel",
    "check",
    "diff",
    "edit",
    "glob",
    "grep",
    "history",
    "input",
    "list",
    "logs",
    "patch",
    "preview",
    "ps",
    "read",
    "recover",
    "run",
    "start",
    "stop",
    "tail",
    "write",
  ]);
  expect(tools.find(({ name }) => name === "run").inputSchema).toMatchObject({
    required: ["command"],
    properties: { cwd: { description: expect.any(String) } },
  });

  expect(await call("write", { path: "d/a", content: "one\n" })).toMatchObject({ version: 1, isError: false });
  expect(await call("write", { path: "d/a", content: "x" })).toMatchObject({ error: { code: "target_exists" } });
  const failed = await call("run", { command: "echo two > d/a; echo oops >&2; exit 3" });
  expect(failed).toMatchObject({ state: "failed", exitCode: 3, version: 2, text: "stderr:\noops\n", isError: true });
  expect((await call("read", { path: "d/a" })).text).toBe("two\n");
  expect((await call("read", { path: "d/a", version: 1 })).text).toBe("one\n");
  expect((await call("list", { recursive: true })).text).toBe("folder 4 d\nfile 4 d/a");
  expect((await call("diff", { operation: failed.operation })).text).toContain("-one\n+two");
  expect(await call("check", { operation: failed.operation })).toMatchObject({ availability: "available" });
  expect(await call("recover", { operation: failed.operation })).toMatchObject({ isError: true });
  expect(await call("read", { path: "../x" })).toMatchObject({ error: { code: "invalid_path" }, isError: true });

  const loud = await call("run", { command: ["sh", "-c", "seq 20000 | sed s/$/😀/ | tee big"] });
  expect(loud.text.length).toBeLessThan(41_000);
  expect(loud.text).toMatch(/^stdout:\n1😀\n.*left out.*\n20000😀\n$/s);
  let whole = "";
  for (let offset = 0; offset !== undefined; ) {
    const piece = await call("read", { path: "big", offset });
    whole += piece.text;
    offset = piece.nextOffset;
  }
  expect(whole).toBe(Array.from({ length: 20_000 }, (_, at) => `${at + 1}😀\n`).join(""));
});

test("a long command is followed with check, and cancelling the call cancels the command", async () => {
  const cli = await installCli({ config: UNISOLATED }).serve();
  const { call } = await connect(cli);
  const gate = tempFolder();
  const waitFor = (name: string) => `while [ -d ${gate} ] && [ ! -e ${gate}/${name} ]; do sleep 0.05; done; echo done`;
  const started = await call("run", { workspace: "w", command: waitFor("go"), waitSeconds: 0 });
  expect(started).toMatchObject({ isError: false, next: expect.stringContaining("check") });
  writeFileSync(join(gate, "go"), "");
  expect(await call("check", { operation: started.operation })).toMatchObject({ text: "stdout:\ndone\n" });

  const events = cli.start(["events", "--follow", "-w", "other"]);
  const aborter = new AbortController();
  const cancelled = call("run", { workspace: "other", command: waitFor("never") }, { signal: aborter.signal }).catch(
    () => {},
  );
  await events.printed("stdout", /operation\.running/);
  aborter.abort();
  await Promise.all([cancelled, events.printed("stdout", /operation\.cancelled/)]);
});

test("an agent waits for approval, and reaches only the workspace it was given", async () => {
  const cli = installCli({ config: { approval: { required: ["write"] } } });
  const elsewhere = await cli.json(["push", tempFolder({ a: "private" }), "-w", "other"]);
  const { client, call } = await connect(cli, "-w", "w", "--as", "agent");
  expect(await call("read", { path: "a", operation: elsewhere.id })).toMatchObject({ isError: true, text: "" });
  expect((await client.callTool({ name: "read", arguments: { path: "a", workspace: "other" } })).isError).toBe(true);
  const waiting = await call("write", { path: "a", content: "1" });
  expect(waiting.state).toBe("awaiting_approval");
  const { operationDigest } = await cli.json(["show", waiting.operation]);
  await cli.run(["approve", waiting.operation, "--digest", operationDigest]);
  expect(await call("check", { operation: waiting.operation })).toMatchObject({ state: "completed" });
});
