import { InvalidArgumentError } from "commander";
import type { Period, Quotas, Tenant, TenantScope, Usage } from "../../api/tenants.js";
import type { Paging } from "../../client/connection.js";
import { type Commands, option, pagingOptions, printList, tenantOptions, wholeNumber } from "../define.js";
import { confirmDeletion } from "../terminal.js";
import { size, table } from "../views/format.js";
import { deletionLines, yesOption } from "./workspaces.js";

/** Commander would turn a parsed null into an empty text, so this word stays as it is until the request is made. */
const NONE = "none";
type Given = number | typeof NONE | undefined;

function amount(text: string): Given {
  return text === NONE ? NONE : wholeNumber(text);
}

function byteCount(text: string): Given {
  if (text === NONE || /^\d+$/.test(text)) return amount(text);
  const [, number, prefix, binary] = /^(\d+(?:\.\d+)?) ?([KMGT])(I?)B$/.exec(text.toUpperCase()) ?? [];
  if (!prefix) throw new InvalidArgumentError("Give a number of bytes, a size such as 500MB or 20GiB, or none.");
  return Math.round(Number(number) * (binary ? 1024 : 1000) ** ("KMGT".indexOf(prefix) + 1));
}

export function addTenants(commands: Commands): void {
  const group = commands.group("tenants", "list, limit and delete tenants", "tenants list");
  group.add<[], Paging>({
    usage: "list",
    summary: "list tenants, with what each uses now and its quotas",
    examples: ["tenants list"],
    options: pagingOptions(),
    async action(session, _, options) {
      const { tenants } = await session.client();
      await printList(session, options, (paging) => tenants.list(paging), tenantTable);
    },
  });

  group.add<[string?]>({
    usage: "show [tenant]",
    summary: "show the same of one tenant, by default yours",
    examples: ["tenants show acme"],
    async action(session, [name]) {
      const client = await session.client();
      const tenant = await client.tenants.get(name ?? (await client.whoami()).tenant);
      await session.print(tenant, () => tenantTable([tenant]));
    },
  });

  group.add<[string], Record<keyof Quotas, Given>>({
    usage: "set <tenant>",
    summary: "set a tenant's quotas; `none` removes one",
    examples: ["tenants set acme --max-bytes 20GiB --max-sandboxes 10 --max-queued 500"],
    options: [
      option("--max-bytes <n>", "stored bytes, or a size such as 20GiB", byteCount),
      option("--max-sandboxes <n>", "sandboxes at once", amount),
      option("--max-queued <n>", "operations that have not started", amount),
    ],
    async action(session, [name], options) {
      const quotas = Object.entries(options).map(([quota, value]) => [quota, value === NONE ? null : value]);
      const tenant = await (await session.client()).tenants.set(name, Object.fromEntries(quotas));
      await session.print(tenant, () => tenantTable([tenant]));
    },
  });

  group.add<[string], { yes?: boolean }>({
    usage: "delete <tenant>",
    summary: "delete a tenant with all its workspaces, sandboxes and keys",
    examples: ["tenants delete acme"],
    options: [yesOption()],
    async action(session, [tenant], { yes }) {
      if (!yes) await confirmDeletion("the tenant", tenant);
      const deletion = await (await session.workingClient()).maintenance.deleteTenant(tenant);
      await session.print(deletion, () => deletionLines(deletion));
    },
  });

  commands.add<[], Paging & Period & TenantScope & { daily?: boolean }>({
    usage: "usage",
    summary: "show operations, sandbox time and stored bytes, by default for this month",
    examples: ["usage", "usage --tenant acme --from 2026-01-01 --to 2026-01-31 --daily"],
    options: [
      option("--from <day>", "the first day, in UTC"),
      option("--to <day>", "the last day (default: today)"),
      option("--daily", "a line for each day"),
      ...tenantOptions(),
      ...pagingOptions(),
    ],
    async action(session, _, { daily, limit, cursor, ...filter }) {
      const { tenants } = await session.client();
      const list = (paging: Paging) => tenants.usage({ ...filter, ...paging });
      await printList(session, { limit, cursor }, list, daily ? dailyTable : usageTable);
    },
  });
}

function tenantTable(tenants: Tenant[]): string[] {
  const of = (used: number, most: number | null, show: (amount: number) => string = String): string =>
    most === null ? show(used) : `${show(used)} of ${show(most)}`;
  const rows = tenants.map((tenant) => [
    tenant.name,
    tenant.workspaces,
    of(tenant.storedBytes, tenant.maxBytes, size),
    of(tenant.sandboxes, tenant.maxSandboxes),
    of(tenant.queued, tenant.maxQueued),
    tenant.running,
    tenant.holds,
  ]);
  return table(["TENANT", "WORKSPACES", "STORED", "SANDBOXES", "QUEUED", "RUNNING", "HOLDS"], rows, "No tenants.");
}

function usageTable(items: Usage[]): string[] {
  const rows = items.map(({ tenant, from, to, operations, sandboxSeconds, byteDays, storedBytes }) => [
    tenant,
    from,
    to,
    operations,
    Math.round(sandboxSeconds),
    (byteDays / 2 ** 30).toFixed(3),
    size(storedBytes),
  ]);
  return table(["TENANT", "FROM", "TO", "OPERATIONS", "SANDBOX SECONDS", "GIB-DAYS", "STORED NOW"], rows, "No usage.");
}

function dailyTable(items: Usage[]): string[] {
  const rows = items.flatMap(({ tenant, days }) =>
    days.map((day) => [tenant, day.day, day.operations, Math.round(day.sandboxSeconds), size(day.peakBytes)]),
  );
  return table(["TENANT", "DAY", "OPERATIONS", "SANDBOX SECONDS", "STORED AT MOST"], rows, "No usage.");
}
