import { isSettled } from "../../api/states.js";
import type { TenantScope } from "../../api/tenants.js";
import type { Paging } from "../../client/connection.js";
import { type Commands, option, pagingOptions, printList, tenantOptions } from "../define.js";
import { conclude, follow, settle, withSalvage } from "../follow.js";
import { EXIT, usageError } from "../status.js";
import { note } from "../terminal.js";
import { holdLines } from "../views/holds.js";
import { approvalTable, availabilityLines } from "../views/operation.js";
import { addMerging } from "./merging.js";

const holdOption = () => option("--hold <digest>", "act only if this is still the open hold");

export function addDecisions(commands: Commands): void {
  addJudgements(commands);
  addResolutions(commands);
  addMerging(commands);
}

function addJudgements(commands: Commands): void {
  commands.add<[], Paging>({
    usage: "approvals",
    summary: "list what awaits approval in every workspace, soonest to expire first",
    examples: ["approvals"],
    options: pagingOptions(),
    async action(session, _, paging) {
      const { operations } = await session.client();
      const page = await operations.approvals(paging);
      await session.print(page, () => approvalTable(page.items));
      if (page.nextCursor !== null && !session.json) note(`${page.total} wait in all: add --cursor ${page.nextCursor}`);
    },
  });

  commands.add<[string], { digest: string; wait?: boolean }>({
    usage: "approve <op>",
    summary: "allow an operation to run once, exactly as its digest describes it",
    examples: ["approve OP --digest sha256:… --as reviewer --wait"],
    options: [
      option("--digest <digest>", "the digest that `handoff show` printed").makeOptionMandatory(),
      option("--wait", "follow it to its end"),
    ],
    async action(session, [id], { digest, wait }) {
      const approved = await (await session.client()).operations.approve(id, { digest });
      if (wait) return follow(session, await session.workingClient(), approved);
      const status = await conclude(session, approved);
      return isSettled(approved) ? status : EXIT.done;
    },
  });

  commands.add<[string], { reason?: string }>({
    usage: "reject <op>",
    summary: "refuse an operation that awaits approval",
    examples: ["reject OP --reason 'deletes too much'"],
    options: [option("--reason <text>", "shown to the submitter")],
    action: async (session, [id], { reason }) =>
      conclude(session, await (await session.client()).operations.reject(id, { reason }), "rejected"),
  });

  commands.add<[string]>({
    usage: "check <op>",
    summary: "read an operation's stored bytes now, and record whether they can be delivered",
    examples: ["check OP"],
    async action(session, [id]) {
      const operation = await (await session.client()).operations.check(id);
      await session.print(operation, () => availabilityLines(operation));
      return operation.availability?.status === "available" ? EXIT.done : EXIT.failed;
    },
  });

  commands.add<[string], { accept?: boolean; decline?: boolean; treeDigest?: string; note?: string }>({
    usage: "review <op>",
    summary: "accept or decline the content that someone else's operation produced",
    examples: ["review OP --accept --as reviewer"],
    options: [
      option("--accept", "check the bytes, then accept them").conflicts("decline"),
      option("--decline", "decline them"),
      option("--tree-digest <digest>", "only if this is the tree that you saw"),
      option("--note <text>", "recorded with the verdict"),
    ],
    async action(session, [id], { accept, decline, treeDigest, note }) {
      if (!accept && !decline) throw usageError("give --accept or --decline");
      const { operations } = await session.client();
      const operation = await operations.review(id, { verdict: accept ? "accept" : "decline", treeDigest, note });
      await session.print(operation, () => [`${accept ? "Accepted" : "Declined"} ${operation.review?.treeDigest}`]);
    },
  });
}

function addResolutions(commands: Commands): void {
  commands.add<[], Paging & TenantScope & { operation?: string; brief?: boolean }>({
    usage: "holds",
    summary: "list what is held, why, and what to run next",
    examples: ["holds", "holds -w site"],
    workspace: true,
    options: [
      option("--operation <op>", "every hold that this operation ever had"),
      option("--brief", "with --json, list at most 1,000 conflicts of each"),
      ...tenantOptions(),
      ...pagingOptions(),
    ],
    async action(session, _, { operation, brief = !session.json, tenant, allTenants, ...options }) {
      const { holds } = await session.client();
      await printList(
        session,
        options,
        (paging) =>
          holds.list({ workspace: session.optionalWorkspace, operation, brief, tenant, allTenants, ...paging }),
        (items) => (items.length > 0 ? items.flatMap((hold) => ["", ...holdLines(hold)]).slice(1) : ["No holds."]),
      );
    },
  });

  commands.add<[string], { hold?: string }>({
    usage: "recover <op>",
    summary: "look for a held operation's result and store it; never runs the action",
    examples: ["recover OP"],
    options: [holdOption()],
    async action(session, [id], { hold }) {
      const client = await session.workingClient();
      return conclude(session, await settle(client, await client.holds.recover(id, { hold })));
    },
  });

  commands.add<[string], { hold?: string }>({
    usage: "abandon <op>",
    summary: "give up a held operation's result, so that work can go on",
    examples: ["abandon OP"],
    options: [holdOption()],
    async action(session, [id], { hold }) {
      const client = await session.client();
      const abandoned = await client.holds.abandon(id, { hold });
      return conclude(session, await withSalvage(session, abandoned), "abandoned");
    },
  });

  commands.add<[string], { hold: string }>({
    usage: "re-execute <op>",
    summary: "run a held operation's action AGAIN, as a new operation",
    examples: ["re-execute OP --hold sha256:… --acknowledge-repeated-effects"],
    options: [
      option("--hold <digest>", "the hold's digest, from `handoff holds`").makeOptionMandatory(),
      option(
        "--acknowledge-repeated-effects",
        "whatever it did outside the workspace may happen twice",
      ).makeOptionMandatory(),
    ],
    async action(session, [id], { hold }) {
      const successor = await (await session.client()).holds.reExecute(id, { hold, acknowledgeRepeatedEffects: true });
      return follow(session, await session.workingClient(), successor);
    },
  });
}
