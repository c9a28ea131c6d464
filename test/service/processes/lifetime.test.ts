import { createServer } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { MIB } from "../../../exporters/format/limits.js";
import { identityOf } from "../../../sandbox-adapters/runner/system/processes.js";
import { operationRequest } from "../../../service/api/requests.js";
import { hasPrograms } from "../../support/servers.js";
import { operator, PATIENTLY } from "../../support/service.js";
import { eventually, fetching, freePort, NODE, server, startWorld } from "./world.js";

const ENVIRONMENTS = [
  { title: "without isolation", local: { isolation: "none" }, runs: true },
  {
    title: "under bubblewrap with no network",
    local: { isolation: "bubblewrap", network: false },
    runs: hasPrograms("bwrap"),
  },
];

for (const { title, local, runs } of ENVIRONMENTS) {
  describe.runIf(runs)(title, () => {
    const config = { environments: { local: { adapter: "local", ...local } } };

    test("a server lives across turns, sees later edits, and its log is stored when it is stopped", async () => {
      const world = await startWorld({ config });
      const port = await freePort();
      await world.sh("w", "echo one > page");
      const started = await world.start("web", server(port), { port });
      expect(started).toMatchObject({ state: "completed", execution: { process: { name: "web" } } });
      const web = await world.process("web");
      expect(web).toMatchObject({ state: "running", operation: started.id, exitCode: null, port, task: "main" });

      await world.run("w", { kind: "write", path: "page", content: "two", overwrite: true });
      const fetched = await world.run("w", { kind: "exec", command: fetching(port) });
      expect(await world.log(fetched.id)).toBe("two\n");
      expect(fetched.execution).toMatchObject({ alongside: [{ id: web.id, name: "web" }], killed: [] });
      expect(await world.processLog("web")).toMatchObject({ stdout: "up\n", done: false });

      expect((await world.start("web", "sleep 1000")).error.code).toBe("process_exists");
      expect(await world.start("rival", server(port), { port })).toMatchObject({
        effect: "none",
        error: { code: "port_in_use" },
      });
      expect((await world.start("absent", ["no-such-program"])).error.code).toBe("program_not_found");
      expect(await world.all()).toEqual([{ ...web, storedVersion: 2 }]);

      expect(await world.stop("web")).toMatchObject({ state: "stopped", reason: { code: "stop_requested" } });
      expect((await world.run("w", { kind: "exec", command: fetching(port) })).error.code).toBe("exit_code");
      await world.replace();
      expect(await world.processLog("web")).toMatchObject({ stdout: "up\n", done: true });
      expect((await world.service.processes.list(operator, {})).items).toEqual([]);
    });

    test("`background: keep` makes a process of what a command leaves, which ends with the last of it", async () => {
      const world = await startWorld({ config });
      const port = await freePort();
      const script = `echo kept > page; setsid "$@" & until "${NODE}" -e '${fetching(port)[2]}' 2>/dev/null; do :; done; exit 3`;
      const ran = await world.run("w", {
        kind: "exec",
        command: ["sh", "-c", script, "sh", ...server(port)],
        background: "keep",
      });
      expect(ran).toMatchObject({ state: "failed", handoff: { version: 1 }, execution: { exitCode: 3, killed: [] } });
      const { name } = ran.execution.process;
      expect(await world.log((await world.run("w", { kind: "exec", command: fetching(port) })).id)).toBe("kept\n\n");
      expect((await world.input(name, "text")).error.code).toBe("input_closed");
      expect((await world.stop(name)).state).toBe("stopped");

      const brief = await world.sh("w", "(until [ -e go ]; do sleep 0.02; done; echo late) &", { background: "keep" });
      await world.sh("w", "touch go");
      await eventually(() => world.process(brief.execution.process.name)).toMatchObject({
        state: "exited",
        exitCode: null,
      });
      expect((await world.processLog(brief.execution.process.name)).stdout).toBe("late\n");
      expect((await world.sh("w", "true", { background: "keep" })).execution.process).toBeUndefined();
    });

    test.runIf(hasPrograms("python3", "script"))(
      "Python's REPL keeps its variables, and a repeated input is typed once",
      async () => {
        const world = await startWorld({ config });
        await world.start("py", ["python3", "-q"], { tty: true, env: { PYTHON_BASIC_REPL: "1" } });
        await eventually(async () => (await world.processLog("py")).stdout).toContain(">>> ");
        await world.input("py", "n = 40\n");
        await world.sh("w", "echo between > turn");
        const [first, again] = [
          await world.input("py", "n += 1\n", {}, "once"),
          await world.input("py", "n += 1\n", {}, "once"),
        ];
        expect(again.id).toBe(first.id);
        expect(
          await world.answer(
            "py",
            "import os, time; print('wait'); time.sleep(0.4); print(n + 1, os.get_terminal_size().columns)\n",
          ),
        ).toMatch(/wait\r\n42 120\r\n/);

        await world.input("py", "print('busy'.upper()); time.sleep(1000)\n", { waitMs: 0 });
        await eventually(async () => (await world.processLog("py")).stdout).toContain("BUSY");
        expect(await world.answer("py", "\x03")).toContain("KeyboardInterrupt");
        await world.input("py", "print(n, file=open('n', 'w')); exit(7)\n");
        expect(await world.process("py")).toMatchObject({ state: "exited", exitCode: 7 });
        expect((await world.files("w")).n).toBe("41\n");
        expect(await world.input("py", "1\n")).toMatchObject({ effect: "none", error: { code: "process_ended" } });
        expect((await world.start("absent", ["no-such-program"], { tty: true })).error.code).toBe("program_not_found");
      },
    );

    test.runIf(hasPrograms("script"))(
      "pausing is not seen by a shell on a terminal, nor does it continue a suspended job",
      async () => {
        const world = await startWorld({ config });
        await world.start("sh", ["bash", "--norc", "-i"], { tty: true });
        await world.input("sh", "sleep 1000 & kill -STOP $!; (until [ -e go ]; do sleep 0.02; done); echo ended-$?\n", {
          waitMs: 100,
        });
        for (const script of ["true", "true", "touch go"]) await world.sh("w", script);
        await eventually(async () => (await world.processLog("sh")).stdout).toContain("ended-0");
        expect(await world.answer("sh", "jobs\n")).toMatch(/\[1\]\+ +Stopped.* sleep 1000\r\n[^\n]*$/);
        expect((await world.stop("sh")).state).toBe("stopped");
      },
    );

    test("a command reads its stdin, as text or bytes, also by name", async () => {
      const world = await startWorld({ config });
      const bytes = Buffer.alloc(3 * MIB, "\x00\xff", "latin1");
      await world.sh("w", "cat > bytes", { stdin: { content: bytes.toString("base64"), encoding: "base64" } });
      await world.sh("w", "cat /dev/stdin > text", { stdin: { content: "é\n" } });
      expect((await world.sh("w", "true", { stdin: { content: "unread".repeat(100_000) } })).state).toBe("completed");
      expect(await world.files("w")).toEqual({ bytes: bytes.toString("latin1"), text: "\xc3\xa9\n" });
    });
  });
}

