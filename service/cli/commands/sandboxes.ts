import { resolve } from "node:path";
import type { DrainReport, Sandbox } from "../../api/resources.js";
import type { TenantScope } from "../../api/tenants.js";
import { DEFAULT_TENANT } from "../../app/service.js";
import type { Paging } from "../../client/connection.js";
import type { AttachRequest } from "../../client/resources.js";
import { type Commands, option, pagingOptions, printList, type Spec, tenantOptions } from "../define.js";
import { EXIT, usageError } from "../status.js";
import { note } from "../terminal.js";
import { age, columns, fields, table, tableOf } from "../views/format.js";

export function addSandboxes(commands: Commands): void {
  const group = commands.group(
    "sandboxes",
    "list, replace, discard, attach and drain sandboxes",
    "sandboxes list -w site",
  );
  group.add<[], Paging & TenantScope & { environment?: string; all?: boolean }>({
    usage: "list",
    summary: "list live sandboxes",
    examples: ["sandboxes list -w site"],
    workspace: true,
    options: [
      option("--environment <name>", "only its own"),
      option("--all", "also past ones"),
      ...tenantOptions(),
      ...pagingOptions(),
    ],
    async action(session, _, { environment, all, tenant, allTenants, ...options }) {
      const { sandboxes } = await session.client();
      const filter = { workspace: session.optionalWorkspace, environment, all, tenant, allTenants };
      await printList(session, options, (paging) => sandboxes.list({ ...filter, ...paging }), sandboxTable);
    },
  });

  group.add<[string]>({
    usage: "show <id>",
    summary: "show one sandbox",
    examples: ["sandboxes show ID"],
    async action(session, [id]) {
      const sandbox = await (await session.client()).sandboxes.get(id);
      await session.print(sandbox, () => sandboxLines(sandbox));
    },
  });

  group.add<[string], { discardCarried?: boolean }>({
    usage: "replace <id>",
    summary: "release a sandbox once nothing is only there; the next operation gets a fresh one",
    examples: ["sandboxes replace ID"],
    options: [option("--discard-carried", "start the next one without the task's carried paths")],
    async action(session, [id], { discardCarried }) {
      const sandbox = await (await session.workingClient()).sandboxes.replace(id, { discardCarried });
      await session.print(sandbox, () => sandboxLines(sandbox));
    },
  });

  group.add<[string], { acknowledgeLoss?: boolean }>({
    usage: "discard <id>",
    summary: "give up a sandbox whose release is stuck; without the flag it only says what would be lost",
    examples: ["sandboxes discard ID", "sandboxes discard ID --acknowledge-loss"],
    options: [option("--acknowledge-loss", "you accept losing what only the sandbox has")],
    async action(session, [id], { acknowledgeLoss }) {
      const { sandboxes } = await (acknowledgeLoss ? session.workingClient() : session.client());
      const sandbox = await (acknowledgeLoss ? sandboxes.discard(id, { acknowledgeLoss }) : sandboxes.get(id));
      await session.print(sandbox, () => sandboxLines(sandbox));
      if (acknowledgeLoss) return;
      const next = sandbox.discardLoses ? "add --acknowledge-loss to go ahead" : "its release is not stuck on it";
      throw usageError(`nothing was discarded; ${next}`);
    },
  });

  group.add<[string?], Partial<AttachRequest>>({
    usage: "attach [root]",
    summary: "use a sandbox or folder of your own as a task's sandbox; Handoff never stops or resets it",
    examples: [
      "sandboxes attach . -w site",
      "sandboxes attach /home/daytona/app -w site --environment prod --external-id ID",
    ],
    workspace: true,
    options: [
      option("--root <path>", "the folder, if not given as the argument"),
      option("--environment <name>", "the environment that reaches it"),
      option("--external-id <id>", "the provider's id for it"),
      option("--task <name>", "the task it serves (default: main)"),
      option("--mode <mode>", "adopt (default) takes what is there; restore fills it with the head").choices([
        "adopt",
        "restore",
      ]),
    ],
    async action(session, [argument], { root = argument, environment, externalId, task, mode }) {
      if (!root) throw usageError("name the folder to attach");
      const { workspace } = session;
      // A relative path means something only on this machine.
      const request = {
        workspace,
        root: session.inProcess ? resolve(root) : root,
        environment,
        externalId,
        task,
        mode,
      };
      const { sandboxes } = await session.workingClient();
      const sandbox = await session.creating(workspace, () => sandboxes.attach(request));
      await session.print(sandbox, () => sandboxLines(sandbox));
      note(`Next: handoff checkpoint -w ${workspace}${task ? ` --task ${task}` : ""}`);
    },
  });

  group.add<[string]>({
    usage: "detach <id>",
    summary: "stop using an attached sandbox, leaving its files as they are",
    examples: ["sandboxes detach ID"],
    async action(session, [id]) {
      const sandbox = await (await session.workingClient()).sandboxes.detach(id);
      await session.print(sandbox, () => sandboxLines(sandbox));
    },
  });

  group.add(drain("sandboxes drain"));
  commands.add(drain("drain"));

  commands.add({
    usage: "environments",
    summary: "list the environments that you may use",
    examples: ["environments"],
    async action(session) {
      const page = await (await session.client()).environments.list();
      const rows = page.items.map((item) => [item.name, item.adapter + (item.default ? " (default)" : "")]);
      await session.print(page, () => table(["ENVIRONMENT", "ADAPTER"], rows, "No environments."));
    },
  });
}

