import { isUtf8 } from "node:buffer";
import type { Operation } from "./operation.js";

/** All that an operation writes to a program's stdin. Its digest is what is bound, but this is what a person approves. */
export function typedBy({ request }: Pick<Operation, "request">): { text: string; isBase64: boolean } | undefined {
  const given = request.kind === "input" ? request : request.kind === "exec" ? request.stdin : undefined;
  if (!given) return undefined;
  const bytes = Buffer.from(given.content, given.encoding);
  return isUtf8(bytes) ? { text: bytes.toString(), isBase64: false } : { text: given.content, isBase64: true };
}
