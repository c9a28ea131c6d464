import type { HandoffClient } from "../../client/index.js";
import { waitFor } from "../blockers.js";
import type { Call } from "../call.js";
import { operationId, waitSeconds } from "../inputs.js";
import { reportOn } from "../outcome.js";
import type { Toolbox } from "../toolbox.js";

export function addFollowTools(tools: Toolbox, client: HandoffClient): void {
  const { operations, holds } = client;

  async function follow(call: Call, id: string): Promise<void> {
    call.follow(tools.confine(await operations.get(id)).id);
  }

  tools.add("check", {
    description:
      "Wait for an operation and report how it stands, with its output. " +
      "If it has stored files, read them back to confirm that they can be delivered now.",
    input: { operation: operationId, waitSeconds },
    annotations: { readOnlyHint: true, openWorldHint: false },
    waits: true,
    async call({ operation: id, waitSeconds }, call) {
      await follow(call, id);
      const operation = await waitFor(client, call, id, waitSeconds);
      if (!operation.handoff && !operation.salvage) return reportOn(tools, client, operation);
      const checked = await call.within("waitMs", operations.check(id));
      if (checked) return reportOn(tools, client, checked);
      // An earlier check's finding must not pass for this one's.
      const answer = await reportOn(tools, client, { ...operation, availability: null });
      return { ...answer, facts: { ...answer.facts, availability: "unconfirmed" } };
    },
  });

  tools.add("cancel", {
    description:
      "Stop a running operation, or withdraw one that is queued or awaits approval. What a command has written is still stored.",
    input: { operation: operationId },
    annotations: { destructiveHint: true, idempotentHint: true, openWorldHint: false },
    waits: true,
    async call({ operation: id }, call) {
      await follow(call, id);
      await operations.cancel(id);
      const operation = await waitFor(client, call, id);
      const answer = await reportOn(tools, client, operation);
      return operation.state === "cancelled" ? { ...answer, isError: false } : answer;
    },
  });

  tools.add("recover", {
    description: "Look again for the result of a held operation and store it. This never runs the command again.",
    input: { operation: operationId },
    annotations: { destructiveHint: false, idempotentHint: true, openWorldHint: false },
    waits: true,
    async call({ operation: id }, call) {
      await follow(call, id);
      const operation = (await call.within("waitMs", holds.recover(id))) ?? (await operations.get(id));
      return reportOn(tools, client, operation);
    },
  });
}
