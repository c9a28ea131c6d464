import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { check } from "../../../scripts/chaos/checker.js";
import { runChaos } from "../../../scripts/chaos/run.js";
import { hasPrograms, hasServers } from "../../support/servers.js";

describe.runIf(hasServers() && hasPrograms("sshd", "ssh"))("chaos", () => {
  test("a short run with every kind of fault repeats nothing, loses nothing and ends", {
    timeout: 600_000,
  }, async () => {
    const sizes = { operations: 40, operationsPerWorkspace: 10, workspacesAtOnce: 4, workers: 2, maxFaults: 15 };
    const lengths = {
      leaseSeconds: 3,
      calmSeconds: 0.1,
      longestCutSeconds: 0.3,
      collectEverySeconds: 15,
      stuckSeconds: 150,
    };
    const report = await runChaos({ ...sizes, ...lengths, seed: "suite" });
    expect(report.problems).toEqual([]);
    expect(Object.keys(report.resumed)).toHaveLength(15);
    expect(report.versionsRestored).toBeGreaterThan(20);
  });
});

test.each([
  ["a sound run", {}, []],
  ["a repeated execution", { tally: "n0\nn0\n" }, ["ran 2 times"]],
  ["a result that never ran", { tally: "" }, ["never ran"]],
  ["wrong bytes", { content: "n1\n" }, ["restores with the wrong n0"]],
  ["a stuck operation", { seen: { state: "held", endedAt: null } }, ["is stuck"]],
  ["a denied effect", { seen: { state: "failed", effect: "none" } }, ["says that it had no effect"]],
])("the checker judges %s", async (_, { tally = "n0\n", content = "n0\n", seen = {} }, problems) => {
  const folder = mkdtempSync(join(tmpdir(), "handoff-checker-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, "n0"), content);
  writeFileSync(join(folder, "history-main"), "n0\n");
  const operation = {
    id: "op",
    workspace: "w",
    request: { kind: "exec" },
    state: "completed",
    handoff: { version: 1 },
    endedAt: "now",
    ...seen,
  };
  const verdict = await check({
    submitted: [{ id: "op", planned: { name: "n0", workspace: "w", task: "main", kind: "exec", size: 3 } }],
    tally,
    get: async (path) =>
      path.endsWith("archive")
        ? new Response(execFileSync("tar", ["-cf", "-", "-C", folder, "."]))
        : Response.json({ items: [operation], nextCursor: null, stdout: "n0\n" }),
  });
  expect(verdict.problems).toEqual(problems.map((text) => expect.stringContaining(text)));
});
