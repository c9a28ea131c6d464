import { randomBytes } from "node:crypto";
import { Daytona } from "@daytonaio/sdk";
import { describe, expect, test } from "vitest";
import { sha256 } from "../../exporters/format/digest.js";
import { MIB } from "../../exporters/format/limits.js";
import { altered, partialUpload, refused, replayed } from "../fakes/daytona/faults.js";
import { hasPrograms } from "../support/servers.js";
import { setUpDaytona, WORKSPACE } from "./daytona-fixture.js";
import { sh } from "./driver.js";

const COUNT = sh("echo ran >> count");
const SUCCESS = { kind: "exited", code: 0 };

describe.runIf(hasPrograms("bwrap"))("Daytona's traps", () => {
  test.for(["together", "in turn"] as const)("requests replayed %s start one sandbox and one action", async (when) => {
    const { daytona, create } = await setUpDaytona();
    daytona.inject(["create", "execute"], replayed(when), 3);
    daytona.inject("upload", replayed(when));
    const { machine, prepare, write } = await create();
    expect(daytona.provider.sandboxes.size).toBe(1);

    const { launch } = await prepare();
    daytona.inject("execute", replayed(when), 1);
    expect(await launch(COUNT)).toMatchObject({ state: "sealed", seal: { exit: SUCCESS } });
    expect(await machine.sh(`cat ${WORKSPACE}/count`)).toBe("ran\n");

    // This request travels as a file, which the first of the two commands consumes.
    const bytes = randomBytes(100_000);
    const next = await prepare();
    daytona.inject("execute", replayed(when), 1);
    const written = await next.launch({ kind: "write", path: "a", overwrite: false }, { body: bytes });
    expect(written).toMatchObject({ state: "sealed", seal: { exit: SUCCESS } });
    expect(sha256(await machine.read(`${WORKSPACE}/a`))).toBe(sha256(bytes));
    expect((await write("b", bytes)).exit).toEqual(SUCCESS);
  });

  test("a file that holds the download's boundary, or a download cut short, still arrives whole", async () => {
    const { daytona, create, routesOf } = await setUpDaytona();
    const { id, machine, fetch } = await create();
    const bytes = Buffer.concat([randomBytes(MIB), Buffer.from("\r\n--DAYTONA-FILE-BOUNDARY--\r\n"), randomBytes(MIB)]);
    await machine.write(`${WORKSPACE}/a`, bytes);

    const { apiUrl } = daytona.environment;
    const sdk = new Daytona({ apiUrl, apiKey: daytona.env.DAYTONA_API_KEY, target: "us", useDeprecatedPolling: true });
    expect((await (await sdk.get(id)).fs.downloadFile(`${WORKSPACE}/a`)).length).toBe(MIB);

    const cut = altered((body: Buffer) => body.subarray(0, -1));
    daytona.inject("download", cut, 1);
    const routes = await routesOf(async () => expect((await fetch("a", bytes))?.equals(bytes)).toBe(true));
    expect(routes).toEqual(["execute", "download", "execute", "download"]);

    const flipped = altered((body: Buffer) => body.fill(body.readUInt8(MIB) ^ 1, MIB, MIB + 1));
    daytona.inject("download", flipped);
    await expect(fetch("a", bytes)).rejects.toMatchObject({ code: "invalid_frame" });
  });

  test("a 404 means missing only from the right organisation, when its list agrees", async () => {
    const { daytona, adapter, open, create } = await setUpDaytona();
    const { handle, id, scan } = await create();
    const stranger = await open({ DAYTONA_API_KEY: daytona.issueKey("org-other") });
    const revoked = await open({ DAYTONA_API_KEY: "revoked" });
    const rotated = await open({ DAYTONA_API_KEY: daytona.issueKey() });
    const answers = () => Promise.all([adapter, rotated, stranger, revoked].map((one) => one.inspect(handle)));
    expect(await answers()).toEqual(["running", "running", "unreachable", "unreachable"]);
    await expect(stranger.destroy(handle)).rejects.toThrow("use a key of organisation org-main");

    const repair = daytona.inject("get", refused(404));
    expect(await adapter.inspect(handle)).toBe("unreachable");
    daytona.inject("list", refused(500), 1);
    expect(await adapter.inspect(handle)).toBe("unreachable");
    repair();

    for (const change of ["stop", "archive"] as const) {
      await daytona.provider[change](id);
      await expect(scan()).rejects.toMatchObject({ code: "provider_error" });
      expect(await adapter.inspect(handle)).toBe("stopped");
    }
    await daytona.provider.destroy(id);
    expect(await answers()).toEqual(["missing", "missing", "unreachable", "unreachable"]);
  });

  test("a disk that rolled back does not bring back the ticket", async () => {
    const { daytona, adapter, create } = await setUpDaytona();
    const { handle, id, machine, prepare } = await create();
    const { launch } = await prepare();
    const rollBack = await daytona.provider.backUp(id);
    expect((await launch(COUNT)).state).toBe("sealed");

    await rollBack();
    await adapter.start(handle);
    expect(await launch(COUNT)).toEqual({ state: "unknown" });
    expect(await machine.sh(`ls ${WORKSPACE}`)).toBe("");
  });

  test("Daytona's timers may stop a sandbox but never delete it", async () => {
    const { daytona, adapter, create } = await setUpDaytona();
    const { handle, creation, prepare, fetch } = await create();
    expect(creation.autoDeleteInterval).toBe(-1);
    expect(handle).not.toHaveProperty("expiresAt");
    const { launch, watch } = await prepare();
    const sealed = await launch(COUNT);

    await daytona.provider.idle(60);
    expect(await adapter.inspect(handle)).toBe("running");
    await daytona.provider.idle(365 * 24 * 60);
    expect(await adapter.inspect(handle)).toBe("stopped");
    await adapter.start(handle);
    expect(await watch()).toEqual(sealed);
    expect(String(await fetch("count", Buffer.from("ran\n")))).toBe("ran\n");
  });

  test("the shell, its noise and its missing exit code change no byte", async () => {
    const { daytona, create } = await setUpDaytona();
    const noisy = altered(({ result }: { result: string }) => ({ result: `welcome\uFFFD\n${result}\nbye` }));
    daytona.inject("execute", noisy);
    const { machine, run, write, fetch } = await create();
    const name = `it's "$(touch x)" *\n=y`;
    const bytes = Buffer.from(Array.from({ length: 256 }, (_, index) => index));
    await write(name, bytes);
    expect(await fetch(name, bytes)).toEqual(bytes);

    const seal = await run("cat > stdin; sleep 600 & exit 3");
    expect(seal).toMatchObject({
      exit: { kind: "exited", code: 3 },
      killed: [{ command: expect.stringContaining("sleep 600") }],
    });
    expect(await machine.sh(`cat ${WORKSPACE}/stdin`)).toBe("");

    daytona.inject(
      "execute",
      altered(() => ({ exitCode: 0 })),
    );
    await expect(fetch(name, bytes)).rejects.toMatchObject({ code: "provider_error" });
  });

  test("an action outlives its call, and a restart makes it lost, never successful", async () => {
    const { daytona, adapter, create } = await setUpDaytona();
    const { handle, id, machine, prepare } = await create();
    await machine.sh("mkfifo /tmp/started");
    const { launch, watch } = await prepare();
    const action = sh("echo ran >> count; echo > /tmp/started; sleep 600");
    expect(await launch(action, { waitMs: 0 })).toEqual({ state: "running" });
    await machine.sh("cat /tmp/started");
    expect(await watch()).toEqual({ state: "running" });

    await daytona.provider.stop(id);
    await adapter.start(handle);
    expect(await launch(action)).toMatchObject({ state: "sealed", seal: { exit: { kind: "lost" } } });
    expect(await machine.sh(`cat ${WORKSPACE}/count`)).toBe("ran\n");
  });

  test("a partial upload is never used, even when it is reported as a success", async () => {
    const { daytona, create, routesOf } = await setUpDaytona();
    daytona.inject("upload", partialUpload, 1);
    await expect(create("one")).rejects.toMatchObject({ code: "provider_error" });
    expect(await daytona.provider.get("one").machine.sh("find . -type f")).toBe("");

    const { machine, write } = await create("one");
    const bytes = randomBytes(200_000);
    daytona.inject("upload", partialUpload, 1);
    expect((await routesOf(() => write("a", bytes))).filter((route) => route === "upload")).toHaveLength(2);
    expect(sha256(await machine.read(`${WORKSPACE}/a`))).toBe(sha256(bytes));

    daytona.inject("upload", partialUpload);
    await expect(write("b", bytes)).rejects.toMatchObject({ code: "invalid_frame" });
    expect(await machine.sh(`ls ${WORKSPACE} .handoff/one/state/spool`)).toBe(
      `.handoff/one/state/spool:\n\n${WORKSPACE}:\na\n`,
    );
  });

  test("a sandbox with no network takes and gives bytes", async () => {
    const { create } = await setUpDaytona({ network: false });
    const { creation, write, fetch } = await create();
    expect(creation.networkBlockAll).toBe(true);
    const bytes = randomBytes(2 * MIB);
    await write("a", bytes);
    expect((await fetch("a", bytes))?.equals(bytes)).toBe(true);
  });

  test("a full disk still lets large requests in and large replies out", async () => {
    const { create, routesOf } = await setUpDaytona(
      { snapshot: "small" },
      { images: { small: { diskBytes: 48 * MIB } } },
    );
    const { machine, driver, run, fetch } = await create();
    const bytes = randomBytes(2 * MIB);
    await machine.write(`${WORKSPACE}/a`, bytes);
    const fill = "cat /dev/zero >> /tmp/filler 2>/dev/null; true";
    expect((await run(fill)).exit).toEqual(SUCCESS);

    await machine.sh(fill);
    const routes = await routesOf(async () => expect((await fetch("a", bytes))?.equals(bytes)).toBe(true));
    expect(routes).toEqual(["execute"]);
    const wants = Array.from({ length: 800 }, (_, n) => ({
      path: `f${n}`,
      digest: sha256(`${n}`),
      offset: 0,
      size: 1,
    }));
    expect((await driver.call("objects", { wants, search: false })).reply.missing).toHaveLength(800);
  });

  test("stopped sandboxes count against the quota, which is a reason to wait", async () => {
    const { daytona, adapter, create } = await setUpDaytona();
    const { handle } = await create("one");
    await adapter.stop(handle);
    daytona.provider.quota = { total: 1, running: 0 };
    await expect(create("two")).rejects.toMatchObject({ code: "provider_busy" });
    await expect(adapter.start(handle)).rejects.toMatchObject({ code: "provider_busy" });

    daytona.provider.quota.running = 1;
    expect((await create("one")).handle).toEqual(handle);
  });
});
