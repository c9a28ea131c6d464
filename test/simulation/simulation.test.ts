import { expect, test } from "vitest";
import { simulate } from "./simulation.js";

const SEEDS = 200;
const MERGING_SEEDS = 12;
const PROCESS_SEEDS = 15;
const PATIENTLY = { timeout: 900_000 };

/** Without these the seeds could pass by never reaching anything that is contested. */
const CONTESTED = [
  ...["cancelled", "completed", "expired", "failed", "rejected", "stale"].map((state) => `ended ${state}`),
  ...["conflict ended by merge", "conflict ended by re-execute", "merged", "family chosen", "checkpointed"],
  ...["export_failed ended by recover", "export_failed ended by abandon", "unexported work given up"],
  ...["outcome_unknown ended by recover", "outcome_unknown ended by re-execute", "artifact_lost ended by re-execute"],
  ...["copy", "edit", "patch", "import from a workspace"].map((kind) => `completed ${kind}`),
  "sandbox discarded",
  // A worker woke after its lease had passed to another.
  ...["operation.start", "operation.ended", "operation.commit", "sandbox.condemn"].map((at) => `${at}: lease_lost`),
  // A resolution lost a race.
  ...["hold.abandon", "hold.re-execute", "operation.commit"].map((at) => `${at}: already_resolved`),
  // A late call reached a sandbox that had moved on, been restarted or been rolled back.
  ...["prepare: fenced", "prepare: claimed", "restore: fenced", "launch: unknown", "cancel: withdrawn"],
  ...["pack.publish: pack_collected", "operation.commit: pack_collected", "result pruned"],
  ...["error: store_corrupt", "error: provider_busy", "error: sandbox_gone", "orphan reclaimed"],
];

test(`no promise is broken in ${SEEDS} seeds, which reach every contested branch`, PATIENTLY, async () => {
  const reached = new Set<string>();
  for (let seed = 1; seed <= SEEDS; seed++) for (const branch of (await simulate(seed)).branches) reached.add(branch);
  expect(CONTESTED.filter((branch) => !reached.has(branch))).toEqual([]);
});

test.each([
  ["paths", "lines chosen"],
  ["lines", "merged by line"],
] as const)("no line is lost among tasks and a fork with merge: %s", PATIENTLY, async (merge, contested) => {
  const reached = new Set<string>();
  for (let seed = 1; seed <= MERGING_SEEDS; seed++) {
    for (const branch of (await simulate(seed, merge)).branches) reached.add(branch);
  }
  const wanted = [contested, "merged from w1", "merged from w2", "conflict ended by merge"];
  expect(wanted.filter((branch) => !reached.has(branch))).toEqual([]);
  expect(reached.has("merged by line")).toBe(merge === "lines");
});

test("no process starts twice, stays paused, or has its writes erased unstored", PATIENTLY, async () => {
  const reached = new Set<string>();
  for (let seed = 1; seed <= PROCESS_SEEDS; seed++) {
    for (const branch of (await simulate(seed, undefined, true)).branches) reached.add(branch);
  }
  const wanted = ["input ran", "restarted", "pause outlasted", "process stopped", "process lost", "rows checkpointed"];
  expect(wanted.filter((branch) => !reached.has(branch))).toEqual([]);
});
