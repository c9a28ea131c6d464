import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { operator, PATIENTLY } from "../../support/service.js";
import { embedded, reviewer, startWorld } from "../maintenance/world.js";
import { carrying, INSTALL, NEVER_IDLE, SHOW } from "./helpers.js";

async function asking() {
  const world = await startWorld(embedded, { config: NEVER_IDLE });
  const { service } = world;
  const helpers = carrying(service);
  await helpers.set();
  const installed = await helpers.turn(INSTALL);
  const { tick, runs } = world.counted("approved");
  const asked = await world.sh("w", `${tick}; (${SHOW}) > seen`, { requireApproval: true });
  const approve = async ({ id, operationDigest } = asked) => {
    await service.operations.approve(reviewer, id, { digest: operationDigest });
    return service.operations.get(operator, id, { ...PATIENTLY, untilEnded: true });
  };
  return { ...world, ...helpers, installed, asked, approve, runs };
}

test("an approval binds what was just installed, and outlasts the sandbox", async () => {
  const { asked, copies, replace, installed, approve, files } = await asking();
  const [{ digest }] = await copies();
  expect(asked.binding.carried).toMatchObject({ digest });
  await replace(installed);
  expect(await approve()).toMatchObject({ state: "completed", execution: { carried: { digest } } });
  expect(await files("w")).toEqual({ seen: "package\nme\n" });
});

test("a carried file that changes in the sandbox meanwhile makes it stale", async () => {
  const { service, installed, approve, runs } = await asking();
  const { path } = await service.sandboxes.get(operator, installed.execution.sandbox);
  await writeFile(join(path, "node_modules/a/i.js"), "swapped");
  const ended = await approve();
  expect([ended.state, ended.error.message, await runs()]).toEqual([
    "stale",
    expect.stringContaining("carried paths"),
    0,
  ]);
});

test("so does a copy that cannot be restored, and the next approval binds none", async () => {
  const { replace, installed, rot, approve, runs, sh } = await asking();
  await replace(installed);
  await rot("package\n");
  expect([(await approve()).state, await runs()]).toEqual(["stale", 0]);
  const again = await sh("w", "true", { requireApproval: true });
  expect([again.binding.carried.digest, (await approve(again)).state]).toEqual([null, "completed"]);
});

test("so does a discard", async () => {
  const { replace, installed, approve } = await asking();
  await replace(installed, { discardCarried: true });
  await expect(approve()).rejects.toMatchObject({ code: "approval_stale" });
});

test("a workspace that carries nothing has no such field in a binding or a receipt", async () => {
  const { sh } = await startWorld(embedded);
  expect(JSON.stringify(await sh("w", "true"))).not.toContain("carried");
});
