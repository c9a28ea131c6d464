import { createHash } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { backUp } from "../../../service/maintenance/backup/backup.js";
import { activate, restore } from "../../../service/maintenance/backup/restore.js";
import { installCli, tempFolder } from "../../support/cli.js";
import { stacks } from "../../support/servers.js";
import { adapterSeam, operator, PATIENTLY, startService } from "../../support/service.js";
import { embedded, noise, startWorld, type World } from "./world.js";

const exec = (script: string, more = {}) => ({ kind: "exec" as const, command: ["sh", "-c", script], ...more });
const open = (folder: string, options = {}) => startWorld(embedded, { env: { HANDOFF_HOME: folder }, ...options });
const read = (folder: string, options = {}) => startService({ env: { HANDOFF_HOME: folder }, ...options });
const holdsOf = async ({ service }: World) => (await service.holds.list(operator, {})).items;

function digestsIn(folder: string) {
  const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  const paths = files.map(({ parentPath, name }) => join(parentPath, name));
  return paths.map((path) => `${path} ${createHash("sha256").update(readFileSync(path)).digest("hex")}`).sort();
}

describe.each(stacks)("a backup of the $name stack", (stack) => {
  test("taken under load is restored whole, and nothing that was open runs unasked", async () => {
    const old = await startWorld(stack);
    const [running, queued, served, gate] = [old.counted("a"), old.counted("b"), old.counted("c"), old.gate("a")];
    const server = { kind: "start" as const, name: "web", restart: true };
    await old.run("dev", { ...server, command: ["sh", "-c", `${served.tick}; ${gate.wait}`] });
    const first = await old.submit("jobs", exec(`${running.tick}; ${gate.wait}`));
    const second = await old.submit("jobs", exec(`${queued.tick}; echo done > b`), "once");
    const unapproved = await old.run("jobs", exec("true", { task: "side", requireApproval: true }));
    await expect.poll(async () => (await running.runs()) + (await served.runs()), { timeout: 60_000 }).toBe(2);

    const filesAt = (n: number) => ({ kept: noise("kept", 3000), "in/new": noise(`${n}`, 20_000) });
    let pushed = 0;
    await old.push("site", filesAt(++pushed));
    await old.retain("site", { keepVersions: 2 });
    const step = async () => {
      await old.push("site", filesAt(++pushed));
      await old.gc();
    };
    await step();
    const folder = tempFolder();
    const reading = old.pause("before", "read packs");
    const taking = backUp(old.service.context, folder);
    await Promise.race([reading.reached, taking]);
    // The versions of its snapshot are collected under it, and more work goes on beside the next.
    for (const _ of [1, 2, 3]) await step();
    reading.resume();
    const [report] = await Promise.all([taking, step()]);
    expect(report.problems).toEqual([]);
    await gate.open();
    await old.settle(second.id);

    const world = await startWorld(stack);
    const restored = await restore((await read(folder)).service.context, world.service.context);
    expect(restored).toMatchObject({ problems: [], sandboxesLeft: { length: 2 } });
    const versions = (await world.versions("site")).filter(Boolean);
    expect(versions.length).toBeGreaterThanOrEqual(2);
    for (const version of versions) expect(await world.files("site", version)).toEqual(filesAt(version));
    expect(await world.scrub()).toMatchObject({ damagedPacks: [], damagedRecords: [], affected: [] });

    const holds = (await holdsOf(world)).filter(({ workspace }) => workspace === "jobs");
    expect(holds.map(({ operation, kind }) => [operation, kind])).toEqual(
      [first, second, unapproved].map(({ id }) => [id, "restored"]),
    );
    const repeated = await world.submit("jobs", exec(`${queued.tick}; echo done > b`), "once");
    expect(repeated).toMatchObject({ id: second.id, state: "held", effect: "possible" });
    const recovery = world.service.holds.recover(operator, first.id, {}, PATIENTLY);
    await expect(recovery).rejects.toMatchObject({ code: "not_allowed" });
    expect((await world.sh("dev", "true")).state).toBe("completed");
    expect((await world.service.processes.list(operator, { all: true })).items).toMatchObject([{ state: "lost" }]);
    expect([await running.runs(), await queued.runs(), await served.runs()]).toEqual([1, 1, 1]);

    const request = { hold: holds[1].digest, acknowledgeRepeatedEffects: true as const };
    const again = await world.service.holds.reExecute(operator, second.id, request);
    for (const { id } of [first, unapproved]) await world.service.holds.abandon(operator, id, {});
    expect((await world.settle(again.id)).state).toBe("completed");
    expect([await running.runs(), await queued.runs()]).toEqual([1, 2]);
    expect((await world.service.maintenance.rebuild()).problems).toEqual([]);
    const twice = restore((await read(folder)).service.context, world.service.context);
    await expect(twice).rejects.toMatchObject({ code: "backup_refused" });
  });
});

