import type { JSX } from "hono/jsx/jsx-runtime";
import type { Source } from "../../client/files.js";
import { href, treeHref } from "../links.js";
import { Pager, Place, ROWS_PER_PAGE, Table } from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { MadeBy } from "../parts/made-by.js";
import { Code, Text, Time } from "../parts/text.js";
import { type Call, query, type Routes } from "../visit.js";
import { label } from "../words.js";
import { spotOf } from "./trees.js";

export function addSearch(routes: Routes): void {
  for (const root of ["/operations/:id", "/workspaces/:workspace/versions/:version"]) {
    routes.get(`${root}/search`, searchPage);
  }
  routes.get("/workspaces/:workspace/history", historyPage);
}

function FileLink({ source, path }: { source: Source; path: string }): JSX.Element {
  return (
    <a href={treeHref(source, "files", { path })}>
      <Code value={path} />
    </a>
  );
}

async function results(c: Call, source: Source, path: string): Promise<JSX.Element | null> {
  const { files } = c.var.client;
  const pattern = query(c, "pattern");
  const scope = { path: path || undefined, glob: query(c, "glob"), cursor: query(c, "cursor"), limit: ROWS_PER_PAGE };
  if (!pattern && !scope.glob) return null;
  const how = { regex: Boolean(query(c, "regex")), ignoreCase: Boolean(query(c, "ignoreCase")) };
  const { items, nextCursor } = await (pattern
    ? files.search(source, pattern, { ...scope, ...how })
    : files.list(source, scope));
  const rows = items.map((item) => ({
    cells: [
      <FileLink source={source} path={item.path} />,
      ...("line" in item ? [item.line, <Code value={item.text.trim()} />] : []),
    ],
  }));
  const empty = nextCursor ? "Nothing so far. The next page searches on." : "Nothing matches.";
  return (
    <>
      <Table columns={pattern ? ["File", "Line", "Text"] : ["Path"]} wide={pattern ? 2 : 0} rows={rows} empty={empty} />
      <Pager c={c} next={nextCursor} />
    </>
  );
}

async function searchPage(c: Call): Promise<Response> {
  const { source, name, trail, area, path } = await spotOf(c);
  const title = `Search ${name}`;
  const found = await results(c, source, path);
  return page(
    c,
    { title, area },
    <>
      <Heading title={title} trail={trail}>
        {path && [<Code value={path} />, " alone. "]}
        <form class="actions" action={treeHref(source, "search")}>
          {path && <input type="hidden" name="path" value={path} />}
          <label class="inline">
            Text <input name="pattern" value={query(c, "pattern")} />
          </label>
          <label class="inline">
            In files <input name="glob" placeholder="*.ts" value={query(c, "glob")} />
          </label>
          <label class="inline">
            <input type="checkbox" name="regex" checked={Boolean(query(c, "regex"))} /> Regular expression
          </label>
          <label class="inline">
            <input type="checkbox" name="ignoreCase" checked={Boolean(query(c, "ignoreCase"))} /> Ignore case
          </label>
          <button type="submit" class="button primary">
            Search
          </button>
        </form>
      </Heading>
      {found}
    </>,
  );
}

async function historyPage(c: Call): Promise<Response> {
  const workspace = c.req.param("workspace") ?? "";
  const path = query(c, "path") ?? ".";
  const versions = await c.var.client.workspaces.versions(workspace, {
    path,
    cursor: query(c, "cursor"),
    limit: ROWS_PER_PAGE,
  });
  const rows = versions.items.map((listed) => {
    const { version, change = "", task, by, createdAt } = listed;
    const source = { workspace, version };
    return {
      cells: [
        <a href={treeHref(source, "files", change === "removed" ? {} : { path })}>v{version}</a>,
        <a href={treeHref(source, "changes", { path })}>{label(change)}</a>,
        <MadeBy version={listed} />,
        task && <Text value={task} />,
        <Text value={by} />,
        <Time at={createdAt} />,
      ],
    };
  });
  const trail = [<a href={href(["workspaces"])}>Workspaces</a>, <Place workspace={workspace} />];
  return page(
    c,
    { title: `History of ${path}`, area: "Workspaces" },
    <>
      <Heading title={["History of ", <Text value={path} />]} trail={trail} />
      <Table
        columns={["Version", "Change", "Command", "Task", "By", "When"]}
        wide={2}
        rows={rows}
        empty="No version changed this path."
      />
      <Pager c={c} next={versions.nextCursor} />
    </>,
  );
}
