import { describe, expect, onTestFinished, test } from "vitest";
import { probeStore } from "../../../exporters/stores/probe.js";
import { S3Store } from "../../../exporters/stores/s3.js";
import type { Store } from "../../../exporters/stores/store.js";
import { commandLine, tlsInFrontOf } from "../../service/app/connections.js";
import { OPEN } from "../../service/app/fixture.js";
import { faultProxy } from "../../support/fault-proxy.js";
import { hasPrograms, hasServers, sharedEnv } from "../../support/servers.js";
import { overriding, shortcuts, startService } from "../../support/service.js";
import { keysOf } from "./keys-of.js";

describe.runIf(hasServers())("an S3 server", () => {
  test.each([
    ["is out of order", (items: string[]) => items.toReversed()],
    ["lags behind writes", (items: string[]) => items.slice(0, -1)],
    ["ignores where to start", (items: string[]) => [items[0].replace("0/1<", "0/0<"), ...items]],
  ])("whose listing %s is refused, and the probe leaves nothing", async (_, change) => {
    const env = await sharedEnv();
    const proxy = await faultProxy(env.AWS_ENDPOINT_URL);
    const store = new S3Store(env.HANDOFF_STORE_URL, { ...env, AWS_ENDPOINT_URL: proxy.url });
    onTestFinished(() => store.close());
    proxy.inject(/list-type/, async ({ forward, response }) => {
      const listing = `${(await forward()).body}`;
      response.end(listing.replace(/<Contents>.*<\/Contents>/s, (all) => change(all.split(/(?=<Contents>)/)).join("")));
    });
    await expect(probeStore(store)).rejects.toMatchObject({
      code: "store_unsafe",
      message: expect.stringContaining("does not list"),
    });
    proxy.heal();
    await probeStore(store);
    expect(await keysOf(store)).toEqual([]);
  });

  test.runIf(hasPrograms("openssl"))("whose certificate is not trusted is named as that", async () => {
    const { HANDOFF_DATABASE_URL: _, HANDOFF_REDIS_URL: __, ...direct } = await sharedEnv();
    const [{ port, cert }, { said }] = [await tlsInFrontOf(direct.AWS_ENDPOINT_URL), await commandLine()];
    const env = { ...direct, AWS_ENDPOINT_URL: `https://localhost:${port}` };
    expect(await said("store", env)).toMatch(/^failed: .*self.signed.*\| Set NODE_EXTRA_CA_CERTS/);
    expect(await said("store", { ...env, NODE_EXTRA_CA_CERTS: cert })).toMatch(/^ok:/);
  });
});

test("collecting, scrubbing and rebuilding need no order but the journal's", async () => {
  const store = (real: Store) =>
    overriding(real, {
      async *list(prefix, after) {
        const all = [];
        for await (const stored of real.list(prefix, after)) all.push(stored);
        yield* prefix === "journal/" ? all : all.reverse();
      },
    });
  const { service, operator } = await startService({ config: { environments: { local: OPEN } }, seams: { store } });
  const tenants = ["a", "a-1"].map((tenant) => ({ tenant, ...shortcuts(service, { ...operator, tenant }) }));
  for (const path of ["one", "two"]) {
    for (const { tenant, run } of tenants) await run("site", { kind: "write", path, content: tenant + path });
  }
  expect(await service.maintenance.gc({ dryRun: false, graceSeconds: 0 })).toMatchObject({ problems: [] });
  expect(await service.maintenance.rebuild()).toMatchObject({ problems: [] });
  expect(await service.maintenance.scrub({ sample: 1 })).toMatchObject({ damagedPacks: [], damagedRecords: [] });
  for (const { tenant, files } of tenants)
    expect(await files("site")).toEqual({ one: `${tenant}one`, two: `${tenant}two` });
});
