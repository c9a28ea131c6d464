import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import { carriedInWords } from "../../api/carried-words.js";
import { writersFirst } from "../../api/killed.js";
import { describeNote } from "../../api/merge-words.js";
import type { Operation } from "../../api/operation.js";
import { hasEnded } from "../../api/states.js";
import { CHECKERS } from "../../http/route.js";
import { href, operationHref, processHref, treeHref } from "../links.js";
import { useMay } from "../visit.js";
import { bytes, duration } from "../words.js";
import { useObjection } from "./approval.js";
import { Facts, Form, listOf, OperationLink, VersionLink } from "./elements.js";
import { Badge } from "./status.js";
import { Code, Digest, Text, Time } from "./text.js";

const ITEMS_SHOWN = 10;
const VERDICTS = { accept: "accepted", decline: "declined" };
const SALVAGE_BADGES = { pending: "salvage_pending", stored: "salvage", none: "not_stored" };
const EFFECTS = {
  none: { open: "Nothing has run yet.", ended: "Nothing ran." },
  possible: { open: "It may have run. There is no receipt yet.", ended: "It may have run, and left no receipt." },
  occurred: { open: "It ran. There is no receipt yet.", ended: "It ran, and left no receipt." },
};

type Props = { operation: Operation };

function Answer(props: { title: string; question: string; badge: Child; children: Child }): JSX.Element {
  const id = props.title.toLowerCase();
  return (
    <section class="answer" id={id} aria-labelledby={`${id}-title`}>
      <header>
        <h2 id={`${id}-title`}>{props.title}</h2>
        <p class="quiet">{props.question}</p>
      </header>
      <div>{props.badge}</div>
      {props.children}
    </section>
  );
}

function noted(path: string, note: string): JSX.Element {
  return (
    <>
      <Code value={path} /> <span class="quiet">{note}</span>
    </>
  );
}

function processLink({ id, name }: { id: string; name: string }): JSX.Element {
  return <a href={processHref(id)}>{name}</a>;
}

function Execution({ operation }: Props): JSX.Element {
  const { execution, effect } = operation;
  const facts = execution && {
    Exit: execution.signal ?? execution.exitCode,
    Took: duration(Date.parse(execution.endedAt) - Date.parse(execution.startedAt)),
    Sandbox: execution.sandbox && (
      <a href={href(["sandboxes", execution.sandbox])}>
        {execution.sandboxFresh ? "Fresh" : "Reused"}, in {execution.environment}
      </a>
    ),
    Isolation: execution.isolation,
    "Carried paths": execution.carried && <Text value={carriedInWords(execution.carried)} />,
    Process: execution.process && processLink(execution.process),
    Alongside: listOf(execution.alongside ?? [], processLink, ITEMS_SHOWN),
    Outputs: listOf(
      execution.outputs,
      ({ path, digest, size, fresh }) =>
        noted(path, digest ? `${fresh ? "fresh" : "not fresh"}, ${bytes(size)}` : "absent"),
      ITEMS_SHOWN,
    ),
    Proof: execution.proof && `${execution.proof.tolerated} was tolerated. ${execution.proof.limit}`,
    Log: (execution.logs?.stdout.truncated || execution.logs?.stderr.truncated) && "Only its head and tail were kept",
    Killed: listOf(
      writersFirst(execution.killed),
      ({ command, writing = [] }) => (
        <>
          <Code value={command} />
          {writing.length > 0 && (
            <strong>
              {" "}
              still writing <Text value={writing.join(", ")} />
            </strong>
          )}
        </>
      ),
      ITEMS_SHOWN,
    ),
    Skipped: listOf(execution.skipped, ({ path, type }) => noted(path, type), ITEMS_SHOWN),
  };
  return (
    <Answer
      title="Execution"
      question="What ran, and how did it end?"
      badge={<Badge state={execution?.outcome ?? "no_receipt"} />}
    >
      {facts ? <Facts of={facts} /> : <p class="quiet">{EFFECTS[effect][hasEnded(operation) ? "ended" : "open"]}</p>}
    </Answer>
  );
}

/** Where the files of work that was given up went. */
function SalvagedAs({ state, operation }: NonNullable<Operation["salvagedAs"]>): JSX.Element {
  if (state === "pending") return <p class="quiet">What its sandbox holds is still to be stored as salvage.</p>;
  if (!operation) return <p class="quiet">There is no salvage: nothing was stored from its sandbox.</p>;
  return (
    <Facts
      of={{
        Kept: <a href={treeHref({ operation }, "files")}>What its sandbox held</a>,
        Under: <OperationLink id={operation} />,
        Fetch: <Code value={`handoff pull DIR --operation ${operation}`} />,
      }}
    />
  );
}

