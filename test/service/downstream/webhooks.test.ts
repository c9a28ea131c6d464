import { Webhook } from "standardwebhooks";
import { describe, expect, test } from "vitest";
import { mayConnect } from "../../../service/webhooks/address.js";
import { Dice } from "../../simulation/dice.js";
import { installCli } from "../../support/cli.js";
import { stacks } from "../../support/servers.js";
import { operator, startService } from "../../support/service.js";
import { filesHolding, sha256, startApi } from "../http/api.js";
import { LOOPBACK, startReceiver } from "./receiver.js";

const PATIENTLY = { timeout: 100_000 };

async function firstDelivery(caller, id: string) {
  const oldest = async () => (await caller.all(`/webhooks/${id}/deliveries?limit=1000`)).at(-1);
  await expect.poll(oldest, PATIENTLY).toBeDefined();
  return oldest();
}

describe.each(stacks)("webhooks on the $name stack", ({ env }) => {
  test("a completion arrives signed, with its version and outputs, and only for its tenant and filter", async () => {
    const { admin, as, home } = await startApi({ env: await env(), config: LOOPBACK });
    const receiver = await startReceiver();
    await admin.put("early", "1");
    const filter = { types: ["operation.completed"], workspace: "w" };
    const { id, secret } = await admin.ok("POST", "/webhooks", { url: receiver.url, ...filter });
    await admin.put("a", "1", "other");
    await (await as("agent", { tenant: "rival" })).put("a", "1");
    const built = await admin.run({ kind: "exec", command: ["sh", "-c", "printf é > ü"], outputs: [{ path: "ü" }] });

    const delivered = await firstDelivery(admin, id);
    const [{ body, headers }, ...others] = receiver.posts;
    expect(others).toEqual([]);
    expect(new Webhook(secret).verify(body, headers)).toMatchObject({
      type: "operation.completed",
      timestamp: expect.any(String),
      workspace: "w",
      operation: built.id,
      data: { version: 2, outputs: [{ path: "ü", digest: sha256("é"), size: 2 }] },
    });
    expect(() => new Webhook(secret).verify(body.replace('"version":2', '"version":3'), headers)).toThrow(/signature/);
    expect(delivered).toMatchObject({ id: headers["webhook-id"], attempt: 1, status: 200, error: null });
    expect(JSON.stringify(await admin.get("/webhooks"))).not.toContain(secret);
    expect(filesHolding(home, secret).filter((name) => !name.startsWith("ledger.db"))).toEqual([]);
  });

  test("1,000 events all arrive in order, while workers are killed and the receiver fails at random", async () => {
    const cli = installCli({ env: await env(), config: LOOPBACK });
    const { service } = await startService({ env: cli.env, worker: false });
    const dice = new Dice(18);
    const workers = [cli.start(["worker"]), cli.start(["worker"])];
    const taken = new Set<string>();
    let kills = 0;
    const receiver = await startReceiver(({ event }, response) => {
      if (taken.size > 250 * (kills + 1)) {
        kills++;
        // Whichever has this request dies before it learns the answer.
        for (const [at, { child }] of workers.entries()) {
          child.kill("SIGKILL");
          workers[at] = cli.start(["worker"]);
        }
      }
      if (dice.chance(0.05)) return void response.destroy();
      if (dice.chance(0.1)) return 503;
      taken.add(event.data.tag);
      return 204;
    });
    const secret = (await cli.run(["webhooks", "create", receiver.url, "--type", "tag.created"])).stdout.trim();
    await service.workspaces.put(operator, "w", {});
    const tags = Array.from({ length: 1000 }, (_, index) => `t${index}`);
    for (const tag of tags) await service.tags.put(operator, "w", tag, { version: 0, move: false });

    await receiver.until(() => taken.size === tags.length);
    expect([[...taken], kills]).toEqual([tags, 3]);
    const cursors = receiver.posts.map(({ body, headers }) => Number(new Webhook(secret).verify(body, headers).cursor));
    expect(cursors).toEqual(cursors.toSorted((a, b) => a - b));
    expect(cursors.length).toBeGreaterThan(1100);
    expect(new Set(receiver.posts.map(({ headers }) => headers["webhook-id"])).size).toBe(1000);
    expect((await service.context.ledger.db.selectFrom("deliveries").selectAll().execute()).length).toBe(1000);
  }, 400_000);
});

test("a failure is tried again after a delay that doubles, and holds back only its own webhook", async () => {
  let now = Date.now();
  const config = { webhooks: { allowHosts: ["127.0.0.1"], retrySeconds: 10, timeoutSeconds: 300 } };
  const { admin, service } = await startApi({ config, seams: { now: () => now } });
  let status = 500;
  const [failing, silent, healthy] = await Promise.all(
    [() => status, () => undefined, () => 200].map((answer) => startReceiver(answer)),
  );
  const { id } = await admin.ok("POST", "/webhooks", { url: failing.url });
  for (const { url } of [silent, healthy]) await admin.ok("POST", "/webhooks", { url });
  await admin.ok("PUT", "/workspaces/w", {});
  await admin.ok("PUT", "/workspaces/w/tags/t", {});
  await healthy.until(() => healthy.posts.length === 2);

  const rowOf = service.context.ledger.db.selectFrom("webhooks").select(["attempts", "dueAt"]).where("id", "=", id);
  for (const [attempts, delay] of [10_000, 20_000, 40_000].entries()) {
    await expect.poll(() => rowOf.execute(), PATIENTLY).toEqual([{ attempts: attempts + 1, dueAt: now + delay }]);
    if (attempts === 2) status = 200;
    expect((await admin.get("/webhooks")).items[0].failing).toMatchObject({ code: "delivery_refused" });
    now += delay;
  }
  await failing.until(() => failing.posts.length === 5);
  expect(failing.posts.map(({ event }) => event.type)).toEqual([...Array(4).fill("workspace.created"), "tag.created"]);
  expect((await admin.get("/webhooks")).items[0].failing).toBeNull();
});

