import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { describeNote } from "../../api/merge-words.js";
import { hasEnded } from "../../api/states.js";
import { AGENTS } from "../../http/route.js";
import { href } from "../links.js";
import { Diff, FILES_PER_PAGE } from "../parts/diff.js";
import { Button, Facts, Form, listOf, Pager, Place, Section, VersionLink } from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { Icon, Notice } from "../parts/status.js";
import { Code } from "../parts/text.js";
import { toOperation } from "../parts/told.js";
import { field, query, type Routes } from "../visit.js";
import { plural } from "../words.js";

const PATHS_SHOWN = 20;

export function addForkMerge(routes: Routes): void {
  routes.get("/workspaces/:workspace/merge", async (c) => {
    const { client, visit } = c.var;
    const name = c.req.param("workspace");
    const preview = await client.workspaces.previewMerge(name, { workspace: query(c, "from") ?? "" });
    const { from, head, upToDate, conflicts, notes } = preview;
    const paging = { patch: true, limit: FILES_PER_PAGE, cursor: query(c, "cursor"), path: query(c, "path") };
    const alone = (path: string): string => href(["workspaces", name, "merge"], { from: from.workspace, path });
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
          carries={{ from: from.workspace, version: from.version, once: randomUUID() }}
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
        <Section
          id="changes"
          title="Its changes since the merge base"
          aside={paging.path && [<Code value={paging.path} />, " alone"]}
        >
          <Diff of={diff.items} links={{ newer: from, alone }} />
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
    const [{ operations }, workspace] = [c.var.client, c.req.param("workspace")];
    // After Back the form has a new key, and the first press may still be waiting for someone.
    const [latest] = (await operations.list({ workspace, task: request.task, limit: 1, brief: true })).items;
    if (latest && !hasEnded(latest) && isDeepStrictEqual(latest.mergedFrom, from))
      return toOperation(c, latest.id, "repeated");
    const { id } = await operations.submit(workspace, request, { idempotencyKey: field(c, "once") });
    return toOperation(c, id);
  });
}
