import type { JSX } from "hono/jsx/jsx-runtime";
import { HandoffError } from "../../../common/errors.js";
import type { EnvironmentSummary } from "../../api/access.js";
import type { Sandbox } from "../../api/resources.js";
import { OPERATORS } from "../../http/route.js";
import { href, operationHref } from "../links.js";
import {
  Button,
  Facts,
  Form,
  OperationLink,
  Pager,
  Place,
  ROWS_PER_PAGE,
  Section,
  Table,
  VersionLink,
} from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { Badge, Cause, Notice } from "../parts/status.js";
import { Code, Text, Time } from "../parts/text.js";
import { attempt, BRIEFLY, feedCursor, field, query, type Routes, useMay } from "../visit.js";
import { errorPage } from "./error.js";

const ENDED: Sandbox["state"][] = ["released", "gone", "detached"];

export function addSandboxes(routes: Routes): void {
  routes.get("/sandboxes", async (c) => {
    const cursor = await feedCursor(c);
    const all = query(c, "all") !== undefined;
    const [sandboxes, environments] = await Promise.all([
      c.var.client.sandboxes.list({ all, cursor: query(c, "cursor"), limit: ROWS_PER_PAGE }),
      c.var.client.environments.list({ removed: true }),
    ]);
    const toggle = (
      <a href={href(["sandboxes"], all ? {} : { all: 1 })}>{all ? "Only live ones" : "Include past ones"}</a>
    );
    return page(
      c,
      { title: "Sandboxes", area: "Sandboxes", live: { cursor } },
      <>
        <Heading title="Sandboxes">
          Each is replaceable. None is released while it has the only copy of any work.
        </Heading>
        <Section id="sandboxes" title={all ? "All" : "Live"} aside={toggle}>
          <SandboxTable sandboxes={sandboxes.items} />
          <Pager c={c} next={sandboxes.nextCursor} />
        </Section>
        <Section id="environments" title="Environments">
          <EnvironmentTable environments={environments.items} />
        </Section>
      </>,
    );
  });

  routes.get("/sandboxes/:id", async (c) => {
    const cursor = await feedCursor(c);
    const sandbox = await c.var.client.sandboxes.get(c.req.param("id"));
    const live = { cursor, workspace: sandbox.workspace };
    return page(c, { title: sandbox.id, area: "Sandboxes", narrow: true, live }, <Details sandbox={sandbox} />);
  });

  routes.post("/sandboxes/:id/replace", async (c) => {
    const { id } = await c.var.client.sandboxes.replace(c.req.param("id"), BRIEFLY);
    return c.redirect(href(["sandboxes", id]), 303);
  });

  routes.post("/sandboxes/:id/discard", async (c) => {
    if (field(c, "acknowledge") !== "yes") {
      throw new HandoffError("invalid_request", "nothing was discarded; to go ahead, acknowledge the loss");
    }
    const [{ sandboxes }, id] = [c.var.client, c.req.param("id")];
    const { problem } = await attempt(sandboxes.discard(id, { acknowledgeLoss: true, ...BRIEFLY }));
    // To a second press it is no longer stuck, because the first has set it going.
    const isGoing = problem?.code === "invalid_state" && isLeaving(await sandboxes.get(id));
    if (problem && !isGoing) return errorPage(c, problem);
    return c.redirect(href(["sandboxes", id]), 303);
  });
}

/** Its release has been asked for, and nothing has gone wrong with it. */
function isLeaving({ state, retiring, waiting }: Sandbox): boolean {
  return ENDED.includes(state) || (retiring && !waiting);
}

function isReplaceable(sandbox: Sandbox): boolean {
  return !sandbox.attached && !sandbox.held && !isLeaving(sandbox);
}

function State({ sandbox: { state, held, retiring, attached } }: { sandbox: Sandbox }): JSX.Element {
  return (
    <span class="badges">
      <Badge state={state} tone={state === "running" ? "good" : undefined} />
      {held && <Badge state="held" />}
      {retiring && <Badge state="retiring" tone="busy" />}
      {attached && <Badge state="attached" />}
    </span>
  );
}