function Handoff({ operation: { id, workspace, handoff, salvage, salvagedAs } }: Props): JSX.Element {
  const stored = handoff ?? salvage;
  const state = salvage ? "salvage" : SALVAGE_BADGES[salvagedAs?.state ?? "none"];
  const badge = handoff ? <Badge state="verified" tone="good" /> : <Badge state={state} />;
  const otherwise = salvagedAs ? (
    <SalvagedAs {...salvagedAs} />
  ) : (
    <p class="quiet">No result has been read back from the store.</p>
  );
  const facts = stored && {
    Version: handoff && <VersionLink workspace={workspace} version={handoff.version} />,
    Kept: !handoff && <a href={treeHref({ operation: id }, "files")}>Beside the history</a>,
    Fetch: !handoff && <Code value={`handoff pull DIR --operation ${id}`} />,
    Verified: <Time at={stored.verifiedAt} />,
    Uploaded: bytes(stored.bytesUploaded),
    Tree: <Digest value={stored.treeDigest} />,
    Merged: handoff?.merge && `with v${handoff.merge.head}`,
    Choices: listOf(handoff?.merge?.notes ?? [], (note) => noted(note.path, describeNote(note)), ITEMS_SHOWN),
  };
  return (
    <Answer title="Handoff" question="Which version holds the result?" badge={badge}>
      {facts ? <Facts of={facts} /> : otherwise}
    </Answer>
  );
}

function Availability({ operation: { id, availability, handoff, salvage } }: Props): JSX.Element {
  const stored = handoff ?? salvage;
  const facts = availability && {
    Checked: <Time at={availability.checkedAt} />,
    By: <Text value={availability.by} />,
    Outputs: listOf(
      availability.outputs,
      ({ path, status, atHead }) => noted(path, `${status}, ${atHead} at the head`),
      ITEMS_SHOWN,
    ),
    Damaged: listOf(availability.damaged, (path) => <Code value={path} />, ITEMS_SHOWN),
  };
  return (
    <Answer
      title="Availability"
      question="Can the bytes be delivered now?"
      badge={<Badge state={availability?.status ?? "not_checked"} />}
    >
      {facts ? (
        <Facts of={facts} />
      ) : (
        <p class="quiet">{stored ? "A check reads every byte again." : "Nothing to check."}</p>
      )}
      {useMay(CHECKERS) && stored && (
        <Form action={operationHref(id, "check")}>
          <button type="submit" class="button small">
            Check now
          </button>
        </Form>
      )}
    </Answer>
  );
}

function Review({ operation }: Props): JSX.Element {
  const { id, review, handoff, salvage } = operation;
  const stored = hasEnded(operation) && (handoff ?? salvage);
  const objection = useObjection(operation);
  const state = review ? VERDICTS[review.verdict] : "not_reviewed";
  return (
    <Answer title="Review" question="Did someone accept the content?" badge={<Badge state={state} />}>
      {review && (
        <Facts
          of={{
            By: <Text value={review.by} />,
            When: <Time at={review.at} />,
            Note: review.note && <Text value={review.note} />,
          }}
        />
      )}
      {!review && (!stored || objection) && <p class="quiet">{stored ? objection : "Nothing to review."}</p>}
      {!review && stored && !objection && (
        <Form action={operationHref(id, "review")} carries={{ treeDigest: stored.treeDigest }} class="stack">
          {/* A textarea, since Enter in an input would press Accept. */}
          <label>
            Note <textarea name="note" rows={2} maxlength={2000} placeholder="Optional. A review is final." />
          </label>
          <div class="actions">
            <button type="submit" name="verdict" value="accept" class="button small">
              Accept
            </button>
            <button type="submit" name="verdict" value="decline" class="button small">
              Decline
            </button>
          </div>
        </Form>
      )}
    </Answer>
  );
}

/** Four separate questions, side by side so that one answer is not taken for another. */
export function Answers(props: Props): JSX.Element {
  return (
    <div class="card flush answers" id="answers">
      <Execution {...props} />
      <Handoff {...props} />
      <Availability {...props} />
      <Review {...props} />
    </div>
  );
}
