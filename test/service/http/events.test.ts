import { EventSourceParserStream } from "eventsource-parser/stream";
import { describe, expect, test } from "vitest";
import { stacks } from "../../support/servers.js";
import { startApi } from "./api.js";

async function subscribe(caller, query = "", headers = {}) {
  const response = await caller.raw("GET", `/events?${query}`, undefined, { accept: "text/event-stream", ...headers });
  expect(response.headers.get("content-type")).toBe("text/event-stream");
  const messages = response.body.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream());
  /** Reads up to an event of this type, or to the end of the stream. */
  return async (type?: string) => {
    const seen = [];
    for await (const { id, data } of messages.values({ preventCancel: true })) {
      seen.push({ id, ...JSON.parse(data) });
      if (type && seen.at(-1).type === type) break;
    }
    return seen;
  };
}

describe.each(stacks)("events on the $name stack", ({ env }) => {
  test("the stream is the same feed as the pages, live, and resumes after an id", async () => {
    const { admin, as } = await startApi({ env: await env() });
    await admin.put("before", "1");
    const start = (await admin.get("/events?cursor=now")).nextCursor;
    const until = await subscribe(admin, "cursor=now");
    const polled = admin.get(`/events?cursor=${start}&wait=60&limit=1`);
    await (await as("agent", { tenant: "other" })).put("theirs", "2");
    await admin.put("after", "3");

    const live = await until("operation.completed");
    const { items } = await admin.get(`/events?cursor=${start}`);
    expect(live).toEqual(items.slice(0, live.length).map((item) => ({ ...item, id: item.cursor })));
    expect(new Set(live.map((event) => event.operation).filter(Boolean)).size).toBe(1);
    expect((await polled).items).toEqual([items[0]]);
    const resumed = await subscribe(admin, "cursor=now", { "last-event-id": live[0].id });
    expect(await resumed("operation.completed")).toEqual(live.slice(1));
  });

  test("revoking a key ends its stream and its waits before the next event", async () => {
    const { admin, as } = await startApi({ env: await env() });
    const reader = await as("reader");
    const polled = reader.send("GET", "/events?wait=60");
    const until = await subscribe(reader);
    await admin.ok("DELETE", `/keys/${reader.id}`);
    await admin.put("a", "1");
    expect(await until()).toMatchObject([{ code: "unauthorized" }]);
    expect((await polled).status).toBe(401);
  });
});

test("a bad cursor is a problem, not a stream", async () => {
  const { admin } = await startApi();
  expect((await admin.send("GET", "/events?cursor=x", undefined, { accept: "text/event-stream" })).status).toBe(400);
});
