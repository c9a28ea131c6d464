import { describe, expect, test } from "vitest";
import { SandboxBusy, SandboxQuota } from "../../../sandbox-adapters/adapter.js";
import { openAccount } from "../../../sandbox-adapters/e2b/account.js";
import { schema } from "../../../sandbox-adapters/e2b/settings.js";
import type { Fault } from "../../fakes/e2b/index.js";
import { Refusal } from "../../fakes/e2b/provider.js";
import { hasPrograms } from "../../support/servers.js";
import { drive, SPEC } from "../daytona-fixture.js";
import { sh } from "../driver.js";
import { setUpE2b } from "./fixture.js";

const MINUTE = 60_000;
const refusing =
  (status: number, message = "injected"): Fault =>
  () =>
    Promise.reject(new Refusal(status, message));
const refusal = (code: string, words: string) => ({ code, message: expect.stringContaining(words) });

describe("e2b's settings", () => {
  const optionsOf = (settings: object, env: object) =>
    openAccount(schema.parse({ adapter: "e2b", ...settings }), { E2B_API_KEY: " key\n", ...env }).options;

  test("the addresses come from the environment, then from the service's variables, then from the domain", () => {
    expect(optionsOf({}, {})).toMatchObject({ apiKey: "key", apiUrl: "https://api.e2b.app", sandboxUrl: undefined });
    expect(optionsOf({}, { E2B_DOMAIN: "a.test" }).apiUrl).toBe("https://api.a.test");
    expect(optionsOf({ domain: "b.test" }, { E2B_DOMAIN: "a.test" }).apiUrl).toBe("https://api.b.test");
    expect(optionsOf({ apiUrl: "http://c.test/" }, { E2B_API_URL: "http://d.test" }).apiUrl).toBe("http://c.test");
  });

  test("a missing key and resources are refused by name", () => {
    expect(() => optionsOf({ apiKeyEnv: "OTHER" }, {})).toThrow("set OTHER to an E2B API key");
    expect(schema.safeParse({ adapter: "e2b", resources: { cpu: 2 } }).error?.issues).toMatchObject([
      { path: ["resources"], message: expect.stringContaining("template") },
    ]);
  });
});