function SandboxTable({ sandboxes }: { sandboxes: Sandbox[] }): JSX.Element {
  const operator = useMay(OPERATORS);
  const rows = sandboxes.map((sandbox) => {
    const { id, workspace, task, environment, version, held, operation } = sandbox;
    const replace = operator && isReplaceable(sandbox) && (
      <a href={href(["sandboxes", id])} aria-label={`Replace ${id}`}>
        Replace…
      </a>
    );
    const cells = [
      <State sandbox={sandbox} />,
      <a class="id" href={href(["sandboxes", id])}>
        {id}
      </a>,
      <Place workspace={workspace} task={task} />,
      <Text value={environment} />,
      version !== null && <VersionLink workspace={workspace} version={version} />,
      [<Time at={sandbox.lastUsedAt} />, sandbox.expiresAt && [" · expires ", <Time at={sandbox.expiresAt} />]],
      held && operation ? <a href={operationHref(operation)}>See the hold</a> : replace,
    ];
    return { id, cells };
  });
  const columns = ["State", "Sandbox", "Workspace", "Environment", "Synced", "Last used", ""];
  return (
    <Table columns={columns} wide={2} rows={rows} empty="No sandbox. The next operation that needs one makes it." />
  );
}

function EnvironmentTable({ environments }: { environments: EnvironmentSummary[] }): JSX.Element {
  const operator = useMay(OPERATORS);
  const rows = environments.map(({ name, adapter, default: isDefault, removed }) => ({
    cells: [
      [
        name,
        isDefault && <span class="quiet"> · default</span>,
        removed && <span class="quiet"> · no longer in the config</span>,
      ],
      adapter,
      operator && (
        <a href={href(["environments", name, "drain"])} aria-label={`Drain ${name}`}>
          Drain…
        </a>
      ),
    ],
  }));
  return <Table columns={["Name", "Adapter", ""]} rows={rows} empty="No environment is open to this tenant." />;
}

function Details({ sandbox }: { sandbox: Sandbox }): JSX.Element {
  const { id, workspace, version, operation, salvage, waiting, path, externalId } = sandbox;
  const facts = {
    State: <State sandbox={sandbox} />,
    Workspace: <Place workspace={workspace} task={sandbox.task} />,
    Environment: sandbox.environment,
    Isolation: sandbox.isolation,
    Synced: version !== null && <VersionLink workspace={workspace} version={version} />,
    "Used by": operation && <OperationLink id={operation} />,
    Salvage: salvage && <OperationLink id={salvage} />,
    Waiting: waiting && <Cause failure={waiting} />,
    Folder: path && <Code value={path} />,
    "Provider's id": externalId && externalId !== id && <Code value={externalId} />,
    Created: <Time at={sandbox.createdAt} />,
    "Last used": <Time at={sandbox.lastUsedAt} />,
    Expires: sandbox.expiresAt && ["Its provider destroys it ", <Time at={sandbox.expiresAt} />],
  };
  return (
    <>
      <Heading title={<code>{id}</code>} trail={[<a href={href(["sandboxes"])}>Sandboxes</a>]} />
      <div class="card" id="details">
        <Facts of={facts} />
      </div>
      {sandbox.held && (
        <Notice tone="warn">It may have the only copy of some work, so it stays until its hold is resolved.</Notice>
      )}
      {sandbox.retiring && !sandbox.held && !waiting && (
        <Notice tone="busy" id="retiring">
          {operation
            ? "It is busy, and is released once the operation that is using it ends."
            : "It is being released."}{" "}
          Its task's next operation gets a fresh one.
        </Notice>
      )}
      {useMay(OPERATORS) && isReplaceable(sandbox) && (
        <Form action={href(["sandboxes", id, "replace"])} class="card stack">
          <h2>Replace it</h2>
          <p>
            A running operation finishes first, and files that no operation made are stored as salvage. Excluded paths,
            and everything outside the workspace folder, go with the sandbox. The next operation gets a fresh one.
          </p>
          <div class="actions">
            <Button to={href(["sandboxes"])}>Go back</Button>
            <button type="submit" class="button primary">
              Replace
            </button>
          </div>
        </Form>
      )}
      {useMay(OPERATORS) && sandbox.discardLoses && <Discard id={id} losses={sandbox.discardLoses} />}
    </>
  );
}

function Discard({ id, losses }: { id: string; losses: string[] }): JSX.Element {
  return (
    <Form action={href(["sandboxes", id, "discard"])} class="card stack">
      <h2>Discard it</h2>
      <p>Its release is stuck. Stored versions are safe, but discarding it loses:</p>
      <ul>
        {losses.map((loss) => (
          <li>{loss}</li>
        ))}
      </ul>
      <label class="inline acknowledge">
        <input type="checkbox" name="acknowledge" value="yes" required /> I accept that loss.
      </label>
      <div class="actions">
        <button type="submit" class="button danger">
          Discard
        </button>
      </div>
    </Form>
  );
}
