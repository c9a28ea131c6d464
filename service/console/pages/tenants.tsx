import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import { HandoffError } from "../../../common/errors.js";
import type { Quotas, Tenant, TenantScope, Usage } from "../../api/tenants.js";
import { isAdministrator } from "../../app/service.js";
import type { HandoffClient } from "../../client/client.js";
import type { Paging } from "../../client/connection.js";
import { href } from "../links.js";
import { Button, Form, Pager, ROWS_PER_PAGE, Section, Table } from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { Badge, Cause, StateBadge } from "../parts/status.js";
import { Request, Text, Time } from "../parts/text.js";
import { field, query, type Routes } from "../visit.js";
import { bytes, label } from "../words.js";

const QUOTAS: [keyof Quotas, string][] = [
  ["maxBytes", "Stored bytes"],
  ["maxSandboxes", "Sandboxes"],
  ["maxQueued", "Queued operations"],
];

interface Listed {
  columns: string[];
  rows: { tenant?: string; id: string; cells: Child[] }[];
  nextCursor: string | null;
}

/** Nothing here links to an operation or a workspace, since those pages open only with a key of their tenant. */
const LISTS = {
  async holds(client: HandoffClient, filter: Paging & TenantScope): Promise<Listed> {
    const { items, nextCursor } = await client.holds.list({ ...filter, brief: true });
    const rows = items.map(({ tenant, operation, kind, cause, workspace, task, openedAt }) => ({
      tenant,
      id: operation,
      cells: [
        <Cause failure={cause} />,
        label(kind),
        <Text value={`${workspace} / ${task}`} />,
        <Time at={openedAt} />,
      ],
    }));
    return { columns: ["Operation", "Cause when it opened", "Kind", "Workspace", "Opened"], rows, nextCursor };
  },
  async operations(client: HandoffClient, filter: Paging & TenantScope): Promise<Listed> {
    const { items, nextCursor } = await client.operations.list({ ...filter, brief: true });
    const rows = items.map((operation) => ({
      tenant: operation.tenant,
      id: operation.id,
      cells: [
        <Request of={operation} brief />,
        <StateBadge operation={operation} />,
        <Text value={`${operation.workspace} / ${operation.task}`} />,
        <Text value={operation.submittedBy} />,
        <Time at={operation.createdAt} />,
      ],
    }));
    return { columns: ["Operation", "Request", "State", "Workspace", "By", "Submitted"], rows, nextCursor };
  },
  async sandboxes(client: HandoffClient, filter: Paging & TenantScope): Promise<Listed> {
    const { items, nextCursor } = await client.sandboxes.list(filter);
    const rows = items.map(({ tenant, id, workspace, task, state, environment, lastUsedAt }) => ({
      tenant,
      id,
      cells: [
        <Text value={`${workspace} / ${task}`} />,
        <Badge state={state} />,
        environment,
        <Time at={lastUsedAt} />,
      ],
    }));
    return { columns: ["Sandbox", "Workspace", "State", "Environment", "Last used"], rows, nextCursor };
  },
};

