import type { OperationRequest, RequestOf } from "../../api/requests.js";
import { checkpointKind } from "./checkpoint.js";
import { copyKind } from "./copy.js";
import { deleteKind } from "./delete.js";
import { editKind } from "./edit.js";
import { execKind } from "./exec.js";
import { importKind } from "./import.js";
import { inputKind } from "./input.js";
import type { ActionKind, Kind } from "./kind.js";
import { mergeKind } from "./merge.js";
import { moveKind } from "./move.js";
import { patchKind } from "./patch.js";
import { revertKind } from "./revert.js";
import { startKind } from "./start.js";
import { writeKind } from "./write.js";

type Name = OperationRequest["kind"];

/** A kind that has a schema and no line here does not compile. */
const KINDS: { [N in Name]: (request: RequestOf<N>) => Kind } = {
  exec: execKind,
  start: startKind,
  input: inputKind,
  write: writeKind,
  edit: editKind,
  patch: patchKind,
  copy: copyKind,
  move: moveKind,
  delete: deleteKind,
  checkpoint: checkpointKind,
  revert: revertKind,
  import: importKind,
  merge: mergeKind,
};

export function kindOf<N extends Name>({ request }: { request: RequestOf<N> & { kind: N } }): Kind {
  return KINDS[request.kind](request);
}

/** For the steps that only an action reaches. */
export function actionKindOf(operation: { request: OperationRequest }): ActionKind {
  const kind = kindOf(operation);
  if (kind.runs !== "action") throw new Error(`a ${operation.request.kind} has no action`);
  return kind;
}

/** Whether the request names its base, rather than taking the head. */
export function namesItsBase(operation: { request: OperationRequest }): boolean {
  const kind = kindOf(operation);
  return kind.runs === "tree" && kind.namesBase;
}
