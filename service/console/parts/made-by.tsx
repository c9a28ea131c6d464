import type { JSX } from "hono/jsx/jsx-runtime";
import type { ListedVersion } from "../../api/files.js";
import { operationHref } from "../links.js";
import { clipped, label } from "../words.js";
import { Code } from "./text.js";

/** The command that made a version, as a link to its operation. */
export function MadeBy({ version: { kind, operation, command } }: { version: ListedVersion }): JSX.Element {
  if (!operation) return <>{label(kind)}</>;
  return (
    <a href={operationHref(operation)}>
      <Code value={clipped(command ?? kind)} />
    </a>
  );
}
