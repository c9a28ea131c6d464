import { MIB } from "../../exporters/format/limits.js";
import { type Figures, median, peaksOf, type Sample } from "./figures.js";
import { LEDGER_QUERIES } from "./ledger.js";
import { longestStallOf, MAINTENANCE_JOBS } from "./maintenance.js";
import { STACKS } from "./tenants.js";

const MB = 1e6;
const EXPORTS = ["push", "export from a sandbox"];
const RESTORES = ["pull", "restore into a sandbox"];

type Ratio = [work: string, against: string, most: number];

const against = (input: string, works: string[], peer: string, most: number): Ratio[] =>
  works.map((work) => [`${input}: ${work}`, `${input}: ${peer}`, most]);

const besideLocal = (name: string): Ratio[] =>
  ["one-file turn", "one-file turn by the client"].map((work) => [
    `${name}: ${work}`,
    `local beside ${name}: ${work}`,
    1.5,
  ]);

const RATIOS: Ratio[] = [
  ...against("node_modules", EXPORTS, "restic backup + check", 0.7),
  ...against("node_modules", RESTORES, "restic restore", 0.7),
  ...against("node_modules", ["one-file turn"], "restic backup of one edit", 0.4),
  ...against("1 GiB", EXPORTS, "rclone copy + check", 1),
  ...against("1 GiB", RESTORES, "restic restore", 1),
  ...against("1 GiB", ["overwrite 4 KiB"], "restic backup of 4 KiB", 0.7),
  ...["text", "regular expression"].flatMap((kind) =>
    against("20,000 files", [`search for ${kind}`, `handoff grep for ${kind}`], `git grep for ${kind}`, 5),
  ),
  ["carried node_modules: one-file turn", "no node_modules: one-file turn", 1.3],
  ["empty turn", "node -e 0", 6],
  ...against("100 real files", ["empty turn"], "bare bubblewrap", 3.5),
  ...against("100 tiny files", ["empty turn"], "bare bubblewrap", 5.5),
  ...against("20,000 real files", ["empty turn"], "git status", 1.3),
  ...against("20,000 tiny files", ["empty turn"], "git status", 2.5),
  ...against("20,000 real files", ["one-file turn"], "git add + commit", 1),
  ...against("20,000 tiny files", ["one-file turn"], "git add + commit", 1.5),
  ...STACKS.flatMap((stack) => against(stack, ["turn beside 1,000 queued"], "quiet turn", 3)),
  ...besideLocal("Docker"),
  ...besideLocal("Kubernetes"),
  ...["", "client: "].flatMap((way) =>
    ["input with its answer", "turn beside an idle server"].map(
      (work): Ratio => [way + work, `${way}turn with no process`, 1.5],
    ),
  ),
  ...[...EXPORTS, ...RESTORES, "one-file turn"].map(
    (work): Ratio => [`200,000 files: ${work}`, `20,000 files: ${work}`, 12],
  ),
  ...against("node_modules", ["pull of version 1,001"], "pull of version 1", 1.2),
  ...["SQLite", "PostgreSQL"].flatMap((engine) =>
    LEDGER_QUERIES.map(
      (name): Ratio => [`${engine}, 100,000 operations: ${name}`, `${engine}, 1,000 operations: ${name}`, 2],
    ),
  ),
];

const MOST_UPLOADED_BYTES = {
  "node_modules: one-file turn": 64 * 1024,
  "1 GiB: append 1 MiB": 10 * MIB,
  "1 GiB: overwrite 4 KiB": 10 * MIB,
};

const MOST_STALL_SECONDS = 0.2;

const MOST_RESIDENT_MB = { node_modules: 300, "1 GiB": 300, "2 GiB": 300, "200,000 files": 500 };

const duration = (seconds: number): string =>
  seconds < 1 ? `${(seconds * 1000).toPrecision(3)} ms` : `${seconds.toPrecision(3)} s`;
const kibibytes = (bytes: number): string => `${Math.ceil(bytes / 1024)} KiB`;
const verdict = (isMet: boolean): string => (isMet ? "met" : "MISSED");

function table(head: string[], rows: string[][]): string {
  return [head, head.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}

function describe([name, samples]: [string, Sample[]]): string[] {
  const times = samples.map(({ seconds }) => seconds);
  const [{ operations, cpuSeconds }] = samples;
  const peaks = Object.entries(peaksOf(samples)).map(([kind, bytes]) => `${kind} ${Math.round(bytes / MB)}`);
  return [
    name,
    `${samples.length}`,
    duration(median(times)) + (operations ? ` (${(operations / median(times)).toFixed(1)} a second)` : ""),
    samples.length > 1 ? `${duration(Math.min(...times))} to ${duration(Math.max(...times))}` : "",
    cpuSeconds === undefined ? "" : duration(median(samples.map((sample) => sample.cpuSeconds ?? 0))),
    peaks.join(", "),
  ];
}

function* judge(figures: Figures): Generator<string[]> {
  for (const [work, other, most] of RATIOS) {
    const ratio = (figures.seconds(work) ?? Number.NaN) / (figures.seconds(other) ?? Number.NaN);
    if (ratio > 0) yield [work, `${most} x ${other}`, `${ratio.toFixed(2)} x`, verdict(ratio <= most)];
  }
  for (const [work, most] of Object.entries(MOST_UPLOADED_BYTES)) {
    const bytes = Math.max(...(figures.samples.get(work) ?? []).map(({ uploaded = 0 }) => uploaded));
    if (bytes >= 0) yield [work, `${kibibytes(most)} uploaded`, kibibytes(bytes), verdict(bytes < most)];
  }
  for (const work of MAINTENANCE_JOBS.map(longestStallOf)) {
    const seconds = figures.seconds(work);
    if (seconds) yield [work, duration(MOST_STALL_SECONDS), duration(seconds), verdict(seconds < MOST_STALL_SECONDS)];
  }
  for (const [input, most] of Object.entries(MOST_RESIDENT_MB)) {
    const samples = [...figures.samples].flatMap(([name, own]) => (name.startsWith(`${input}:`) ? own : []));
    const { cli = 0, service = 0, runner = 0 } = peaksOf(samples);
    const peak = Math.max(cli, service, runner) / MB;
    if (peak > 0) yield [`${input}: largest process`, `${most} MB`, `${Math.round(peak)} MB`, verdict(peak < most)];
  }
}

/** Two Markdown tables: what was measured, and how that compares with the targets. */
export function report(figures: Figures): string {
  return [
    table(["Work", "Runs", "Median", "Range", "CPU", "Peak MB"], [...figures.samples].map(describe)),
    table(["Work", "At most", "Measured", "Target"], [...judge(figures)]),
  ].join("\n\n");
}