test("a redirect is not followed, and a slow or endless answer is cut off", async () => {
  const { admin } = await startApi({ config: { webhooks: { allowHosts: ["127.0.0.1"], timeoutSeconds: 5 } } });
  const elsewhere = await startReceiver();
  const answers = [
    (_, response) => void response.writeHead(307, { location: elsewhere.url }).end(),
    () => undefined,
    (_, response) => {
      const pour = () => response.write(Buffer.alloc(65_536), (error) => error || pour());
      pour();
    },
  ];
  const ids = [];
  for (const answer of answers)
    ids.push((await admin.ok("POST", "/webhooks", { url: (await startReceiver(answer)).url })).id);
  await admin.ok("PUT", "/workspaces/w", {});
  expect(await Promise.all(ids.map((id) => firstDelivery(admin, id)))).toMatchObject([
    { status: 307, error: { code: "delivery_refused", message: expect.stringContaining("redirects") } },
    { status: null, error: { code: "delivery_timeout" } },
    { status: 200, error: null },
  ]);
  expect(elsewhere.counts.connections).toBe(0);
});

test("loopback is refused as an address at once, and behind a name when the connection is made", async () => {
  const { admin } = await startApi();
  const { port, counts } = await startReceiver();
  for (const host of ["127.0.0.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"]) {
    expect((await admin.send("POST", "/webhooks", { url: `http://${host}:${port}/` })).code).toBe("address_forbidden");
  }
  for (const url of ["", "hook", `ftp://localhost:${port}/`, `http://me:secret@localhost:${port}/`]) {
    expect((await admin.send("POST", "/webhooks", { url })).code, url).toBe("invalid_request");
  }
  const { id } = await admin.ok("POST", "/webhooks", { url: `http://localhost:${port}/` });
  await admin.ok("PUT", "/workspaces/w", {});
  expect((await firstDelivery(admin, id)).error.code).toBe("address_forbidden");
  expect(counts.connections).toBe(0);
});

test("a listed name is reached, until the config stops listing it", async () => {
  const first = await startApi({ config: { webhooks: { allowHosts: ["localhost", "127.0.0.1"] } } });
  const receiver = await startReceiver();
  const ids = [];
  for (const url of [receiver.url, `http://localhost:${receiver.port}/`]) {
    ids.push((await first.admin.ok("POST", "/webhooks", { url })).id);
  }
  await first.admin.ok("PUT", "/workspaces/w", {});
  for (const id of ids) expect((await firstDelivery(first.admin, id)).status).toBe(200);
  await first.server.close();
  await first.service.close();

  const { service } = await startService({ env: { HANDOFF_HOME: first.home } });
  await service.workspaces.put(operator, "next", {});
  const causes = async () =>
    (await service.context.ledger.db.selectFrom("webhooks").select("waiting").execute()).map(
      (row) => row.waiting?.code,
    );
  await expect.poll(causes, PATIENTLY).toEqual(["address_forbidden", "address_forbidden"]);
  expect(receiver.posts).toHaveLength(2);
});

test("a tenant has at most 50, and they go with the tenant", async () => {
  const { admin, as, service } = await startApi({ config: LOOPBACK });
  const { url } = await startReceiver();
  const acme = await as("operator", { tenant: "acme" });
  for (let made = 0; made < 50; made++) await acme.ok("POST", "/webhooks", { url });
  expect((await acme.send("POST", "/webhooks", { url })).code).toBe("limit_exceeded");
  await admin.ok("DELETE", "/tenants/acme");
  expect(await service.context.ledger.db.selectFrom("webhooks").selectAll().execute()).toEqual([]);
});

test("the address rule admits public addresses, and others only where they are listed", () => {
  const closed = `0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.1.1 172.16.0.1 192.0.0.8 192.168.1.1 198.18.0.1 224.0.0.1
    240.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1 fd00::1 fe80::1 fec0::1`;
  for (const address of closed.split(/\s+/)) {
    expect(mayConnect("hooks.test", address, ["other.test", "10.9.9.9"]), address).toBe(false);
    expect(mayConnect("hooks.test", address, ["HOOKS.test"]), address).toBe(true);
    expect(mayConnect("hooks.test", address, [address]), address).toBe(true);
  }
  for (const address of ["11.0.0.1", "172.32.0.1", "::ffff:11.0.0.1", "2600::1"]) {
    expect(mayConnect("hooks.test", address, []), address).toBe(true);
  }
});
