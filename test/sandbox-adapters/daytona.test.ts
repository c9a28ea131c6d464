import { randomBytes } from "node:crypto";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { NO_BODY } from "../../exporters/format/frame.js";
import { MIB } from "../../exporters/format/limits.js";
import { environmentSchema } from "../../sandbox-adapters/environments.js";
import { altered, answerLost, partialUpload, rateLimited, refused } from "../fakes/daytona/faults.js";
import { hasPrograms } from "../support/servers.js";
import { drive, SPEC, setUpDaytona, WORKSPACE } from "./daytona-fixture.js";
import { sh } from "./driver.js";

async function binary(script: string): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), "handoff-node-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  await writeFile(join(folder, "node"), `#!/bin/sh\n${script}\n`);
  return join(folder, "node");
}

test("settings that Daytona would ignore are refused", () => {
  const accepts = (settings: object) => environmentSchema.safeParse({ adapter: "daytona", ...settings }).success;
  expect(accepts({ image: "node:22", resources: { disk: 10 } })).toBe(true);
  expect(accepts({ snapshot: "a", resources: { disk: 10 } })).toBe(false);
  expect(accepts({ snapshot: "a", image: "node:22" })).toBe(false);
});

describe.runIf(hasPrograms("bwrap"))("the Daytona adapter", () => {
  test("takes its settings from the environment and none from the process", async () => {
    onTestFinished(() => void vi.unstubAllEnvs());
    vi.stubEnv("DAYTONA_OTEL_ENABLED", "true").stubEnv("DAYTONA_TARGET", "elsewhere");
    vi.stubEnv("OTEL_SDK_DISABLED", "true");
    const listeners = process.listenerCount("SIGTERM");
    const { daytona, adapter, open, create } = await setUpDaytona({ image: "node:22", resources: { disk: 10 } });
    // The SDK's telemetry would have added a listener.
    expect(process.listenerCount("SIGTERM")).toBe(listeners);
    expect(process.env.DAYTONA_OTEL_ENABLED).toBe("true");

    const { creation } = await create();
    expect(creation).toMatchObject({ disk: 10, labels: { "handoff.owner": "owner-1", "handoff.tenant": "acme" } });
    expect(creation).not.toHaveProperty("target");
    const { externalId } = await (await open(daytona.env, { target: "eu" })).create("in-eu", SPEC);
    expect(daytona.provider.get(externalId).creation.target).toBe("eu");

    expect(await adapter.check()).toContain("node:22");
    await expect(open({})).rejects.toThrow("set DAYTONA_API_KEY");
    await expect((await open({ DAYTONA_API_KEY: "x" })).check()).rejects.toMatchObject({ code: "environment_invalid" });
  });

  test("adopts the sandbox of a create that threw, but not another owner's", async () => {
    const { daytona, adapter, open, create } = await setUpDaytona();
    daytona.inject("create", answerLost, 1);
    const { handle } = await create("one");
    expect([...daytona.provider.sandboxes.keys()]).toEqual([handle.externalId]);

    const invalid = { code: "environment_invalid" };
    await expect(adapter.create("one", { ...SPEC, owner: "other" })).rejects.toMatchObject(invalid);
    await expect((await open(daytona.env, { snapshot: "typo" })).create("two", SPEC)).rejects.toMatchObject(invalid);
    expect(await adapter.inspect(handle)).toBe("running");
  });

  test("waits out a change of state, when someone else starts it from the archive first", async () => {
    const { daytona, adapter, create } = await setUpDaytona();
    const { handle, id, run, scan } = await create();
    const { tree } = await run("echo kept > a");
    await adapter.stop(handle);
    await daytona.provider.archive(id);

    // The other start begins after the adapter has looked, and ends only after it has been refused.
    daytona.inject(
      "start",
      (_, proceed) => {
        const refusal = Promise.resolve().then(proceed);
        daytona.provider.transitions = refusal.catch(() => {}) as Promise<void>;
        void daytona.provider.start(id);
        return refusal;
      },
      1,
    );
    await adapter.start(handle);
    expect(daytona.requests.filter(({ route }) => route === "start")).toHaveLength(1);
    expect((await scan()).digest).toBe(tree.digest);
  });

  test("passes on how long a rate limit lasts, and gives up on nothing in a toolbox answer", async () => {
    const { daytona, create } = await setUpDaytona();
    daytona.inject("create", rateLimited(7), 1);
    await expect(create()).rejects.toMatchObject({ code: "provider_busy", retryAfterMs: 7000 });
    const { scan } = await create();
    daytona.inject("execute", rateLimited(2), 1);
    await expect(scan()).rejects.toMatchObject({ code: "provider_busy", retryAfterMs: 2000 });
    daytona.inject("execute", refused(401), 1);
    await expect(scan()).rejects.toMatchObject({ code: "provider_error" });
    await scan();
  });

  test("spends one round trip on a small call, one more on a large frame, and leaves no file", async () => {
    const { create, routesOf } = await setUpDaytona();
    const { machine, prepare, scan, fetch } = await create("one");
    const bytes = randomBytes(2 * MIB);
    const { launch } = await prepare();
    const write = () => launch({ kind: "write", path: "a", overwrite: false }, { body: bytes });
    expect(await routesOf(write)).toEqual(["upload", "execute"]);
    expect(await routesOf(() => fetch("a", bytes))).toEqual(["execute", "download"]);

    const spool = ".handoff/one/state/spool";
    await machine.sh(`touch -d '1 hour ago' ${spool}/left-by-a-dead-worker`);
    expect(await routesOf(scan)).toEqual(["execute"]);
    expect(await machine.sh(`ls ${spool}`)).toBe("");

    await machine.sh(`truncate -s 31M ${spool}/in-flight`);
    expect(await routesOf(() => fetch("a", bytes))).toEqual(["execute"]);
    expect(await machine.sh(`ls ${spool}`)).toBe("in-flight\n");
  });

  test("keeps a secret out of files, argument lists and errors, however large the request", async () => {
    const { daytona, create, routesOf } = await setUpDaytona();
    const { machine, prepare } = await create();
    const secret = randomBytes(12).toString("hex");
    const script =
      "printenv TOKEN | grep -rlsFf - -D skip ~ /tmp /dev/shm; printenv TOKEN | grep -lsFf - /proc/[0-9]*/cmdline";
    const action = {
      ...sh(`(${script}) > found; printenv TOKEN | wc -c >> found`),
      env: { PAD: "x".repeat(70_000) },
    };
    const { launch } = await prepare();
    expect(await routesOf(() => launch(action, { secrets: { TOKEN: secret } }))).toEqual(["execute"]);
    expect(await machine.sh(`cat ${WORKSPACE}/found`)).toBe("25\n");

    daytona.inject("execute", async ({ body }) => ({ status: 200, body: { result: `error near ${body.command}` } }));
    await expect(launch(action, { secrets: { TOKEN: secret } })).rejects.toThrow(/withheld/);
  });

  test("refuses a reply that names a file outside its spool", async () => {
    const { daytona, create, routesOf } = await setUpDaytona();
    const { scan } = await create();
    const parcel = JSON.stringify({ size: 1, digest: "", file: "../../a" });
    daytona.inject(
      "execute",
      altered(() => ({ result: `handoff-relay:${parcel}` })),
    );
    const routes = await routesOf(() => expect(scan()).rejects.toMatchObject({ code: "invalid_frame" }));
    expect(routes).not.toContain("download");
  });

  test("ends a call when its signal fires", async () => {
    const { daytona, adapter, create } = await setUpDaytona();
    const { handle } = await create();
    const controller = new AbortController();
    daytona.inject("execute", () => new Promise(() => controller.abort(new Error("closing"))));
    await expect(adapter.call(handle, { header: {}, body: NO_BODY }, controller.signal)).rejects.toThrow("closing");
  });

  test("uploads its runner to a sandbox that has another release's, once", async () => {
    const { create, routesOf } = await setUpDaytona();
    const { machine, run, scan } = await create("one");
    const { tree } = await run("echo kept > a");
    await machine.sh("mv .handoff/one/runner-*.cjs .handoff/one/runner-older.cjs");
    expect(await routesOf(scan)).toEqual(["execute", "upload", "execute", "execute"]);
    expect(await routesOf(async () => expect((await scan()).digest).toBe(tree.digest))).toEqual(["execute"]);
  });

  test("without Node, names the fix and leaves no sandbox; with nodeBinary, works", async () => {
    const { daytona, open, create } = await setUpDaytona({ snapshot: "bare" });
    const missing = { code: "node_missing", message: expect.stringContaining("nodeBinary") };
    await expect(create("one")).rejects.toMatchObject(missing);
    const unusable = await open(daytona.env, { nodeBinary: await binary("exit 126") });
    await expect(unusable.create("two", SPEC)).rejects.toMatchObject(missing);
    await vi.waitFor(() => expect(daytona.provider.sandboxes.size).toBe(0), 30_000);

    const adapter = await open(daytona.env, { nodeBinary: await binary(`exec ${process.execPath} "$@"`) });
    daytona.inject("upload", partialUpload, 1);
    await expect(adapter.create("three", SPEC)).rejects.toMatchObject({ code: "provider_error" });
    const { run } = drive(adapter, await adapter.create("three", SPEC));
    expect((await run("true")).exit).toEqual({ kind: "exited", code: 0 });
  });

  test("attaches only a caller's sandbox with the granted labels, deciding before it runs anything", async () => {
    const { daytona, adapter, open, create, routesOf } = await setUpDaytona();
    const own = await daytona.callerSandbox({ tenant: "acme" });
    const foreign = await daytona.callerSandbox({ tenant: "other" });
    const created = await create();
    const attach = (externalId: string, labels: Record<string, string>, by = adapter) =>
      by.attach("at", { owner: SPEC.owner, externalId, root: "/home/daytona", grant: { roots: ["/home"], labels } });
    const offline = await open(daytona.env, { network: false });

    const routes = await routesOf(async () => {
      for (const attempt of [
        () => attach(foreign.id, { tenant: "acme" }),
        () => attach(own.id, {}),
        () => attach("absent", { tenant: "acme" }),
        () => attach("..", { tenant: "acme" }),
        () => attach(created.id, { "handoff.tenant": "acme" }),
        () => attach(own.id, { tenant: "acme" }, offline),
      ]) {
        await expect(attempt()).rejects.toMatchObject({ code: "attach_forbidden" });
      }
    });
    expect(new Set(routes)).toEqual(new Set(["get"]));

    await own.machine.sh("echo mine > a");
    const handle = await attach(own.id, { tenant: "acme" });
    expect((await drive(adapter, handle).scan()).count).toBe(1);
    await expect(adapter.stop(handle)).rejects.toMatchObject({ code: "attach_forbidden" });
    await expect(adapter.destroy({ ...handle, data: {} })).rejects.toMatchObject({ code: "attach_forbidden" });
    await adapter.detach(handle);
    expect(await own.machine.sh("find ~ /tmp -mindepth 1")).toBe("/home/daytona/a\n");
  });
});
