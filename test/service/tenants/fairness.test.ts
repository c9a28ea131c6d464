import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Rotation } from "../../../service/worker/rotation.js";
import { stacks } from "../../support/servers.js";
import { operator, shortcuts, startService } from "../../support/service.js";
import { gate } from "../operations/rig.js";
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

  test("on a full machine a tenant gets no more slots than processors, and the rest stay free for others", async () => {
    const { service } = await startService({ env: await env(), worker: false });
    const submit = async (tenant: string, workspace: string) =>
      ({
        kind: "operation",
        id: (await shortcuts(service, { ...operator, tenant }).submit(workspace, NOTHING)).id,
      }) as const;
    // With the clock still, no step grows old enough to count as waiting.
    const clock = vi.spyOn(performance, "now").mockReturnValue(performance.now());
    const end = gate();
    onTestFinished(() => {
      clock.mockRestore();
      end.open();
    });
    const isFull = vi.fn(() => true);
    const rotation = new Rotation(service.context, { processors: 2, isFull });
    const serve = (wakeup) =>
      new Promise((started) => rotation.serve(wakeup, ({ id }) => Promise.resolve(started(id)).then(end.pass)));
    for (const [index, tenant] of ["other", "busy", "busy"].entries()) await serve(await submit(tenant, `w${index}`));

    const third = await submit("busy", "third");
    const asked = isFull.mock.calls.length;
    const heldBack = serve(third);
    await expect.poll(() => isFull.mock.calls.length, { timeout: 60_000 }).toBeGreaterThan(asked + 1);
    const quiet = await submit("quiet", "w");
    expect(await heldBack).toBe(quiet.id);

    const again = serve(third);
    isFull.mockReturnValue(false);
    expect(await again).toBe(third.id);
  });
});
