import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import type { Operation } from "../../api/operation.js";
import { operationHref, treeHref } from "../links.js";
import { Place, Table, VersionLink } from "./elements.js";
import { StateBadge } from "./status.js";
import { Request, Text, Time } from "./text.js";

function resultOf({ id, workspace, handoff, salvage }: Operation): Child {
  if (handoff) return <VersionLink workspace={workspace} version={handoff.version} />;
  return salvage && <a href={treeHref({ operation: id }, "files")}>Salvage</a>;
}

export function OperationTable({ operations, empty }: { operations: Operation[]; empty: Child }): JSX.Element {
  const rows = operations.map((operation) => ({
    id: operation.id,
    cells: [
      <StateBadge operation={operation} />,
      <a class="subject" href={operationHref(operation.id)}>
        <Request of={operation} brief />
      </a>,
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
