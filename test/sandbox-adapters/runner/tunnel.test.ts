import { createHash } from "node:crypto";
import { once } from "node:events";
import { buffer } from "node:stream/consumers";
import { setImmediate as nextTurn } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Multiplexer } from "../../../sandbox-adapters/runner/tunnel/multiplexer.js";
import { BATCH_BYTES, WINDOW_BYTES } from "../../../sandbox-adapters/runner/tunnel/protocol.js";

/** Two ends that hand each other their batches, and a server that does `serve` with each connection. */
function joined(serve) {
  const carry = (from, to) =>
    setImmediate(() => {
      if (!from.hasPending) return;
      const batch = from.take();
      expect(batch.body.length).toBeLessThanOrEqual(BATCH_BYTES);
      to.deliver(batch);
      carry(from, to);
    });
  const near = new Multiplexer({ onPending: () => carry(near, far) });
  const far = new Multiplexer({ onPending: () => carry(far, near), onOpen: serve });
  return { near, far };
}

test("each connection gets its own bytes back, whole and in order, and both ends then forget it", async () => {
  const lengths = fc.array(fc.oneof(fc.nat(100), fc.nat(1.5 * WINDOW_BYTES)), { maxLength: 4 });
  const echoes = fc.asyncProperty(fc.array(lengths, { minLength: 1, maxLength: 4 }), async (connections) => {
    const { near, far } = joined((channel) => channel.pipe(channel));
    const exchange = async (writes: number[], at: number) => {
      const parts = writes.map((outputLength, n) =>
        createHash("shake128", { outputLength }).update(`${at} ${n}`).digest(),
      );
      const channel = near.open(80);
      for (const part of parts) channel.write(part);
      expect((await buffer(channel.end())).equals(Buffer.concat(parts))).toBe(true);
    };
    await Promise.all(connections.map(exchange));
    await expect.poll(() => near.connections + far.connections, { interval: 1 }).toBe(0);
  });
  await fc.assert(echoes, { seed: 14, numRuns: 25 });
});

test("a reader that stops holds one window, and what was sent before a hang-up is still read", async () => {
  const { near } = joined((channel, port) =>
    port === 1 ? channel.write(Buffer.alloc(3 * WINDOW_BYTES)) : channel.write("last words", () => channel.destroy()),
  );
  const [unread, brief] = [near.open(1), near.open(2)];
  await expect.poll(() => unread.readableLength).toBe(WINDOW_BYTES);
  expect(`${await buffer(brief)}`).toBe("last words");
  await nextTurn();
  expect(unread.readableLength).toBe(WINDOW_BYTES);
  unread.destroy();
  await once(unread, "close");
});

test.each([
  ["sends past its window", [WINDOW_BYTES, 1].map((bytes) => ({ type: "data", id: 0, bytes }))],
  ["announces more than it carries", [{ type: "data", id: 0, bytes: WINDOW_BYTES + 2 }]],
  [
    "sends after its end",
    [
      { type: "end", id: 0 },
      { type: "data", id: 0, bytes: 1 },
    ],
  ],
])("a sandbox that %s is refused", (_, messages) => {
  const near = new Multiplexer({ onPending() {} });
  near.open(80);
  const deliver = () => near.deliver({ messages, body: Buffer.alloc(WINDOW_BYTES + 1) });
  expect(deliver).toThrow(expect.objectContaining({ code: "invalid_reply" }));
});
