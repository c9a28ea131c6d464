import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { NODE_IMAGE } from "../../../infra/container-engine.js";
import { writeRootFileSystem } from "../../../infra/container-image.js";
import { SandboxBusy } from "../../../sandbox-adapters/adapter.js";
import { socketOf } from "../../../sandbox-adapters/docker/client.js";
import { assertEnforced } from "../../../sandbox-adapters/docker/container-options.js";
import { schema } from "../../../sandbox-adapters/docker/settings.js";
import { installCli, tempFolder } from "../../support/cli.js";
import { engineKind, hasEngine, suiteEngine } from "../../support/engine.js";
import { leftIn, setUpDocker } from "./fixture.js";

const BARE = "localhost/handoff-test:bare";
const refusal = (words: string, code = "environment_invalid") => ({ code, message: expect.stringContaining(words) });
const settingsOf = (settings: object) => schema.safeParse({ adapter: "docker", image: "node:24", ...settings });

describe("docker's settings", () => {
  test("the socket is the environment's, then DOCKER_HOST's, then the usual one", () => {
    expect(socketOf({ socket: "/a" }, { DOCKER_HOST: "tcp://b.test" })).toBe("/a");
    expect(socketOf({}, { DOCKER_HOST: "unix:///b" })).toBe("/b");
    expect(socketOf({}, {})).toBe("/var/run/docker.sock");
    expect(() => socketOf({}, { DOCKER_HOST: "tcp://b.test" })).toThrow("does not name a unix:// socket");
  });

  test.each([
    ["resources.disk", { resources: { disk: 10 } }],
    ["resources.memory", { resources: { memory: 0.01 } }],
    ["capabilities.0", { capabilities: ["ALL"] }],
    ["capabilities.0", { capabilities: ["CAP_ALL"] }],
    ["networkName", { networkName: "host" }],
    ["networkName", { networkName: "container:other" }],
    ["networkName", { networkName: "agents", network: false }],
    ["image", { image: "a/../b" }],
    ["image", { image: "a//b" }],
  ])("%s is refused by name in %j", (name, settings) => {
    expect(settingsOf(settings).error?.issues.map(({ path }) => path.join("."))).toContain(name);
  });

  test("a limit that the engine dropped is refused by name", () => {
    const { data } = settingsOf({ image: "registry.test:5000/team/node@sha256:ab", resources: { cpu: 1, memory: 2 } });
    expect(() => assertEnforced({ HostConfig: { CpuQuota: 100_000, Memory: 0 } }, data)).toThrow('"resources.memory"');
  });
});

