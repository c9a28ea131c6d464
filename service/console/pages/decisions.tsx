import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import { HandoffError } from "../../../common/errors.js";
import type { Hold, Operation, ResolutionAction } from "../../api/operation.js";
import { hasEnded } from "../../api/states.js";
import { AGENTS, OPERATORS } from "../../http/route.js";
import { operationHref } from "../links.js";
import { typedText } from "../parts/approval.js";
import { Button, Facts, Form, listOf, OperationLink, Place } from "../parts/elements.js";
import { meaningOf } from "../parts/hold.js";
import { Heading, page } from "../parts/layout.js";
import { Icon, Notice } from "../parts/status.js";
import { Code, Digest, Request, Words } from "../parts/text.js";
import { lookOf, toOperation } from "../parts/told.js";
import { approved, type FirstPress, rejected, resolved, reviewed } from "../repeats.js";
import { assertRole, attempt, BRIEFLY, type Call, field, type Routes } from "../visit.js";
import { errorPage } from "./error.js";

interface Decision {
  /** Passes on what its form carried, never what is current: the API refuses a decision about something else. */
  decide(c: Call, id: string): Promise<Operation>;
  firstPress?: FirstPress;
  /** Where it leads, if there is more to say than the operation's page does. */
  conclude?(c: Call, operation: Operation): Response;
}

const DECISIONS: Record<string, Decision> = {
  approve: {
    decide: (c, id) => c.var.client.operations.approve(id, { digest: field(c, "digest") ?? "" }),
    firstPress: approved,
  },
  reject: {
    decide: (c, id) => c.var.client.operations.reject(id, { reason: field(c, "reason") }),
    firstPress: rejected,
  },
  cancel: { decide: (c, id) => c.var.client.operations.cancel(id), conclude: afterCancel },
  check: { decide: (c, id) => c.var.client.operations.check(id) },
  review: {
    decide: (c, id) =>
      c.var.client.operations.review(id, {
        verdict: field(c, "verdict") as "accept" | "decline",
        treeDigest: field(c, "treeDigest") ?? "",
        note: field(c, "note"),
      }),
    firstPress: reviewed,
  },
  recover: {
    decide: (c, id) => c.var.client.holds.recover(id, { hold: field(c, "hold") ?? "", ...BRIEFLY }),
    firstPress: resolved("recover"),
    conclude(c, { id, hold }) {
      const look = field(c, "look");
      return look && look === lookOf(hold) ? toOperation(c, id, "looking", look) : toOperation(c, id);
    },
  },
  abandon: {
    decide: (c, id) => c.var.client.holds.abandon(id, { hold: field(c, "hold") ?? "" }),
    firstPress: resolved("abandon"),
  },
  "re-execute": {
    decide(c, id) {
      if (field(c, "acknowledge") !== "yes") {
        throw new HandoffError("invalid_request", "nothing ran; to re-execute, acknowledge that effects may repeat");
      }
      return c.var.client.holds.reExecute(id, { hold: field(c, "hold") ?? "", acknowledgeRepeatedEffects: true });
    },
    firstPress: resolved("re-execute"),
  },
};

function afterCancel(c: Call, { id, state, cancelRequested }: Operation): Response {
  const inTime = state === "cancelled" || (cancelRequested && !hasEnded({ state }));
  return toOperation(c, id, inTime ? undefined : "too_late");
}

export function addDecisions(routes: Routes): void {
  for (const [verb, { decide, firstPress, conclude }] of Object.entries(DECISIONS)) {
    routes.post(`/operations/:id/${verb}`, async (c) => {
      const id = c.req.param("id");
      const { value: operation, problem } = await attempt(decide(c, id));
      if (!problem) return conclude?.(c, operation) ?? toOperation(c, operation.id);
      const result = problem.status === 409 && (await firstPress?.(c, id));
      return result ? toOperation(c, result, "repeated") : errorPage(c, problem);
    });
  }

  routes.get("/operations/:id/cancel", async (c) => {
    assertRole(c, AGENTS);
    const operation = await c.var.client.operations.get(c.req.param("id"));
    if (hasEnded(operation)) return afterCancel(c, operation);
    return confirmation(c, operation, "Cancel this operation?", <Cancel operation={operation} />);
  });

  routes.get("/operations/:id/abandon", (c) =>
    whileHeld(c, "abandon", (held) => confirmation(c, held.operation, "Abandon this result?", <Abandon {...held} />)),
  );

  routes.get("/operations/:id/re-execute", (c) =>
    whileHeld(c, "re-execute", (held) =>
      confirmation(c, held.operation, "Run this a second time?", <ReExecute {...held} />),
    ),
  );
}

