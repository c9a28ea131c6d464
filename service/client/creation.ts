import { ifFound } from "./errors.js";
import type { Workspaces } from "./resources.js";

/** Does `work`, and calls `onCreated` if the workspace came to exist meanwhile, even when the work then failed. */
export async function noticingCreation<T>(
  workspaces: Workspaces,
  name: string,
  work: () => Promise<T>,
  onCreated: () => void,
): Promise<T> {
  if (await ifFound(workspaces.get(name))) return work();
  const result = await work().catch(async (error) => {
    if (await workspaces.get(name).catch(() => undefined)) onCreated();
    throw error;
  });
  onCreated();
  return result;
}