test("a start fails with its log if the command ends or times out before its port answers, and leaves nothing", async () => {
  const world = await startWorld();
  const port = await freePort();
  const ended = await world.start("web", "echo broken >&2; echo x > made; sleep 1000 & exit 4", { port });
  expect(ended).toMatchObject({
    state: "failed",
    error: { code: "process_exited" },
    execution: { exitCode: 4 },
    handoff: null,
  });
  expect(ended.execution.killed).toHaveLength(1);
  expect(await world.log(ended.id)).toBe("broken\n");
  expect((await world.start("web", "sleep 1000", { port, timeoutSeconds: 0.2 })).error.code).toBe("timeout");

  const waiting = await world.submit("w", {
    kind: "start",
    name: "web",
    command: ["sh", "-c", "echo in; sleep 1000"],
    port,
  });
  await eventually(() => world.log(waiting.id)).toBe("in\n");
  await world.service.operations.cancel(operator, waiting.id);
  expect((await world.ended(waiting.id)).state).toBe("cancelled");

  const stranger = createServer().listen(port, "127.0.0.1");
  onTestFinished(() => void stranger.close());
  expect((await world.start("web", server(port), { port })).error.code).toBe("port_in_use");
  expect(await world.all()).toEqual([]);
});

test("input is piped in order, can be closed, and is refused by name when it cannot be delivered", async () => {
  const world = await startWorld();
  expect((await world.input("cat", "x")).error.code).toBe("process_not_found");
  expect(await world.sandboxes()).toEqual([]);
  await world.start("cat", "tee got; echo closed >&2");
  expect(await world.answer("cat", "one\n")).toBe("one\n");
  const large = "x".repeat(MIB);
  expect(await world.answer("cat", large)).toBe(large);
  expect(
    operationRequest.safeParse({ kind: "input", process: "cat", content: `${large}x` }).error.issues,
  ).toMatchObject([{ params: { code: "limit_exceeded" } }]);
  expect(await world.log((await world.input("cat", "last", { close: true })).id)).toBe("lastclosed\n");
  expect(await world.process("cat")).toMatchObject({ state: "exited", exitCode: 0 });
  expect((await world.files("w")).got).toBe(`one\n${large}last`);

  await world.start("deaf", ["sleep", "1000"]);
  const partly = await world.input("deaf", large, { waitMs: 0 });
  expect(partly).toMatchObject({ effect: "occurred", error: { code: "input_blocked" } });
  expect(await world.log(partly.id)).toMatch(/\d+ of 1048576 bytes were written/);
  await world.input("deaf", "", { close: true, waitMs: 0 });
  expect((await world.input("deaf", "x")).error.code).toBe("input_closed");
  expect((await world.process("deaf")).state).toBe("running");
});

