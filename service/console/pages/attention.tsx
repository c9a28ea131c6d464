import { mapAhead } from "../../../common/concurrency.js";
import type { Hold } from "../../api/operation.js";
import type { HandoffClient } from "../../client/client.js";
import { ifFound } from "../../client/errors.js";
import { href } from "../links.js";
import { ApprovalCard } from "../parts/approval.js";
import { Section } from "../parts/elements.js";
import { asItStands, HoldCard } from "../parts/hold.js";
import { Heading, page } from "../parts/layout.js";
import { OperationTable } from "../parts/operation-table.js";
import { Icon } from "../parts/status.js";
import { feedCursor, type Routes } from "../visit.js";
import { plural } from "../words.js";
import type { Held } from "./decisions.js";

const CARDS = 25;
const RECENT = 8;
/** Bringing a conflict up to date merges two trees in memory. */
const HOLDS_AT_ONCE = 4;

/** Undefined if the hold has just been resolved. */
async function heldBy(client: HandoffClient, hold: Hold): Promise<Held | undefined> {
  const { workspace, task } = hold;
  const listed = await ifFound(client.operations.list({ workspace, task, state: "held", brief: true }));
  const operation = listed?.items.find(({ id }) => id === hold.operation);
  return operation && { operation, hold: await asItStands(client, hold) };
}

export function addAttention(routes: Routes): void {
  routes.get("/", async (c) => {
    const { client } = c.var;
    const cursor = await feedCursor(c);
    const [holds, approvals, recent] = await Promise.all([
      client.holds.list({ limit: CARDS, brief: true }),
      client.operations.approvals({ limit: CARDS }),
      client.operations.list({ limit: RECENT, brief: true }),
    ]);
    const held: Held[] = [];
    for await (const each of mapAhead(holds.items, HOLDS_AT_ONCE, (hold) => heldBy(client, hold)))
      if (each) held.push(each);
    const waiting = held.length + approvals.total;
    const counts = [
      held.length > 0 && (holds.nextCursor ? "more than " : "") + plural(held.length, "hold"),
      approvals.total > 0 && plural(approvals.total, "approval"),
    ].filter(Boolean);
    const all = (state: string, text: string) => <a href={href(["operations"], { state })}>{text}</a>;
    const firstRun = (
      <>
        Nothing has run yet. Try <code>handoff run -w demo -- echo hello</code>
      </>
    );
    return page(
      c,
      { title: waiting > 0 ? `(${waiting}) Attention` : "Attention", area: "Attention", live: { cursor } },
      <>
        {waiting > 0 ? (
          <Heading title="Needs a person">Waiting for a decision: {counts.join(" and ")}.</Heading>
        ) : (
          <div class="card calm" id="calm">
            <span class="dot good">
              <Icon shape="good" />
            </span>
            <h1>Nothing needs you</h1>
            <p class="quiet">No operation is held, and none is awaiting approval.</p>
          </div>
        )}
        {held.length > 0 && (
          <Section
            id="holds"
            title="Holds"
            aside={holds.nextCursor ? all("held", "There are more: see all") : "Oldest first. Time never ends a hold."}
          >
            {held.map((each) => (
              <HoldCard {...each} />
            ))}
          </Section>
        )}
        {approvals.items.length > 0 && (
          <Section
            id="approvals"
            title="Approvals"
            aside={[
              "Soonest to expire first. ",
              approvals.nextCursor && all("awaiting_approval", `See all ${approvals.total}`),
            ]}
          >
            {approvals.items.map((operation) => (
              <ApprovalCard operation={operation} />
            ))}
          </Section>
        )}
        <Section id="recent" title="Recent activity" aside={<a href={href(["operations"])}>All operations</a>}>
          <OperationTable operations={recent.items} empty={firstRun} />
        </Section>
      </>,
    );
  });
}
