import { Redis } from "ioredis";
import { describe, expect, onTestFinished, test } from "vitest";
import { freePort, Server } from "../../../infra/server.js";
import { redisCommand } from "../../../infra/servers.js";
import { hasPrograms, hasServers, programs, sharedEnv } from "../../support/servers.js";
import { changed, commandLine, serverFolder, tlsInFrontOf } from "./connections.js";
import { until } from "./fixture.js";

async function valkey(...settings: string[]) {
  const port = await freePort();
  const url = `redis://127.0.0.1:${port}`;
  const server = new Server({
    program: programs().valkey,
    args: ["--bind", "127.0.0.1", "--port", `${port}`, "--save", "", ...settings],
    options: { cwd: await serverFolder(), env: { LC_ALL: "C" } },
    crashSignal: "SIGKILL",
    ready: () => redisCommand(url, "ping"),
  });
  onTestFinished(() => server.stop());
  await server.start();
  const redis = new Redis(url);
  onTestFinished(() => redis.disconnect());
  return { url, port, redis };
}

async function queueCheck() {
  const { cluster, said } = await commandLine();
  return { cluster, at: (url: string, more = {}) => said("queue", { HANDOFF_REDIS_URL: url, ...more }) };
}

describe.runIf(hasServers())("doctor on Redis", () => {
  test("warns of eviction, and fails a server that takes no writes", async () => {
    const [{ url, redis }, { at }] = [await valkey(), await queueCheck()];
    expect(await at(url)).toMatch(/^ok:/);
    await redis.config("SET", "maxmemory-policy", "allkeys-lru");
    expect(await at(url)).toMatch(/^warning: .*allkeys-lru.*noeviction/);
    await redis.config("SET", "maxmemory-policy", "noeviction", "maxmemory", "1");
    expect(await at(url)).toMatch(/^failed: .*OOM.*\| Raise the server's maxmemory/);
    await redis.config("SET", "maxmemory", "0");
    await redis.replicaof("127.0.0.1", await freePort());
    expect(await at(url)).toMatch(/^failed: .*\| Point HANDOFF_REDIS_URL at the primary/);
  });

  test("names a wrong or missing password, and a missing database", async () => {
    const [url, { at }] = [(await sharedEnv()).HANDOFF_REDIS_URL, await queueCheck()];
    for (const password of ["wrong", ""]) {
      expect(await at(changed(url, { password }))).toMatch(/^failed: .*\| Correct the user and password/);
    }
    expect(await at(`${url}/99`)).toMatch(/\| .*Correct or remove the database number/);
    expect(await at(`${url}/3`)).toMatch(/^ok:/);
  });

  test("names a cluster as the cause of MOVED", async () => {
    const [bus, otherBus] = [await freePort(), await freePort()];
    const node = (port: number) => valkey("--cluster-enabled", "yes", "--cluster-port", `${port}`);
    const [full, empty, { at }] = [await node(bus), await node(otherBus), await queueCheck()];
    await full.redis.call("cluster", "addslotsrange", 0, 16_383);
    await empty.redis.call("cluster", "meet", "127.0.0.1", full.port, bus);
    for (const { redis } of [full, empty]) await until(async () => /state:ok/.test(await redis.cluster("INFO")));
    expect(await at(empty.url)).toMatch(/^failed: .*MOVED.*\| This is one node of a cluster/);
    expect(await at(full.url)).toMatch(/^warning: .*one node of a cluster/);
  });

  test.runIf(hasPrograms("openssl"))("rediss:// names its server, and each fault of TLS is told apart", async () => {
    const [plain, { cluster, at }] = [await valkey(), await queueCheck()];
    const { port, cert } = await tlsInFrontOf(plain.url);
    const [url, trust] = [`rediss://localhost:${port}`, { NODE_EXTRA_CA_CERTS: cert }];
    expect(await at(url, trust)).toMatch(/^ok:/);
    const run = await cluster.command(["run", "-w", "site", "--", "echo", "woken"], {
      HANDOFF_REDIS_URL: url,
      ...trust,
    });
    expect(run).toMatchObject({ code: 0, stdout: "woken\n" });

    expect(await at(url)).toMatch(/^failed: .*self.signed.*\| Set NODE_EXTRA_CA_CERTS/);
    expect(await at(`rediss://127.0.0.1:${port}`, trust)).toMatch(
      /^failed: .*\| .*host name that the certificate lists/,
    );
    for (const mixed of [`redis://127.0.0.1:${port}`, `rediss://127.0.0.1:${plain.port}`]) {
      expect(await at(mixed)).toMatch(/^failed: .*\| .*rediss:\/\/ if the server uses TLS/);
    }
  });
});
