import { writeFileSync } from "node:fs";
import { readProc } from "./processes.js";

const FIRST_TO_GO = "1000";

function setScore(score: string): void {
  try {
    writeFileSync("/proc/self/oom_score_adj", score);
  } catch {
    // The kernel then picks the largest process, as it would have anyway.
  }
}

/**
 * When memory runs out, the kernel kills what `start` spawns before the runner, which can then still record how it
 * ended. The score is inherited, because setting it afterwards would miss a child that has already forked.
 */
export function killedBeforeRunner<T>(start: () => T): T {
  const own = readProc("self", "oom_score_adj");
  if (!own) return start();
  setScore(FIRST_TO_GO);
  try {
    return start();
  } finally {
    setScore(own);
  }
}
