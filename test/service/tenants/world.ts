import { HandoffClient } from "../../../service/client/client.js";
import { startApi } from "../http/api.js";

export const NOTHING = { kind: "revert", version: 0 } as const;
export const WAITS = { ...NOTHING, requireApproval: true };

export const refusal = (quota: string) => ({ code: "quota_exceeded", status: 409, problem: { quota } });

/** A served installation with a client for its administrator, and one for an operator of any tenant. */
export async function startTenants(options = {}) {
  const api = await startApi(options);
  const admin = new HandoffClient({ url: api.url, apiKey: api.server.firstKey });
  const clientOf = async (tenant: string, more = {}) =>
    new HandoffClient({ url: api.url, apiKey: (await admin.keys.create({ role: "operator", tenant, ...more })).key });
  return { ...api, admin, clientOf, acme: await clientOf("acme") };
}

export async function upload(client: HandoffClient, workspace: string, path: string, bytes, more = {}) {
  return client.operations.wait((await client.files.upload(workspace, path, bytes, more)).id);
}

/** Leaves a conflict hold in the workspace. */
export async function collide(client: HandoffClient, workspace: string) {
  for (const text of ["one", "two"]) await upload(client, workspace, "f", text, { overwrite: true });
  return upload(client, workspace, "f", "three", { baseVersion: 1, task: "side" });
}
