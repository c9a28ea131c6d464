import { randomUUID } from "node:crypto";
import type { JSX } from "hono/jsx/jsx-runtime";
import type { Preview } from "../../api/preview.js";
import type { Process } from "../../api/process.js";
import { isAlive } from "../../api/states.js";
import { AGENTS } from "../../http/route.js";
import { href, operationHref, processHref } from "../links.js";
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
import { addLogRoutes, Log, tailOf, UNREAD } from "../parts/log.js";
import { Badge, Cause, Notice, Refused, type Tone } from "../parts/status.js";
import { Time, Words } from "../parts/text.js";
import { attempt, BRIEFLY, feedCursor, field, isRefresh, query, type Routes, useMay } from "../visit.js";

const TONES: Record<Process["state"], Tone> = {
  running: "good",
  paused: "warn",
  exited: "idle",
  stopped: "idle",
  lost: "bad",
};
/** An input that takes longer is shown on its own page, which follows it. */
const INPUT_WAIT_SECONDS = 10;

export function addProcesses(routes: Routes): void {
  routes.get("/processes", async (c) => {
    const cursor = await feedCursor(c);
    const [all, workspace] = [query(c, "all") !== undefined, query(c, "workspace")];
    const filter = { all, workspace, cursor: query(c, "cursor"), limit: ROWS_PER_PAGE };
    const processes = await c.var.client.processes.list(filter);
    const other = href(["processes"], { workspace, all: all ? undefined : 1 });
    const toggle = <a href={other}>{all ? "Only live ones" : "Include past ones"}</a>;
    return page(
      c,
      { title: "Processes", area: "Processes", live: { cursor, workspace } },
      <>
        <Heading title="Processes">Servers, databases and terminals that live across turns.</Heading>
        <Section id="processes" title={`${all ? "All" : "Live"}${workspace ? ` in ${workspace}` : ""}`} aside={toggle}>
          <ProcessTable processes={processes.items} />
          <Pager c={c} next={processes.nextCursor} />
        </Section>
      </>,
    );
  });

  routes.get("/processes/:id", async (c) => {
    const { processes } = c.var.client;
    const cursor = await feedCursor(c);
    const process = await processes.get(c.req.param("id"));
    const { id, name, workspace, reason, state } = process;
    const log = await attempt(isRefresh(c) ? Promise.resolve(UNREAD) : tailOf(processes, id));
    return page(
      c,
      { title: `${name} in ${workspace}`, area: "Processes", live: { cursor, workspace } },
      <>
        <Summary process={process} />
        {reason && (
          <Notice tone={TONES[state]} id="reason">
            <Cause failure={reason} />
          </Notice>
        )}
        <Section id="output" title="Log">
          {log.problem ? <Refused problem={log.problem} /> : <Log of="processes" id={id} tail={log.value} />}
        </Section>
        <Controls process={process} />
      </>,
    );
  });

  addLogRoutes(routes, "processes");

  routes.post("/processes/:id/input", async (c) => {
    const { processes, operations } = c.var.client;
    const { id, name, workspace, task, state } = await processes.get(c.req.param("id"));
    // An input names its process, and by now the name may be another's.
    if (!isAlive({ state })) return c.redirect(processHref(id), 303);
    const request = { kind: "input", task, process: name, content: `${field(c, "line") ?? ""}\n` } as const;
    const submitted = await operations.submit(workspace, request, { idempotencyKey: field(c, "once") });
    const operation = await operations.wait(submitted.id, { timeoutSeconds: INPUT_WAIT_SECONDS });
    return c.redirect(operation.state === "completed" ? processHref(id) : operationHref(operation.id), 303);
  });

  // The console's policy lets no form lead to another origin, so the answer is a page with a link.
  routes.post("/processes/:id/preview", async (c) => {
    const { processes } = c.var.client;
    const process = await processes.get(c.req.param("id"));
    const port = field(c, "port");
    const preview = await processes.preview(process.id, { port: port === undefined ? undefined : Number(port) });
    const frame = { title: `Preview of ${process.name}`, area: "Processes", narrow: true } as const;
    return page(c, frame, <PreviewLink process={process} preview={preview} />);
  });

  routes.post("/processes/:id/revoke", async (c) => {
    await c.var.client.processes.revokePreviews(c.req.param("id"));
    return c.redirect(processHref(c.req.param("id")), 303);
  });

  routes.get("/processes/:id/stop", async (c) => {
    const process = await c.var.client.processes.get(c.req.param("id"));
    return page(c, { title: `Stop ${process.name}`, area: "Processes", narrow: true }, <Stop process={process} />);
  });

  routes.post("/processes/:id/stop", async (c) => {
    const { id } = await c.var.client.processes.stop(c.req.param("id"), BRIEFLY);
    return c.redirect(processHref(id), 303);
  });
}

