import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import type { DrainReport } from "../../api/resources.js";
import type { HandoffClient } from "../../client/client.js";
import { OPERATORS } from "../../http/route.js";
import { href } from "../links.js";
import { Button, Facts, Form, listOf, OperationLink, Table } from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { Badge, Notice, type Tone } from "../parts/status.js";
import { Text } from "../parts/text.js";
import { assertRole, type Call, field, type Routes } from "../visit.js";
import { plural } from "../words.js";

export function addDrain(routes: Routes): void {
  routes.get("/environments/:name/drain", async (c) => {
    assertRole(c, OPERATORS);
    const name = c.req.param("name");
    const others = (await c.var.client.environments.list()).items.filter((other) => other.name !== name);
    return drainPage(
      c,
      name,
      <Form action={href(["environments", name, "drain"])} class="card stack">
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
      </Form>,
    );
  });

  routes.post("/environments/:name/drain", async (c) => {
    const name = c.req.param("name");
    const report = await onePass(c.var.client, name, { to: field(c, "to"), dryRun: field(c, "confirmed") !== "yes" });
    return drainPage(c, name, <Report report={report} />);
  });
}

/** A busy sandbox can take hours, and a page cannot. It is marked by then, and is released with nobody watching. */
function onePass(client: HandoffClient, name: string, request: { to?: string; dryRun: boolean }): Promise<DrainReport> {
  const enough = new AbortController();
  return new Promise((resolve, reject) => {
    const onPass = (report: DrainReport): void => {
      resolve(report);
      enough.abort();
    };
    client.environments.drain(name, { ...request, signal: enough.signal, onPass }).then(resolve, reject);
  });
}

function drainPage(c: Call, name: string, content: Child): Response | Promise<Response> {
  return page(
    c,
    { title: `Drain ${name}`, area: "Sandboxes" },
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

function Report({ report }: { report: DrainReport }): JSX.Element {
  const { environment, to, dryRun, moved, busy, held, attached, workspaces, staleApprovals } = report;
  const groups: [DrainReport["moved"], string, Tone][] = [
    [held, "held", "warn"],
    [busy, "busy", "busy"],
    [moved, dryRun ? "ready" : "released", "good"],
    [attached, "attached", "idle"],
  ];
  const rows = groups.flatMap(([sandboxes, state, tone]) =>
    sandboxes.map(({ sandbox, workspace, task, operation, reason }) => ({
      cells: [
        <Badge state={state} tone={tone} />,
        <span class="id">{sandbox}</span>,
        // Not a link: an administrator's report also names other tenants' workspaces.
        `${workspace} / ${task}`,
        [reason && <Text value={reason} />, " ", operation && <OperationLink id={operation} />],
      ],
    })),
  );
  const tally = `${plural(moved.length, "sandbox", "sandboxes")} ${dryRun ? "ready to release" : "released"}, ${busy.length} busy, ${held.length} held.`;
  const effects = {
    [`Workspaces ${dryRun ? "to point" : "pointed"} at ${to}`]: listOf(workspaces, (name) => name),
    "Approvals that go stale": listOf(staleApprovals, (id) => <OperationLink id={id} />),
  };
  return (
    <>
      <Notice tone={toneOfReport(report)}>
        {dryRun && <strong>This is a dry run, and nothing has changed. </strong>}
        {tally}
        {!dryRun && busy.length > 0 && " Busy ones are released as their work ends."}
      </Notice>
      <Table columns={["Outcome", "Sandbox", "Workspace", "Why"]} wide={3} rows={rows} empty="It has no sandbox." />
      {workspaces.length + staleApprovals.length > 0 && (
        <div class="card">
          <Facts of={effects} layout="line" />
        </div>
      )}
      <Form
        action={href(["environments", environment, "drain"])}
        carries={{ to: to ?? undefined, confirmed: "yes" }}
        class="actions"
      >
        <Button to={href(["sandboxes"])}>Back to sandboxes</Button>
        {(dryRun || busy.length > 0) && (
          <button type="submit" class="button primary">
            {dryRun ? `Drain ${environment}` : "Keep draining"}
          </button>
        )}
      </Form>
    </>
  );
}
