import type { JSX } from "hono/jsx/jsx-runtime";
import type { ConflictPage, ConflictSides } from "../../api/merges.js";
import type { Conflict } from "../../api/operation.js";
import type { NamedChoice } from "../../api/requests.js";
import type { HandoffClient } from "../../client/client.js";
import { operationHref } from "../links.js";
import { Combined, choiceOf, type Picked, pickedIn } from "../parts/combined.js";
import { COMPARED_PER_PAGE, ConflictView, SIDES, type Side, titleOf } from "../parts/conflict.js";
import { Button, Form, OperationLink } from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { Icon, Notice, type Refusal, Refused } from "../parts/status.js";
import { Request } from "../parts/text.js";
import { toOperation } from "../parts/told.js";
import { resolved } from "../repeats.js";
import { attempt, type Call, field, type Routes } from "../visit.js";
import { plural } from "../words.js";
import { type Held, whileHeld } from "./decisions.js";
import { errorPage } from "./error.js";

const LISTED_PATHS = 1000;
/** From this many paths on, one choice can stand for all that are left open. */
const MANY_PATHS = 6;
const CHOICE = "choice:";
/** After these the form is shown again, with what was picked. */
const MENDABLE = ["head_moved", "approval_required", "unresolved_conflict"];

/** A form turns a line break in a name into two characters, so paths travel encoded. */
function fieldOf(path: string): string {
  return CHOICE + Buffer.from(path).toString("base64url");
}

/** Every path that the form showed, with what was picked for it. */
function choicesOf(c: Call): Map<string, Picked> {
  const sent = new Map(c.var.form);
  const paths = c.var.form.getAll("path").map((name) => Buffer.from(name.slice(CHOICE.length), "base64url").toString());
  return new Map(paths.map((path) => [path, pickedIn(sent, fieldOf(path))]));
}

export function addMerge(routes: Routes): void {
  routes.get("/operations/:id/merge", (c) => whileHeld(c, "merge", (held) => mergePage(c, held, new Map())));

  routes.post("/operations/:id/merge", async (c) => {
    const id = c.req.param("id");
    const choices = choicesOf(c);
    const all = [...choices].map(([path, picked]) => [path, choiceOf(picked)] as const);
    const request = {
      hold: field(c, "hold") ?? "",
      choices: Object.fromEntries(all.flatMap(([path, choice]) => (choice ? [[path, choice]] : []))),
      // The API refuses a choice that it does not know.
      rest: field(c, "rest") as NamedChoice | undefined,
      head: Number(field(c, "head")),
    };
    const { problem } = await attempt(c.var.client.holds.merge(id, request));
    if (!problem) return toOperation(c, id);
    if (await resolved("merge")(c, id)) return toOperation(c, id, "merged");
    if (!MENDABLE.includes(problem.code)) return errorPage(c, problem);
    const moved = problem.code === "head_moved" ? (problem.paths as string[]) : [];
    for (const path of moved) choices.set(path, { value: undefined, typed: choices.get(path)?.typed });
    const detail = `Nothing was merged: the head changed ${plural(moved.length, "path")} again. Choose anew where nothing is chosen.`;
    return whileHeld(c, "merge", (held) =>
      mergePage(c, held, choices, moved.length > 0 ? { ...problem, detail } : problem),
    );
  });
}

/** The first conflicts with their text and differences, and the others with only what each side is. */
async function presentConflicts(client: HandoffClient, id: string): Promise<ConflictPage> {
  const first = await client.holds.conflicts(id, { limit: COMPARED_PER_PAGE, diff: true });
  if (!first.nextCursor) return first;
  const later = { cursor: first.nextCursor, limit: LISTED_PATHS - first.items.length, brief: true };
  return { ...first, items: [...first.items, ...(await client.holds.conflicts(id, later)).items] };
}

async function mergePage(
  c: Call,
  { operation, hold }: Held,
  choices: Map<string, Picked>,
  problem?: Refusal,
): Promise<Response> {
  const { id } = operation;
  const { value: now, problem: unread } = await attempt(presentConflicts(c.var.client, id));
  // A side can still be chosen where the two cannot be compared.
  const head = now?.head ?? hold.head ?? 0;
  const conflicts: (Conflict | ConflictSides)[] = now?.items ?? hold.conflicts.slice(0, LISTED_PATHS);
  const total = now?.total ?? hold.conflictCount;
  const many = total >= MANY_PATHS;
  return page(
    c,
    { title: "Merge", area: "Operations", status: problem?.status },
    <>
      <Heading
        title={total > 0 ? "Choose a side for each path" : "Nothing is left to choose"}
        trail={[<OperationLink id={id} />]}
      >
        <Request of={operation} brief /> conflicts with v{head} in {plural(total, "path")}. Everything else merges by
        itself, nothing runs again, and the side you leave stays readable.
      </Heading>
      {[problem, unread].map((each) => each && <Refused problem={each} />)}
      <Form action={operationHref(id, "merge")} carries={{ hold: hold.digest, head }} class="stack">
        {conflicts.map((conflict) => {
          const [name, picked] = [fieldOf(conflict.path), choices.get(conflict.path)];
          const radio = (side: Side, title: string): JSX.Element => (
            <label class="inline">
              <input type="radio" name={name} value={side} required={!many} checked={picked?.value === side} />
              {title}
            </label>
          );
          return (
            <ConflictView
              conflict={conflict}
              rivals={{ operation, head }}
              among={Math.min(total, COMPARED_PER_PAGE)}
              choice={radio}
            >
              <input type="hidden" name="path" value={name} />
              {"byLine" in conflict && <Combined field={name} sides={conflict} picked={picked} />}
            </ConflictView>
          );
        })}
        {total > conflicts.length && (
          <Notice tone="warn" id="unlisted">
            The choice below also covers {plural(total - conflicts.length, "more path")}, for which there is no room
            here.{" "}
            <a href={operationHref(id, "conflicts")} target="_blank" rel="noopener">
              Read them all in a new tab
            </a>
          </Notice>
        )}
        <div class="actions">
          {many && <Rest head={head} />}
          <Button to={operationHref(id)}>Go back</Button>
          <button type="submit" class="button primary">
            <Icon shape="merge" />
            Merge
          </button>
        </div>
      </Form>
    </>,
  );
}

function Rest({ head }: { head: number }): JSX.Element {
  return (
    <label class="inline">
      For paths with no choice
      <select name="rest">
        <option value="">Ask me</option>
        {SIDES.map((side) => (
          <option value={side}>{titleOf(side, head)}</option>
        ))}
      </select>
    </label>
  );
}
