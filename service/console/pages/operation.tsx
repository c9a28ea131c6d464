import { Readable } from "node:stream";
import type { JSX } from "hono/jsx/jsx-runtime";
import { describeIncoming } from "../../api/merge-words.js";
import type { ImportSource, Operation } from "../../api/operation.js";
import { hasEnded, hasLog } from "../../api/states.js";
import type { HandoffClient } from "../../client/client.js";
import { AGENTS } from "../../http/route.js";
import { attachment } from "../attachment.js";
import { operationCompared } from "../comparisons.js";
import { href, operationHref, treeHref } from "../links.js";
import { Answers } from "../parts/answers.js";
import { ApprovalPanel, type Proposal } from "../parts/approval.js";
import { Diff } from "../parts/diff.js";
import { Button, Facts, listOf, OperationLink, Place, Section, VersionLink } from "../parts/elements.js";
import { asItStands, HoldPanel } from "../parts/hold.js";
import { Heading, page } from "../parts/layout.js";
import { addLogRoutes, Log, pauseOf, tailOf, UNREAD } from "../parts/log.js";
import { Cause, Notice, Refused, StateBadge, toneOf } from "../parts/status.js";
import { Code, Request, Text, Time } from "../parts/text.js";
import { Timeline } from "../parts/timeline.js";
import { Told } from "../parts/told.js";
import { attempt, type Call, feedCursor, isRefresh, type Routes, useMay } from "../visit.js";

const SHOWN_REQUEST_CHARACTERS = 100_000;
const MAX_EVENTS = 1000;
const EFFECTS = { none: "None", possible: "Possible", occurred: "Occurred" };

export function addOperation(routes: Routes): void {
  routes.get("/operations/:id", (c) => operationPage(c, c.req.param("id")));
  addLogRoutes(routes, "operations");

  routes.get("/operations/:id/attestation", async (c) => {
    const id = c.req.param("id");
    const envelope = JSON.stringify(await c.var.client.attestations.get(id));
    return attachment(c, `${id}.intoto.json`, Readable.from([Buffer.from(`${envelope}\n`)]));
  });
}

/** The diff, or why there is none. Undefined for an operation that has no result and proposes none. */
async function changesOf(client: HandoffClient, operation: Operation): Promise<Proposal | undefined> {
  const { id, state, handoff, salvage } = operation;
  if (state !== "awaiting_approval" && !handoff && !salvage) return undefined;
  const { source, query, links } = operationCompared(operation);
  const { value: diff, problem } = await attempt(client.files.diff(source, query));
  if (diff) {
    const rest = diff.nextCursor && (
      <a href={treeHref({ operation: id }, "changes", { cursor: diff.nextCursor })}>Show the rest</a>
    );
    return { diff: <Diff of={diff.items} links={links} rest={rest} /> };
  }
  if (problem.code !== "no_result") return { problem };
  const trees = await attempt(client.operations.trees(id));
  return { problem: trees.problem, refusal: trees.value?.refusal };
}

async function operationPage(c: Call, id: string): Promise<Response> {
  const { client } = c.var;
  const cursor = await feedCursor(c);
  const operation = await client.operations.get(id);
  const { request, state, binding, workspace } = operation;
  const approving = state === "awaiting_approval" && binding;
  const [events, hold, changes, log] = await Promise.all([
    client.events.page({ operation: id, limit: MAX_EVENTS }),
    operation.hold && asItStands(client, operation.hold),
    changesOf(client, operation),
    hasLog(operation) ? attempt(isRefresh(c) ? Promise.resolve(UNREAD) : tailOf(client.operations, id)) : undefined,
  ]);
  // What blocks an open operation is announced on its workspace, and so is the release that stores salvage.
  const atRest = hasEnded(operation) && operation.salvagedAs?.state !== "pending";
  const retry = [changes, log].some((part) => (part?.problem?.status ?? 0) >= 500) ? "soon" : undefined;
  return page(
    c,
    {
      title: `${request.kind} in ${workspace}`,
      area: "Operations",
      live: { cursor, workspace, operation: atRest ? id : undefined, retry },
    },
    <>
      <Summary operation={operation} />
      <Told c={c} operation={operation} />
      <div id="decision" data-pinned={hold?.digest ?? (approving ? operation.operationDigest : undefined)}>
        {hold && <HoldPanel hold={hold} />}
        {approving && <ApprovalPanel operation={operation} binding={binding} proposal={changes ?? {}} />}
      </div>
      <Notices operation={operation} />
      {operation.incoming && (
        <p class="quiet" id="incoming">
          <Text value={describeIncoming(operation.incoming).join(". ")} />
        </p>
      )}
      <Answers operation={operation} />
      <div class="columns" id="story">
        <div class="column">
          {log && (
            <Section id="output" title="Log">
              {log.problem ? (
                <Refused problem={log.problem} />
              ) : (
                <Log of="operations" id={id} tail={log.value} pause={pauseOf(operation)} />
              )}
            </Section>
          )}
          {!approving && (changes?.diff || changes?.problem) && (
            <Section id="changes" title="Changes" aside={<FilesLinks operation={operation} />}>
              {changes.problem ? <Refused problem={changes.problem} /> : changes.diff}
            </Section>
          )}
          {!approving && <Submitted operation={operation} />}
        </div>
        <Section id="timeline" title="Timeline">
          <Timeline events={events.items} />
        </Section>
      </div>
    </>,
  );
}

