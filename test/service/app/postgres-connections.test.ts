import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { sql } from "kysely";
import { describe, expect, onTestFinished, test } from "vitest";
import { postgresUser } from "../../../infra/programs.js";
import { freePort, Server } from "../../../infra/server.js";
import { query, startPostgres } from "../../../infra/servers.js";
import { silentLog } from "../../../service/app/log.js";
import { openService } from "../../../service/app/open.js";
import { openPostgres } from "../../../service/ledger/postgres.js";
import { findProgram, hasPrograms, hasServers, productionEnv, programs } from "../../support/servers.js";
import { startService } from "../../support/service.js";
import { certificate, changed, commandLine, serverFolder } from "./connections.js";
import { OPEN, until } from "./fixture.js";

/** A new database behind PgBouncer, which has fewer connections than one process opens. */
async function pooled(mode = "transaction") {
  const direct = new URL((await productionEnv()).HANDOFF_DATABASE_URL);
  const [cwd, port, name] = [await serverFolder(), await freePort(), direct.pathname.slice(1)];
  await writeFile(join(cwd, "users"), `"${direct.username}" "${direct.password}"\n`);
  const settings = [
    ...["[databases]", `${name} = host=127.0.0.1 port=${direct.port}`],
    ...["[pgbouncer]", "listen_addr = 127.0.0.1", `listen_port = ${port}`, "unix_socket_dir ="],
    ...["auth_type = scram-sha-256", "auth_file = users", `pool_mode = ${mode}`, "default_pool_size = 2"],
  ];
  await writeFile(join(cwd, "pgbouncer.ini"), `${settings.join("\n")}\n`);
  const url = changed(direct.href, { port });
  const server = new Server({
    program: findProgram("pgbouncer"),
    args: ["pgbouncer.ini"],
    options: { ...postgresUser, cwd },
    crashSignal: "SIGKILL",
    ready: () => query(url, "select 1"),
  });
  onTestFinished(() => server.stop());
  await server.start();
  return url;
}

async function ledgerCheck() {
  const { cluster, said } = await commandLine();
  return { cluster, at: (url: string) => said("ledger", { HANDOFF_DATABASE_URL: url }) };
}

async function expectIdleTransactionToLoseItsLock(url: string) {
  const [paused, other] = [openPostgres(url, 300, silentLog), openPostgres(url, 60_000, silentLog)];
  onTestFinished(async () => void (await Promise.all([paused.db.destroy(), other.db.destroy()])));
  await query(url, "create table marks (who text)");
  const lost = paused.transaction(async (db) => {
    await paused.dialect.exclusive(db, "subject");
    await sql`insert into marks values ('paused')`.execute(db);
    // This gets the lock only when the server ends the transaction that waits for it.
    await other.transaction(async (held) => {
      await other.dialect.exclusive(held, "subject");
      await sql`insert into marks values ('other')`.execute(held);
    });
  });
  await expect(lost).rejects.toMatchObject({ code: "ledger_unavailable" });
  expect(await query(url, "select who from marks")).toEqual([{ who: "other" }]);
  // Whoever gets the connection next inherits neither the limit nor the lock.
  const left = `select current_setting('idle_in_transaction_session_timeout') as limit, count(*)::int as locks
    from pg_locks join pg_database on oid = database where locktype = 'advisory' and datname = current_database()`;
  expect(await query(url, left)).toEqual([{ limit: "0", locks: 0 }]);
}

