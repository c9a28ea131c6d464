import { describe, expect, test } from "vitest";
import { query } from "../../../infra/servers.js";
import { openService } from "../../../service/app/open.js";
import { hasServers } from "../../support/servers.js";
import { deployment, installation, metricsOf, OPEN, outputOf, until } from "./fixture.js";

describe.runIf(hasServers())("separate API and worker processes", () => {
  test("logs, waits, events, cancels and metrics cross between them", async () => {
    const { api, worker, client, gated, open, started } = await deployment();
    const operation = await client.operations.submit("site", gated("a"));
    const waiting = client.operations.wait(operation.id);
    let printed = "";
    for await (const { text } of client.operations.logs(operation.id, { follow: true })) {
      printed += text;
      // The command cannot end before its first line has come all the way here.
      open("a");
    }
    expect(printed).toBe("started\nended\n");
    expect(await waiting).toMatchObject({ state: "completed", handoff: { version: 1 } });
    expect(await outputOf(client, operation)).toBe("a");

    const doomed = await client.operations.submit("site", gated("b"));
    const types = [];
    for await (const { type, operation: id } of client.events.follow({ operation: doomed.id })) {
      types.push(type);
      if (type === "operation.running")
        await until(() => started().includes("b")).then(() => client.operations.cancel(id));
      if (type === "operation.cancelled") break;
    }
    expect(types).toEqual(expect.arrayContaining(["operation.queued", "operation.running", "operation.cancelled"]));
    expect(started()).toEqual(["a", "b"]);

    const metrics = await metricsOf(worker);
    expect(metrics['handoff_operations_ended_total{kind="exec",state="completed"}']).toBe(1);
    expect(metrics['handoff_store_bytes_total{direction="uploaded"}']).toBeGreaterThan(0);
    for (const step of ["prepare", "run", "export", "record"]) {
      expect(metrics[`handoff_step_seconds_count{step="${step}"}`], step).toBeGreaterThan(0);
    }
    expect(Object.keys(await metricsOf(api)).filter((name) => name.includes("step"))).toEqual([]);
    for (const member of [api, worker]) expect((await fetch(`${member.url}/readyz`)).status).toBe(200);
    const entries = worker.log().trim().split("\n");
    expect(entries.map((line) => JSON.parse(line))).toContainEqual(
      expect.objectContaining({ msg: "operation.completed", operation: operation.id, workspace: "site" }),
    );
  });

  test("services that start at once on an empty ledger and store become one installation", async () => {
    const { cluster, env } = await installation();
    const services = await Promise.all(Array.from({ length: 8 }, () => openService({ env: cluster.env })));
    await Promise.all(services.map((service) => service.close()));
    expect(new Set(services.map(({ context }) => context.installation)).size).toBe(1);
    expect(await query(env.HANDOFF_DATABASE_URL, "select id from sequence")).toHaveLength(1);
  });

  test("long commands do not occupy a worker's only slot", async () => {
    const { client, gated, open, started } = await deployment({ concurrency: 1 });
    const long = await Promise.all(["a", "b"].map((name) => client.operations.submit(name, gated(name))));
    await until(() => started().length === 2);
    open("quick");
    expect(await outputOf(client, await client.operations.submit("quick", gated("quick")))).toBe("quick");
    for (const { id } of long) expect((await client.operations.get(id)).state).toBe("running");
    for (const name of ["a", "b"]) open(name);
    expect(await Promise.all(long.map((operation) => outputOf(client, operation)))).toEqual(["a", "b"]);
  });

  test("sandbox limits hold across workers, and a tenant at its limit does not starve another", async () => {
    const config = { environments: { local: { ...OPEN, maxSandboxes: 3 } }, limits: { sandboxesPerTenant: 2 } };
    const { cluster, client: greedy, clientOf, gated, open, started } = await deployment({ config });
    const [modest] = await Promise.all([clientOf("modest"), (await cluster.worker()).listening]);
    const waitingFor = async (client) =>
      (await client.operations.list()).items.flatMap(({ waiting }) => waiting?.message ?? []);
    const submitAll = (client, names) =>
      Promise.all(
        names.map(async (name) => ({ client, name, ...(await client.operations.submit(name, gated(name))) })),
      );

    const operations = await submitAll(greedy, ["g1", "g2", "g3", "g4", "g5"]);
    await until(async () => started().length >= 2 && (await waitingFor(greedy)).length >= 3);
    expect(await waitingFor(greedy)).toEqual(Array(3).fill("tenant default is at its limit of 2 sandboxes"));

    operations.push(...(await submitAll(modest, ["m1", "m2"])));
    await until(async () => started().length >= 3 && (await waitingFor(modest)).length >= 1);
    expect(await waitingFor(modest)).toEqual(["environment local is at its limit of 3 sandboxes"]);
    expect(started().map((name) => name[0])).toEqual(["g", "g", "m"]);

    for (const { name } of operations) open(name);
    for (const operation of operations) expect(await outputOf(operation.client, operation)).toBe(operation.name);
    expect(started()).toHaveLength(7);
  });

  test("on SIGTERM both end cleanly; the command runs on, and the next worker finishes it", async () => {
    // A lease this long has to be handed back, or the test could not end.
    const setUp = await deployment({ env: { HANDOFF_LEASE_SECONDS: "3600" } });
    const { cluster, api, worker, client, gated, open, started, env } = setUp;
    const operation = await client.operations.submit("site", gated("a"));
    await until(() => started().length === 1);
    worker.child.kill("SIGTERM");
    expect(await worker.exited).toEqual([0, null]);
    const leases = await query(env.HANDOFF_DATABASE_URL, `select state, "leaseToken" from operations`);
    expect(leases).toEqual([{ state: "running", leaseToken: null }]);

    await client.operations.submit("other", { kind: "write", path: "a", content: "" });
    await until(async () => (await metricsOf(api)).handoff_queue_depth >= 1);
    open("a");
    await cluster.worker();
    expect(await outputOf(client, operation)).toBe("a");
    expect(started()).toEqual(["a"]);
    api.child.kill("SIGTERM");
    expect(await api.exited).toEqual([0, null]);
  });
});
