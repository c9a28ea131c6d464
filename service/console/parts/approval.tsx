import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import type { Binding, Operation } from "../../api/operation.js";
import { typedBy } from "../../api/typed.js";
import { APPROVERS } from "../../http/route.js";
import { operationHref, treeHref } from "../links.js";
import { useMay, useVisit } from "../visit.js";
import { Button, Facts, Form, listOf, Place } from "./elements.js";
import { Badge, Cause, Icon, Notice, type Refusal, Refused } from "./status.js";
import { Code, Digest, Request, Text, Time, Words } from "./text.js";

/** Why this visitor cannot approve or review an operation, if they cannot. */
export function useObjection({ submittedBy }: Operation): string | undefined {
  if (!useMay(APPROVERS)) return "That takes an approver or an operator.";
  return useVisit()?.identity.name === submittedBy ? "You submitted it, so someone else has to." : undefined;
}

export function ApprovalCard({ operation }: { operation: Operation }): JSX.Element {
  const { id, request, approval } = operation;
  const secrets = "secrets" in request ? request.secrets : [];
  return (
    <article class="card item ask" id={`approval-${id}`}>
      <div class="item-body">
        <div class="item-head">
          <Badge state={approval?.stale ? "stale" : "awaiting_approval"} />
          <h3>
            <a class="subject" href={operationHref(id)}>
              <Request of={operation} brief />
            </a>
          </h3>
        </div>
        <p class="quiet">
          Asked by <Text value={operation.submittedBy} /> <Time at={operation.createdAt} />
          {secrets.length > 0 && ` · uses ${secrets.join(", ")}`}
        </p>
      </div>
      <div class="item-side">
        <p class="quiet">
          <Place workspace={operation.workspace} task={operation.task} />
          {approval && [" · expires ", <Time at={approval.expiresAt} />]}
        </p>
        <div class="actions">
          <Button to={operationHref(id)}>{useObjection(operation) ? "Details" : "Read and decide"}</Button>
        </div>
      </div>
    </article>
  );
}

/** Every member, whatever it is called, so that a field added later cannot be approved unseen. */
function settingsOf(values: Record<string, unknown>): JSX.Element | null {
  const entries = Object.entries(values);
  if (entries.length === 0) return null;
  return (
    <ul class="settings">
      {entries.map(([name, value]) => (
        <li>
          <span class="quiet">{name}</span> <Code value={JSON.stringify(value)} />
        </li>
      ))}
    </ul>
  );
}

/** Null if it gives no program any input. */
export function typedText(operation: Operation): JSX.Element | null {
  const typed = typedBy(operation);
  if (!typed) return null;
  return (
    <pre id="typed" tabindex={0}>
      {typed.isBase64 && <span class="gap">This is not UTF-8, so it is shown in base64.</span>}
      <Text value={typed.text} block />
    </pre>
  );
}

function Covered({ operation, binding }: { operation: Operation; binding: Binding }): JSX.Element {
  const { request, workspace } = operation;
  // The head may have moved on from what the digest binds.
  const bound = { workspace, version: operation.baseVersion ?? undefined };
  const { command: _command, env: _env, secrets: _secrets, ...parameters } = binding.parameters;
  const exec = "command" in request ? request : undefined;
  const targets = listOf(binding.targets, ({ path, type, mode, digest, result }) => (
    <>
      {digest ? (
        <a href={treeHref(bound, "files", { path })}>{path === "." ? "The whole workspace" : <Code value={path} />}</a>
      ) : (
        <Code value={path} />
      )}{" "}
      <span class="quiet">{[type, mode !== null && `mode ${mode.toString(8)}`].filter(Boolean).join(", ")}</span>{" "}
      {digest && <Digest value={digest} />}
      {result && [<span class="quiet"> becomes </span>, <Digest value={result} />]}
      {result === null && <span class="quiet"> is removed</span>}
    </>
  ));
  return (
    <Facts
      of={{
        Action: <Request of={operation} />,
        Where: `Task ${binding.task} of ${binding.workspace}, tenant ${binding.tenant}`,
        Variables: listOf(Object.entries(exec?.env ?? {}), ([name, value]) => <Words words={[`${name}=${value}`]} />),
        Secrets: exec && (listOf(exec.secrets, (name) => <Code value={name} />) ?? "None"),
        Input: typedText(operation),
        Parameters: settingsOf(parameters),
        Environment: binding.environment && settingsOf(binding.environment),
        Targets: targets ?? "None: it stays valid whatever the workspace holds.",
        "Carried paths": binding.carried && [
          <Code value={binding.carried.paths.join("  ")} />,
          " ",
          binding.carried.digest ? <Digest value={binding.carried.digest} /> : "No copy",
        ],
        Digest: <Digest value={operation.operationDigest ?? ""} whole />,
      }}
    />
  );
}

/** What an operation changes, where that is known before it runs. At most one of these is there. */
export interface Proposal {
  diff?: Child;
  /** Why the diff cannot be read just now. */
  problem?: Refusal;
  /** Why it would not be carried out, even if approved. */
  refusal?: Operation["error"];
}

interface PanelProps {
  operation: Operation;
  binding: Binding;
  proposal: Proposal;
}

function obstacleTo({ approval }: Operation, { problem, refusal }: Proposal): string | undefined {
  if (approval?.stale || refusal) return "It has to be submitted again.";
  return problem && "What it would change cannot be read just now. This page keeps trying.";
}

export function ApprovalPanel({ operation, binding, proposal }: PanelProps): JSX.Element {
  const { id, approval, operationDigest } = operation;
  const objection = obstacleTo(operation, proposal) ?? useObjection(operation);
  return (
    <section class="card panel ask" aria-labelledby="approval-title">
      <div>
        <h2 id="approval-title">What an approval would allow</h2>
        <p class="quiet">
          Exactly this, once. If any of it changes before the start, nothing runs.
          {approval && [" The request expires ", <Time at={approval.expiresAt} />, "."]}
        </p>
      </div>
      {approval?.stale && (
        <Notice tone="warn" id="stale">
          <strong>This is stale:</strong> <Text value={approval.staleReason ?? ""} />.
        </Notice>
      )}
      <Covered operation={operation} binding={binding} />
      {proposal.diff && (
        <div id="proposal" data-keep>
          {proposal.diff}
        </div>
      )}
      {proposal.problem && <Refused problem={proposal.problem} />}
      {proposal.refusal && (
        <Notice tone="bad" id="refusal">
          <strong>Even if it is approved, it will be refused:</strong> <Cause failure={proposal.refusal} />
        </Notice>
      )}
      <div class="decide">
        {objection ? (
          <p class="quiet">You cannot approve this. {objection}</p>
        ) : (
          <Form action={operationHref(id, "approve")} carries={{ digest: operationDigest ?? "" }}>
            <button type="submit" class="button primary">
              <Icon shape="good" />
              Approve
            </button>
          </Form>
        )}
        {useMay(APPROVERS) && (
          <Form action={operationHref(id, "reject")} class="actions">
            <label class="inline">
              Reason <input name="reason" maxlength={2000} placeholder="Optional" autocomplete="off" />
            </label>
            <button type="submit" class="button">
              Reject
            </button>
          </Form>
        )}
      </div>
    </section>
  );
}
