import type { RequestOf } from "../../api/requests.js";
import type { ScanKind } from "./kind.js";

export function checkpointKind({ outputs }: RequestOf<"checkpoint">): ScanKind {
  return { runs: "scan", summary: "checkpoint", operands: [], targets: [], guarded: () => [], outputs };
}
