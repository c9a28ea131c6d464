import { operationHref } from "../links.js";
import { COMPARED_PER_PAGE, ConflictView } from "../parts/conflict.js";
import { OperationLink, Pager } from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { query, type Routes } from "../visit.js";
import { plural } from "../words.js";

/** Every conflict with its differences, page by page, for any role. The merge form has room for only the first. */
export function addConflicts(routes: Routes): void {
  routes.get("/operations/:id/conflicts", async (c) => {
    const { operations, holds } = c.var.client;
    const operation = await operations.get(c.req.param("id"));
    const path = query(c, "path");
    const wanted = { path, cursor: query(c, "cursor"), limit: COMPARED_PER_PAGE, brief: true, diff: true };
    const { head, total, items, nextCursor } = await holds.conflicts(operation.id, wanted);
    return page(
      c,
      { title: "Conflicts", area: "Operations" },
      <>
        <Heading title="How the sides differ" trail={[<OperationLink id={operation.id} />]}>
          {plural(total, "path conflicts", "paths conflict")} with v{head}, the head.{" "}
          {path && <a href={operationHref(operation.id, "conflicts")}>Show them all</a>}
        </Heading>
        {items.map((conflict) => (
          <ConflictView conflict={conflict} rivals={{ operation, head }} among={items.length} />
        ))}
        <Pager c={c} next={nextCursor} />
      </>,
    );
  });
}
