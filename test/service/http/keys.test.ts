import { describe, expect, onTestFinished, test, vi } from "vitest";
import { serve } from "../../../service/http/serve.js";
import { stacks } from "../../support/servers.js";
import { startService } from "../../support/service.js";
import { callerOf, startApi } from "./api.js";

describe.each(stacks)("keys on the $name stack", ({ env }) => {
  test("a key is shown once, stored only as a hash, and dead once revoked", async () => {
    const { admin, as, service } = await startApi({ env: await env() });
    const [named, plain] = [await as("agent", { name: "Zoë at CI" }), await as("reader")];
    expect(await named.get("/whoami")).toEqual({ tenant: "default", name: "Zoë at CI", role: "agent" });
    expect((await plain.get("/whoami")).name).toBe(plain.id);
    const listed = await admin.all("/keys?limit=1");
    expect(listed.map((key) => key.role)).toEqual(["operator", "agent", "reader"]);
    const rows = await service.context.ledger.db.selectFrom("apiKeys").selectAll().execute();
    expect(JSON.stringify([listed, rows])).not.toContain(named.key.slice(3));

    const revoked = await admin.ok("DELETE", `/keys/${named.id}`);
    expect(revoked.revokedAt).not.toBeNull();
    expect(await admin.ok("DELETE", `/keys/${named.id}`)).toEqual(revoked);
    const refusal = await named.send("GET", "/whoami");
    expect([refusal.status, refusal.headers.get("www-authenticate")]).toEqual([401, "Bearer"]);
    expect((await plain.send("GET", "/whoami")).status).toBe(200);
  });

  test("operators manage their own tenant's keys, and administrators any tenant's", async () => {
    const { admin, as } = await startApi({ env: await env() });
    const acme = await as("operator", { tenant: "acme" });
    const other = await as("agent", { tenant: "other" });
    const own = await acme.ok("POST", "/keys", { role: "agent" });
    expect((await acme.get("/keys")).items.map((key) => key.tenant)).toEqual(["acme", "acme"]);
    for (const tenant of ["other", "default"]) {
      expect((await acme.send("POST", "/keys", { role: "operator", tenant })).code).toBe("forbidden");
      expect((await acme.send("GET", `/keys?tenant=${tenant}`)).code).toBe("forbidden");
    }
    expect((await acme.send("DELETE", `/keys/${other.id}`)).code).toBe("key_not_found");
    expect((await other.send("GET", "/whoami")).status).toBe(200);
    await acme.ok("DELETE", `/keys/${own.id}`);
    expect((await admin.get("/keys")).items).toHaveLength(4);
    await admin.ok("DELETE", `/keys/${acme.id}`);
    await admin.ok("DELETE", "/tenants/other");
    for (const gone of [acme, other]) expect((await gone.send("GET", "/whoami")).status).toBe(401);
  });

  test("of several servers that start together, one makes the first key, and none ever makes another", async () => {
    const { service } = await startService({ env: await env() });
    const start = async () => {
      const server = await serve(service, { host: "127.0.0.1", port: 0 });
      onTestFinished(() => server.close());
      return server;
    };
    const servers = await Promise.all(Array.from({ length: 6 }, start));
    const keys = servers.map((server) => server.firstKey).filter(Boolean);
    expect(keys).toHaveLength(1);
    const admin = callerOf(servers[0].url, keys[0]);
    const me = await admin.get("/whoami");
    expect(me).toMatchObject({ tenant: "default", role: "operator" });
    await admin.ok("DELETE", `/keys/${me.name}`);
    expect((await start()).firstKey).toBeUndefined();
  });
});

test("an upload that began before its key was revoked imports nothing", async () => {
  const { admin, as, service } = await startApi();
  const agent = await as("agent");
  const { readable, writable } = new TransformStream();
  const writer = writable.getWriter();
  const admitted = vi.spyOn(service, "content");
  const answer = agent.send("PUT", "/workspaces/w/files/a", readable);
  await writer.write(Buffer.from("late"));
  await vi.waitFor(() => expect(admitted).toHaveBeenCalled(), 30_000);
  await admin.ok("DELETE", `/keys/${agent.id}`);
  await writer.close();
  expect((await answer).status).toBe(401);
  expect((await admin.get("/operations")).items).toEqual([]);
});

test("requests are logged by route and key id, with no key, token or file name", async () => {
  const { admin, as, stranger, service } = await startApi();
  const spies = ["debug", "info", "warn", "error"].map((level) => vi.spyOn(service.context.log, level));
  const agent = await as("agent");
  await agent.put("payroll.csv", "1");
  const { url } = await agent.ok("POST", "/links", { workspace: "w", path: "payroll.csv" });
  await stranger.get(url);
  await stranger.send("POST", `${url}/more?key=${admin.key}`);
  const lines = spies.flatMap((spy) => spy.mock.calls.map(([fields]) => fields));
  expect(lines).toContainEqual(
    expect.objectContaining({ method: "POST", route: "/v1/links", status: 201, tenant: "default", keyId: agent.id }),
  );
  for (const hidden of [admin.key, agent.key, url.split(".").at(-1), "payroll"]) {
    expect(JSON.stringify(lines)).not.toContain(hidden);
  }
});
