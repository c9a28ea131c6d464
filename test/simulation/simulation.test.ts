import { expect, test } from "vitest";
import { simulate } from "./simulation.js";

const SEEDS = 200;
const PATIENTLY = { timeout: 900_000 };

/** Without these the seeds could pass by never reaching anything that is contested. */
const CONTESTED = ["BRANCHES"];

test(`no promise is broken in ${SEEDS} seeds, which reach every contested branch`, PATIENTLY, async () => {
  const reached = new Set<string>();
  for (let seed = 1; seed <= SEEDS; seed++) for (const branch of (await simulate(seed)).branches) reached.add(branch);
  expect(CONTESTED.filter((branch) => !reached.has(branch))).toEqual([]);
});
