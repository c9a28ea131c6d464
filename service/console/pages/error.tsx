import type { Problem } from "../../api/access.js";
import { HOME, operationHref } from "../links.js";
import { Button } from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { Refused } from "../parts/status.js";
import type { Call } from "../visit.js";

function titleOf({ status }: Problem): string {
  if (status >= 500) return "Something failed";
  return status === 404 ? "Not found" : "That was refused";
}

export function errorPage(c: Call, problem: Problem): Response | Promise<Response> {
  const title = titleOf(problem);
  const operation = problem.code !== "operation_not_found" && /^\/console\/operations\/(\w+)\//.exec(c.req.path)?.[1];
  return page(
    c,
    { title, status: problem.status, narrow: true },
    <>
      <Heading title={title} />
      <Refused problem={problem} />
      <div class="actions">
        {operation && (
          <Button to={operationHref(operation)} variant="primary">
            See the operation as it is now
          </Button>
        )}
        <Button to={HOME}>Go to the first page</Button>
      </div>
    </>,
  );
}
