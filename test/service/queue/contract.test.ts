import { describe, expect, test } from "vitest";
import { hasServers, sharedEnv } from "../../support/servers.js";
import { gatedHandler, queueAt, until, wakeup } from "./fixture.js";

const kinds = [{ name: "in-process", url: async () => undefined as string | undefined }];
if (hasServers()) kinds.push({ name: "BullMQ", url: async () => (await sharedEnv()).HANDOFF_REDIS_URL });

describe.each(kinds)("the $name queue", ({ url }) => {
  test("keeps wake-ups until there is a consumer, merging equal ones, and delivers them in order", async () => {
    const queue = await queueAt(await url());
    const distinct = [wakeup("a"), { kind: "sandbox" as const, id: "a" }, wakeup("with:colon"), wakeup("12")];
    for (let round = 0; round < 25; round++) for (const one of distinct) await queue.announce(one);
    expect(await queue.depth()).toBe(4);
    const seen = [];
    await queue.consume(async (one) => void seen.push(one), 1);
    await until(() => seen.length === 4);
    expect(seen).toEqual(distinct);
    expect(await queue.depth()).toBe(0);
  });

  test.each(["finished", "failed"])("a %s wake-up is not repeated, and swallows no new one", async (ending) => {
    const queue = await queueAt(await url());
    const seen = [];
    await queue.consume(async ({ id }) => {
      seen.push(id);
      if (ending === "failed") throw new Error("the handler failed");
    }, 1);
    for (const [index, id] of ["a", "a", "a", "last"].entries()) {
      await queue.announce(wakeup(id));
      await until(() => seen.length > index);
    }
    expect(seen).toEqual(["a", "a", "a", "last"]);
  });

  test("a running wake-up swallows no new one, and does not hold it back", async () => {
    const [queue, gate] = [await queueAt(await url()), gatedHandler()];
    await queue.consume(gate.handler, 2);
    for (const count of [1, 2]) {
      await queue.announce(wakeup("a"));
      await until(() => gate.started.length === count);
    }
    for (let round = 0; round < 5; round++) await queue.announce(wakeup("a"));
    expect(await queue.depth()).toBe(1);
    gate.open();
    await until(() => gate.finished.length === 3);
  });

  test("runs no more handlers at once than its concurrency", async () => {
    const [queue, gate] = [await queueAt(await url()), gatedHandler()];
    for (let index = 0; index < 10; index++) await queue.announce(wakeup(`${index}`));
    await queue.consume(gate.handler, 3);
    await until(() => gate.started.length >= 3);
    expect(await queue.depth()).toBe(7);
    gate.open();
    await until(() => gate.finished.length === 10);
    expect(new Set(gate.finished).size).toBe(10);
  });

  test("stopping waits for running handlers, and leaves the rest to the next consumer", async () => {
    const [queue, first, second] = [await queueAt(await url()), gatedHandler(), gatedHandler()];
    const consumer = await queue.consume(first.handler, 4);
    await queue.announce(wakeup("running"));
    await until(() => first.started.length === 1);
    const stopped = consumer.stop().then(() => [...first.finished]);
    await queue.announce(wakeup("later"));
    await queue.consume(second.handler, 1);
    await until(() => second.started.length === 1);
    first.open();
    second.open();
    expect(await stopped).toEqual(["running"]);
    expect(second.started).toEqual(["later"]);
    await consumer.stop();
  });

  test("installations that share a server do not share wake-ups", async () => {
    const [ours, theirs] = [await queueAt(await url()), await queueAt(await url())];
    await ours.announce(wakeup("a"));
    expect([await ours.depth(), await theirs.depth()]).toEqual([1, 0]);
  });
});
