import { randomBytes } from "node:crypto";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { HandoffError } from "../../../common/errors.js";
import { MIB } from "../../../exporters/format/limits.js";
import { HandoffClient } from "../../../service/client/index.js";
import { serve } from "../../../service/http/serve.js";
import { CLI, installCli, tempFolder, UNISOLATED } from "../../support/cli.js";
import { faultProxy, refuse } from "../../support/fault-proxy.js";
import { hasPrograms, hasServers, productionEnv } from "../../support/servers.js";
import { operator, overriding, startService } from "../../support/service.js";
import { smallDisks } from "../../support/small-disk.js";
import { embedded, noise, startWorld } from "./world.js";

const randomFiles = (count: number, bytes: number) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [`${1000 + index}`, randomBytes(bytes)]));

function expectFiles(folder: string, files: Record<string, Buffer>) {
  expect(readdirSync(folder).sort()).toEqual(Object.keys(files));
  for (const [name, bytes] of Object.entries(files)) expect(readFileSync(join(folder, name)).equals(bytes)).toBe(true);
}

/** The built CLI, with its home on a small disk. */
function installation({ mebibytes = 64, storeApart = false } = {}) {
  const { env } = installCli({ config: UNISOLATED });
  const [home, store] = [env.HANDOFF_HOME, join(env.HANDOFF_HOME, "store")];
  const run = smallDisks({ [home]: mebibytes * MIB, ...(storeApart && { [store]: mebibytes * MIB }) }, env);
  const disk = storeApart ? store : home;
  const answer = async (...args: string[]) => {
    const { status, stdout, stderr } = await run(process.execPath, CLI, "--json", ...args);
    return { status, stderr, ...JSON.parse(stdout) };
  };
  const handoff = async (...args: string[]) => {
    const outcome = await answer(...args);
    expect(outcome.status, JSON.stringify(outcome)).toBe(0);
    return outcome;
  };
  return {
    answer,
    handoff,
    fill: async () => expect((await run("sh", "-c", `cat /dev/zero >> ${disk}/+filler`)).stderr).toMatch(/No space/),
    free: async () => Number((await run("df", "--output=avail", "-B1", disk)).stdout.match(/\d+/)[0]),
    async expectHead(workspace: string, files: Record<string, Buffer>) {
      const folder = tempFolder();
      await handoff("pull", folder, "-w", workspace);
      expectFiles(folder, files);
    },
    async serve() {
      const file = join(tempFolder({ out: "" }), "out");
      await run(
        "sh",
        "-c",
        `"$@" > ${file} 2> /dev/null &`,
        "sh",
        process.execPath,
        CLI,
        "serve",
        "--port=0",
        "--json",
      );
      await expect.poll(() => readFileSync(file, "utf8"), { timeout: 60_000 }).toMatch(/^\}/m);
      const { url, key } = JSON.parse(readFileSync(file, "utf8"));
      return { url, client: new HandoffClient({ url, apiKey: key, home: tempFolder() }) };
    },
  };
}

async function readiness(url: string) {
  const response = await fetch(`${url}/readyz`);
  return { ...(await response.json()), status: response.status };
}

const failing = ({ checks }) => checks.filter(({ ok }) => !ok).map(({ name }) => name);

