import { expect, test } from "vitest";
import { Content, nodeBytesCache } from "../../../exporters/content.js";
import { startRig } from "./rig.js";

test("the cache of folder records counts all the memory that a small record keeps", async () => {
  const rig = await startRig();
  await rig.sh("w", "mkdir d; touch d/a");
  const { context } = rig.service;
  const { tree } = await context.ledger.db.selectFrom("workspaces").select("tree").executeTakeFirstOrThrow();
  const { store, catalog } = context.content("default");
  const cache = nodeBytesCache();
  expect(await new Content(store, catalog, cache).reader.lookup(tree, "d/a")).toMatchObject({ type: "file" });

  const kept = [...new Set([...cache.values()].map(({ buffer }) => buffer))];
  expect(kept).toHaveLength(2);
  expect(kept[0].byteLength + kept[1].byteLength).toBeLessThan(cache.calculatedSize);
});
