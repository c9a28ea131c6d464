import { describeNote } from "../../api/merge-words.js";
import { AGENTS } from "../../http/route.js";
import { href, operationHref } from "../links.js";
import { Diff, FILES_PER_PAGE } from "../parts/diff.js";
import { Button, Facts, Form, listOf, Pager, Place, Section, VersionLink } from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { Icon, Notice } from "../parts/status.js";
import { Code } from "../parts/text.js";
import { field, query, type Routes } from "../visit.js";
import { plural } from "../words.js";

const PATHS_SHOWN = 20;

export function addForkMerge(routes: Routes): void {
  routes.get("/workspaces/:workspace/merge", async (c) => {
    const { client, visit } = c.var;
    const name = c.req.param("workspace");
    const preview = await client.workspaces.previewMerge(name, { workspace: query(c, "from") ?? "" });
    const { from, head, upToDate, conflicts, notes } = preview;
    const paging = { patch: true, limit: FILES_PER_PAGE, cursor: query(c, "cursor") };
    const diff = await client.workspaces.diffFrom(name, from, paging);
    const noted = (path: string, note: string) => [<Code value={path} />, " ", <span class="quiet">{note}</span>];
    const facts = {
      From: [<Place workspace={from.workspace} />, " ", <VersionLink {...from} />],
      Into: [<Place workspace={name} />, " ", <VersionLink workspace={name} version={head} />],
      Notes: listOf(notes, (note) => noted(note.path, describeNote(note)), PATHS_SHOWN),
      Conflicts: listOf(conflicts, ({ path, reason }) => noted(path, reason), PATHS_SHOWN),
    };
    const title = `Merge ${from.workspace} into ${name}`;
    return page(
      c,
      { title, area: "Workspaces" },
      <>
        <Heading title={title} trail={[<Place workspace={name} />]} />
        <Form
          action={href(["workspaces", name, "merge"])}
          carries={{ from: from.workspace, version: from.version }}
          class="card stack"
        >
          <Facts of={facts} />
          {upToDate && <p>There is nothing to merge.</p>}
          {conflicts.length > 0 && (
            <Notice tone="warn">It will be held until someone chooses for {plural(conflicts.length, "path")}.</Notice>
          )}
          <div class="actions">
            <Button to={href(["workspaces", name])}>Go back</Button>
            {!upToDate && AGENTS.includes(visit.identity.role) && (
              <button type="submit" class="button primary">
                <Icon shape="merge" />
                Merge
              </button>
            )}
          </div>
        </Form>
        <Section id="changes" title="Its changes since the merge base">
          <Diff of={diff} source={from} />
          <Pager c={c} next={diff.nextCursor} />
        </Section>
      </>,
    );
  });

  // It merges the version that the page showed, wherever the source has gone since.
  routes.post("/workspaces/:workspace/merge", async (c) => {
    const from = { workspace: field(c, "from") ?? "", version: Number(field(c, "version")) };
    // A task of its own, so that a conflict stops nobody's turns.
    const request = { kind: "merge", from, task: `merge-${from.workspace}`.slice(0, 100) } as const;
    const { id } = await c.var.client.operations.submit(c.req.param("workspace"), request);
    return c.redirect(operationHref(id), 303);
  });
}