function drain(words: string): Spec<[string], { to?: string; dryRun?: boolean }> {
  return {
    usage: "drain <environment>",
    summary: "release every sandbox of an environment, waiting for running work; safe to interrupt and repeat",
    examples: [`${words} old-image --to new-image --dry-run`],
    options: [option("--to <environment>", "point its workspaces here"), option("--dry-run", "only report")],
    async action(session, [name], { to, dryRun }) {
      const { environments } = await (dryRun ? session.client() : session.workingClient());
      const onPass = ({ moved, busy, held }: DrainReport): void =>
        note(`${moved.length} released, ${held.length} held, waiting for ${busy.length} busy`);
      const report = await environments.drain(name, { to, dryRun, onPass });
      await session.print(report, () => drainLines(report));
      return report.held.length > 0 && !dryRun ? EXIT.needsPerson : EXIT.done;
    },
  };
}

function stateOf({ state, held, attached, retiring }: Sandbox): string {
  const leaving = retiring && state !== "released" && state !== "gone";
  return [state, held && "held", attached && "attached", leaving && "retiring"].filter(Boolean).join(", ");
}

function sandboxTable(sandboxes: Sandbox[]): string[] {
  const expiring = sandboxes.some(({ expiresAt }) => expiresAt);
  const heading = [
    "SANDBOX",
    "STATE",
    "WORKSPACE",
    "TASK",
    "ENVIRONMENT",
    "VERSION",
    "IDLE",
    ...(expiring ? ["EXPIRES"] : []),
    "PATH",
  ];
  const rows = sandboxes.map((sandbox) => {
    const { id, workspace, task, environment, version, lastUsedAt, path, externalId } = sandbox;
    const expiry = expiring ? [sandbox.expiresAt] : [];
    return [
      id,
      stateOf(sandbox),
      workspace,
      task,
      environment,
      version,
      age(lastUsedAt),
      ...expiry,
      path ?? externalId,
    ];
  });
  return tableOf(sandboxes, heading, rows, "No sandboxes.");
}

function sandboxLines(sandbox: Sandbox): string[] {
  return fields({
    Sandbox: sandbox.id,
    State: stateOf(sandbox),
    Workspace: `${sandbox.workspace}, task ${sandbox.task}`,
    Environment: sandbox.environment,
    Isolation: sandbox.isolation,
    Version: sandbox.version,
    Path: sandbox.path,
    "External id": sandbox.externalId,
    Expires: sandbox.expiresAt && `${sandbox.expiresAt}, when its provider destroys it`,
    Operation: sandbox.operation,
    Waiting: sandbox.waiting && `${sandbox.waiting.message} [${sandbox.waiting.code}]`,
    "Discarding loses": sandbox.discardLoses,
    Salvage: sandbox.salvage && `handoff pull DIR --operation ${sandbox.salvage}`,
  });
}

function drainLines({ environment, to, dryRun, ...report }: DrainReport): string[] {
  // An administrator's drain covers every tenant, and two of them can have workspaces of one name.
  const named = ({ tenant, workspace }: DrainReport["pointed"][number]): string =>
    tenant === DEFAULT_TENANT ? workspace : `${tenant}:${workspace}`;
  const listed = (items: DrainReport["moved"]): string[] =>
    columns(
      items.map(({ sandbox, task, operation, reason, ...where }) => [
        sandbox,
        `${named(where)}/${task}`,
        operation,
        reason ?? "",
      ]),
    );
  return [
    `${dryRun ? "Would release" : "Released"} ${report.moved.length} of ${environment}'s sandboxes.`,
    ...fields({
      [dryRun ? "Ready" : "Released"]: listed(report.moved),
      Busy: listed(report.busy),
      Held: listed(report.held),
      "Attached, left alone": listed(report.attached),
      [`${dryRun ? "Would move" : "Moved"} to ${to}`]: report.pointed.map(named),
      "Approvals made stale": report.staleApprovals,
      "Next:": report.held.length > 0 && "handoff holds",
    }),
  ];
}
