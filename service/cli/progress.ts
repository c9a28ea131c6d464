import type { Progress } from "../client/index.js";
import { size } from "./views/format.js";

const LABELS = { scan: "Scanning", upload: "Uploading", download: "Downloading" };

/** Runs `work`, with a progress bar on stderr if that is a terminal. */
export async function withProgress<T>(work: (onProgress?: (progress: Progress) => void) => Promise<T>): Promise<T> {
  if (!process.stderr.isTTY) return work();
  const { SingleBar, Presets } = (await import("cli-progress")).default;
  const bar = new SingleBar(
    {
      format: "{label} {bar} {percentage}%  {value} of {total}",
      formatValue: (value, _, field) => (field === "value" || field === "total" ? size(value) : String(value)),
      barsize: 30,
      clearOnComplete: true,
      // Leaves the terminal's modes alone, so a killed process has nothing to put back.
      linewrap: true,
      hideCursor: false,
    },
    Presets.shades_classic,
  );
  let current: Progress["phase"] | undefined;
  try {
    return await work(({ phase, bytes, totalBytes }) => {
      if (phase !== current) {
        bar.stop();
        bar.start(totalBytes, 0, { label: LABELS[phase] });
        current = phase;
      }
      bar.update(Math.min(bytes, totalBytes));
    });
  } finally {
    bar.stop();
  }
}