describe.runIf(hasPrograms("bwrap"))("e2b, through the real SDK, on the stand-in", () => {
  test("a sandbox gets no public port and no key, logs no secret, and keeps its files past its timeout", async () => {
    const { e2b, adapter, provider, create } = await setUpE2b({ network: false });
    const { handle, sandbox, driver } = await create();
    expect(sandbox.creation).toMatchObject({ allow_internet_access: false, network: { allowPublicTraffic: false } });
    const { stdout } = await driver.run(sh('env; echo "$TOKEN" > kept'), { secrets: { TOKEN: "s3cret" } });
    expect(stdout + JSON.stringify([handle, sandbox.creation])).not.toContain(e2b.env.E2B_API_KEY);
    expect(new Set((await sandbox.machine.commandLog()).trim().split("\n"))).toEqual(
      new Set(["/bin/bash -l -c exec /bin/sh 2>&1"]),
    );

    await provider.expire(sandbox);
    expect([await adapter.inspect(handle), sandbox.snapshot, handle.expiresAt]).toEqual(["stopped", "disk", undefined]);
    await adapter.start(handle);
    expect(await driver.read("kept")).toBe("s3cret\n");
  });

  test.each([false, true])(
    "falling back to someone's pause with memory brings no spent ticket back (may reboot: %s)",
    async (mayReboot) => {
      const { adapter, provider, create } = await setUpE2b();
      provider.plan.mayReboot = mayReboot;
      const { handle, sandbox, prepare } = await create();
      const { launch } = await prepare();
      await provider.pause(sandbox, true);
      await provider.connect(sandbox, { timeout: 600 });
      expect(await launch(sh("echo ran >> count"))).toMatchObject({ state: "sealed" });

      await provider.crash(sandbox);
      await adapter.start(handle);
      expect(await launch(sh("echo ran >> count"))).toEqual({ state: "unknown" });
    },
  );

  test("calls put off the timeout, and a sandbox near its plan's limit is restarted before a turn, not in one", async () => {
    const { e2b, open, create } = await setUpE2b();
    const { sandbox, driver, run } = await create();
    sandbox.endAt = Date.now() + MINUTE;
    driver.use(await open());
    const operation = await driver.begin("echo kept > file; echo up; sleep 600");
    expect(sandbox.endAt).toBeGreaterThan(Date.now() + 25 * MINUTE);

    Object.assign(sandbox, { startedAt: Date.now() - 55 * MINUTE, endAt: Date.now() + 5 * MINUTE });
    driver.use(await open());
    await expect(driver.call("prepare", operation.request)).rejects.toMatchObject({ code: "claimed" });
    await driver.cancel(operation);
    expect((await driver.follow(operation)).exit).toEqual({ kind: "cancelled" });
    expect((await run("cat file")).stdout).toBe("kept\n");
    expect(e2b.requests.filter((route) => route === "pause")).toHaveLength(1);
    expect(sandbox.endAt).toBeGreaterThan(Date.now() + 25 * MINUTE);
  });

  test("a create whose answer is lost is adopted, and one that took effect twice leaves nothing behind", async () => {
    const { e2b, adapter, provider, create } = await setUpE2b();
    const thrice: Fault = async (proceed) => {
      await Promise.all([proceed(), proceed(), proceed()]);
      throw new Refusal(502, "bad gateway");
    };
    e2b.inject("create", thrice, 1);
    const { handle } = await create();
    expect((await adapter.create(handle.name, SPEC)).externalId).toBe(handle.externalId);
    expect(provider.sandboxes.size).toBe(3);
    await adapter.destroy(handle);
    expect(provider.sandboxes.size).toBe(0);
  });

  test("a sandbox is missing only on the word of its own team, given twice", async () => {
    const { e2b, adapter, provider, open, create } = await setUpE2b();
    const [{ handle, sandbox }] = await Promise.all([create(), create()]);
    const inspectWith = async (E2B_API_KEY: string) => (await open({ E2B_API_KEY })).inspect(handle);
    expect(await inspectWith(e2b.issueKey("another team"))).toBe("unreachable");
    expect(await inspectWith("revoked")).toBe("unreachable");
    e2b.inject("get", refusing(404), 1);
    expect(await adapter.inspect(handle)).toBe("unreachable");

    await provider.crash(sandbox);
    expect(await adapter.inspect(handle)).toBe("missing");
    expect(await inspectWith(e2b.issueKey())).toBe("missing");
  });

  test("a quota, a rate limit and a lack of machines make the service wait; a bad setting makes it give up", async () => {
    const { e2b, provider, open, adapter } = await setUpE2b();
    const failure = (through = adapter) => through.create("sb-1", SPEC).catch((error) => error);
    for (const status of [429, 503]) {
      e2b.inject("create", refusing(status), 1);
      expect((await failure()).constructor).toBe(SandboxBusy);
    }
    for (const [settings, code, words] of [
      [{ template: "typo" }, "environment_invalid", '"template"'],
      [{ autoStopMinutes: 61 }, "environment_invalid", '"autoStopMinutes"'],
      [{ template: "bare" }, "node_missing", '"nodeBinary"'],
    ] as const) {
      const misconfigured = await open(e2b.env, settings);
      expect(await failure(misconfigured)).toMatchObject(refusal(code, words));
      await expect(misconfigured.check()).rejects.toMatchObject(refusal(code, words));
    }
    await expect((await open({ E2B_API_KEY: "no" })).check()).rejects.toMatchObject(
      refusal("environment_invalid", "API key"),
    );
    expect(await adapter.check()).toMatch(/accepts the key, and runs template base, with Node \d+/);
    expect([await adapter.warnings(), provider.sandboxes.size]).toEqual([[], 0]);

    provider.plan.maxRunning = 0;
    expect(await failure()).toBeInstanceOf(SandboxQuota);
    await adapter.check();
    expect(await adapter.warnings()).toEqual([expect.stringContaining("maximum number of concurrent")]);
  });

  test("a command that never gets its input is killed, and a sandbox's own words about a file are not passed on", async () => {
    const { e2b, create } = await setUpE2b();
    const { scan, write } = await create();
    e2b.inject("input", refusing(500), 1);
    await expect(scan()).rejects.toMatchObject({ code: "provider_error" });
    await expect.poll(() => e2b.requests, { timeout: 60_000 }).toContain("signal");

    e2b.inject("upload", refusing(500, "words of another server"), 1);
    const error = await write("big", Buffer.alloc(100_000)).catch((thrown) => thrown);
    expect(error).toMatchObject(refusal("provider_error", "store a file"));
    expect(error.message).not.toContain("another server");
    e2b.inject("upload", refusing(507), 1);
    expect((await write("big", Buffer.alloc(100_000))).status.state).toBe("sealed");
  });

  test("an attached sandbox keeps its memory and its own timeout, and must block the network if told to", async () => {
    const { e2b, adapter, provider, open } = await setUpE2b();
    const sandbox = await e2b.callerSandbox({ allow_internet_access: false, network: { allowOut: ["a.test"] } });
    const spec = { owner: "o", externalId: sandbox.id, root: "/home/user/app", create: true, grant: null };
    await expect((await open(e2b.env, { network: false })).attach("sb-1", spec)).rejects.toMatchObject(
      refusal("attach_forbidden", "allows no network"),
    );
    const { endAt } = sandbox;
    const handle = await adapter.attach("sb-1", spec);
    await drive(adapter, handle).scan();
    expect([sandbox.endAt, handle.expiresAt]).toEqual([endAt, new Date(endAt).toISOString()]);
    await provider.pause(sandbox, true);
    await adapter.start(handle);
    expect([sandbox.state, sandbox.snapshot]).toEqual(["running", "memory"]);
  });
});
