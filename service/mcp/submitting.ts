import { messageOf } from "../../common/errors.js";
import { sha256 } from "../../exporters/format/digest.js";
import { noticingCreation } from "../client/creation.js";
import { ApiError, type HandoffClient, type OperationInput } from "../client/index.js";
import { waitFor } from "./blockers.js";
import type { Call } from "./call.js";
import { reportOn } from "./outcome.js";
import type { Toolbox, ToolResult } from "./toolbox.js";

const REPEATED = "This repeats a call that got no answer. Both are this one operation, which runs once.";

/** Submits and waits. The operation's id reaches the agent in this answer or, failing that, in a later one. */
export async function carryOut(
  tools: Toolbox,
  client: HandoffClient,
  call: Call,
  { workspace, request, waitSeconds }: { workspace: string; request: OperationInput; waitSeconds?: number },
): Promise<ToolResult> {
  const { operations, workspaces } = client;
  const { submission, repeated } = tools.unanswered.begin(sha256(JSON.stringify([workspace, request])));
  const { idempotencyKey } = submission;
  if (repeated) call.facts.repeated = REPEATED;
  let refused = false;
  call.onEnd(() => {
    if (call.wasStopped) submission.fingerprint = undefined;
    if (!refused && (call.signal.aborted || submission.operation === undefined)) tools.unanswered.add(submission);
  });

  const submitted = await noticingCreation(
    workspaces,
    workspace,
    () => operations.submit(workspace, { ...request, task: tools.scope.task }, { idempotencyKey }),
    () => Object.assign(call.facts, { created: `Created workspace ${workspace}, which did not exist.` }),
  ).catch((error) => {
    refused = error instanceof ApiError && error.status < 500;
    throw error;
  });
  const { id } = submitted;
  submission.operation = id;
  call.follow(id);
  tools.files.submitted(submitted);
  try {
    return await reportOn(tools, client, await waitFor(client, call, id, waitSeconds));
  } catch (error) {
    if (call.wasStopped) await operations.cancel(id);
    return {
      facts: { next: `The wait failed (${messageOf(error)}). Call check; do not run it again.` },
      isError: true,
    };
  }
}
