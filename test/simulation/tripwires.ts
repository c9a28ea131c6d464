/** The order in which an operation may take its states. Only an end can follow any of them. */
const STEPS = {
  queued: ["awaiting_approval", "preparing"],
  awaiting_approval: ["queued"],
  preparing: ["queued", "awaiting_approval", "running", "exporting", "held"],
  running: ["exporting", "held"],
  exporting: ["held"],
  held: ["exporting"],
};
const allowed = Object.entries(STEPS).flatMap(([from, next]) => next.map((to) => `'${from} ${to}'`));
const changed = (...columns: string[]) => columns.map((name) => `new."${name}" is not old."${name}"`).join(" or ");
const rewritten = (name: string) => `old."${name}" is not null and (${changed(name)})`;
const starts = "new.state = 'running' and old.state <> 'running'";

const WIRES = [
  ...["start", "execution", "handoff", "outcome"].map((name) => [
    `P7: an operation's ${name} was rewritten`,
    `update of ${name} on operations`,
    rewritten(name),
  ]),
  [
    "P7: an ended operation changed",
    "update on operations",
    `old.open = 0 and (${changed("open", "state", "effect", "error", "execution", "handoff", "salvage", "dueAt")})`,
  ],
  [
    "P2: an operation went back to an earlier state",
    "update of state on operations",
    `new.open = 1 and new.state <> old.state and old.state || ' ' || new.state not in (${allowed})`,
  ],
  [
    "P7: a hold ended without a resolution",
    "update of state on operations",
    `new.state <> 'held' and exists (select 1 from holds where "operationId" = new.id and open = 1)`,
  ],
  [
    "P3: an action started beside a hold",
    "update of state on operations",
    `${starts} and exists (select 1 from holds where "workspaceId" = new."workspaceId" and open = 1
      and (kind <> 'conflict' or task = new.task))`,
  ],
  [
    "P3: an action started out of its turn",
    "update of state on operations",
    `${starts} and exists (select 1 from operations where "workspaceId" = new."workspaceId" and task = new.task
      and open = 1 and position <= new.position and id <> new.id)`,
  ],
  ["P7: a version changed", "update on versions", "1"],
  ["P7: a hold changed", "update on holds", `${changed("digest", "body", "kind")} or new.open > old.open`],
  ["P7: a hold was resolved twice", "update of open on holds", "old.open = 0"],
  ["P7: a hold was removed", "delete on holds", "1"],
  ["P7: a resolution changed", "update on resolutions", "1"],
  ["P7: a resolution was removed", "delete on resolutions", "1"],
  ["P7: an operation was removed", "delete on operations", "1"],
  ["P9: the head skipped or went back", "update of head on workspaces", "new.head <> old.head + 1"],
];

/** Triggers that note each broken rule in a table, so that not even one transaction's worth goes unseen. */
export const TRIPWIRES = [
  "create table tripped (rule text)",
  ...WIRES.map(
    ([rule, event, when], index) =>
      `create trigger wire${index} after ${event} when ${when}
        begin insert into tripped values ('${rule.replaceAll("'", "''")}'); end`,
  ),
].join(";\n");