export interface Held {
  operation: Operation;
  hold: Hold;
}

/** Shows a resolution's form. Whoever comes Back to one that has been sent is shown what came of it. */
export async function whileHeld(
  c: Call,
  action: ResolutionAction,
  show: (held: Held) => Response | Promise<Response>,
): Promise<Response> {
  assertRole(c, OPERATORS);
  const operation = await c.var.client.operations.get(c.req.param("id") ?? "");
  const { id, hold, supersededBy } = operation;
  if (!hold) return toOperation(c, supersededBy ?? id, "resolved");
  if (!hold.allowed.includes(action))
    throw new HandoffError("not_allowed", `a hold of the kind ${hold.kind} does not allow ${action}`);
  return show({ operation, hold });
}

function confirmation(c: Call, { id }: Operation, title: string, form: Child): Response | Promise<Response> {
  return page(
    c,
    { title, area: "Operations", narrow: true },
    <>
      <Heading title={title} trail={[<OperationLink id={id} />]} />
      {form}
    </>,
  );
}

function subjectOf(operation: Operation): Record<string, Child> {
  const { workspace, task } = operation;
  return { Action: <Request of={operation} />, Workspace: <Place workspace={workspace} task={task} /> };
}

function fateOfSandbox({ kind }: Hold): string {
  return kind === "conflict"
    ? "Its stored result stays readable as salvage."
    : "Its sandbox is destroyed, after one attempt to store what is in it as salvage. That may be the only copy.";
}

function Confirm({ id, children }: { id: string; children: Child }): JSX.Element {
  return (
    <div class="actions">
      <Button to={operationHref(id)}>Go back</Button>
      <button type="submit" class="button danger">
        {children}
      </button>
    </div>
  );
}

function Cancel({ operation }: { operation: Operation }): JSX.Element {
  return (
    <Form action={operationHref(operation.id, "cancel")} class="card stack">
      <Facts of={subjectOf(operation)} />
      <p>If it has not started, it never will. If it is running, it is killed, and the files it left are stored.</p>
      <Confirm id={operation.id}>Cancel the operation</Confirm>
    </Form>
  );
}

function Abandon({ operation, hold }: Held): JSX.Element {
  return (
    <Form action={operationHref(operation.id, "abandon")} carries={{ hold: hold.digest }} class="card stack">
      <Facts of={{ ...subjectOf(operation), Known: meaningOf(hold), Hold: <Digest value={hold.digest} /> }} />
      <Notice tone="warn">
        <strong>Its changes never reach the workspace.</strong> {fateOfSandbox(hold)} Nothing that it did outside the
        workspace is undone.
      </Notice>
      <Confirm id={operation.id}>Abandon</Confirm>
    </Form>
  );
}

function ReExecute({ operation, hold }: Held): JSX.Element {
  const { id, request, effect, binding } = operation;
  const exec = "command" in request ? request : undefined;
  const facts = {
    ...subjectOf(operation),
    Environment: binding?.environment && <Code value={String(binding.environment.name)} />,
    Folder: exec && exec.cwd !== "." && <Code value={exec.cwd} />,
    Variables: listOf(Object.entries(exec?.env ?? {}), ([name, value]) => <Words words={[`${name}=${value}`]} />),
    Secrets: exec && (listOf(exec.secrets, (name) => <Code value={name} />) ?? "None"),
    Input: typedText(operation),
    Hold: <Digest value={hold.digest} />,
  };
  return (
    <Form action={operationHref(id, "re-execute")} carries={{ hold: hold.digest }} class="card stack hazard">
      <Notice tone="bad">
        <strong>{effect === "occurred" ? "It has already run once." : "It may already have run."}</strong> Anything it
        does outside the workspace, such as a deployment, a payment or a message,{" "}
        {effect === "occurred" ? "will" : "may"} happen twice.
      </Notice>
      <h2>What may repeat</h2>
      <Facts of={facts} />
      <p class="quiet">
        It runs as a new operation, and needs a new approval if the first did. {fateOfSandbox(hold)}
        {hold.allowed.includes("recover") && " Recover first if you have not: that never runs anything."}
      </p>
      <label class="inline acknowledge">
        <input type="checkbox" name="acknowledge" value="yes" required /> I understand that its effects may happen
        twice.
      </label>
      <Confirm id={id}>
        <Icon shape="warn" />
        Re-execute
      </Confirm>
    </Form>
  );
}
