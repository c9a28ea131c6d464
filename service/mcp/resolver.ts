import type { HandoffClient } from "../client/index.js";

/** Whether a workspace lets an agent end a conflict of its own. One that cannot be asked does not. */
export function letsSubmitterResolve({ workspaces }: HandoffClient, workspace: string): Promise<boolean> {
  return workspaces.get(workspace).then(
    ({ settings }) => settings.resolver === "submitter",
    () => false,
  );
}
