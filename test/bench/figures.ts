/** One timed piece of work. */
export interface Sample {
  seconds: number;
  /** User and system time of the timed processes, the service and its runners. MinIO's is left out. */
  cpuSeconds?: number;
  /** The most resident bytes of each kind of process. */
  peaks?: Record<string, number>;
  /** Bytes written to the store. */
  uploaded?: number;
  operations?: number;
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** Steps that run one after another. */
export function combined(...steps: Sample[]): Sample {
  const sum = (pick: (step: Sample) => number) => steps.reduce((total, step) => total + pick(step), 0);
  return {
    seconds: sum((step) => step.seconds),
    cpuSeconds: sum((step) => step.cpuSeconds ?? 0),
    peaks: peaksOf(steps),
  };
}

export function peaksOf(samples: readonly Sample[]): Record<string, number> {
  const peaks: Record<string, number> = {};
  for (const [name, bytes] of samples.flatMap((sample) => Object.entries(sample.peaks ?? {}))) {
    peaks[name] = Math.max(peaks[name] ?? 0, bytes);
  }
  return peaks;
}

export async function clocked(work: () => Promise<unknown>): Promise<Sample> {
  const start = performance.now();
  await work();
  return { seconds: (performance.now() - start) / 1000 };
}

/** Every sample of a run, by the name of the work. */
export class Figures {
  readonly samples = new Map<string, Sample[]>();

  add(name: string, sample: Sample): void {
    this.samples.set(name, [...(this.samples.get(name) ?? []), sample]);
  }

  /** Undefined if that work was not run. */
  seconds(name: string): number | undefined {
    const samples = this.samples.get(name);
    return samples && median(samples.map(({ seconds }) => seconds));
  }
}
