import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { FolderStore } from "../../../exporters/stores/folder.js";
import { freePort } from "../../../infra/server.js";
import { diagnose } from "../../../service/app/doctor.js";
import { recordKey } from "../../../service/ledger/records.js";
import { ignoreCreateOnly } from "../../exporters/stores/sign.js";
import { hasServers, productionEnv, stacks } from "../../support/servers.js";
import { installation } from "./fixture.js";

async function homeEnv() {
  const home = await mkdtemp(join(tmpdir(), "handoff-doctor-"));
  onTestFinished(() => rm(home, { recursive: true }));
  return { HANDOFF_HOME: home, PATH: process.env.PATH };
}

/** What failed, as `name: "detail | fix"`. */
async function failures(env) {
  const { ok, checks } = await diagnose(env);
  const failed = checks.filter((check) => !check.ok);
  expect(ok).toBe(failed.length === 0);
  return Object.fromEntries(failed.map(({ name, detail, fix }) => [name, `${detail} | ${fix}`]));
}

const saying = (pattern: RegExp) => expect.stringMatching(pattern);

test.each(stacks)("a well $name stack passes every check", async (stack) => {
  const { ok, checks } = await diagnose({ ...(await homeEnv()), ...(await stack.env()) });
  expect(checks.map(({ name }) => name)).toEqual([
    "settings",
    "ledger",
    "queue",
    "store",
    "history",
    "environment local",
  ]);
  expect(ok).toBe(true);
});

test("a bad config or environment is named, and the rest is still checked", async () => {
  const env = await homeEnv();
  const HANDOFF_CONFIG = join(env.HANDOFF_HOME, "config.json");
  await writeFile(HANDOFF_CONFIG, "{ nonsense");
  expect(await failures({ ...env, HANDOFF_CONFIG })).toEqual({ settings: saying(/config.json: line 1/) });
  expect(await failures({ ...env, HANDOFF_LEASE_SECONDS: "soon" })).toEqual({ settings: saying(/HANDOFF_LEASE/) });

  const local = { adapter: "local", isolation: "none" };
  await writeFile(HANDOFF_CONFIG, JSON.stringify({ environments: { local, sealed: { ...local, network: false } } }));
  expect(await failures({ ...env, HANDOFF_CONFIG })).toEqual({ "environment sealed": saying(/environments.sealed/) });
});

test("a ledger that is behind its store, or not its store's, or damaged, is told apart", async () => {
  const env = await homeEnv();
  const store = new FolderStore(join(env.HANDOFF_HOME, "store"));
  expect(await failures(env)).toEqual({});
  await store.create(recordKey(1), Buffer.from("{}"));
  expect(await failures(env)).toEqual({ history: saying(/\| Run `handoff rebuild`/) });
  await writeFile(join(env.HANDOFF_HOME, "ledger.db"), "not a database, but long enough to have a header".repeat(99));
  expect(await failures(env)).toEqual({ ledger: saying(/\| Move the ledger's files/) });

  const other = await homeEnv();
  expect(await failures(other)).toEqual({});
  await rm(join(other.HANDOFF_HOME, "store"), { recursive: true });
  expect(await failures(other)).toEqual({ store: saying(/not the store this ledger wrote to/) });
});

describe.runIf(hasServers())("in production", () => {
  test("every broken part gets its own fix, and no password is shown", async () => {
    const env = { ...(await homeEnv()), ...(await productionEnv()) };
    const database = (changes) => Object.assign(new URL(env.HANDOFF_DATABASE_URL), changes).href;
    const found = await failures({
      ...env,
      HANDOFF_DATABASE_URL: database({ password: "hunter2" }),
      HANDOFF_REDIS_URL: `redis://:hunter2@127.0.0.1:${await freePort()}`,
      HANDOFF_STORE_URL: "s3://no-such-bucket",
    });
    expect(found).toEqual({
      ledger: saying(/\| Correct the user and password/),
      queue: saying(/ECONNREFUSED.*\| Check that Redis/),
      store: saying(/\| Create the bucket/),
    });
    expect(JSON.stringify(found)).not.toContain("hunter2");

    for (const [changes, fix] of [
      [{ pathname: "/absent" }, /\| Create the database/],
      [{ port: await freePort() }, /\| Check that PostgreSQL is running/],
    ]) {
      expect(await failures({ ...env, HANDOFF_DATABASE_URL: database(changes) })).toEqual({ ledger: saying(fix) });
    }
  });

  test("the command explains a store that the service refuses to open", async () => {
    const { cluster, proxy, env } = await installation();
    proxy.inject(/^POST .*uploadId=/, ignoreCreateOnly(env));
    const { code, stdout } = await cluster.command(["doctor"]);
    expect(stdout).toMatch(/FAILED +store .*ignores If-None-Match on multipart completion.*\n +Fix: Use a store/);
    expect(code).toBe(1);
    proxy.heal();
    expect((await cluster.command(["doctor"])).code).toBe(0);
  });
});
