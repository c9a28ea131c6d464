import { isoTime } from "../../common/time.js";
import type { Event } from "../api/events.js";
import type { Context } from "../app/context.js";
import type { Service } from "../app/service.js";
import { tenantTopic } from "../ledger/changes.js";
import { limitOf, numericCursor } from "../ledger/paging.js";
import type { EventRow } from "../ledger/tables.js";
import { findOperation } from "./rows.js";

/** It reads only up to the feed's end, so a cursor never skips an event. */
export function eventsOf({ ledger: { db, dialect, changes } }: Context): Service["events"] {
  return async ({ tenant }, filter, waiting) => {
    const { cursor = "0", workspace, operation } = filter;
    const after = cursor === "now" ? await dialect.feed.end(db) : numericCursor(cursor);
    let query = db.selectFrom("events").selectAll().where("seq", ">", after).orderBy("seq").limit(limitOf(filter));
    if (operation === undefined) query = query.where("tenant", "=", tenant);
    else query = query.where("operationId", "=", (await findOperation(db, tenant, operation)).id);
    if (workspace !== undefined) query = query.where("workspace", "=", workspace);
    const rows = await changes.until(
      [tenantTopic(tenant)],
      waiting,
      async () => query.where("seq", "<=", await dialect.feed.end(db)).execute(),
      (found) => found.length > 0,
    );
    return { items: rows.map(viewEvent), nextCursor: String(rows.at(-1)?.seq ?? after) };
  };
}

export function viewEvent({ seq, type, at, workspace, operationId, data }: EventRow): Event {
  // `emit` has checked that the data fits the type.
  return { cursor: String(seq), type, at: isoTime(at), workspace, operation: operationId, data } as Event;
}
