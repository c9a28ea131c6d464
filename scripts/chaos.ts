// Runs operations on real servers while processes and servers are killed and cut off, then checks the result.
// After `npm run build`: npx tsx scripts/chaos.ts [--operations N] [--at-once N] [--workers N] [--seed TEXT]
import { randomBytes } from "node:crypto";
import { parseArgs } from "node:util";
import { runChaos } from "./chaos/run.js";
import { wholeNumber } from "./whole-number.js";

const MOST_SECONDS_TO_RESUME = 10;

const { values } = parseArgs({
  options: {
    operations: { type: "string", default: "1000" },
    "at-once": { type: "string", default: "5" },
    workers: { type: "string", default: "2" },
    seed: { type: "string", default: randomBytes(4).toString("hex") },
  },
});

const sizes = {
  operations: wholeNumber(values, "operations"),
  workspacesAtOnce: wholeNumber(values, "at-once"),
  workers: wholeNumber(values, "workers"),
};
console.error(`seed ${values.seed}`);
const report = await runChaos({
  ...sizes,
  seed: values.seed,
  operationsPerWorkspace: 50,
  leaseSeconds: 5,
  calmSeconds: 8,
  longestCutSeconds: 6,
  collectEverySeconds: 60,
  stuckSeconds: 180,
  onProgress: (ended) => ended % 100 === 0 && console.error(`${ended} of ${sizes.operations} ended`),
  onResumed: (fault, seconds) => console.error(`${fault}: resumed after ${seconds} s`),
});
for (const [fault, times] of Object.entries(report.resumed)) {
  const late = times.filter((seconds) => seconds > MOST_SECONDS_TO_RESUME);
  if (late.length > 0) report.problems.push(`after "${fault}", work took ${late.join(", ")} s to resume`);
}
console.log(JSON.stringify({ ...sizes, seed: values.seed, ...report }, null, 2));
process.exitCode = report.problems.length === 0 ? 0 : 1;
