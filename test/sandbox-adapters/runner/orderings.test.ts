import { spawnSync } from "node:child_process";
import { readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { sha256 } from "../../../exporters/format/digest.js";
import { unpack } from "../../../exporters/format/pack.js";
import { EMPTY_TREE } from "../../../exporters/format/tree.js";
import { Records } from "../../../sandbox-adapters/runner/state/records.js";
import { isAlive } from "../../../sandbox-adapters/runner/system/processes.js";
import { hasPrograms } from "../../support/servers.js";
import { batchOf, Driver, sh, until } from "../driver.js";
import { processesWith, rig, SETTINGS, uniqueSleep } from "./rig.js";

const COUNT = sh("echo ran >> count");

describe.each(SETTINGS)("$mode, isolation $isolation", (setting) => {
  test("after a disk rollback, a replayed prepare, launch or cancel neither runs again nor says it never ran", async () => {
    const { driver, backUp, onDisk } = rig(setting);
    const operation = await driver.prepare({ expect: EMPTY_TREE.digest });
    const rollBack = backUp();
    expect((await driver.launch(operation, COUNT, { waitMs: 30_000 })).state).toBe("sealed");
    await rollBack();
    expect(await driver.launch(operation, COUNT)).toEqual({ state: "unknown" });
    await driver.call("prepare", operation.request);
    expect(await driver.cancel(operation)).toEqual({ state: "unknown" });
    expect(onDisk("count")).toBeUndefined();
  });

  test("when the supervisor is killed, the next look ends the action and seals it as lost", async () => {
    const { driver, killSupervisor } = rig(setting);
    const [daemon, child] = [uniqueSleep(), uniqueSleep()];
    const operation = await driver.begin(`echo ran >> count; setsid -f ${daemon}; echo up; ${child}`);
    await killSupervisor(operation);
    const result = await driver.follow(operation);
    expect(result).toMatchObject({ exit: { kind: "lost" }, stdout: "up\n" });
    expect(result.killed.map(({ command }) => command).join()).toContain(daemon);
    expect([...processesWith(daemon), ...processesWith(child)]).toEqual([]);
    expect(await driver.launch(operation, COUNT)).toEqual(result.status);
    expect(await driver.read("count", result.tree)).toBe("ran\n");
  });
});

test("an action outlives its caller, is sealed with nobody watching, and then its runner exits", async () => {
  const { driver, transport, connect, path, claimOf } = rig({ mode: "serve" });
  const operation = await driver.begin(`echo up; ${until("go")}; echo done; exit 7`);
  transport.child.stdin.write("HOFR");
  for (const stream of ["stdin", "stdout", "stderr"]) transport.child[stream].destroy();
  writeFileSync(path("go"), "");
  await expect.poll(() => isAlive(claimOf(operation).supervisor), { timeout: 30_000 }).toBe(false);
  driver.use(connect());
  expect(await driver.follow(operation)).toMatchObject({ exit: { kind: "exited", code: 7 }, stdout: "up\ndone\n" });
});

test("launches and cancels racing through several runners end as one run or as none", async () => {
  const { driver, connect, onDisk } = rig({ mode: "serve" });
  const workers = [driver, ...[1, 2].map(() => new Driver(connect(), driver.handle))];
  await Promise.all(workers.map((worker) => worker.tree()));
  let runs = 0;
  for (let round = 0; round < 12; round++) {
    const operation = await driver.prepare();
    const launches = workers.map((worker) => () => worker.launch(operation, COUNT));
    const calls = launches.toSpliced(round % 4, 0, () => workers[round % 3].cancel(operation, false));
    const states = (await Promise.all(calls.map((call) => call()))).map(({ state }) => state);
    const { status } = await driver.follow(operation);
    const allowed = status.state === "sealed" ? ["running", "sealed"] : ["withdrawn"];
    expect(states.filter((state) => !allowed.includes(state))).toEqual([]);
    if (status.state === "sealed") runs++;
    expect(onDisk("count") ?? "").toBe("ran\n".repeat(runs));
  }
});

test("a cancel reaches an action that another runner supervises", async () => {
  const { driver, connect } = rig({ mode: "serve" });
  const operation = await driver.begin("echo up; sleep 600");
  driver.use(connect());
  expect((await driver.cancel(operation, false)).state).toBe("running");
  await driver.cancel(operation);
  expect((await driver.follow(operation)).exit).toEqual({ kind: "cancelled" });
});

test("a cancel between the claim and the start keeps the command from starting", async () => {
  const { driver, onDisk } = rig({ beforeEffect: () => driver.cancel({ watching: operation.watching }) });
  const operation = await driver.prepare();
  await driver.launch(operation, COUNT);
  expect((await driver.follow(operation)).exit).toEqual({ kind: "cancelled" });
  expect(onDisk("count")).toBeUndefined();
});

test("a crash between writing the claim and spending the ticket ends as lost, with no run", async () => {
  const { driver, config, onDisk } = rig();
  const operation = await driver.prepare();
  const records = new Records(config);
  const { key, tree } = records.readTicket();
  const claim = {
    supervisor: "1-dead",
    mark: "123456789012345",
    startedAt: 1,
    base: tree,
    named: [],
    outputs: [],
    hasSecrets: false,
  };
  records.write(`${key}.claim`, { ...claim, scope: operation.scope });
  expect((await driver.cancel(operation)).seal.exit).toEqual({ kind: "lost" });
  expect((await driver.launch(operation, COUNT)).seal.exit).toEqual({ kind: "lost" });
  expect([records.readTicket(), onDisk("count")]).toEqual([undefined, undefined]);
});

test("a ticket from an earlier boot starts nothing", async () => {
  const { driver, config } = rig();
  const operation = await driver.prepare();
  const records = new Records(config);
  records.writeTicket({ ...records.readTicket(), boot: "earlier" });
  expect(await driver.launch(operation, COUNT)).toEqual({ state: "unknown" });
});

test("a lock whose holder was killed is taken over", async () => {
  const { driver, config } = rig();
  const { pid } = spawnSync("true");
  spawnSync("mkdir", ["-p", join(config.volatile, "lock", `${pid}-0123456789abcdef.1`)]);
  expect(await driver.tree()).toEqual(EMPTY_TREE);
});

test("a restore that fails half-way issues no ticket, and its replay finishes it", async () => {
  const { driver, onDisk } = rig();
  const { tree, batches } = await batchOf({ a: "one", b: "two", c: "three" });
  const [{ steps, pack }] = batches;
  const request = { fence: { epoch: ++driver.epoch, step: 0 }, operationId: "op_0", steps };
  const partial = (await batchOf({ a: "one", c: "three" })).batches[0].pack;
  await expect(driver.call("restore", request, partial)).rejects.toMatchObject({ code: "content_missing" });
  expect((await driver.tree()).digest).not.toBe(tree.digest);
  await driver.call("restore", request, pack);
  expect(onDisk("b")).toBe("two");
  expect((await driver.prepare({ expect: tree.digest })).watching.ticket).not.toBeNull();
});

test("a sealed file that was renamed is found by digest, and the sealed nodes outlast later scans", async () => {
  const { driver, connect, path } = rig();
  const { tree } = await driver.run(sh("mkdir out; printf result > out/a"));
  renameSync(path("out/a"), path("moved"));
  for (const name of ["x", "y", "z"]) {
    writeFileSync(path(name), name);
    await driver.tree();
  }
  driver.use(connect());
  const { digest, size } = await driver.reader.lookup(tree, "out/a");
  const wants = [{ path: "out/a", digest, size, offset: 0 }];
  expect((await driver.call("objects", { wants, search: false })).reply.missing).toEqual([sha256("result")]);
  expect((await unpack((await driver.call("objects", { wants, search: true })).body)).get(digest).toString()).toBe(
    "result",
  );
});

test("a workspace that vanished is never an empty tree, and is sealed once it is back", async () => {
  const { driver, config } = rig();
  const { status, operation } = await driver.run(sh("echo work > file; mv ../workspace ../away"));
  expect(status).toMatchObject({
    state: "unsealed",
    ending: { exit: { code: 0 } },
    problem: { code: "workspace_missing" },
  });
  await expect(driver.tree()).rejects.toMatchObject({ code: "workspace_missing" });
  renameSync(join(config.workspace, "../away"), config.workspace);
  expect(await driver.read("file", (await driver.status(operation)).seal.tree)).toBe("work\n");
});

test("old operations are forgotten, and their late launches run nothing", async () => {
  const { driver, config, onDisk } = rig();
  const { operation } = await driver.run(COUNT);
  const files = () => readdirSync(join(config.state, "records")).length;
  for (let turn = 0; turn < 4; turn++) await driver.run(COUNT);
  const before = files();
  for (let turn = 0; turn < 4; turn++) await driver.run(COUNT);
  expect(files()).toBe(before);
  expect(await driver.launch(operation, COUNT)).toEqual({ state: "unknown" });
  expect(onDisk("count")).toBe("ran\n".repeat(9));
  rmSync(config.state, { recursive: true });
  await expect(driver.tree()).rejects.toMatchObject({ code: "sandbox_missing" });
});

describe.runIf(hasPrograms("bwrap")).each(["none", "bubblewrap"])("a full disk, isolation %s", (isolation) => {
  const wrap = (argv, disk) => [
    ...["bwrap", "--dev-bind", "/", "/", "--size", `${8 << 20}`, "--tmpfs", disk],
    ...["--dir", `${disk}/workspace`, "--dir", `${disk}/state/records`, ...argv],
  ];

  test("is still sealed and exported, and runs the command that cleans it", async () => {
    const { driver } = rig({ mode: "serve", isolation, wrap });
    const fill = "echo result > out; cat /dev/zero > filler; echo last words";
    const first = await driver.run(sh(fill, { outputs: [{ path: "out", clean: false }] }));
    expect(first).toMatchObject({ exit: { code: 0 }, stdout: "last words\n", outputs: [{ fresh: true }] });
    expect(first.stderr).toContain("No space left");
    expect(await driver.read("out", first.tree)).toBe("result\n");

    // This one also takes the ballast's space, where it can reach it.
    const second = await driver.run(sh("rm -f ../state/ballast; cat /dev/zero >> filler; exit 5"));
    expect(second.exit.code).toBe(5);
    expect((await driver.bytes("filler", second.tree)).length).toBeGreaterThan(7 << 20);
    expect((await driver.run(sh("rm filler"))).tree.count).toBe(1);
  });
});
