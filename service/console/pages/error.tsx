import type { Problem } from "../../api/access.js";
import { HOME, operationHref } from "../links.js";
import { Button } from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { Refused } from "../parts/status.js";
import type { Call } from "../visit.js";

export function errorPage(c: Call, problem: Problem): Response | Promise<Response> {
  const title = problem.status >= 500 ? "Something failed" : problem.status === 404 ? "Not found" : "That was refused";
  const operation = problem.code !== "operation_not_found" && /^\/console\/operations\/(\w+)\//.exec(c.req.path)?.[1];
  return page(
    c,
    { title, status: problem.status, narrow: true },
    <>
      <Heading title={title} />
      <Refused problem={problem} />
      <div class="actions">
        {operation && (
          <Button to={operationHref(operation)} look="primary">
            See the operation as it is now
          </Button>
        )}
        <Button to={HOME}>Go to the first page</Button>
      </div>
    </>,
  );
}
