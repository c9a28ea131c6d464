import { describe, expect, test } from "vitest";
import { operator } from "../../support/service.js";
import { startRig } from "./rig.js";

const FLOOD = "seq 1 20000";
const limited = { maxOutputBytes: 1000, tolerate: ["output_limit"], outputs: [{ path: "out" }] };

async function afterEarlierRun(script: string, more: object) {
  const rig = await startRig();
  await rig.sh("w", "echo old > out");
  const operation = await rig.run("w", rig.counted(script, more));
  return { rig, operation };
}

describe("past the output limit", () => {
  test.each([
    ["changed", "echo new > out"],
    ["created", "rm out; mkdir out; echo new > out/file"],
  ])("a %s output proves the work", async (_, script) => {
    const { rig, operation } = await afterEarlierRun(`${FLOOD}; ${script}`, limited);
    expect(operation).toMatchObject({ state: "completed", handoff: { version: 2 } });
    expect(operation.execution.proof).toMatchObject({ tolerated: "output_limit", outputs: ["out"] });
    expect(operation.execution.proof.limit).toMatch(/does not vouch/);
    expect(operation.execution.logs.stdout).toEqual({ bytes: 108_894, truncated: true });
    expect(Object.values(await rig.files("w"))).toEqual(["new\n"]);
    const { stdout } = await rig.service.operations.logs(operator, operation.id, { stdout: 0, stderr: 0 });
    expect(stdout).toMatch(/^1\n2\n.*19999\n20000\n$/s);
    expect(stdout.length).toBeLessThan(2000);
    expect(rig.executions()).toBe(1);
  });

  test.each([
    ["left from an earlier run", "true", limited, "output_not_fresh"],
    ["only touched", "touch out; chmod +x out", limited, "output_not_fresh"],
    ["rewritten with the same bytes", "rm out; echo old > out", limited, "output_not_fresh"],
    ["empty", ": > out", limited, "output_empty"],
    ["unreadable", "echo new > out; chmod 000 out", limited, "output_unreadable"],
    ["missing", "rm out", limited, "output_missing"],
    ["fresh, but the limit is not tolerated", "echo new > out", { ...limited, tolerate: [] }, "output_limit"],
    ["fresh, but the exit code is bad", "echo new > out; exit 1", limited, "exit_code"],
    ["fresh, but the command is killed", "echo new > out; kill -9 $$", limited, "signal"],
    ["fresh, but time runs out", "echo new > out; sleep 600", { ...limited, timeoutSeconds: 1 }, "timeout"],
    [
      "allowed to be unchanged",
      "true",
      { ...limited, outputs: [{ path: "out", allowUnchanged: true }] },
      "output_limit",
    ],
    ["allowed to be empty", ": > out", { ...limited, outputs: [{ path: "out", allowEmpty: true }] }, "output_limit"],
    [
      "fresh, but optional",
      "echo new > out",
      { ...limited, outputs: [{ path: "out", optional: true }] },
      "output_limit",
    ],
    ["not declared", "echo new > out", { ...limited, outputs: [] }, "output_limit"],
  ])("an output that is %s proves nothing", async (_, script, more, code) => {
    const { rig, operation } = await afterEarlierRun(`${FLOOD}; ${script}`, more);
    expect(operation).toMatchObject({
      state: "failed",
      effect: "occurred",
      error: { code },
      execution: { proof: null },
    });
    expect(await rig.files("w")).toEqual({ out: "old\n" });
    expect(rig.executions()).toBe(1);
  });
});

test("a missing program fails with no effect, whatever is tolerated", async () => {
  const { rig, operation } = await afterEarlierRun("", { ...limited, command: ["no-such-program"] });
  expect(operation).toMatchObject({ state: "failed", effect: "none", error: { code: "program_not_found" } });
  expect(operation.execution.exitCode).toBeNull();
  expect(await rig.files("w")).toEqual({ out: "old\n" });
});

test.each([
  ["clean", "echo old > out", { clean: true }],
  ["allowUnchanged", "true", { allowUnchanged: true }],
  ["allowEmpty", ": > out", { allowEmpty: true }],
  ["optional", "rm out", { optional: true }],
])("%s relaxes its own test", async (_, script, option) => {
  const { operation } = await afterEarlierRun(script, { outputs: [{ path: "out", ...option }] });
  expect(operation).toMatchObject({ state: "completed", execution: { proof: null } });
});

test("an excluded folder that is still on the disk is not fresh until a file in it changes", async () => {
  const rig = await startRig();
  await rig.service.workspaces.put(operator, "w", { exclude: ["dist"] });
  await rig.sh("w", "mkdir dist; echo old > dist/a; echo source > src");
  const outputs = [{ path: "dist" }];
  expect(await rig.sh("w", "test -f dist/a", { outputs })).toMatchObject({ error: { code: "output_not_fresh" } });
  expect(await rig.files("w")).toEqual({ src: "source\n" });

  expect(await rig.sh("w", "mkdir -p dist; echo new > dist/a", { outputs })).toMatchObject({ state: "completed" });
  expect(await rig.files("w")).toEqual({ src: "source\n", "dist/a": "new\n" });
});

test("a setsid child is killed and listed, and cannot freshen the next turn's output", async () => {
  const rig = await startRig();
  const child = "touch ready; while :; do if [ -e go ]; then echo late > out; fi; sleep 0.02; done";
  const first = await rig.sh("w", `echo old > out; setsid sh -c '${child}' & until [ -e ready ]; do sleep 0.01; done`);
  expect(first.execution.killed.map(({ command }) => command).join()).toContain("echo late");
  const second = await rig.sh("w", "touch go; sleep 0.3", { outputs: [{ path: "out" }] });
  expect(second.error.code).toBe("output_not_fresh");
});