test("a later backup fetches only what is new or has rotted, keeps its good copies, and forgets what was deleted", async () => {
  const world = await startWorld(embedded);
  const folder = tempFolder();
  const take = () => backUp(world.service.context, folder);
  const [a, b, c] = ["a", "b", "c"].map((seed) => noise(seed, 50_000));
  await world.push("a", { a });
  await world.push("b", { b });
  expect(await take()).toMatchObject({ packsCopied: 2, workspaces: 2, versions: 2 });
  expect(await take()).toMatchObject({ packsCopied: 0, bytesCopied: 0 });
  writeFileSync(join(folder, "store", (await world.packOf(a)).key), "rot");
  expect(await take()).toMatchObject({ packsCopied: 1, problems: [] });

  const { key } = await world.packOf(b);
  await world.service.maintenance.deleteWorkspace(operator, "b");
  await world.gc();
  await world.rot(a);
  expect(await take()).toMatchObject({ workspaces: 1, problems: [] });
  expect(digestsIn(folder).join()).not.toContain(key);
  expect(await (await read(folder)).files("a")).toEqual({ a });

  await world.push("c", { c });
  await world.rot(c);
  for (const _ of [1, 2]) expect((await take()).problems).toEqual([expect.stringContaining("lost content")]);
});

test("a backup that stops midway leaves the last one whole, and keeps a second out meanwhile", async () => {
  const world = await startWorld(embedded);
  const folder = tempFolder();
  const { context } = world.service;
  await world.push("site", { f: "1" });
  await backUp(context, folder);
  await world.push("site", { f: "2" });
  await world.push("site", { f: "3" });
  let records = 0;
  const store = Object.create(context.store);
  store.read = async (key: string) => {
    if (!key.startsWith("journal/") || ++records !== 2) return context.store.read(key);
    await expect(backUp(context, folder)).rejects.toMatchObject({ code: "backup_refused" });
    throw new Error("cut");
  };
  await expect(backUp({ ...context, store }, folder)).rejects.toThrow("cut");

  expect(await activate(folder)).toMatchObject({ held: 0, problems: [] });
  const live = await open(folder);
  expect(await live.files("site")).toEqual({ f: "1" });
  expect((await live.push("site", { f: "other" })).handoff?.version).toBe(2);
  await expect(backUp(context, folder)).rejects.toMatchObject({ code: "not_a_backup" });
});

test("a backup is read-only until it is activated, and then leaves the original's sandboxes alone", async () => {
  const old = await startWorld(embedded);
  const [started, gate] = [old.counted("late"), old.gate("late")];
  await old.push("site", { f: "base" });
  const late = await old.submit("site", exec(`${started.tick}; ${gate.wait}; echo late > f`));
  await expect.poll(started.runs, { timeout: 60_000 }).toBe(1);
  await old.sh("site", "echo early > f", { task: "other" });
  await gate.open();
  expect((await old.settle(late.id)).hold?.kind).toBe("conflict");
  const folder = tempFolder();
  await backUp(old.service.context, folder);

  const before = digestsIn(folder);
  let adapters = 0;
  const adapter = adapterSeam(() => {
    adapters++;
    return {};
  });
  const backup = await read(folder, { seams: { adapter } });
  expect(await backup.files("site")).toEqual({ f: "early\n" });
  expect((await backup.service.sandboxes.list(operator, {})).items).toHaveLength(2);
  for (const change of [
    () => backup.sh("site", "true"),
    () => backup.service.holds.abandon(operator, late.id, {}),
    () => backup.service.maintenance.gc({ graceSeconds: 0, dryRun: false }),
    () => backup.service.maintenance.doctor(),
  ]) {
    await expect(change()).rejects.toMatchObject({ code: "backup_read_only" });
  }
  await backup.service.close();
  expect([adapters, digestsIn(folder)]).toEqual([0, before]);

  expect(await activate(folder)).toMatchObject({ held: 1, sandboxesLeft: { length: 2 } });
  const live = await open(folder);
  expect(live.service.context.installation).not.toBe(old.service.context.installation);
  expect((await live.service.sandboxes.list(operator, {})).items).toEqual([]);
  const merged = await live.service.holds.merge(operator, late.id, { choices: { f: "operation" } });
  expect([merged.state, await live.files("site")]).toEqual(["completed", { f: "late\n" }]);
});

test("the CLI takes, reads and restores a backup, and overwrites no other folder", async () => {
  const [cli, other] = [installCli(), installCli()];
  const [folder, out] = [join(tempFolder(), "backup"), tempFolder()];
  const source = tempFolder({ "a.txt": "kept" });
  await cli.run(["push", source, "-w", "site"]);
  expect(await cli.json(["backup", source], { status: 1 })).toMatchObject({ code: "not_a_backup" });
  expect(readdirSync(source)).not.toContain("backup.lock");
  expect((await cli.run(["backup", folder])).stdout).toContain("1 workspace, 1 version");
  await cli.run(["pull", out, "-w", "site"], { env: { HANDOFF_HOME: folder } });
  expect(readFileSync(join(out, "a.txt"), "utf8")).toBe("kept");
  expect(await other.json(["backup", "--restore", folder])).toMatchObject({ held: 0, problems: [] });
  expect(await other.json(["backup", folder], { status: 1 })).toMatchObject({ code: "backup_refused" });
  expect((await other.run(["cat", "a.txt", "-w", "site"])).stdout).toBe("kept");
});
