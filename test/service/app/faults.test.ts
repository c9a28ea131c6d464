import { readdirSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { Queue } from "bullmq";
import { Redis } from "ioredis";
import { describe, expect, onTestFinished, test } from "vitest";
import { query, startPostgres, startValkey } from "../../../infra/servers.js";
import { ignoreCreateOnly } from "../../exporters/stores/sign.js";
import { refuse, sendPart } from "../../support/fault-proxy.js";
import { hasServers, programs } from "../../support/servers.js";
import { deployment, installation, metricsOf, outputOf, until } from "./fixture.js";

const PACK_WRITE = /^PUT .*\/packs\//;

describe.runIf(hasServers())("faults in production", () => {
  test("a worker is killed twice in the middle of one export, and it still finishes", async () => {
    const { cluster, proxy, worker, client, gated, open, started } = await deployment();
    let victim = worker;
    proxy.inject(PACK_WRITE, () => victim.child.kill("SIGKILL"));
    open("a");
    const operation = await client.operations.submit("site", gated("a"));
    expect(await victim.exited).toEqual([null, "SIGKILL"]);
    victim = await cluster.worker();
    expect(await victim.exited).toEqual([null, "SIGKILL"]);
    expect((await client.operations.get(operation.id)).state).toBe("exporting");

    proxy.heal();
    await cluster.worker();
    expect(await outputOf(client, operation)).toBe("a");
    expect(started()).toEqual(["a"]);
  });

  test("recovery runs while BullMQ retains a job with the operation's id", async () => {
    const { proxy, api, client, gated, open, started, env } = await deployment();
    proxy.inject(PACK_WRITE, refuse(403, "AccessDenied"));
    open("a");
    const operation = await client.run("site", gated("a"));
    expect(operation).toMatchObject({ state: "held", hold: { kind: "export_failed" } });
    expect(await metricsOf(api)).toMatchObject({ 'handoff_holds_open{kind="export_failed"}': 1 });

    const [{ value }] = await query(env.HANDOFF_DATABASE_URL, "select value from meta where key = 'installation'");
    const connection = new Redis(env.HANDOFF_REDIS_URL);
    onTestFinished(() => connection.disconnect());
    const jobs = new Queue(`{${value}}`, { connection, prefix: "handoff" });
    expect((await jobs.getWorkers()).length).toBeGreaterThan(0);
    for (const jobId of [operation.id, `operation-${operation.id}`]) {
      await jobs.add("operation", { kind: "operation", id: operation.id }, { jobId, delay: 3_600_000 });
    }

    proxy.heal();
    await client.holds.recover(operation.id).catch((error) => expect(error.code).toBe("already_resolved"));
    expect(await outputOf(client, operation)).toBe("a");
    expect(await jobs.getDelayedCount()).toBe(2);
    expect(started()).toEqual(["a"]);
  });

  test("a download that the store cuts halfway fails, and leaves no file", async () => {
    const { cluster, proxy, client } = await deployment();
    const folder = join(cluster.folder, "downloads");
    await mkdir(folder);
    await client.run("site", { kind: "write", path: "a.txt", content: "the only copy" });
    expect((await client.files.list({ workspace: "site" })).items).toHaveLength(1);
    proxy.inject(/^GET .*\/packs\//, sendPart(0.5, "close"));
    const download = () => client.files.download({ workspace: "site" }, "a.txt", join(folder, "a.txt"));
    await expect(download()).rejects.toMatchObject({ code: "store_unavailable" });
    expect(readdirSync(folder)).toEqual([]);
    proxy.heal();
    await download();
    expect(readdirSync(folder)).toEqual(["a.txt"]);
  });

  test("without Redis the API takes work and says it is not ready; the work runs when Redis is back", async () => {
    const valkey = await startValkey(programs().valkey);
    onTestFinished(valkey.close);
    await valkey.server.stop();
    const { api, client, gated, open } = await deployment({ env: valkey.env });
    open("a");
    const operation = await client.operations.submit("site", gated("a"));
    const ready = await fetch(`${api.url}/readyz`);
    expect(ready.status).toBe(503);
    expect((await ready.json()).checks).toMatchObject({ ledger: "ok", queue: "queue_unavailable" });
    const { checks } = await client.maintenance.doctor();
    expect(checks.filter(({ ok }) => !ok)).toMatchObject([
      { name: "queue", fix: expect.stringContaining("HANDOFF_REDIS_URL") },
    ]);

    await valkey.server.start();
    expect(await outputOf(client, operation)).toBe("a");
    await until(async () => (await fetch(`${api.url}/readyz`)).ok);
  });

  test("while the ledger is down the API answers 503, and a running command is not lost", async () => {
    const { server: ledger, env, close } = await startPostgres(programs().postgres, { fsync: false });
    onTestFinished(close);
    const { api, client, gated, open, started } = await deployment({ env: { ...env, HANDOFF_LEASE_SECONDS: "2" } });
    const operation = await client.operations.submit("site", gated("a"));
    await until(() => started().length === 1);
    await ledger.stop();
    open("a");
    await expect(client.operations.get(operation.id)).rejects.toMatchObject({
      status: 503,
      code: "ledger_unavailable",
    });
    expect((await fetch(`${api.url}/healthz`)).status).toBe(200);
    expect((await (await fetch(`${api.url}/readyz`)).json()).checks.ledger).toBe("ledger_unavailable");
    expect((await metricsOf(api)).handoff_sample_ok).toBe(0);

    await ledger.start();
    expect(await outputOf(client, operation)).toBe("a");
    expect(started()).toEqual(["a"]);
  });

  test("neither process starts on a store that ignores create-only writes", async () => {
    const { cluster, proxy, env } = await installation();
    proxy.inject(/^PUT/, ignoreCreateOnly(env));
    for (const member of [await cluster.api(), await cluster.worker()]) {
      expect(await member.exited).toEqual([1, null]);
      expect(member.log()).toContain(`${env.HANDOFF_STORE_URL} ignores If-None-Match`);
    }
  });
});
