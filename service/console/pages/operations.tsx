import { type OperationState, operationState } from "../../api/operation.js";
import { href } from "../links.js";
import { Pager, ROWS_PER_PAGE } from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { OperationTable } from "../parts/operation-table.js";
import { Refused } from "../parts/status.js";
import { attempt, feedCursor, query, type Routes } from "../visit.js";
import { label } from "../words.js";

export function addOperations(routes: Routes): void {
  routes.get("/operations", async (c) => {
    const cursor = await feedCursor(c);
    const filter = {
      workspace: query(c, "workspace")?.trim(),
      task: query(c, "task")?.trim(),
      // The API refuses a state that it does not know.
      state: query(c, "state") as OperationState | undefined,
      salvage: query(c, "salvage") ? true : undefined,
    };
    const filtered = Object.values(filter).some(Boolean);
    const { value, problem } = await attempt(
      c.var.client.operations.list({ ...filter, cursor: query(c, "cursor"), limit: ROWS_PER_PAGE, brief: true }),
    );
    return page(
      c,
      { title: "Operations", area: "Operations", live: value && { cursor }, status: problem?.status },
      <>
        <Heading title="Operations">Every change to a workspace, newest first.</Heading>
        <form class="filters" id="filters" action={href(["operations"])} data-keep>
          <label>
            Workspace <input name="workspace" value={filter.workspace} placeholder="Any" />
          </label>
          <label>
            Task <input name="task" value={filter.task} placeholder="Any" />
          </label>
          <label>
            State
            <select name="state">
              <option value="">Any</option>
              {operationState.options.map((state) => (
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
