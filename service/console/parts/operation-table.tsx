import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import type { Operation } from "../../api/operation.js";
import { operationHref, treeHref } from "../links.js";
import { clipped } from "../words.js";
import { OperationLink, Place, Table, VersionLink } from "./elements.js";
import { Cause, StateBadge } from "./status.js";
import { Request, Text, Time } from "./text.js";

function resultOf({ id, workspace, handoff, salvage }: Operation): Child {
  if (handoff) return <VersionLink workspace={workspace} version={handoff.version} />;
  return salvage && <a href={treeHref({ operation: id }, "files")}>Salvage</a>;
}

/** Why it failed, or why it is not moving. */
function Reason({ operation: { error, hold, waiting, blockedBy } }: { operation: Operation }): JSX.Element | null {
  const [blocker] = blockedBy;
  if (blocker) {
    return (
      <div class="reason">
        Behind the hold on <OperationLink id={blocker} />
      </div>
    );
  }
  // A conflict's cause is about the head as it was, and its own page has the present one.
  if (hold?.kind === "conflict") return <div class="reason">In conflict with other work</div>;
  const failure = error ?? hold?.cause ?? waiting;
  if (!failure) return null;
  return (
    <div class="reason">
      <Cause failure={{ ...failure, message: clipped(failure.message) }} />
    </div>
  );
}

export function OperationTable({ operations, empty }: { operations: Operation[]; empty: Child }): JSX.Element {
  const rows = operations.map((operation) => ({
    id: operation.id,
    cells: [
      <StateBadge operation={operation} />,
      <>
        <a class="subject" href={operationHref(operation.id)}>
          <Request of={operation} brief />
        </a>
        <Reason operation={operation} />
      </>,
      <Place workspace={operation.workspace} task={operation.task} />,
      resultOf(operation),
      <Text value={operation.submittedBy} />,
      <Time at={operation.createdAt} />,
    ],
  }));
  return (
    <Table
      columns={["State", "Request", "Workspace", "Result", "By", "Submitted"]}
      wide={1}
      rows={rows}
      empty={empty}
    />
  );
}
