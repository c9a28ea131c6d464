import { href } from "../links.js";
import { ApprovalCard } from "../parts/approval.js";
import { Section } from "../parts/elements.js";
import { HoldCard } from "../parts/hold.js";
import { Heading, page } from "../parts/layout.js";
import { OperationTable } from "../parts/operation-table.js";
import { Icon } from "../parts/status.js";
import { feedCursor, type Routes } from "../visit.js";
import { plural } from "../words.js";

const CARDS = 25;
const RECENT = 8;

export function addAttention(routes: Routes): void {
  routes.get("/", async (c) => {
    const { client } = c.var;
    const cursor = await feedCursor(c);
    const [holds, approvals, recent] = await Promise.all([
      client.holds.list({ limit: CARDS, brief: true }),
      client.operations.list({ state: "awaiting_approval", limit: CARDS, brief: true }),
      client.operations.list({ limit: RECENT, brief: true }),
    ]);
    const held = await Promise.all(
      holds.items.map(async (hold) => ({ hold, operation: await client.operations.get(hold.operation) })),
    );
    const waiting = held.length + approvals.items.length;
    const counts = Object.entries({ hold: holds, approval: approvals })
      .filter(([, { items }]) => items.length > 0)
      .map(([noun, { items, nextCursor }]) => (nextCursor ? "more than " : "") + plural(items.length, noun));
    const all = (state: string) => <a href={href(["operations"], { state })}>There are more: see all</a>;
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
            aside={holds.nextCursor ? all("held") : "Oldest first. Time never ends a hold."}
          >
            {held.map((each) => (
              <HoldCard {...each} />
            ))}
          </Section>
        )}
        {approvals.items.length > 0 && (
          <Section id="approvals" title="Approvals" aside={approvals.nextCursor && all("awaiting_approval")}>
            {approvals.items.toReversed().map((operation) => (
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
