import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { EMPTY_TREE } from "../../../exporters/format/tree.js";
import { hasPrograms, isolations } from "../../support/servers.js";
import { exec, sh, until } from "../driver.js";
import { processesWith, rig, SETTINGS, uniqueSleep } from "./rig.js";

describe.each(SETTINGS)("$mode, isolation $isolation", (setting) => {
  test("daemons are killed and listed, even without session, parent or variables", async () => {
    const { driver } = rig(setting);
    const seconds = uniqueSleep().split(" ")[1];
    const daemon = (name, how) => `${how} sh -c 'touch ${name}; while :; do sleep 0.05; done' ${name}-${seconds}`;
    const script = [
      `${daemon("plain", "")} &`,
      daemon("detached", "setsid -f"),
      `${daemon("bare", "env -i setsid -f")} >/dev/null 2>&1`,
      ...["plain", "detached", "bare"].map(until),
    ].join("\n");
    const { exit, killed } = await driver.run(sh(script), { expect: EMPTY_TREE.digest });
    expect(exit).toEqual({ kind: "exited", code: 0 });
    const names = killed.flatMap(({ command }) => command.match(/(\w+)-600\.\d+$/)?.[1] ?? []);
    expect([...new Set(names)].sort()).toEqual(["bare", "detached", "plain"]);
    expect(processesWith(seconds)).toEqual([]);
  });

  test("a secret reaches the command, but no file, log or argument list", async () => {
    const { driver, folder, path } = rig(setting);
    const TOKEN = `token-${Math.random()}`;
    const halves = `printf %s "$TOKEN" | cut -c1-9 | tr -d '\\n'; ${until("go")}; printf '%s\\n' "$TOKEN" | cut -c10-`;
    const leftover = `sh -c 'touch there; sleep 600; :' "$TOKEN" & ${until("there")}`;
    const operation = await driver.begin(`echo up; ${halves}; echo "$TOKEN" >&2; ${leftover}`, { secrets: { TOKEN } });
    expect(processesWith(TOKEN)).toEqual([]);
    writeFileSync(path("go"), "");
    const result = await driver.follow(operation);
    expect(result).toMatchObject({ stdout: "up\n[redacted]\n", stderr: "[redacted]\n" });
    expect(result.killed.map(({ command }) => command)).toContain("sh -c touch there; sleep 600; : [redacted]");
    expect(spawnSync("grep", ["-rlF", "-D", "skip", TOKEN, folder]).status).toBe(1);
  });
});

