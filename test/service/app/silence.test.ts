import { sql } from "kysely";
import { describe, expect, onTestFinished, test } from "vitest";
import { Link } from "../../../infra/link.js";
import { silentLog } from "../../../service/app/log.js";
import { openPostgres } from "../../../service/ledger/postgres.js";
import { hasServers, productionEnv } from "../../support/servers.js";
import { startService } from "../../support/service.js";

// Leases and locks last so long here that none ends by itself.
const HOUR_SECONDS = 3600;
const PATIENTLY = { timeout: 100_000, interval: 100 };

async function linkTo(url: string) {
  const link = await Link.to(Number(new URL(url).port));
  onTestFinished(() => link.close());
  return link;
}

function open(url: string) {
  const database = openPostgres(url, HOUR_SECONDS * 1000, silentLog);
  onTestFinished(() => database.db.destroy());
  return database;
}

describe.runIf(hasServers())("when connections go silent for good", () => {
  test("work goes on over new ones to the ledger, the queue and the store", async () => {
    const env = await productionEnv();
    const links = [];
    for (const name of ["HANDOFF_DATABASE_URL", "HANDOFF_REDIS_URL", "AWS_ENDPOINT_URL"]) {
      links.push(await linkTo(env[name]));
      env[name] = links.at(-1).through(env[name]);
    }
    const { sh, run, files } = await startService({ env: { ...env, HANDOFF_LEASE_SECONDS: `${HOUR_SECONDS}` } });
    await sh("w", "echo before > log");
    for (const link of links) link.cut();
    for (const link of links) link.repair();
    const request = { kind: "exec", command: ["sh", "-c", "echo after >> log"] };
    await expect.poll(async () => (await run("w", request, "once")).state, PATIENTLY).toBe("completed");
    await expect.poll(() => files("w"), PATIENTLY).toEqual({ log: "before\nafter\n" });
  });

  test("a transaction that is cut off fails and loses its locks, while a query that only waits is left alone", async () => {
    const url = (await productionEnv()).HANDOFF_DATABASE_URL;
    const link = await linkTo(url);
    const [cutOff, patient] = [open(link.through(url)), open(url)];
    let waiting: Promise<unknown>;
    const lost = cutOff.transaction(async (db) => {
      await cutOff.dialect.exclusive(db, "subject");
      waiting = patient.transaction((own) => patient.dialect.exclusive(own, "subject").then(() => "got it"));
      // This outlasts the silence after which the server is asked, so the other has been asked about.
      await sql`select pg_sleep(4)`.execute(db);
      link.cut();
      link.repair();
      await sql`select 1`.execute(db);
    });
    await expect(lost).rejects.toMatchObject({
      code: "ledger_unavailable",
      message: expect.stringContaining("silent"),
    });
    expect(await waiting).toBe("got it");
  });
});