describe.runIf(hasPrograms("bwrap"))("on a full disk", () => {
  test("a running service says so, deletes, collects, and is then ready again", async () => {
    const disk = installation();
    const { url, client } = await disk.serve();
    const kept = randomFiles(3, 1000);
    await client.push(tempFolder(kept), "kept");
    await client.push(tempFolder(randomFiles(3000, 4096)), "large");
    expect((await readiness(url)).status).toBe(200);

    await disk.fill();
    await expect(client.push(tempFolder(randomFiles(1, MIB)), "more")).rejects.toMatchObject({ code: "disk_full" });
    expect(await readiness(url)).toMatchObject({ status: 503, checks: { ledger: "disk_full", store: "disk_full" } });
    expect(failing(await client.maintenance.doctor())).toEqual(expect.arrayContaining(["ledger", "store"]));

    expect(await client.workspaces.delete("large")).toMatchObject({ workspaces: ["large"] });
    await expect(client.workspaces.get("large")).rejects.toMatchObject({ code: "workspace_not_found" });
    await disk.fill();
    const waiting = await client.maintenance.gc({});
    expect(waiting.problems).toContainEqual(expect.stringContaining("gc --grace 0"));
    await disk.fill();
    expect(await client.maintenance.gc({ graceSeconds: 0 })).toMatchObject({ problems: [] });
    expect(await disk.free()).toBeGreaterThan(8 * MIB);
    expect((await readiness(url)).status).toBe(200);
    expect((await client.maintenance.doctor()).ok).toBe(true);
    await client.push(tempFolder(randomFiles(1, MIB)), "more");
    await disk.expectHead("kept", kept);
  });

  test.for([
    { name: "one disk", storeApart: false, failed: ["ledger", "store"] },
    { name: "a disk for the store alone", storeApart: true, failed: ["store"] },
  ])("commands that open the ledger themselves have the same way out, on $name", async ({ storeApart, failed }) => {
    const { answer, handoff, fill, free, expectHead } = installation({ storeApart });
    const kept = randomFiles(3, 1000);
    await handoff("push", tempFolder(kept), "-w", "kept");
    await handoff("push", tempFolder(randomFiles(10, MIB)), "-w", "large");

    await fill();
    const report = await answer("doctor");
    expect(failing(report)).toEqual(expect.arrayContaining(failed));
    expect(report.checks[1]).toMatchObject({ name: "ledger", ok: storeApart });
    expect(await answer("push", tempFolder(randomFiles(1, MIB)), "-w", "more")).toMatchObject({ code: "disk_full" });
    await fill();
    await handoff("workspaces", "delete", "large");
    await fill();
    expect((await handoff("gc", "--grace", "0")).bytesFreed).toBeGreaterThan(10 * MIB);
    expect(await free()).toBeGreaterThan(8 * MIB);
    expect(await handoff("scrub")).toMatchObject({ affected: [], damagedRecords: [] });
    await expectHead("kept", kept);
  });

  test("retention frees packs that are partly needed, although their copies do not fit all at once", async () => {
    const { handoff, fill, free, expectHead } = installation({ mebibytes: 96 });
    const files = randomFiles(200, MIB / 4);
    const folder = tempFolder(files);
    await handoff("push", folder, "-w", "site");
    for (const name of Object.keys(files).filter((name) => Number(name) % 5 > 1)) {
      rmSync(join(folder, name));
      delete files[name];
    }
    await handoff("push", folder, "-w", "site", "--replace");

    await fill();
    await handoff("workspaces", "set", "site", "--keep-versions", "1");
    await fill();
    expect(await handoff("gc")).toMatchObject({
      packsCompacted: 0,
      problems: expect.arrayContaining([expect.stringMatching(/no room.*--grace 0/)]),
    });
    expect(await handoff("gc", "--grace", "0")).toMatchObject({ problems: [] });
    expect(await free()).toBeGreaterThan(25 * MIB);
    await expectHead("site", files);
  });
});

test("a deletion that the ledger has made is reported as made, whatever fails after it", async () => {
  let isFull = false;
  const world = await startWorld(embedded, { worker: false });
  await world.service.workspaces.put(operator, "site", {});
  const { ledger } = world.service.context;
  const paused = world.pause("after", "workspace.delete");
  const deleting = world.service.maintenance.deleteWorkspace(operator, "site");
  await paused.reached;
  const refusing = (args) => {
    if (isFull) throw new HandoffError("disk_full", "the disk is full");
    return args.node;
  };
  Object.assign(ledger, {
    db: ledger.db.withPlugin({ transformQuery: refusing, transformResult: ({ result }) => result }),
  });
  isFull = true;
  paused.resume();
  expect(await deleting).toMatchObject({ workspaces: ["site"] });
  isFull = false;
  await expect(world.service.workspaces.get(operator, "site")).rejects.toMatchObject({ code: "workspace_not_found" });
});

test("a store that refuses compaction's copies still has its unneeded packs freed, and loses nothing", async () => {
  let isFull = false;
  const refusing = (store) =>
    overriding(store, {
      async create(key, bytes) {
        if (isFull && key.startsWith("packs/")) throw new HandoffError("disk_full", "over its quota");
        return store.create(key, bytes);
      },
    });
  const world = await startWorld(embedded, { seams: { store: refusing } });
  const kept = { a: noise("a", 1000) };
  await world.push("gone", { ...kept, b: noise("b", 9000) });
  await world.push("gone", { c: noise("c", 9000) });
  await world.push("kept", kept);
  await world.service.maintenance.deleteWorkspace(operator, "gone");
  isFull = true;
  expect(await world.gc()).toMatchObject({ packsDeleted: 1, problems: [expect.stringContaining("no room")] });
  isFull = false;
  expect(await world.gc()).toMatchObject({ problems: [] });
  expect(await world.storeText()).not.toContain(noise("b", 9000));
  expect(await world.files("kept")).toEqual(kept);
});

test.runIf(hasServers())("a bucket that refuses writes is not ready until it takes them again", async () => {
  const env = await productionEnv();
  const proxy = await faultProxy(env.AWS_ENDPOINT_URL);
  const { service } = await startService({ env: { ...env, AWS_ENDPOINT_URL: proxy.url }, worker: false });
  const { url, close } = await serve(service, { host: "127.0.0.1", port: 0 });
  onTestFinished(close);
  proxy.forwarded.length = 0;
  expect((await readiness(url)).status).toBe(200);
  expect(proxy.forwarded).not.toContain("PUT 200");

  let isFull = true;
  const full = refuse(507, "XMinioStorageFull");
  proxy.inject(/^PUT/, async (exchange) => (isFull ? full(exchange) : exchange.answer(await exchange.forward())));
  await service.workspaces.put(operator, "site", {});
  expect(await readiness(url)).toMatchObject({ status: 503, checks: { store: "disk_full" } });
  isFull = false;
  expect((await readiness(url)).status).toBe(200);
});
