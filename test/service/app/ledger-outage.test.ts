import { describe, expect, onTestFinished, test, vi } from "vitest";
import { HandoffError } from "../../../common/errors.js";
import { startPostgres } from "../../../infra/servers.js";
import { hasServers, programs } from "../../support/servers.js";
import { startService } from "../../support/service.js";
import { OPEN, until } from "./fixture.js";

/** No lease runs out during a test, so work goes on only if its lease is handed back. */
const LONG_LEASE = { HANDOFF_LEASE_SECONDS: "3600" };
const config = { environments: { local: OPEN } };
const APPEND = { kind: "exec" as const, command: ["sh", "-c", "echo once >> out"] };

describe.runIf(hasServers())("after PostgreSQL crashes", () => {
  test("work goes on without waiting for its lease, whichever step was cut", async () => {
    const { server, env, close } = await startPostgres(programs().postgres, { fsync: false });
    onTestFinished(close);
    let crashBefore = "";
    let failedReturns = 0;
    const aroundWrite = async (name, write) => {
      if (name === crashBefore) {
        crashBefore = "";
        await server.stop();
      }
      return write().catch((error) => {
        if (name === "lease.return") failedReturns++;
        throw error;
      });
    };
    const { submit, settle, files } = await startService({
      config,
      env: { ...env, ...LONG_LEASE },
      seams: { aroundWrite },
    });
    for (const [index, step] of ["operation.admit", "operation.ended", "operation.commit"].entries()) {
      crashBefore = step;
      const { id } = await submit(`site${index}`, APPEND);
      await until(() => failedReturns > index);
      await server.start();
      expect(await vi.waitFor(() => settle(id), 30_000)).toMatchObject({ state: "completed" });
      expect(await files(`site${index}`)).toEqual({ out: "once\n" });
    }
  });
});

test("a claim that commits while its answer is lost is handed back", async () => {
  let claims = 0;
  const aroundWrite = async (name, write) => {
    const result = await write();
    if (name === "lease.claim" && claims++ === 0) throw new HandoffError("ledger_unavailable", "the answer was lost");
    return result;
  };
  const { run, files } = await startService({ config, env: LONG_LEASE, seams: { aroundWrite } });
  expect(await run("site", APPEND)).toMatchObject({ state: "completed" });
  expect(await files("site")).toEqual({ out: "once\n" });
  expect(claims).toBeGreaterThan(1);
});
