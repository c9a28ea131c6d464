import { setImmediate } from "node:timers/promises";
import { expect, test } from "vitest";
import { eachAhead, mapAhead } from "../../common/concurrency.js";

/** Work in which later items end sooner. */
function tracked(failing?: number) {
  const state = { running: 0, most: 0 };
  const work = async (item: number) => {
    state.most = Math.max(state.most, ++state.running);
    for (let turn = item; turn < 8 && item !== failing; turn++) await setImmediate();
    state.running--;
    if (item === failing) throw new Error("failed");
    return item;
  };
  return { state, work };
}

test("results keep their order, with no more in flight than the width", async () => {
  const { state, work } = tracked();
  const results = [];
  for await (const result of mapAhead([0, 1, 2, 3, 4, 5], 3, work)) results.push(result);
  expect(results).toEqual([0, 1, 2, 3, 4, 5]);
  expect(state.most).toBe(3);
});

test("nothing is still running after a failure", async () => {
  const { state, work } = tracked(0);
  await expect(eachAhead([0, 1, 2, 3], 3, work)).rejects.toThrow("failed");
  expect(state).toEqual({ running: 0, most: 2 });
});
