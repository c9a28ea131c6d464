import { type HandoffClient, HandoffError, type Source, type VersionRef } from "../client/index.js";
import { pathIn } from "./paths.js";
import type { Toolbox } from "./toolbox.js";

export const READS_ONLY = { readOnlyHint: true, openWorldHint: false };

interface Where {
  workspace?: string;
  version?: VersionRef;
  operation?: string;
}

/** The stored tree that a call names, and its path there. */
export async function locate<Input extends Where & { path?: string }>(
  tools: Toolbox,
  client: HandoffClient,
  input: Input,
): Promise<{ workspace: string; source: Source; path: Input["path"] | string }> {
  const tree = await treeOf(tools, client, input);
  return { ...tree, path: await pathIn(client, tree.workspace, input.path) };
}

async function treeOf(
  tools: Toolbox,
  client: HandoffClient,
  input: Where,
): Promise<{ workspace: string; source: Source }> {
  if (input.operation === undefined) {
    const workspace = tools.workspace(input);
    return { workspace, source: { workspace, version: input.version } };
  }
  if (input.version !== undefined)
    throw new HandoffError("invalid_request", "give a version or an operation, not both");
  const { id, workspace } = tools.confine(await client.operations.get(input.operation));
  return { workspace, source: { operation: id } };
}