function FilesLinks({ operation: { id, workspace, handoff } }: { operation: Operation }): JSX.Element {
  const own = treeHref({ operation: id }, "files");
  if (!handoff?.merge) return <a href={own}>Browse its files</a>;
  return (
    <>
      After its merge with <VersionLink workspace={workspace} version={handoff.merge.head} /> ·{" "}
      <a href={own}>Its files before that</a>
    </>
  );
}

function Summary({ operation }: { operation: Operation }): JSX.Element {
  const { id, workspace, state, baseVersion, mergedFrom, approval, supersedes, supersededBy } = operation;
  const cancellable = !hasEnded(operation) && state !== "held" && state !== "exporting" && !operation.cancelRequested;
  const facts = {
    State: <StateBadge operation={operation} />,
    Effect: EFFECTS[operation.effect],
    Workspace: <Place workspace={workspace} task={operation.task} />,
    Base: baseVersion !== null && <VersionLink workspace={workspace} version={baseVersion} />,
    Merges: mergedFrom && [<Place workspace={mergedFrom.workspace} />, " ", <VersionLink {...mergedFrom} />],
    Source: operation.source && <Source of={operation.source} />,
    Submitted: [<Time at={operation.createdAt} />, " by ", <Text value={operation.submittedBy} />],
    "Approved by": approval?.by && <Text value={approval.by} />,
    "Re-executes": supersedes && <OperationLink id={supersedes} />,
    "Re-executed as": supersededBy && <OperationLink id={supersededBy} />,
  };
  const cancel = useMay(AGENTS) && cancellable && <Button to={operationHref(id, "cancel")}>Cancel…</Button>;
  const attestation = state === "completed" && (
    <Button to={operationHref(id, "attestation")}>Download attestation</Button>
  );
  return (
    <Heading
      trail={[<a href={href(["operations"])}>Operations</a>, <span class="id">{id}</span>]}
      title={<Request of={operation} brief />}
      actions={cancel || attestation}
    >
      <Facts of={facts} layout="line" />
    </Heading>
  );
}

function Source({ of: { workspace, version, tag, operation, path } }: { of: ImportSource }): JSX.Element {
  return (
    <>
      <Place workspace={workspace} />{" "}
      {version === null ? (
        operation && <OperationLink id={operation} />
      ) : (
        <VersionLink workspace={workspace} version={version} />
      )}
      {tag && ` (${tag})`}
      {path !== "." && [", ", <Code value={path} />]}
    </>
  );
}

function Notices({ operation: { state, error, waiting, blockedBy } }: { operation: Operation }): JSX.Element {
  return (
    <>
      {error && (
        <Notice tone={toneOf(state)} id="error">
          <Cause failure={error} />
        </Notice>
      )}
      {waiting && (
        <Notice tone="busy" id="waiting">
          Waiting: <Cause failure={waiting} />
        </Notice>
      )}
      {blockedBy.length > 0 && (
        <Notice tone="warn" id="blocked">
          It cannot start until these holds are resolved:{" "}
          {listOf(
            blockedBy,
            (id) => (
              <OperationLink id={id} />
            ),
            10,
          )}
        </Notice>
      )}
    </>
  );
}

function Submitted({ operation: { request, operationDigest } }: { operation: Operation }): JSX.Element {
  // A write's content can be megabytes, and is in its diff. A refused edit or patch has no diff, so its start is shown.
  const shown = request.kind === "write" ? { ...request, content: undefined } : request;
  const text = JSON.stringify({ ...shown, operationDigest }, null, 2);
  const cut = ["edit", "patch"].includes(request.kind) && text.length > SHOWN_REQUEST_CHARACTERS;
  return (
    <details class="card flush" id="request">
      <summary>The whole request</summary>
      <pre>
        <Text value={cut ? text.slice(0, SHOWN_REQUEST_CHARACTERS) : text} block />
      </pre>
      {cut && <p class="omitted">This is only its start. The API has all of it.</p>}
    </details>
  );
}
