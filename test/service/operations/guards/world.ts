import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { scratch, startApi } from "../../http/api.js";

/** Unconfined, so that a command can count its runs where no restore or rollback reaches. */
export const PLAIN = { adapter: "local", isolation: "none" };

export const sh = (script: string, more = {}) => ({ kind: "exec", command: ["sh", "-c", script], ...more });

/** A service with an agent who submits and an approver who decides. */
export async function startWorld({ config = {}, seams = {}, ...options } = {}) {
  let skewMs = 0;
  const api = await startApi({
    ...options,
    config: { environments: { local: PLAIN }, ...config },
    seams: { now: () => Date.now() + skewMs, ...seams },
  });
  const [agent, approver] = [await api.as("agent", { name: "bot" }), await api.as("approver", { name: "ann" })];
  const tally = join(scratch(), "runs");
  return {
    ...api,
    agent,
    approver,
    advance(seconds: number) {
      skewMs += seconds * 1000;
    },
    /** A command that also counts its run. */
    counted: (script: string, more = {}) => sh(`printf . >> ${tally}; ${script}`, more),
    runs: () => (existsSync(tally) ? readFileSync(tally).length : 0),
    async propose(request, workspace = "w") {
      const operation = await agent.submit({ ...request, requireApproval: true }, workspace);
      expect(operation.state).toBe("awaiting_approval");
      return operation;
    },
    /** The operation after an attempt to approve it, which is refused only if it is stale. */
    async approve(operation) {
      const answer = await approver.act(operation, "approve", { digest: operation.operationDigest });
      return answer.code === "approval_stale" ? approver.get(`/operations/${operation.id}`) : answer.json;
    },
    ended: (operation) => agent.get(`/operations/${operation.id}?wait=60&until=ended`),
    /** Where the live sandbox of a task keeps the workspace. */
    async diskOf(workspace = "w", task = "main"): Promise<string> {
      return (await agent.get(`/sandboxes?workspace=${workspace}`)).items.find((each) => each.task === task).path;
    },
  };
}