describe.each(isolations())("isolation %s", (isolation) => {
  test("a timeout ends every process, also those that ignore SIGTERM", async () => {
    const { driver } = rig({ isolation });
    const sleep = uniqueSleep();
    const { exit } = await driver.run(sh(`trap '' TERM; setsid -f ${sleep}; ${sleep}`, { timeoutSeconds: 0.3 }));
    expect(exit).toEqual({ kind: "timeout" });
    expect(processesWith(sleep)).toEqual([]);
  });

  test("a cancelled command may tidy up, and does not count as exited even if it exits with 0", async () => {
    const { driver } = rig({ isolation });
    const operation = await driver.begin("trap 'echo tidied; exit 0' TERM; echo up; while :; do sleep 0.02; done");
    await driver.cancel(operation);
    expect(await driver.follow(operation)).toMatchObject({ exit: { kind: "cancelled" }, stdout: "up\ntidied\n" });
  });

  test("a missing program or folder is refused; a command that only says so has exited", async () => {
    const { driver } = rig({ isolation });
    const exitOf = async (action) => (await driver.run(action)).exit;
    await driver.run(sh("mkdir sub; printf '#!/bin/sh\\nexit 9' | tee plain > sub/tool; chmod +x sub/tool"));
    for (const program of ["no-such-program", "./plain", "./sub", "--help"]) {
      expect((await exitOf(exec([program]))).failure?.code, program).toBe("program_not_found");
    }
    for (const cwd of ["absent", "plain"])
      expect((await exitOf(exec(["true"], { cwd }))).failure?.code).toBe("cwd_missing");
    expect((await exitOf(exec(["true"], { cwd: "../.." }))).failure.code).toBe("invalid_path");
    expect((await exitOf(exec(["true"], { env: { A: "x\0--bind" } }))).failure.code).toBe("invalid_request");
    expect(await exitOf(exec(["./tool"], { cwd: "sub" }))).toEqual({ kind: "exited", code: 9 });
    expect(await exitOf(sh("echo 'bwrap: execvp x: No such file' >&2; exit 1"))).toEqual({ kind: "exited", code: 1 });
    const signalled = isolation === "none" ? { kind: "signalled", signal: "SIGKILL" } : { kind: "exited", code: 137 };
    expect(await exitOf(sh("kill -9 $$"))).toEqual(signalled);
  });

  test("stdin is empty, and output can be reopened by name", async () => {
    const { driver } = rig({ isolation });
    const result = await driver.run(sh("cat; echo a > /dev/stdout; echo b > /dev/stderr; echo c"), {
      expect: EMPTY_TREE.digest,
    });
    expect(result).toMatchObject({ stdout: "a\nc\n", stderr: "b\n", killed: [] });
  });

  test("an ordinary user's unreadable and read-only files are sealed, exported and cleaned", async () => {
    const { driver } = rig({ mode: "serve", isolation, ordinaryUser: true });
    const sleep = uniqueSleep();
    const script = `id -u; mkdir -p d/e; echo x > d/e/f; chmod 0 d/e/f d/e; chmod 500 d .; setsid -f ${sleep}`;
    const result = await driver.run(sh(script, { outputs: [{ path: "d", clean: false }] }));
    expect(result.stdout).not.toBe("0\n");
    expect(result.outputs).toMatchObject([{ fresh: true, readable: false }]);
    expect(processesWith(sleep)).toEqual([]);
    expect(await driver.read("d/e/f", result.tree)).toBe("x\n");
    const refused = await driver.run({ kind: "write", path: "d/new", overwrite: false });
    expect([refused.exit.failure.code, refused.tree.digest]).toEqual(["permission_denied", result.tree.digest]);
    expect((await driver.run(exec(["true"], { outputs: [{ path: "d", clean: true }] }))).tree).toEqual(EMPTY_TREE);
  });
});

test.runIf(hasPrograms("bwrap"))("a failure of bubblewrap itself is not the command's exit code", async () => {
  const { driver } = rig({ isolation: "bubblewrap" });
  const operation = await driver.prepare();
  await driver.launch(operation, exec(["true"], { env: { "A=B": "a name that bubblewrap refuses" } }));
  expect((await driver.follow(operation)).exit).toMatchObject({
    kind: "refused",
    failure: { code: "isolation_failed" },
  });
});

test("a gigabyte of output is cut to head and tail, kills nothing and takes no memory to speak of", async () => {
  const { driver, transport } = rig({ mode: "serve" });
  const peakKib = () => Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${transport.child.pid}/status`, "utf8"))[1]);
  await driver.run(sh("echo quiet"));
  const before = peakKib();
  const script = "echo first; head -c 1000000000 /dev/zero; echo last";
  const result = await driver.run(sh(script, { maxOutputBytes: 100_000 }), { secrets: { TOKEN: "secret" } });
  expect(result.exit).toEqual({ kind: "exited", code: 0 });
  expect(result.logs.stdout).toEqual({ written: 1_000_000_011, kept: result.stdout.length });
  expect(result.stdout.length).toBeLessThanOrEqual(100_000);
  expect(result.stdout.replaceAll("\0", "")).toMatch(/^first\n\n\[handoff: \d+ bytes omitted]\nlast\n$/);
  expect(peakKib() - before).toBeLessThan(20 * 1024);
});

test("a log longer than one reply arrives whole", async () => {
  const { driver } = rig();
  const { stdout } = await driver.run(sh("seq 500000", { maxOutputBytes: 16 << 20 }));
  expect(stdout === `${Array.from({ length: 500_000 }, (_, at) => at + 1).join("\n")}\n`).toBe(true);
});
