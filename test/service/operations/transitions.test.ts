import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { operationTransitions } from "../../../service/operations/transitions.js";
import { sandboxTransitions } from "../../../service/sandboxes/transitions.js";
import { startRig } from "./rig.js";

const ARROW = /(\w+) --> (\w+)/g;

/** The arrows of a page's state diagram. One that leaves a box leaves each state in it. */
function arrowsIn(page: string) {
  const text = readFileSync(new URL(`../../../docs/${page}`, import.meta.url), "utf8");
  const [diagram] = /stateDiagram-v2[^`]*/.exec(text);
  const [, box, inside] = /state (\w+) \{([^}]*)\}/.exec(diagram);
  const boxed = [...inside.matchAll(ARROW)].flatMap(([, from, to]) => [from, to]);
  const arrows = [...diagram.matchAll(ARROW)].flatMap(([, from, to]) =>
    (from === box ? boxed : [from]).map((state) => `${state} to ${to}`),
  );
  return new Set(arrows);
}

test.each([
  ["promises.md", operationTransitions],
  ["architecture.md", sandboxTransitions],
])("the state diagram in %s has exactly the table's transitions", (page, table) => {
  const arrows = Object.values(table).flatMap(({ from, to }) =>
    from.filter((state) => to && state !== to).map((state) => `${state} to ${to}`),
  );
  expect(arrowsIn(page)).toEqual(new Set(arrows));
});

test("a transition checks its precondition in the ledger, not in the caller's copy of the row", async () => {
  const rig = await startRig();
  const { id } = await rig.sh("w", "true");
  const { ledger } = rig.service.context;
  const row = await ledger.db.selectFrom("operations").selectAll().where("id", "=", id).executeTakeFirstOrThrow();
  const again = ledger.write("test", (tx) =>
    operationTransitions.startIfPrepared(tx, { ...row, state: "preparing" }, row.start),
  );
  await expect(again).rejects.toThrow(`${id} is not preparing`);
  expect((await rig.get(id)).state).toBe("completed");
});