export function addTenants(routes: Routes): void {
  routes.get("/tenants", async (c) => {
    const { items, nextCursor } = await c.var.client.tenants.list({ cursor: query(c, "cursor"), limit: ROWS_PER_PAGE });
    const actions = Object.keys(LISTS).map((list) => <Button to={href(["all", list])}>All {list}</Button>);
    return page(
      c,
      { title: "Tenants", area: "Tenants" },
      <>
        <Heading title="Tenants" actions={actions}>
          What each uses now, and its quotas.
        </Heading>
        <TenantTable tenants={items} />
        <Pager c={c} next={nextCursor} />
      </>,
    );
  });

  routes.get("/tenants/:tenant", async (c) => {
    const { tenants } = c.var.client;
    const tenant = await tenants.get(c.req.param("tenant"));
    const { items } = await tenants.usage({ tenant: tenant.name, from: query(c, "from"), to: query(c, "to") });
    const administers = isAdministrator(c.var.visit.identity);
    return page(
      c,
      { title: tenant.name, area: "Tenants" },
      <>
        <Heading title={tenant.name} trail={administers ? [<a href={href(["tenants"])}>Tenants</a>] : undefined} />
        <TenantTable tenants={[tenant]} />
        {administers && <QuotaForm tenant={tenant} />}
        {items.map((usage) => (
          <UsageSection usage={usage} />
        ))}
      </>,
    );
  });

  routes.post("/tenants/:tenant", async (c) => {
    const quotas = QUOTAS.map(([name, title]) => {
      const text = field(c, name)?.trim();
      if (text && !/^\d+$/.test(text)) throw new HandoffError("invalid_request", `${title}: must be a whole number`);
      return [name, text ? Number(text) : null];
    });
    const { name } = await c.var.client.tenants.set(c.req.param("tenant"), Object.fromEntries(quotas));
    return c.redirect(href(["tenants", name]), 303);
  });

  for (const [name, list] of Object.entries(LISTS)) {
    routes.get(`/all/${name}`, async (c) => {
      const tenant = query(c, "tenant");
      const filter = { tenant, allTenants: !tenant, cursor: query(c, "cursor"), limit: ROWS_PER_PAGE };
      const { columns, rows, nextCursor } = await list(c.var.client, filter);
      const title = `${label(name)} of ${tenant ?? "every tenant"}`;
      const shown = rows.map(({ tenant = "", id, cells }) => ({
        id,
        cells: [<a href={href(["tenants", tenant])}>{tenant}</a>, <span class="id">{id}</span>, ...cells],
      }));
      return page(
        c,
        { title, area: "Tenants" },
        <>
          <Heading title={title}>To open one or decide on it, sign in with a key of its tenant.</Heading>
          <Table columns={["Tenant", ...columns]} wide={2} rows={shown} empty={`No ${name}.`} />
          <Pager c={c} next={nextCursor} />
        </>,
      );
    });
  }
}

function against(used: number, most: number | null, show: (amount: number) => string = String): Child {
  return [show(used), most !== null && <span class="quiet"> of {show(most)}</span>];
}

function TenantTable({ tenants }: { tenants: Tenant[] }): JSX.Element {
  const rows = tenants.map((tenant) => {
    const link = (list: keyof typeof LISTS, text: Child): Child => (
      <a href={href(["all", list], { tenant: tenant.name })}>{text}</a>
    );
    const cells = [
      <a href={href(["tenants", tenant.name])}>{tenant.name}</a>,
      String(tenant.workspaces),
      against(tenant.storedBytes, tenant.maxBytes, bytes),
      link("sandboxes", against(tenant.sandboxes, tenant.maxSandboxes)),
      link("operations", against(tenant.queued, tenant.maxQueued)),
      String(tenant.running),
      link("holds", String(tenant.holds)),
    ];
    return { cells };
  });
  const columns = ["Tenant", "Workspaces", "Stored", "Sandboxes", "Queued", "Running", "Holds"];
  return <Table columns={columns} rows={rows} empty="No tenants." />;
}

function QuotaForm({ tenant }: { tenant: Tenant }): JSX.Element {
  return (
    <Section id="quotas" title="Quotas" aside="A quota refuses new work. What has run is always stored.">
      <Form action={href(["tenants", tenant.name])} class="filters">
        {QUOTAS.map(([name, title]) => (
          <label>
            {title} <input name={name} inputmode="numeric" value={String(tenant[name] ?? "")} placeholder="None" />
          </label>
        ))}
        <button type="submit" class="button primary">
          Save
        </button>
      </Form>
    </Section>
  );
}

function UsageSection({ usage }: { usage: Usage }): JSX.Element {
  const whole = (amount: number): string => Math.round(amount).toLocaleString("en");
  const rows = usage.days.map(({ day, operations, sandboxSeconds, peakBytes }) => ({
    cells: [day, whole(operations), whole(sandboxSeconds), bytes(peakBytes)],
  }));
  const total = ["Total", whole(usage.operations), whole(usage.sandboxSeconds), `${bytes(usage.byteDays)}-days`];
  return (
    <Section id="usage" title="Usage" aside="Days are in UTC.">
      <form class="filters" action={href(["tenants", usage.tenant])}>
        <label>
          From <input type="date" name="from" value={usage.from} />
        </label>
        <label>
          To <input type="date" name="to" value={usage.to} />
        </label>
        <button type="submit" class="button">
          Show
        </button>
      </form>
      <Table
        columns={["Day", "Operations", "Sandbox seconds", "Stored at most"]}
        rows={rows.length > 0 ? [...rows, { cells: total }] : []}
        empty="Nothing was used in these days."
      />
    </Section>
  );
}
