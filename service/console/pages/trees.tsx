import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import { parsePath, splitPath } from "../../../exporters/format/names.js";
import type { TreeEntry } from "../../api/files.js";
import type { Source } from "../../client/files.js";
import { attachment } from "../attachment.js";
import { historyHref, href, treeHref } from "../links.js";
import { Button, Facts, OperationLink, Pager, Place, Table } from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { excerptOf, Preview } from "../parts/preview.js";
import { Icon } from "../parts/status.js";
import { Code, Digest, Text, Time } from "../parts/text.js";
import { type Call, query, type Routes } from "../visit.js";
import { bytes, utc } from "../words.js";

const ROWS = 200;
const PREVIEW_BYTES = 256 * 1024;

/** A version or an operation's result, and a path in it. */
interface Spot {
  source: Source;
  name: string;
  trail: Child[];
  area: "Operations" | "Workspaces";
  path: string;
}

export function addTrees(routes: Routes): void {
  for (const root of ["/operations/:id", "/workspaces/:workspace/versions/:version"]) {
    routes.get(`${root}/files`, async (c) => filesPage(c, await spotOf(c)));
    routes.get(`${root}/download`, async (c) => {
      const { source, path } = await spotOf(c);
      return attachment(c, baseName(path), await c.var.client.files.stream(source, path));
    });
    routes.get(`${root}/archive`, async (c) => {
      const { source, path, name } = await spotOf(c);
      const prefix = baseName(path) || name.replace(" ", "-");
      const archive = await c.var.client.files.archive(source, { path: path || undefined, gzip: true, prefix });
      return attachment(c, `${prefix}.tar.gz`, archive);
    });
  }
}

function baseName(path: string): string {
  return splitPath(path).at(-1) ?? "";
}

export async function spotOf(c: Call): Promise<Spot> {
  const path = parsePath(query(c, "path") ?? "");
  const { id, workspace = "", version: named } = c.req.param();
  if (id) {
    const trail = [<a href={href(["operations"])}>Operations</a>, <OperationLink id={id} />];
    return { source: { operation: id }, name: id, trail, area: "Operations", path };
  }
  // `head` becomes a number, so that every link on the page stays in the tree that it shows.
  const { version } = await c.var.client.workspaces.version(workspace, named);
  const trail = [<a href={href(["workspaces"])}>Workspaces</a>, <Place workspace={workspace} />];
  return { source: { workspace, version }, name: `${workspace} v${version}`, trail, area: "Workspaces", path };
}

async function filesPage(c: Call, { source, name, trail, area, path }: Spot): Promise<Response> {
  const { client } = c.var;
  const listing = await client.files.list(source, { path: path || undefined, cursor: query(c, "cursor"), limit: ROWS });
  // A folder lists what it holds, and anything else itself.
  const entry = listing.items.find((item) => item.path === path);
  const names = splitPath(path);
  const above = names.map((_, depth) => (
    <a href={treeHref(source, "files", { path: names.slice(0, depth).join("/") })}>
      <Text value={names[depth - 1] ?? name} />
    </a>
  ));
  const { workspace } = "workspace" in source ? source : await client.operations.get(source.operation);
  const actions = (
    <>
      {!entry && <Button to={treeHref(source, "search", { path })}>Search</Button>}
      {path && <Button to={historyHref(workspace, path)}>History</Button>}
      <Button to={treeHref(source, "changes", { path })}>Changes</Button>
      {entry?.type === "file" && <Button to={treeHref(source, "download", { path })}>Download</Button>}
      {!entry && <Button to={treeHref(source, "archive", { path })}>Download as tar.gz</Button>}
    </>
  );
  const facts = entry && {
    Size: bytes(entry.size),
    Mode: entry.mode?.toString(8),
    Modified: utc(entry.modifiedAt),
    Digest: <Digest value={entry.digest} whole />,
  };
  return page(
    c,
    { title: path ? `${path} in ${name}` : name, area },
    <>
      <Heading title={<Text value={baseName(path) || name} />} trail={[...trail, ...above]} actions={actions}>
        {facts && <Facts of={facts} layout="line" />}
      </Heading>
      {entry ? (
        <div class="card flush">
          <Preview excerpt={await excerptOf(client, source, entry, PREVIEW_BYTES)} />
        </div>
      ) : (
        <Folder entries={listing.items} source={source} />
      )}
      <Pager c={c} next={listing.nextCursor} />
    </>,
  );
}

function Folder({ entries, source }: { entries: TreeEntry[]; source: Source }): JSX.Element {
  const rows = entries.map(({ path, type, target, size, mode, modifiedAt }) => ({
    cells: [
      <a class="subject entry" href={treeHref(source, "files", { path })}>
        <Icon shape={type} />
        <Code value={baseName(path) + (type === "folder" ? "/" : "")} />
        {target !== null && (
          <span class="quiet">
            links to <Code value={target} />
          </span>
        )}
      </a>,
      bytes(size),
      mode?.toString(8),
      <Time at={modifiedAt} />,
    ],
  }));
  return <Table columns={["Name", "Size", "Mode", "Modified"]} rows={rows} empty="This folder is empty." />;
}
