// Runs seeds of the fault simulation: npm run simulate -- [--seeds N] [--first SEED] [--merge paths|lines] [--processes] [--plain] [--branches]
// Without --merge, --processes or --plain, each seed's number says whether it merges and has processes.
// HANDOFF_TRACE_STEPS says how many of a failing seed's last steps to show. Runs that did the same things in the
// same order print the same fingerprint.
import { parseArgs } from "node:util";
import { sha256 } from "../exporters/format/digest.js";
import { type MergeSetting, simulate } from "../test/simulation/simulation.js";
import { wholeNumber } from "./whole-number.js";

const { values } = parseArgs({
  options: {
    seeds: { type: "string", default: "1000" },
    first: { type: "string", default: "1" },
    merge: { type: "string" },
    processes: { type: "boolean", default: false },
    plain: { type: "boolean", default: false },
    branches: { type: "boolean", default: false },
  },
});

const { merge } = values;
if (merge !== undefined && merge !== "paths" && merge !== "lines") {
  console.error("--merge must be paths or lines");
  process.exit(2);
}

/** Of each 40 seeds, 4 merge, 1 has processes and 1 does both. Those cost about twice as much. */
function varietyOf(seed: number): [merge: MergeSetting | undefined, processes: boolean] {
  if (merge || values.processes || values.plain) return [merge as MergeSetting | undefined, values.processes];
  const merges: Record<number, MergeSetting> = { 0: "lines", 5: "paths", 15: "lines", 25: "paths", 35: "lines" };
  return [merges[seed % 40], seed % 20 === 0];
}

const [seeds, first] = [wholeNumber(values, "seeds"), wholeNumber(values, "first")];
const reached = new Map<string, number>();
const totals = { steps: 0, executions: 0, fingerprint: "", failed: [] as number[] };
for (let done = 0; done < seeds; done++) {
  try {
    const { branches, steps, executions, fingerprint } = await simulate(first + done, ...varietyOf(first + done));
    for (const branch of branches) reached.set(branch, (reached.get(branch) ?? 0) + 1);
    totals.fingerprint = sha256(totals.fingerprint + fingerprint);
    totals.steps += steps;
    totals.executions += executions;
  } catch (error) {
    totals.failed.push(first + done);
    console.error(`${(error as Error).message}\n`);
  }
  if ((done + 1) % 100 === 0) console.error(`${done + 1} of ${seeds} seeds, ${totals.failed.length} failed`);
}

const { user, system } = process.cpuUsage();
const time = { seconds: Math.round(process.uptime()), cpuSeconds: Math.round((user + system) / 1e6) };
const branches = values.branches ? Object.fromEntries([...reached].sort()) : undefined;
console.log(JSON.stringify({ first, seeds, ...totals, ...time, branches }, null, 2));
process.exitCode = totals.failed.length > 0 ? 1 : 0;
