import { type OperationState, operationState } from "../../api/operation.js";
import { name } from "../../api/requests.js";
import type { HandoffClient } from "../../client/client.js";
import { ifFound } from "../../client/errors.js";
import { href } from "../links.js";
import { Pager, ROWS_PER_PAGE } from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { OperationTable } from "../parts/operation-table.js";
import { Refused } from "../parts/status.js";
import { attempt, feedCursor, query, type Routes } from "../visit.js";
import { label } from "../words.js";

/** It is no state of its own, but a row's badge shows it as one. */
const BLOCKED = "blocked";

/** A workspace's own page links here with its name, which must not also find those whose names contain it. */
async function workspacesLike(
  client: HandoffClient,
  text?: string,
): Promise<{ workspace?: string; workspaceContains?: string }> {
  const isWholeName = text && name.safeParse(text).success && (await ifFound(client.workspaces.get(text)));
  return isWholeName ? { workspace: text } : { workspaceContains: text };
}

export function addOperations(routes: Routes): void {
  routes.get("/operations", async (c) => {
    const cursor = await feedCursor(c);
    const filter = {
      workspace: query(c, "workspace")?.trim() || undefined,
      task: query(c, "task")?.trim() || undefined,
      state: query(c, "state"),
      salvage: query(c, "salvage") ? true : undefined,
    };
    const filtered = Object.values(filter).some(Boolean);
    const { client } = c.var;
    const { value, problem } = await attempt(
      client.operations.list({
        ...(await workspacesLike(client, filter.workspace)),
        taskContains: filter.task,
        // The API refuses a state that it does not know.
        ...(filter.state === BLOCKED ? { blocked: true } : { state: filter.state as OperationState | undefined }),
        salvage: filter.salvage,
        cursor: query(c, "cursor"),
        limit: ROWS_PER_PAGE,
        brief: true,
      }),
    );
    return page(
      c,
      { title: "Operations", area: "Operations", live: value && { cursor }, status: problem?.status },
      <>
        <Heading title="Operations">Every change to a workspace, newest first.</Heading>
        <form class="filters" id="filters" action={href(["operations"])} data-keep>
          <label>
            Workspace <input name="workspace" value={filter.workspace} placeholder="Any part of a name" />
          </label>
          <label>
            Task <input name="task" value={filter.task} placeholder="Any part of a name" />
          </label>
          <label>
            State
            <select name="state">
              <option value="">Any</option>
              {[BLOCKED, ...operationState.options].map((state) => (
                <option value={state} selected={state === filter.state}>
                  {label(state)}
                </option>
              ))}
            </select>
          </label>
          <label class="inline">
            <input type="checkbox" name="salvage" checked={filter.salvage} /> With salvage
          </label>
          <button type="submit" class="button">
            Filter
          </button>
          {filtered && <a href={href(["operations"])}>Clear</a>}
        </form>
        {problem && <Refused problem={problem} />}
        {value && (
          <OperationTable
            operations={value.items}
            empty={filtered ? "No operation matches." : "Nothing has run yet."}
          />
        )}
        <Pager c={c} next={value?.nextCursor ?? null} />
      </>,
    );
  });
}
