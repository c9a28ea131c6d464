import { expect, test } from "vitest";
import { operator, PATIENTLY } from "../../support/service.js";
import { startRig } from "../operations/rig.js";

test("a drain's progress is not crowded out by the ends of another environment's sandboxes", async () => {
  const rig = await startRig();
  await rig.sh("w", "true");
  const [{ id, environment }] = await rig.sandboxes();
  const { ledger } = rig.service.context;
  await ledger.write("other ends", async (tx) => {
    const { workspaceId } = await tx.db.selectFrom("sandboxes").select("workspaceId").executeTakeFirst();
    for (let made = 0; made < 10_000; made++) {
      const data = { sandbox: `sb_${made}`, task: "main", environment: "elsewhere" };
      tx.emit({ tenant: operator.tenant, workspaceId, workspace: "w", operationId: null, type: "sandbox.gone", data });
    }
  });
  await rig.service.sandboxes.drain(operator, environment, { dryRun: false }, PATIENTLY);
  const { moved } = await rig.service.sandboxes.drainProgress(operator, environment, { since: "0" });
  expect(moved).toMatchObject([{ sandbox: id }]);
});