describe.runIf(hasServers())("PostgreSQL", () => {
  test("ends a transaction that is idle for a lease", async () => {
    await expectIdleTransactionToLoseItsLock((await productionEnv()).HANDOFF_DATABASE_URL);
  });

  test("opening names a wrong account, database or URL, and shows no password", async () => {
    const [url, { cluster }] = [(await productionEnv()).HANDOFF_DATABASE_URL, await commandLine()];
    for (const [HANDOFF_DATABASE_URL, fix] of [
      [changed(url, { password: "hunter2" }), "Correct the user and password"],
      [changed(url, { password: "" }), "Correct the user and password"],
      [changed(url, { pathname: "/absent" }), "Create the database"],
      [`${url}?sslmode=require`, "Turn on TLS in the server"],
      [`${url}?sslrootcert=${cluster.folder}/absent`, "Correct sslrootcert"],
      ["postgres://handoff:hunter2#@127.0.0.1:1/x", "percent-encode"],
    ]) {
      const error = await openService({ env: { ...cluster.env, HANDOFF_DATABASE_URL } }).catch((thrown) => thrown);
      expect(error).toMatchObject({ code: "ledger_unavailable", message: expect.stringContaining(fix) });
      expect(error.message).not.toContain("hunter2");
    }
  });

  test.runIf(hasPrograms("openssl"))("each fault of TLS is told apart, and its fix works", async () => {
    const { env, close } = await startPostgres(programs().postgres, { fsync: false });
    onTestFinished(close);
    const [plain, { key, cert }, { at }] = [env.HANDOFF_DATABASE_URL, await certificate(), await ledgerCheck()];
    for (const setting of [`ssl_key_file = '${key}'`, `ssl_cert_file = '${cert}'`, "ssl = on"]) {
      await query(plain, `alter system set ${setting}`);
    }
    const [{ hba_file }] = await query(plain, "show hba_file");
    await writeFile(hba_file, "hostssl all all 127.0.0.1/32 scram-sha-256\n");
    await query(plain, "select pg_reload_conf()");
    await until(async () => /^failed: .*\| Add sslmode=verify-full/.test(await at(plain)));

    const url = changed(plain, { hostname: "localhost" });
    expect(await at(`${url}?sslmode=require`)).toMatch(/^failed: .*self.signed.*\| Unlike psql.*sslrootcert=FILE/);
    expect(await at(`${url}?sslmode=require&sslrootcert=${cert}`)).toMatch(/^ok:/);
    expect(await at(`${url}?sslmode=no-verify`)).toMatch(/^ok:/);
  });
});

describe.runIf(hasServers() && hasPrograms("pgbouncer"))("PgBouncer", () => {
  test("in transaction mode, two services migrate at once, run tasks side by side and collect", async () => {
    const env = {
      ...(await productionEnv()),
      HANDOFF_DATABASE_URL: await pooled(),
      HANDOFF_HOME: await serverFolder(),
    };
    const config = { environments: { local: OPEN } };
    const [one, two] = await Promise.all([startService({ env, config }), startService({ env, config })]);
    const names = ["a", "b", "c", "d"];
    const ran = names.map((task, at) => (at % 2 ? one : two).sh("site", `printf ${task} > ${task}`, { task }));
    expect((await Promise.all(ran)).map(({ state }) => state)).toEqual(names.map(() => "completed"));
    expect(await one.service.maintenance.gc({ dryRun: false, graceSeconds: 0 })).toMatchObject({ problems: [] });
    expect(await two.service.maintenance.rebuild()).toMatchObject({ problems: [] });
    expect(await two.files("site")).toEqual({ a: "a", b: "b", c: "c", d: "d" });
    await one.service.maintenance.deleteWorkspace(one.operator, "site");
  });

  test("a transaction that is idle for a lease is still ended", async () => {
    await expectIdleTransactionToLoseItsLock(await pooled());
  });

  test("its refusals are named", async () => {
    const [url, { at }] = [await pooled("statement"), await ledgerCheck()];
    expect(await at(url)).toMatch(/^failed: .*\| Set PgBouncer's pool_mode/);
    expect(await at(changed(url, { password: "wrong" }))).toMatch(/^failed: .*\| Correct the user and password/);
    expect(await at(changed(url, { pathname: "/absent" }))).toMatch(/^failed: .*\| Create the database/);
  });
});