function State({ process: { state, exitCode, signal } }: { process: Process }): JSX.Element {
  const failed = state === "exited" && Boolean(exitCode || signal);
  return <Badge state={state} tone={failed ? "bad" : TONES[state]} />;
}

function ProcessTable({ processes }: { processes: Process[] }): JSX.Element {
  const rows = processes.map((process) => ({
    id: process.id,
    cells: [
      <State process={process} />,
      <a href={processHref(process.id)}>{process.name}</a>,
      <Words words={process.command} brief />,
      <Place workspace={process.workspace} task={process.task} />,
      process.port,
      <Time at={process.startedAt} />,
    ],
  }));
  const empty = (
    <>
      No process. <code>handoff start NAME -w WORKSPACE -- COMMAND</code> starts one.
    </>
  );
  return (
    <Table columns={["State", "Name", "Command", "Workspace", "Port", "Started"]} wide={2} rows={rows} empty={empty} />
  );
}

function trailOf({ id, name }: Process): JSX.Element[] {
  return [<a href={href(["processes"])}>Processes</a>, <a href={processHref(id)}>{name}</a>];
}

function Summary({ process }: { process: Process }): JSX.Element {
  const { id, name, workspace, storedVersion, restarts, endedAt } = process;
  const facts = {
    State: <State process={process} />,
    Exit: process.signal ?? process.exitCode,
    Workspace: <Place workspace={workspace} task={process.task} />,
    Command: <Words words={process.command} brief />,
    Port: process.port,
    "Writes stored": storedVersion !== null && [
      "Up to ",
      <VersionLink workspace={workspace} version={storedVersion} />,
    ],
    Started: [<Time at={process.startedAt} />, " by ", <OperationLink id={process.operation} />],
    Ended: endedAt && <Time at={endedAt} />,
    Sandbox: <a href={href(["sandboxes", process.sandbox])}>{process.sandbox}</a>,
    Restart: process.restart && "In its task's next sandbox",
    "Restart of": restarts && <a href={processHref(restarts)}>{restarts}</a>,
  };
  return (
    <Heading
      trail={[<a href={href(["processes"])}>Processes</a>, <span class="id">{id}</span>]}
      title={name}
      actions={useMay(AGENTS) && isAlive(process) && <Button to={processHref(id, "stop")}>Stop…</Button>}
    >
      <Facts of={facts} layout="line" />
    </Heading>
  );
}

function Controls({ process }: { process: Process }): JSX.Element | null {
  const { id, port } = process;
  if (!useMay(AGENTS) || !isAlive(process)) return null;
  return (
    <div class="card stack" id="controls" data-keep>
      <Form action={processHref(id, "input")} carries={{ once: randomUUID() }} class="actions">
        <label class="inline">
          Input <input name="line" size={50} autocomplete="off" spellcheck={false} placeholder="One line" />
        </label>
        <button type="submit" class="button">
          Send
        </button>
      </Form>
      <Form action={processHref(id, "preview")} class="actions">
        <label class="inline">
          Port <input name="port" type="number" min={1} max={65_535} value={port ?? undefined} />
        </label>
        <button type="submit" class="button primary">
          Make a preview
        </button>
      </Form>
    </div>
  );
}

function PreviewLink({ process, preview }: { process: Process; preview: Preview }): JSX.Element {
  return (
    <>
      <Heading title={`Preview of port ${preview.port}`} trail={trailOf(process)} />
      <div class="card stack">
        <a id="preview" class="id" href={preview.url} target="_blank" rel="noreferrer">
          {preview.url}
        </a>
        <p>
          Whoever has this address reaches the server, with no key. It expires <Time at={preview.expiresAt} />, and is
          shown only this once. What it serves is the workspace's own code, not Handoff's.
        </p>
        <Form action={processHref(process.id, "revoke")} class="actions">
          <Button to={processHref(process.id)}>Go back</Button>
          <button type="submit" class="button">
            Revoke its previews
          </button>
        </Form>
      </div>
    </>
  );
}

function Stop({ process }: { process: Process }): JSX.Element {
  return (
    <>
      <Heading title={`Stop ${process.name}`} trail={trailOf(process)} />
      <Form action={processHref(process.id, "stop")} class="card stack">
        <Facts
          of={{
            Command: <Words words={process.command} />,
            Workspace: <Place workspace={process.workspace} task={process.task} />,
          }}
        />
        <p>It is asked to end, and killed if it does not. Its last writes are stored, and it is not restarted.</p>
        <div class="actions">
          <Button to={processHref(process.id)}>Go back</Button>
          <button type="submit" class="button primary">
            Stop
          </button>
        </div>
      </Form>
    </>
  );
}