test("a log is bounded, keeps its offsets, hides secrets, and reads the same once it is stored", async () => {
  const world = await startWorld({
    config: { secrets: { TOKEN: { env: "SERVICE_TOKEN" } } },
    env: { SERVICE_TOKEN: "hunter2" },
  });
  await world.start("noisy", 'read go; echo "$TOKEN" >&2; seq -w 1 2000000; read go; echo end', { secrets: ["TOKEN"] });
  const waited = world.processLog("noisy", {}, PATIENTLY);
  await world.input("noisy", "\n", { waitMs: 0 });
  expect((await waited).stderr).toBe("[redacted]\n");
  await eventually(async () => (await world.processLog("noisy", { stdout: 15_999_992 })).stdout).toBe("2000000\n");

  const follow = async () => {
    const first = await world.processLog("noisy");
    let text = first.stdout;
    for (let page = first; page.stdout !== ""; text += page.stdout) page = await world.processLog("noisy", page.next);
    return { skipped: first.skipped, length: text.length, first: text.slice(0, 8) };
  };
  const kept = { skipped: { stdout: 7 * MIB, stderr: 0 }, length: 16_000_000 - 7 * MIB, first: "0917505\n" };
  expect(await follow()).toEqual(kept);
  await world.input("noisy", "\n");
  await world.replace();
  expect(await follow()).toEqual({ ...kept, length: kept.length + 4 });
  expect(await world.processLog("noisy", { stdout: 16_000_000 })).toMatchObject({ stdout: "end\n", done: true });
});

test("a task has at most 16 processes, and another task has its own", async () => {
  const world = await startWorld();
  for (let index = 0; index < 16; index++) await world.sh("w", "sleep 1000 &", { background: "keep" });
  expect(await world.start("more", "sleep 1000")).toMatchObject({ effect: "none", error: { code: "process_limit" } });
  expect((await world.start("more", "sleep 1000", { task: "other" })).state).toBe("completed");
  expect((await world.service.processes.list(operator, { workspace: "w", task: "main" })).items).toHaveLength(16);
});

test("an input runs in its process's environment, whatever the workspace's is", async () => {
  const plain = { adapter: "local", isolation: "none" };
  const world = await startWorld({
    config: { environments: { local: plain, other: { ...plain, env: { WHERE: "other" } } } },
  });
  await world.start("sh", ["sh"], { environment: "other" });
  expect(await world.answer("sh", "echo $WHERE\n")).toBe("other\n");
});

test("a process that ignores SIGTERM is killed, and one whose supervisor dies is lost with all that it started", async () => {
  const world = await startWorld();
  await world.start("orphan", ["sh"], { task: "other" });
  await world.start("stubborn", "trap '' TERM; echo deaf; while :; do sleep 1; done");
  await eventually(async () => (await world.processLog("stubborn")).stdout).toBe("deaf\n");
  const stopping = world.stop("stubborn");

  const typed = await world.input("orphan", "setsid sleep 1000 & echo $! $PPID\n", { task: "other" });
  const [daemon, supervisor] = (await world.log(typed.id)).split(" ").map(Number);
  process.kill(supervisor, "SIGKILL");
  await eventually(() => world.process("orphan")).toMatchObject({ state: "lost", reason: { code: "exit_lost" } });
  await eventually(() => identityOf(daemon)).toBeUndefined();
  expect(await stopping).toMatchObject({ state: "stopped", signal: "SIGKILL" });
});
