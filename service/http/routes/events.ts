import { HandoffError } from "../../../common/errors.js";
import { event } from "../../api/events.js";
import { name } from "../../api/requests.js";
import type { Service } from "../../app/service.js";
import { validated } from "../input.js";
import { cursor, pageOf, paging, pathParameters, wait } from "../parameters.js";
import { problemOf } from "../problems.js";
import { type Call, READERS, type Route, route } from "../route.js";

const EVENT_STREAM = "text/event-stream";
/** How long a revoked key's silent stream may stay open. It is sent no further event in any case. */
const KEY_CHECK_SECONDS = 1;
/** Under the minute after which proxies commonly drop a silent connection. */
const HEARTBEAT_MS = 15_000;

type Filter = Parameters<Service["events"]>[1];

// Events have no `event:` name, so that `onmessage` also gets the types that later releases add.
async function* follow({ service, actor, exchange }: Call, filter: Filter): AsyncGenerator<Buffer> {
  let page = await service.events(actor, filter);
  let lastSentMs = Number.NEGATIVE_INFINITY;
  try {
    for (;;) {
      const frames = page.items.map((item) => `id: ${item.cursor}\ndata: ${JSON.stringify(item)}\n\n`);
      if (frames.length > 0 || performance.now() - lastSentMs >= HEARTBEAT_MS) {
        // An id alone delivers nothing, but tells a reconnecting client where `now` was.
        yield Buffer.from(frames.join("") || `id: ${page.nextCursor}\n\n`);
        lastSentMs = performance.now();
      }
      if (exchange.over) return;
      const next = { ...filter, cursor: page.nextCursor ?? undefined };
      page = await exchange.waitFor(KEY_CHECK_SECONDS, (waiting) => service.events(actor, next, waiting));
    }
  } catch (error) {
    if (!(error instanceof HandoffError)) throw error;
    yield Buffer.from(`event: error\ndata: ${JSON.stringify(problemOf(error))}\n\n`);
  }
}

export const eventRoutes: Route[] = [
  route({
    method: "GET",
    path: "/v1/events",
    id: "listEvents",
    summary: "Read the feed in order, as pages or as server-sent events",
    access: READERS,
    query: { workspace: name.optional(), operation: pathParameters.id.optional(), ...paging, wait: wait() },
    answer: pageOf(event),
    downloads: EVENT_STREAM,
    handle(call) {
      const { service, actor, exchange } = call;
      const { wait, ...filter } = call.query;
      if (!exchange.header("accept")?.includes(EVENT_STREAM)) {
        return exchange.waitFor(wait, (waiting) => service.events(actor, filter, waiting));
      }
      const resumed = validated(cursor, exchange.header("last-event-id"), "parameter") ?? filter.cursor;
      const headers = { "content-type": EVENT_STREAM, "x-accel-buffering": "no" };
      return exchange.stream(() => follow(call, { ...filter, cursor: resumed }), { headers });
    },
  }),
];
