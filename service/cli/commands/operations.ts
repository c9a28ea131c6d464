import type { Event } from "../../api/events.js";
import type { Operation, OperationState } from "../../api/operation.js";
import { hasEnded, isSettled } from "../../api/states.js";
import type { TenantScope } from "../../api/tenants.js";
import type { HandoffClient } from "../../client/client.js";
import type { Paging } from "../../client/connection.js";
import type { WaitOptions } from "../../client/operations.js";
import { type Commands, decimal, limitOption, option, pagingOptions, printList, tenantOptions } from "../define.js";
import { conclude, explaining, withSalvage } from "../follow.js";
import { usageError } from "../status.js";
import { jsonLine, note, textOf, write } from "../terminal.js";
import { diffLines } from "../views/files.js";
import { operationDetails, operationTable } from "../views/operation.js";
import { addLogs } from "./logs.js";

const RECENT_OPERATIONS = 50;
const PROPOSED_PATHS_SHOWN = 200;

export function addOperations(commands: Commands): void {
  commands.add<
    [],
    Paging &
      TenantScope & { task?: string; state?: OperationState; salvage?: boolean; blocked?: boolean; brief?: boolean }
  >({
    usage: "operations",
    summary: "list operations, newest first",
    examples: ["operations -w site", "operations --state awaiting_approval"],
    workspace: true,
    options: [
      option("--task <name>", "only this task's"),
      option("--state <state>", "only in this state"),
      option("--salvage", "only those whose files are kept as salvage"),
      option("--blocked", "only those that a hold stops from starting"),
      option("--brief", "with --json, leave the content out of each request"),
      ...tenantOptions(),
      ...pagingOptions(),
    ],
    async action(
      session,
      _,
      {
        task,
        state,
        salvage,
        blocked,
        brief = !session.json,
        tenant,
        allTenants,
        cursor,
        limit = session.json ? undefined : RECENT_OPERATIONS,
      },
    ) {
      const { operations } = await session.client();
      const filter = { workspace: session.optionalWorkspace, task, state, salvage, blocked, brief, tenant, allTenants };
      await printList(
        session,
        { cursor, limit },
        (paging) => operations.list({ ...filter, ...paging }),
        operationTable,
      );
    },
  });

  commands.add<[string]>({
    usage: "show <op>",
    summary: "show an operation: what ran, what was stored, what an approval would cover",
    examples: ["show OP"],
    async action(session, [id]) {
      const client = await session.client();
      const operation = await client.operations.get(id);
      const proposal = session.json ? [] : await proposalOf(client, operation);
      await session.print(operation, () => operationDetails(operation, proposal));
    },
  });

  commands.add<[string], Pick<WaitOptions, "until"> & { timeout?: number }>({
    usage: "wait <op>",
    summary: "wait until an operation has ended or needs a person",
    examples: ["wait OP --timeout 600"],
    options: [
      option("--until <what>", "ended: also wait through approvals and holds").choices(["settled", "ended"]),
      option("--timeout <seconds>", "stop waiting after this long; the operation goes on", decimal),
    ],
    async action(session, [id], { until, timeout }) {
      const client = await session.workingClient();
      const startedAt = Date.now();
      const waiting = () => client.operations.wait(id, { until, timeoutSeconds: timeout });
      const operation = await explaining(client, id, waiting);
      const secondsLeft = timeout && timeout - (Date.now() - startedAt) / 1000;
      return conclude(session, await withSalvage(session, operation, secondsLeft));
    },
  });

  addLogs(commands);

  commands.add<[string]>({
    usage: "cancel <op>",
    summary: "stop an operation; what a running action wrote is still stored",
    examples: ["cancel OP"],
    async action(session, [id]) {
      // The request comes first, or this process's own worker might start what it is about to cancel.
      let operation = await (await session.client()).operations.cancel(id);
      if (!hasEnded(operation) && operation.state !== "held") {
        operation = await (await session.workingClient()).operations.wait(id);
      }
      if (isSettled(operation) && operation.state !== "cancelled") note("It was too late to cancel.");
      return conclude(session, operation, "cancelled");
    },
  });

  commands.add<[], Paging & { operation?: string; follow?: boolean }>({
    usage: "events",
    summary: "print the ordered feed of what happened",
    examples: ["events --follow --cursor now", "events -w site --json"],
    workspace: true,
    options: [
      option("--operation <op>", "only this operation's"),
      option("-f, --follow", "keep printing; with --json, one value a line"),
      option("--cursor <cursor>", "start after this event, or `now`"),
      limitOption(),
    ],
    async action(session, _, { operation, follow, cursor, limit }) {
      if (follow && limit) throw usageError("--limit gives one page, so it cannot be used with --follow");
      const { events } = await session.client();
      const filter = { workspace: session.optionalWorkspace, operation, cursor };
      if (follow) {
        for await (const event of events.follow(filter)) {
          await write(process.stdout, session.json ? jsonLine(event) : textOf([eventLine(event)]));
        }
      }
      const all = await events.page({ ...filter, limit });
      for (let page = all; limit === undefined && page.items.length > 0; ) {
        page = await events.page({ ...filter, cursor: all.nextCursor ?? undefined });
        all.items.push(...page.items);
        all.nextCursor = page.nextCursor;
      }
      await session.print(all, () => all.items.map(eventLine));
    },
  });
}

function eventLine({ cursor, at, type, workspace, operation }: Event): string {
  return [cursor, at, type, workspace, operation].filter(Boolean).join("  ");
}

async function proposalOf(client: HandoffClient, { id, state }: Operation): Promise<string[]> {
  if (state !== "awaiting_approval") return [];
  const { proposed, refusal } = await client.operations.trees(id);
  if (refusal) return ["", `Even if it is approved, it will be refused: ${refusal.message} [${refusal.code}]`];
  if (!proposed) return [];
  const { items, nextCursor } = await client.files.diff(
    { operation: id },
    { patch: true, limit: PROPOSED_PATHS_SHOWN },
  );
  return ["", ...diffLines(items), ...(nextCursor ? [`There is more: handoff diff --operation ${id}`] : [])];
}
