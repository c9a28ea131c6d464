import type { JSX } from "hono/jsx/jsx-runtime";
import type { Page, Tag, Workspace } from "../../api/resources.js";
import { href, treeHref } from "../links.js";
import {
  Button,
  Facts,
  listOf,
  OperationLink,
  Pager,
  Place,
  ROWS_PER_PAGE,
  Section,
  Table,
  VersionLink,
} from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { MadeBy } from "../parts/made-by.js";
import { Badge, Notice } from "../parts/status.js";
import { Code, Digest, Text, Time } from "../parts/text.js";
import { feedCursor, query, type Routes } from "../visit.js";
import { bytes, label, plural } from "../words.js";

export function addWorkspaces(routes: Routes): void {
  routes.get("/workspaces", async (c) => {
    const cursor = await feedCursor(c);
    const [workspaces, holds] = await Promise.all([
      c.var.client.workspaces.list({ cursor: query(c, "cursor"), limit: ROWS_PER_PAGE }),
      c.var.client.holds.list({ brief: true }),
    ]);
    const held = new Set(holds.items.map((hold) => hold.workspace));
    const rows = workspaces.items.map(({ id, name, head, files, bytes: size, settings, createdAt }) => ({
      id,
      cells: [
        <>
          <Place workspace={name} /> {held.has(name) && <Badge state="held" />}
        </>,
        <VersionLink workspace={name} version={head} />,
        files.toLocaleString("en"),
        bytes(size),
        settings.environment ?? <span class="quiet">Default</span>,
        <Time at={createdAt} />,
      ],
    }));
    const empty = (
      <>
        No workspace yet. <code>handoff push . -w NAME</code> makes one from a folder.
      </>
    );
    return page(
      c,
      { title: "Workspaces", area: "Workspaces", live: { cursor } },
      <>
        <Heading title="Workspaces">Each is a history of verified versions.</Heading>
        <Table columns={["Name", "Head", "Entries", "Size", "Environment", "Created"]} rows={rows} empty={empty} />
        <Pager c={c} next={workspaces.nextCursor} />
      </>,
    );
  });

  routes.get("/workspaces/:workspace", async (c) => {
    const { client } = c.var;
    const cursor = await feedCursor(c);
    const workspace = await client.workspaces.get(c.req.param("workspace"));
    const { name } = workspace;
    const [versions, tags, holds] = await Promise.all([
      client.workspaces.versions(name, { cursor: query(c, "cursor"), limit: ROWS_PER_PAGE, commands: true }),
      client.tags.list(name, { cursor: query(c, "tags"), limit: ROWS_PER_PAGE }),
      client.holds.list({ workspace: name, brief: true }),
    ]);
    const rows = versions.items.map((listed) => {
      const { version, by, files, bytes: size, createdAt } = listed;
      const cells = [
        <VersionLink workspace={name} version={version} />,
        <MadeBy version={listed} />,
        <Text value={by} />,
        `${plural(files, "entry", "entries")}, ${bytes(size)}`,
        <Digest value={listed.treeDigest} />,
        <Time at={createdAt} />,
        <a href={treeHref({ workspace: name, version }, "changes")} aria-label={`Changes in v${version}`}>
          Changes
        </a>,
      ];
      return { id: `v${version}`, cells };
    });
    return page(
      c,
      { title: name, area: "Workspaces", live: { cursor, workspace: name } },
      <>
        <Summary workspace={workspace} />
        {holds.items.length > 0 && (
          <Notice tone="warn" id="held">
            Work here is held by:{" "}
            {listOf(holds.items, (hold) => [<OperationLink id={hold.operation} />, ` ${label(hold.kind)}`], 10)}
          </Notice>
        )}
        {tags.items.length > 0 && <Tags workspace={name} page={tags} />}
        <Section id="history" title="History">
          <Table
            columns={["Version", "Command", "By", "Content", "Tree", "When", ""]}
            wide={1}
            rows={rows}
            empty="No version yet."
          />
          <Pager c={c} next={versions.nextCursor} />
        </Section>
      </>,
    );
  });
}

function Tags({ workspace, page: { items, nextCursor } }: { workspace: string; page: Page<Tag> }): JSX.Element {
  const rows = items.map(({ name, version, movedFrom, by, at }) => ({
    id: `tag-${name}`,
    cells: [
      <Code value={name} />,
      [<VersionLink workspace={workspace} version={version} />, movedFrom !== null && `, moved from v${movedFrom}`],
      <Text value={by} />,
      <Time at={at} />,
    ],
  }));
  const more = nextCursor && <a href={href(["workspaces", workspace], { tags: nextCursor })}>More tags</a>;
  return (
    <Section id="tags" title="Tags" aside={more}>
      <Table columns={["Tag", "Version", "Set by", "When"]} wide={1} rows={rows} empty="No tags." />
    </Section>
  );
}

function Patterns({ of }: { of: string[] }): JSX.Element {
  return (
    <details>
      <summary>{plural(of.length, "pattern")}</summary>
      {listOf(of, (pattern) => (
        <Code value={pattern} />
      ))}
    </details>
  );
}

function Summary({ workspace: { name, head, settings, forkedFrom } }: { workspace: Workspace }): JSX.Element {
  const { environment, approval, exclude, cache, merge, resolver, retention } = settings;
  const kept = [
    retention?.keepVersions && plural(retention.keepVersions, "version"),
    retention?.keepDays && plural(retention.keepDays, "day"),
  ];
  const facts = {
    Head: <VersionLink workspace={name} version={head} />,
    Environment: environment ?? "Default",
    "Approval for": approval?.required.join(", "),
    "Merges by": label(merge),
    "Conflicts ended by": resolver === "submitter" && "Their submitter, or an operator",
    Keeps: kept.filter(Boolean).join(", ") || "Every version",
    Excludes: exclude.length > 0 && <Patterns of={exclude} />,
    Carries: settings.carry.length > 0 && <Patterns of={settings.carry} />,
    Caches: cache.length > 0 && <Patterns of={cache} />,
    "Forked from": forkedFrom && [<Place workspace={forkedFrom.workspace} />, ` v${forkedFrom.version}`],
  };
  const actions = (
    <>
      {forkedFrom && [
        <Button to={href(["workspaces", forkedFrom.workspace, "merge"], { from: name })}>Merge back…</Button>,
        <Button to={href(["workspaces", name, "merge"], { from: forkedFrom.workspace })}>Catch up…</Button>,
      ]}
      <Button to={href(["operations"], { workspace: name })}>Operations</Button>
      <Button to={href(["processes"], { workspace: name })}>Processes</Button>
      <Button to={treeHref({ workspace: name }, "files")} variant="primary">
        Browse files
      </Button>
    </>
  );
  return (
    <Heading title={name} trail={[<a href={href(["workspaces"])}>Workspaces</a>]} actions={actions}>
      <Facts of={facts} layout="line" />
    </Heading>
  );
}
