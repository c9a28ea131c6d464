import { describe, expect, test } from "vitest";
import { stacks } from "../../support/servers.js";
import { operator, shortcuts, startService } from "../../support/service.js";
import { NOTHING } from "./world.js";

/** Queues each tenant's operations, one tenant after another, and returns whose each was in the order of their starts. */
async function orderOfStarts(env, queued: Record<string, number>, concurrencies: number[]) {
  const { service, env: shared } = await startService({ env, worker: false });
  const endings = [];
  for (const [tenant, count] of Object.entries(queued)) {
    const { submit, settle } = shortcuts(service, { ...operator, tenant });
    for (let index = 0; index < count; index++) {
      const { id } = await submit(`w${index}`, NOTHING);
      endings.push(() => settle(id));
    }
  }
  const [first, ...others] = concurrencies;
  const workers = await Promise.all(others.map(() => startService({ env: shared, worker: false })));
  await Promise.all([
    service.startWorker({ concurrency: first }),
    ...workers.map((worker, index) => worker.service.startWorker({ concurrency: others[index] })),
  ]);
  for (const ending of endings) expect((await ending()).state).toBe("completed");
  const starts = service.context.ledger.db
    .selectFrom("events")
    .select("tenant")
    .where("type", "=", "operation.preparing");
  return (await starts.orderBy("seq").execute()).map(({ tenant }) => tenant).join("");
}

describe.each(stacks)("turns on the $name stack", ({ env }) => {
  test("tenants take turns, however many operations the first one queued", async () => {
    expect(await orderOfStarts(await env(), { a: 12, b: 3, c: 2 }, [1])).toBe(`abcabcab${"a".repeat(9)}`);
  });

  test("with several workers and slots, a short queue does not wait for a long one", async () => {
    const order = await orderOfStarts(await env(), { a: 40, b: 3 }, [2, 2]);
    expect(order).toHaveLength(43);
    // In the order of arrival its last would be the 43rd. The margin is for slots that overtake each other.
    expect(order.lastIndexOf("b")).toBeLessThan(20);
  });
});
