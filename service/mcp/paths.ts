import { isWithin } from "../../exporters/format/names.js";
import type { HandoffClient } from "../client/index.js";

/** Where agents expect the workspace, whatever the sandbox calls it. */
const USUAL_ROOT = "/workspace";

function below(root: string, path: string): string | undefined {
  return root !== "" && isWithin(path, root) ? `.${path.slice(root.length)}` : undefined;
}

/** A path or a glob as the API takes it. Any other absolute one is left for the API to refuse. */
export function workspacePath(path: string): string {
  return below(USUAL_ROOT, path) ?? path;
}

/** Like `workspacePath`, and also for the folder that a sandbox really uses, which agents copy from stack traces. */
export async function pathIn<Path extends string | undefined>(
  client: HandoffClient,
  workspace: string,
  path: Path,
): Promise<Path | string> {
  if (!path?.startsWith("/")) return path;
  if (isWithin(path, USUAL_ROOT)) return workspacePath(path);
  const { items } = await client.sandboxes.list({ workspace });
  return items.map((sandbox) => below(sandbox.path ?? "", path)).find((found) => found !== undefined) ?? path;
}
