import type { Failure } from "../../../common/errors.js";
import { labelled } from "../../../exporters/format/digest.js";
import { digestOf, type TreeRef } from "../../../exporters/format/tree.js";
import type { TreeReader } from "../../../exporters/format/tree-reader.js";

/** Why a request must be refused, if `head` no longer has the file that its submitter read. */
export async function changedTarget(
  reader: TreeReader,
  head: TreeRef,
  { kind, path, ifDigest }: { kind: string; path: string; ifDigest?: string },
): Promise<Failure | null> {
  if (!ifDigest) return null;
  const entry = await reader.lookup(head, path);
  if (entry && labelled(digestOf(entry)) === ifDigest) return null;
  const what = entry ? "has changed" : "has been removed";
  const message = `${JSON.stringify(path)} ${what} since it was read, so the ${kind} was refused; read it again`;
  return { code: "target_changed", message };
}
