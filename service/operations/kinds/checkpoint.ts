import type { RequestOf } from "../../api/requests.js";
import type { ScanKind } from "./kind.js";

export function checkpointKind({ outputs, processes = [], before }: RequestOf<"checkpoint">): ScanKind {
  return {
    runs: "scan",
    summary: processes.length > 0 ? `checkpoint of ${processes.join(", ")}` : "checkpoint",
    operands: processes,
    targets: [],
    guarded: () => [],
    outputs,
    isOfProcesses: processes.length > 0,
    keepsPause: before !== undefined,
  };
}
