import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import { type Comparison, operationCompared, versionsCompared } from "../comparisons.js";
import { treeHref } from "../links.js";
import { Diff } from "../parts/diff.js";
import { Button, Pager } from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { MadeBy } from "../parts/made-by.js";
import { Notice, Refused } from "../parts/status.js";
import { Code, Text, Time } from "../parts/text.js";
import { attempt, type Call, query, type Routes } from "../visit.js";
import { spotOf } from "./trees.js";

interface Explained extends Comparison {
  /** What is compared with what. */
  lead: Child;
  notice?: Child;
}

export function addChanges(routes: Routes): void {
  for (const root of ["/operations/:id", "/workspaces/:workspace/versions/:version"]) {
    routes.get(`${root}/changes`, changesPage);
  }
}

async function changesPage(c: Call): Promise<Response> {
  const { source: named, name, trail, area, path } = await spotOf(c);
  const {
    source,
    query: wanted,
    links,
    lead,
    notice,
  } = await ("operation" in named
    ? ofOperation(c, named.operation)
    : ofVersion(c, named.workspace, Number(named.version), path));
  const { value: diff, problem } = await attempt(
    c.var.client.files.diff(source, { ...wanted, path: path || undefined, cursor: query(c, "cursor") }),
  );
  const title = `Changes in ${name}`;
  const everyPath = <a href={treeHref(named, "changes", { from: query(c, "from") })}>Show every path</a>;
  return page(
    c,
    { title, area, status: problem?.status },
    <>
      <Heading title={title} trail={trail} actions={<Button to={treeHref(source, "files")}>Browse files</Button>}>
        <div class="stack">
          {path && (
            <p>
              <Code value={path} /> alone. {everyPath}
            </p>
          )}
          {lead}
        </div>
      </Heading>
      {notice}
      {problem ? <Refused problem={problem} /> : <Diff of={diff.items} links={links} />}
      <Pager c={c} next={diff?.nextCursor ?? null} />
    </>,
  );
}

async function ofOperation(c: Call, id: string): Promise<Explained> {
  const operation = await c.var.client.operations.get(id);
  const merge = operation.handoff?.merge;
  const lead = merge ? `What its merge changed in v${merge.head}.` : "Against the version that it started from.";
  return { ...operationCompared(operation), lead: <p>{lead}</p> };
}

async function ofVersion(c: Call, workspace: string, version: number, path: string): Promise<Explained> {
  const listing = { cursor: String(version + 1), limit: 2, commands: true };
  const [made, previous] = (await c.var.client.workspaces.versions(workspace, listing)).items;
  const asked = query(c, "from");
  // Retention may have removed the version just before.
  const from = asked === undefined ? (previous?.version ?? 0) : Number(asked);
  const against = from === 0 ? "all that it holds" : `what has changed since v${from}`;
  return {
    ...versionsCompared(workspace, from, version),
    lead: [
      made && (
        <p id="made-by">
          Made by <MadeBy version={made} /> <Time at={made.createdAt} />, for <Text value={made.by} />
        </p>
      ),
      <Against action={treeHref({ workspace, version }, "changes")} from={from} path={path} />,
    ],
    notice: asked === undefined && from < version - 1 && (
      <Notice tone="warn" id="pruned">
        Retention has removed v{version - 1}, so this shows {against}.
      </Notice>
    ),
  };
}

function Against({ action, from, path }: { action: string; from: number; path: string }): JSX.Element {
  return (
    <form class="actions" action={action}>
      {path && <input type="hidden" name="path" value={path} />}
      <label class="inline">
        Against version <input type="number" name="from" min={0} required value={from} />
      </label>
      <button type="submit" class="button">
        Compare
      </button>
    </form>
  );
}
