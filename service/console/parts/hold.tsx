import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import type { Hold, Operation, ResolutionAction } from "../../api/operation.js";
import type { HandoffClient } from "../../client/client.js";
import { AGENTS, OPERATORS } from "../../http/route.js";
import { operationHref } from "../links.js";
import { attempt, useMay } from "../visit.js";
import { plural } from "../words.js";
import { ConflictName } from "./conflict.js";
import { Button, Facts, Form, listOf, OperationLink, Place } from "./elements.js";
import { Badge, Cause, Icon } from "./status.js";
import { Digest, Request, Time } from "./text.js";
import { lookOf } from "./told.js";

const MEANINGS = new Map([
  ["export_failed", "It ran. Its files should still be in the sandbox."],
  ["outcome_unknown", "It may have run. Nobody knows yet."],
  ["artifact_lost", "It ran, but its files cannot be found."],
  ["conflict", "Its result is stored, but it conflicts with other work."],
  ["restored", "It may have run after the backup was taken."],
]);

const PATHS_SHOWN = 10;

/** Safest first. */
const WAYS: [ResolutionAction, title: string, consequence: string][] = [
  ["recover", "Look for the result", "Never runs the action. A look that finds nothing changes nothing."],
  ["merge", "Keep a side of each path, or combine them", "Never runs the action. The side you leave stays readable."],
  ["abandon", "Give up the result", "Never runs the action. Waiting work goes on without these changes."],
  ["re-execute", "Run it a second time", "What it does outside the workspace may happen twice."],
];

export function meaningOf({ kind }: Hold): string {
  return MEANINGS.get(kind) ?? "A newer Handoff opened this hold. Resolve it with that version.";
}

/** A conflict hold tells of the head as it was. This one tells of the head as it is, or says that it cannot. */
export async function asItStands(client: HandoffClient, hold: Hold): Promise<Hold> {
  if (hold.head === undefined) return hold;
  const { value: workspace } = await attempt(client.workspaces.get(hold.workspace));
  if (workspace?.head === hold.head) return hold;
  const { value: now } = await attempt(client.holds.conflicts(hold.operation, { limit: PATHS_SHOWN, brief: true }));
  const known = (message: string): Hold["cause"] => ({ ...hold.cause, message });
  if (!now) return { ...hold, cause: known(`${hold.cause.message}; the head has moved since, and cannot be compared`) };
  const paths = now.total > 0 ? plural(now.total, "path conflicts", "paths conflict") : "nothing conflicts";
  const cause = known(`the head has moved to version ${now.head}, with which ${paths}`);
  return { ...hold, cause, head: now.head, conflicts: now.items, conflictCount: now.total };
}

function useOffered({ allowed }: Hold): ResolutionAction[] {
  const [agent, operator] = [useMay(AGENTS), useMay(OPERATORS)];
  return allowed.filter((action) => (action === "recover" ? agent : operator));
}

/** Only recovery is one press. The others lead to a page that says what they cost. */
function Resolver({ hold, action }: { hold: Hold; action: ResolutionAction }): JSX.Element {
  const address = operationHref(hold.operation, action);
  if (action === "abandon") return <Button to={address}>Abandon…</Button>;
  if (action === "recover") {
    return (
      <Form action={address} carries={{ hold: hold.digest, look: lookOf(hold) }}>
        <button type="submit" class="button primary">
          <Icon shape="search" />
          Recover
        </button>
      </Form>
    );
  }
  const merging = action === "merge";
  return (
    <Button to={address} variant={merging ? "primary" : "risky"}>
      <Icon shape={merging ? "merge" : "warn"} />
      {merging ? "Merge…" : "Re-execute…"}
    </Button>
  );
}

function factsOf(hold: Hold, limit: number): Record<string, Child> {
  const { cause, lastLook, conflicts, stops, workspace, task, blocks } = hold;
  return {
    Known: <Cause failure={cause} />,
    Deadline: hold.deadline && (
      <strong>
        The provider destroys its sandbox, and whatever only that has, <Time at={hold.deadline} />
      </strong>
    ),
    "Last look": lastLook && (
      <>
        <Time at={lastLook.at} />: <Cause failure={lastLook} />
      </>
    ),
    Paths: listOf(conflicts, (conflict) => <ConflictName of={conflict} />, limit, hold.conflictCount),
    Blocks: (
      <>
        {stops === "task" ? `Task ${task} of ${workspace}` : `Every start in ${workspace}`}
        {blocks.length > 0 ? <strong> · {plural(blocks.length, "operation")} waiting</strong> : " · nothing is waiting"}
      </>
    ),
  };
}

export function HoldCard({ hold, operation }: { hold: Hold; operation: Operation }): JSX.Element {
  const safe = useOffered(hold).find((action) => action === "recover" || action === "merge");
  return (
    <article class="card item warn" id={`hold-${hold.digest}`}>
      <div class="item-body">
        <div class="item-head">
          <Badge state={hold.kind} tone="warn" />
          <h3>{meaningOf(hold)}</h3>
        </div>
        <a class="subject" href={operationHref(operation.id)}>
          <Request of={operation} brief />
        </a>
        <Facts of={factsOf(hold, 3)} />
      </div>
      <div class="item-side">
        <p class="quiet">
          <Place workspace={hold.workspace} task={hold.task} /> · opened <Time at={hold.openedAt} />
        </p>
        <div class="actions">
          <Button to={operationHref(operation.id)}>Details</Button>
          {safe && <Resolver hold={hold} action={safe} />}
        </div>
      </div>
    </article>
  );
}

export function HoldPanel({ hold }: { hold: Hold }): JSX.Element {
  const offered = useOffered(hold);
  const facts = {
    ...factsOf(hold, PATHS_SHOWN),
    Sides: hold.conflictCount > 0 && <a href={operationHref(hold.operation, "conflicts")}>See how they differ</a>,
    Waiting: listOf(hold.blocks, (id) => <OperationLink id={id} />, 5),
    Opened: <Time at={hold.openedAt} />,
    Hold: <Digest value={hold.digest} whole />,
  };
  return (
    <section class="card panel warn" aria-labelledby="hold-title">
      <div class="item-head">
        <Badge state={hold.kind} tone="warn" />
        <h2 id="hold-title">{meaningOf(hold)}</h2>
      </div>
      <Facts of={facts} />
      {offered.length > 0 && (
        <div class="ways">
          {WAYS.filter(([action]) => offered.includes(action)).map(([action, title, consequence]) => (
            <div class={`way ${action}`}>
              <h3>{title}</h3>
              <p>{consequence}</p>
              <Resolver hold={hold} action={action} />
            </div>
          ))}
        </div>
      )}
      {offered.length < hold.allowed.length && (
        <p class="quiet">
          An operator can {hold.allowed.filter((action) => !offered.includes(action)).join(" or ")} it.
        </p>
      )}
    </section>
  );
}
