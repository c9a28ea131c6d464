// Runs operations on real servers while processes and servers are killed, then checks the result independently.
// After `npm run build`: npx tsx scripts/chaos.ts [--operations N] [--workspaces N] [--workers N] [--seed TEXT]
import { randomBytes } from "node:crypto";
import { parseArgs } from "node:util";
import { runChaos } from "./chaos/run.js";

const { values } = parseArgs({
  options: {
    operations: { type: "string", default: "1000" },
    workspaces: { type: "string", default: "50" },
    workers: { type: "string", default: "3" },
    seed: { type: "string", default: randomBytes(4).toString("hex") },
  },
});

function count(name: "operations" | "workspaces" | "workers"): number {
  if (/^[1-9]\d*$/.test(values[name])) return Number(values[name]);
  console.error(`--${name} must be a whole number above 0`);
  process.exit(2);
}

const sizes = { operations: count("operations"), workspaces: count("workspaces"), workers: count("workers") };
console.error(`seed ${values.seed}`);
const report = await runChaos({
  ...sizes,
  seed: values.seed,
  leaseSeconds: 5,
  calmSeconds: 2,
  stuckSeconds: 180,
  onProgress: (ended) => ended % 50 === 0 && console.error(`${ended} of ${sizes.operations} ended`),
});
console.log(JSON.stringify({ ...sizes, seed: values.seed, ...report }, null, 2));
process.exitCode = report.problems.length === 0 ? 0 : 1;