describe.runIf(hasEngine())(`docker, on a real ${engineKind}`, () => {
  const engine = suiteEngine();
  beforeAll(async () => {
    const changes = ["VOLUME /data", 'ENTRYPOINT ["false"]', "ENV FROM_IMAGE=yes", "USER agent"];
    await engine().addImage(BARE, { node: false, changes });
  });

  test("a container has no privilege, no network, no variable of the service's, and the limits that were set", async () => {
    const resources = { cpu: 0.5, memory: 0.25, processes: 100 };
    const { create } = await setUpDocker(engine(), { network: false, resources }, { SERVICE_KEY: "s3cret" });
    const { run, container, driver } = await create();
    const files = "cpu/cpu.cfs_quota_us cpu.max memory/memory.limit_in_bytes memory.max pids/pids.max pids.max";
    const { stdout } = await run(`cat /proc/self/status; env; ls /sys/class/net; cd /sys/fs/cgroup; cat ${files}`);
    for (const line of [
      /^CapBnd:\s0+$/m,
      /^NoNewPrivs:\s1$/m,
      /^Seccomp:\s2$/m,
      /^50000\b/m,
      /^268435456$/m,
      /^100$/m,
    ]) {
      expect(stdout).toMatch(line);
    }
    expect(stdout).not.toMatch(/s3cret|^eth/m);
    expect((await container.inspect()).Mounts).toEqual([]);

    // Root without capabilities is bound by permissions like anyone else.
    const locked = await run("mkdir shut; echo kept > shut/file; chmod 0 shut/file shut");
    expect(await driver.read("shut/file", locked.tree)).toBe("kept\n");
  });

  test("a granted capability and a named network are given, and warm turns start no exec", async () => {
    const network = await engine().client.createNetwork({ Name: "agents", Internal: true });
    onTestFinished(() => network.remove());
    const { create } = await setUpDocker(engine(), { capabilities: ["CHOWN"], networkName: "agents" });
    const { run, container } = await create();
    expect((await run("touch /tmp/f; chown agent /tmp/f && ls /sys/class/net")).stdout).toContain("eth0");
    expect(Object.keys((await container.inspect()).NetworkSettings.Networks)).toEqual(["agents"]);
    const supervisors = [await run("echo $PPID"), await run("echo $PPID")];
    expect(supervisors[0].stdout).toBe(supervisors[1].stdout);
  });

  test("an image without Node is refused with the fix, which works, and its volumes do not stay", async () => {
    const { adapter, create } = await setUpDocker(engine(), { image: BARE, network: false });
    for (const attempt of [() => adapter.check(), create]) {
      await expect(attempt()).rejects.toMatchObject(refusal('"nodeBinary"', "node_missing"));
    }
    const fixed = await setUpDocker(engine(), { image: BARE, network: false, nodeBinary: process.execPath });
    const { run, handle } = await fixed.create();
    expect((await run("id -un; pwd; echo $FROM_IMAGE")).stdout).toBe("agent\n/home/agent/handoff/workspace\nyes\n");
    await fixed.adapter.destroy(handle);
    expect(await leftIn(engine())).toEqual([]);
  });

  test.each([
    ["nobody-here", { user: "nobody-here" }],
    ["home folder", { user: "4242" }],
    ["NO_SUCH", { capabilities: ["NO_SUCH"] }],
    ["runtime", { runtime: "no-such" }],
    ["no-such-network", { networkName: "no-such-network", network: true }],
  ])("a bad setting is refused with the words %j, and leaves no container", async (words, settings) => {
    const { adapter, create } = await setUpDocker(engine(), { network: false, ...settings });
    for (const attempt of [() => adapter.check(), create])
      await expect(attempt()).rejects.toMatchObject(refusal(words));
    expect(await leftIn(engine())).toEqual([]);
  });

  test("an absent image is pulled; a wrong name or a login is refused, and a rate limit is waited out", async () => {
    const folder = tempFolder();
    await writeRootFileSystem(join(folder, "layer.tar"), { node: false });
    copyFileSync(new URL("registry.mjs", import.meta.url), join(folder, "registry.mjs"));
    // The daemon's "host" is its own network namespace, which has nothing but loopback and its bridges.
    const registry = await engine().client.createContainer({
      Image: NODE_IMAGE,
      Cmd: ["node", "/served/registry.mjs", "/served/layer.tar"],
      StopSignal: "SIGKILL",
      HostConfig: { Binds: [`${folder}:/served`], NetworkMode: "host" },
    });
    onTestFinished(() => registry.remove({ force: true }));
    await registry.start();
    await expect
      .poll(async () => `${await registry.logs({ stdout: true })}`, { timeout: 60_000 })
      .toContain("listening");

    async function failureOf(name: string) {
      const { create } = await setUpDocker(engine(), { image: `127.0.0.1:5000/team/${name}:1`, network: false });
      return create().catch((error) => error);
    }
    const [bare, typo, secret, popular] = await Promise.all(["bare", "typo", "private", "popular"].map(failureOf));
    expect(bare).toMatchObject(refusal("has no Node", "node_missing"));
    expect([typo, secret]).toMatchObject([refusal('"image"'), refusal("needs a login")]);
    expect(popular).toBeInstanceOf(SandboxBusy);
  });

  test("a renamed, paused or stopped container goes on, and one of another daemon is not taken for missing", async () => {
    const { adapter, create } = await setUpDocker(engine(), { network: false });
    const { handle, container, run } = await create();
    await container.rename({ name: "renamed" });
    for (const interrupt of [() => container.pause(), () => container.kill()]) {
      await interrupt();
      await expect.poll(() => adapter.inspect(handle), { timeout: 60_000 }).toBe("stopped");
      await adapter.start(handle);
      await run("echo ran >> count");
    }
    expect((await run("cat count")).stdout).toBe("ran\nran\n");
    await container.pause();
    await adapter.destroy(handle);
    expect(await adapter.inspect(handle)).toBe("missing");
    expect(await adapter.inspect({ ...handle, data: { engine: "another" } })).toBe("unreachable");
  });

  test("the built CLI checks environments, takes a turn, and drains", async () => {
    const box = { ...engine().environment, resources: { memory: 1 }, maxSandboxes: 100_000 };
    const environments = {
      box,
      down: { ...box, socket: join(engine().folder, "absent") },
      unpulled: { ...engine().environment, image: "localhost/absent:1" },
    };
    const cli = installCli({ config: { defaultEnvironment: "box", environments } });
    const { checks } = await cli.json(["doctor"], { status: 1 });
    expect(checks.slice(-3)).toMatchObject([
      { detail: expect.stringMatching(/runs localhost\S+, with Node \d+$/), status: "warning" },
      { detail: expect.stringContaining("start the daemon"), status: "failed" },
      { warnings: expect.arrayContaining([expect.stringContaining("docker pull localhost/absent:1")]) },
    ]);
    expect(checks.at(-3).warnings).toContainEqual(expect.stringContaining('Lower "resources.memory"'));

    await cli.run(["push", tempFolder({ "in.txt": "one two\n" }), "-w", "w"]);
    const { execution } = await cli.json(["run", "-w", "w", "--", "sh", "-c", "wc -w < in.txt > out.txt"]);
    expect(execution.isolation).toBe("docker");
    await cli.run(["drain", "box"]);
    expect((await cli.run(["cat", "out.txt", "-w", "w"])).stdout).toBe("2\n");
    expect(await leftIn(engine())).toEqual([]);
  });
});
