import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { reviewer } from "../maintenance/world.js";
import { eventually, startWorld } from "../processes/world.js";
import { carrying, NEVER_IDLE } from "./helpers.js";

const WRITER = `mkdir -p node_modules; trap 'echo bye > node_modules/last; exit 0' TERM
while :; do echo $((i=i+1)) > node_modules/count; sleep 0.005; done`;

test("a process runs on after a scan, makes an approval stale without harm, and has its last write carried", async () => {
  const { service, start, sh, onDisk, ended, process } = await startWorld({ config: NEVER_IDLE });
  const { set, turn, replace } = carrying(service);
  await set();
  const started = await start("writer", WRITER);
  await eventually(() => onDisk("node_modules/count")).not.toBe("");
  const asked = await sh("w", "true", { requireApproval: true });
  const seen = Number(await onDisk("node_modules/count"));
  await eventually(async () => Number(await onDisk("node_modules/count"))).toBeGreaterThan(seen + 1);
  await service.operations.approve(reviewer, asked.id, { digest: asked.operationDigest });
  expect([(await ended(asked.id)).state, (await process("writer")).state]).toEqual(["stale", "running"]);

  await replace(started);
  expect((await turn("cat node_modules/last")).stdout).toBe("bye\n");
});

test("what a process installs between turns is copied too", async () => {
  const { service, start, sh, folder, clock, onDisk } = await startWorld({
    config: { limits: { carryIdleSeconds: 0 } },
  });
  const { set, copies } = carrying(service);
  await set();
  await sh("w", "mkdir node_modules");
  await start("late", "until [ -e go ]; do sleep 0.02; done; echo > node_modules/a; exec sleep 1000");
  const dueAt = async () =>
    (await service.context.ledger.db.selectFrom("sandboxes").selectAll().execute())[0].carryDueAt;
  await eventually(async () => (await dueAt()) - Date.now()).toBeGreaterThan(60_000);
  await eventually(copies).toMatchObject([{ files: 1 }]);
  await writeFile(join(await folder(), "go"), "");
  await eventually(() => onDisk("node_modules/a")).toBe("\n");
  clock.skewMs += 301_000;
  await eventually(copies).toMatchObject([{ files: 2 }]);
});
