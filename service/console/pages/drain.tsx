import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import type { DrainReport } from "../../api/resources.js";
import { OPERATORS } from "../../http/route.js";
import { href } from "../links.js";
import { Button, Facts, Form, listOf, OperationLink, Place, Table } from "../parts/elements.js";
import { type Frame, Heading, page } from "../parts/layout.js";
import { Badge, Notice, type Tone } from "../parts/status.js";
import { Text } from "../parts/text.js";
import { assertRole, attempt, BRIEFLY, type Call, feedCursor, field, query, type Routes, useVisit } from "../visit.js";
import { plural } from "../words.js";
import { errorPage } from "./error.js";

export function addDrain(routes: Routes): void {
  routes.get("/environments/:name/drain", async (c) => {
    assertRole(c, OPERATORS);
    const name = c.req.param("name");
    const others = (await c.var.client.environments.list()).items.filter((other) => other.name !== name);
    return drainPage(
      c,
      name,
      <form action={href(["environments", name, "drain", "plan"])} class="card stack">
        <p>
          Draining releases each sandbox of this environment once its work is stored. Held and attached sandboxes stay.
          An administrator's drain covers every tenant.
        </p>
        <label>
          Point its workspaces at
          <select name="to">
            <option value="">The same environment, with fresh sandboxes</option>
            {others.map((other) => (
              <option value={other.name}>{other.name}</option>
            ))}
          </select>
        </label>
        <div class="actions">
          <button type="submit" class="button primary">
            Show what would happen
          </button>
        </div>
      </form>,
    );
  });

  routes.get("/environments/:name/drain/plan", async (c) => {
    const name = c.req.param("name");
    const since = await feedCursor(c);
    const report = await c.var.client.environments.drainOnce(name, { to: query(c, "to"), dryRun: true });
    return drainPage(c, name, <Report report={report} since={since} />);
  });

  // A busy sandbox can take hours. One pass marks it, and it is then released with nobody watching.
  routes.post("/environments/:name/drain", async (c) => {
    const [name, to] = [c.req.param("name"), field(c, "to")];
    const since = field(c, "since");
    // Only the dry run's form has this, so nothing is drained unseen.
    if (!since) return c.redirect(href(["environments", name, "drain", "plan"], { to }), 303);
    const { environments } = c.var.client;
    const { problem } = await attempt(environments.drainOnce(name, { to, ...BRIEFLY }));
    // An environment that has left the config is unknown as soon as a first press has emptied it.
    const isDone =
      problem?.code === "unknown_environment" && isEmptied(await environments.drainProgress(name, { since, to }));
    if (problem && !isDone) return errorPage(c, problem);
    return c.redirect(href(["environments", name, "drain", "report"], { since, to }), 303);
  });

  routes.get("/environments/:name/drain/report", async (c) => {
    const [name, since] = [c.req.param("name"), query(c, "since") ?? "0"];
    const cursor = await feedCursor(c);
    const report = await c.var.client.environments.drainProgress(name, { since, to: query(c, "to") });
    // The feed tells nothing of other tenants' sandboxes.
    const live = { cursor, retry: report.busy.length > 0 ? "soon" : undefined } as const;
    return drainPage(c, name, <Report report={report} since={since} />, live);
  });
}

/** Sandboxes also go by themselves, so a drain to another environment counts only if their workspaces are there. */
function isEmptied({ to, moved, busy, held, pointed }: DrainReport): boolean {
  const arrived = new Set(pointed.map(({ tenant, workspace }) => `${tenant} ${workspace}`));
  const isPointed = !to || moved.every(({ tenant, workspace }) => arrived.has(`${tenant} ${workspace}`));
  return moved.length > 0 && busy.length + held.length === 0 && isPointed;
}

function drainPage(c: Call, name: string, content: Child, live?: Frame["live"]): Response | Promise<Response> {
  return page(
    c,
    { title: `Drain ${name}`, area: "Sandboxes", live },
    <>
      <Heading title={["Drain ", <Text value={name} />]} trail={[<a href={href(["sandboxes"])}>Sandboxes</a>]} />
      {content}
    </>,
  );
}

function toneOfReport({ dryRun, held, busy }: DrainReport): Tone {
  if (dryRun) return "ask";
  if (held.length > 0) return "warn";
  return busy.length > 0 ? "busy" : "good";
}

/** Only the visitor's own tenant's pages open with their key, so nothing else is a link. */
function Report({ report, since }: { report: DrainReport; since: string }): JSX.Element {
  const { environment, to, dryRun, moved, busy, held, attached, pointed, stale } = report;
  const own = useVisit()?.identity.tenant;
  const place = (tenant: string, workspace: string, task?: string): Child =>
    tenant === own ? (
      <Place workspace={workspace} task={task} />
    ) : (
      <Text value={task ? `${workspace} / ${task}` : workspace} />
    );
  const operationIn = (tenant: string, id: string): Child =>
    tenant === own ? <OperationLink id={id} /> : <span class="id">{id}</span>;
  const of = (tenant: string): Child => <span class="quiet"> of tenant {tenant}</span>;
  const groups: [DrainReport["moved"], string, Tone][] = [
    [held, "held", "warn"],
    [busy, "busy", "busy"],
    [moved, dryRun ? "ready" : "released", "good"],
    [attached, "attached", "idle"],
  ];
  const rows = groups.flatMap(([sandboxes, state, tone]) =>
    sandboxes.map(({ sandbox, tenant, workspace, task, operation, reason }) => ({
      cells: [
        <Badge state={state} tone={tone} />,
        <span class="id">{sandbox}</span>,
        <Text value={tenant} />,
        place(tenant, workspace, task),
        [reason && <Text value={reason} />, " ", operation && operationIn(tenant, operation)],
      ],
    })),
  );
  const tally = `${plural(moved.length, "sandbox", "sandboxes")} ${dryRun ? "ready to release" : "released"}, ${busy.length} busy, ${held.length} held.`;
  const effects = {
    [`Workspaces ${dryRun ? "to point" : "now"} at ${to}`]: listOf(pointed, ({ tenant, workspace }) => [
      place(tenant, workspace),
      of(tenant),
    ]),
    "Approvals that go stale": listOf(stale, ({ tenant, operation }) => [operationIn(tenant, operation), of(tenant)]),
  };
  return (
    <>
      <Notice tone={toneOfReport(report)} id="tally">
        {dryRun && <strong>This is a dry run, and nothing has changed. </strong>}
        {tally}
        {!dryRun && busy.length > 0 && " Busy ones are released as their work ends."}
      </Notice>
      <Table
        columns={["Outcome", "Sandbox", "Tenant", "Workspace", "Why"]}
        wide={4}
        rows={rows}
        empty="It has no sandbox."
      />
      {pointed.length + stale.length > 0 && (
        <div class="card">
          <Facts of={effects} layout="line" />
        </div>
      )}
      <Form
        action={href(["environments", environment, "drain"])}
        carries={{ to: to ?? undefined, since }}
        class="actions"
      >
        <Button to={href(["sandboxes"])}>Back to sandboxes</Button>
        {dryRun && (
          <button type="submit" class="button primary">
            Drain {environment}
          </button>
        )}
      </Form>
    </>
  );
}
