import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { inspect } from "node:util";
import { sql } from "kysely";
import { describe, expect, test } from "vitest";
import { unpack } from "../../../../exporters/format/pack.js";
import { hasPrograms, stacks } from "../../../support/servers.js";
import { filesHolding, sha256 } from "../../http/api.js";
import { sh, startWorld } from "./world.js";

const VALUE = `s3cret-${process.pid}-0f9a1c`;
const secrets = {
  TOKEN: { env: "SERVICE_TOKEN" },
  THEIRS: { env: "SERVICE_TOKEN", tenants: ["other"] },
  UNSET: { env: "UNSET" },
};

async function ledgerText({ db }): Promise<string> {
  const tables = await db.introspection.getTables();
  const rows = await Promise.all(tables.map(({ name }) => sql`select * from ${sql.table(name)}`.execute(db)));
  return rows
    .flatMap((result) => result.rows.flatMap(Object.values))
    .map((value) => (Buffer.isBuffer(value) ? value : JSON.stringify(value)))
    .join();
}

/** Every record, and every object of every pack once decompressed. */
async function storeText(store): Promise<string> {
  const values = [];
  for await (const { key } of store.list("")) {
    const bytes = await store.read(key);
    values.push(...(bytes.toString("latin1", 0, 4) === "HOPK" ? (await unpack(bytes)).values() : [bytes]));
  }
  return values.join();
}

describe.runIf(hasPrograms("ps")).each(stacks)("secrets on the $name stack", ({ env }) => {
  test.each(["auto", "none"])("the action gets the value, and nothing keeps it (isolation %s)", async (isolation) => {
    const logged = [];
    const keep = (...line) => logged.push(inspect(line, { depth: 9 }));
    const { agent, propose, approver, ended, diskOf, service, home } = await startWorld({
      env: { ...(await env()), SERVICE_TOKEN: VALUE },
      config: { secrets, environments: { local: { adapter: "local", isolation } } },
      seams: { log: { debug: keep, info: keep, warn: keep, error: keep } },
    });
    const script = `printf %s "$TOKEN" | sha256sum > seen; echo "to stderr $TOKEN" >&2; echo "token=$TOKEN"
      until [ -e go ]; do sleep 0.05; done
      sh -c 'echo > left; sleep 600; :' "$TOKEN" & until [ -e left ]; do sleep 0.05; done`;
    const operation = await propose(sh(script, { secrets: ["TOKEN"] }));
    await approver.ok("POST", `/operations/${operation.id}/approve`, { digest: operation.operationDigest });
    await agent.get(`/operations/${operation.id}/logs?wait=60`);

    const argumentLists = execFileSync("ps", ["-A", "-ww", "-o", "args"], { encoding: "utf8", maxBuffer: 2 ** 26 });
    expect([argumentLists.includes("sha256sum > seen"), argumentLists.includes(VALUE)]).toEqual([true, false]);
    expect(await ledgerText(service.context.ledger)).not.toContain(VALUE);
    expect(filesHolding(home, VALUE)).toEqual([]);

    writeFileSync(join(await diskOf(), "go"), "");
    const done = await ended(operation);
    expect([done.state, done.execution.killed.length > 0]).toEqual(["completed", true]);
    expect(await agent.read("seen")).toContain(sha256(VALUE).slice(7));
    const logs = await agent.get(`/operations/${operation.id}/logs`);
    expect(logs).toMatchObject({ stdout: "token=[redacted]\n", stderr: "to stderr [redacted]\n" });
    await agent.run(sh('test -z "$TOKEN$SERVICE_TOKEN"'));

    const kept = [await ledgerText(service.context.ledger), await storeText(service.context.store)];
    for (const text of kept) expect(text).toContain("sha256sum > seen");
    for (const text of [...kept, logged.join(), JSON.stringify([done, await agent.get("/events")])]) {
      expect(text).not.toContain(VALUE);
    }
    expect(filesHolding(home, VALUE)).toEqual([]);
  });

  test("a secret that the tenant was not given, or that the worker lacks, runs nothing", async () => {
    const world = await startWorld({ env: { ...(await env()), SERVICE_TOKEN: VALUE }, config: { secrets } });
    const { agent, as, counted, runs } = world;
    for (const name of ["THEIRS", "SERVICE_TOKEN", "constructor"]) {
      const { code } = await agent.send("POST", "/workspaces/w/operations", counted("true", { secrets: [name] }));
      expect(code).toBe("unknown_secret");
    }
    const lacking = await agent.submit(counted("true", { secrets: ["UNSET"] }));
    expect(lacking).toMatchObject({ state: "failed", effect: "none", error: { code: "secret_unavailable" } });
    expect(runs()).toBe(0);
    await (await as("agent", { tenant: "other" })).run(counted('test -n "$THEIRS"', { secrets: ["THEIRS"] }));
    expect(runs()).toBe(1);
  });
});
