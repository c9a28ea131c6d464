import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { check } from "../../../scripts/chaos/checker.js";
import { runChaos } from "../../../scripts/chaos/run.js";
import { hasServers } from "../../support/servers.js";

describe.runIf(hasServers())("chaos", () => {
  test("a short run with every kind of fault repeats nothing, loses nothing and ends", {
    timeout: 400_000,
  }, async () => {
    const sizes = { operations: 40, workspaces: 4, workers: 3, maxFaults: 7 };
    const report = await runChaos({ ...sizes, seed: "suite", leaseSeconds: 2, calmSeconds: 0.7, stuckSeconds: 120 });
    expect(report.problems).toEqual([]);
    expect(Object.keys(report.faults)).toHaveLength(7);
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
  const operation = { id: "op", workspace: "w", state: "completed", handoff: { version: 1 }, endedAt: "now", ...seen };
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
