import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { CLI, type Cli, installCli, launch, tempFolder, UNISOLATED } from "../../support/cli.js";
import { stacks } from "../../support/servers.js";
import { seededBytes, wipe } from "../../support/trees.js";

/** Starts an action that counts its executions, writes a file, and then waits to be let go. */
async function startGated(cli: Cli) {
  const outside = tempFolder();
  const release = () => writeFileSync(join(outside, "go"), "");
  onTestFinished(release);
  const script = `echo ran >> ${outside}/runs; echo early > early; echo started
    while [ -d ${outside} ] && [ ! -e ${outside}/go ]; do sleep 0.05; done; echo late > late`;
  const running = cli.start(["run", "-w", "w", "--", "sh", "-c", script]);
  const id = await running.printed("stderr", /op_\w+/);
  await running.printed("stdout", /started/);
  return {
    ...running,
    id,
    release,
    executions: () => readFileSync(join(outside, "runs"), "utf8").split("\n").length - 1,
  };
}

describe.each(stacks)("on the $name stack", ({ env }) => {
  test("after kill -9 of an in-process run, wait finishes it with one execution", async () => {
    const cli = installCli({ config: UNISOLATED, env: { ...(await env()), HANDOFF_LEASE_SECONDS: "1" } });
    const running = await startGated(cli);
    running.child.kill("SIGKILL");
    await running.ended;
    running.release();
    expect(await cli.json(["wait", running.id])).toMatchObject({ state: "completed", handoff: { version: 1 } });
    expect((await cli.run(["cat", "late", "-w", "w"])).stdout).toBe("late\n");
    expect(running.executions()).toBe(1);
  });
});

test("Ctrl-C cancels a run, and what it wrote is salvage", async () => {
  const cli = installCli({ config: UNISOLATED });
  const running = await startGated(cli);
  running.child.kill("SIGINT");
  const { status, stderr } = await running.ended;
  expect([status, stderr]).toEqual([1, expect.stringContaining(`${running.id} cancelled`)]);
  expect(stderr.match(/isolation: none/g)).toHaveLength(1);
  const { items } = await cli.json(["ls", "--operation", running.id]);
  expect(items.map(({ path }) => path)).toEqual(["early"]);
});

test("a second Ctrl-C leaves, and a stopped service's action is finished by a worker", async () => {
  const local = installCli({ config: UNISOLATED });
  const remote = await local.serve();
  const running = await startGated(remote);
  remote.server.child.kill("SIGTERM");
  expect((await remote.server.ended).status).toBe(0);
  running.child.kill("SIGINT");
  await running.printed("stderr", /Ctrl-C again/);
  running.child.kill("SIGINT");
  expect((await running.ended).status).toBe(130);

  running.release();
  const worker = local.start(["worker", "--concurrency", "2", "--metrics-port", "0"]);
  expect((await fetch(await worker.printed("stdout", /http:\S+/))).status).toBe(200);
  await local.start(["events", "--follow"]).printed("stdout", /operation\.completed/);
  worker.child.kill("SIGTERM");
  expect((await worker.ended).status).toBe(0);
  expect(running.executions()).toBe(1);
});

test("a lost sandbox is a hold that blocks the next turn, until a person runs it again", async () => {
  const cli = await installCli({ config: UNISOLATED }).serve();
  const running = await startGated(cli);
  const [sandbox] = (await cli.json(["sandboxes", "list"])).items;
  wipe(sandbox.path);
  running.release();
  expect((await running.ended).status).toBe(3);
  const next = await cli.json(["write", "next", "-w", "w"], { status: 3, stdin: "x" });
  expect(next.blockedBy).toEqual([running.id]);
  const { stdout } = await cli.run(["holds"]);
  expect(stdout).toMatch(/hold, opened \d+s ago/);
  expect(stdout).toContain(`waiting: ${next.id}`);
  expect(stdout).toContain(`handoff recover ${running.id}`);
  await cli.run(["recover", running.id], { status: 3 });
  const offered = /handoff (re-execute .*?) {2}#/.exec((await cli.run(["holds"])).stdout)[1].split(" ");
  await cli.run(offered.slice(0, -1), { status: 2 });
  expect(running.executions()).toBe(1);
  expect(await cli.json(offered)).toMatchObject({ state: "completed", supersedes: running.id });
  expect(running.executions()).toBe(2);
  await cli.run(["wait", next.id]);
});

test("a reader that leaves early ends cat quietly, and does not stop a run", async () => {
  const cli = installCli();
  await cli.run(["push", tempFolder({ big: seededBytes(1, 1 << 20) }), "-w", "w"]);
  const piped = (command: string) =>
    launch("bash", ["-o", "pipefail", "-c", `"$0" "$1" ${command} | head -c 1`, process.execPath, CLI], cli).ended;
  expect(await piped("cat big -w w")).toMatchObject({ status: 0, stderr: "" });
  expect(await piped("run -w w -- seq 200000")).toMatchObject({ status: 0, stdout: "1" });
});
