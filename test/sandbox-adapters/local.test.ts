import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { SandboxRefused } from "../../sandbox-adapters/adapter.js";
import { hasPrograms, isolations } from "../support/servers.js";
import { Driver, exec, sh, until } from "./driver.js";
import { adapterFor, sandboxIn, scratchFolder } from "./runner/fixtures.js";
import { processesWith } from "./runner/rig.js";

const local = (settings, context) => adapterFor({ adapter: "local", ...settings }, context);

function writeTool(file, script) {
  mkdirSync(join(file, ".."), { recursive: true });
  writeFileSync(file, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
}

describe.each(isolations())("isolation %s", (isolation) => {
  test.runIf(hasPrograms("python3", "git"))(
    "an action gets the host's tools and a lasting HOME, and none of the service's variables",
    async () => {
      const { adapter } = await local({ isolation }, { env: { ...process.env, AWS_SECRET_ACCESS_KEY: "hush" } });
      const { driver } = await sandboxIn(adapter);
      const names = (await driver.run(exec(["env"], { env: { OWN: "1" } }))).stdout.match(/^\w+/gm);
      const expected = [
        "PATH",
        "HOME",
        "LANG",
        "TMPDIR",
        "OWN",
        "HANDOFF_ACTION",
        "PWD",
        "GIT_CEILING_DIRECTORIES",
        "TAR_OPTIONS",
      ];
      expect(names.filter((name) => !expected.includes(name))).toEqual([]);
      const tools =
        "node -p 1 && python3 -c 'print(2)' && git init -q ~/repo && mktemp > /dev/null && getent hosts localhost";
      expect((await driver.run(sh(tools))).exit).toEqual({ kind: "exited", code: 0 });
      expect(await driver.run(sh("ls ~"))).toMatchObject({ stdout: "repo\n", tree: { count: 0 } });
    },
  );

  test("a task's next sandbox has the same path", async () => {
    const { adapter, home } = await local({ isolation });
    const old = await sandboxIn(adapter, "abc");
    const { stdout } = await old.driver.run(sh("pwd -P; touch old"));
    await adapter.destroy(old.handle);
    const next = await sandboxIn(adapter, "abc");
    expect((await next.driver.run(sh("pwd -P; ls; echo new > file"))).stdout).toBe(stdout);

    await adapter.destroy(old.handle);
    expect(await adapter.inspect(old.handle)).toBe("missing");
    await expect(old.driver.tree()).rejects.toMatchObject({ code: "sandbox_missing" });
    expect(await next.driver.read("file")).toBe("new\n");
    await adapter.destroy(next.handle);
    expect(readdirSync(home).flatMap((name) => readdirSync(join(home, name)))).toEqual([]);
  });
});

test("a path is never taken from a sandbox that has files there, nor given back to one that lost them", async () => {
  const { adapter } = await local({ isolation: "none" });
  const first = await sandboxIn(adapter, "abc");
  await first.driver.run(sh("touch only-copy"));
  expect((await sandboxIn(adapter, "abc")).handle.path).not.toBe(first.handle.path);
  expect(readdirSync(first.handle.path)).toEqual(["only-copy"]);

  rmSync(first.handle.path, { recursive: true });
  const third = await sandboxIn(adapter, "abc");
  expect(third.handle.path).toBe(first.handle.path);
  expect(await adapter.inspect(first.handle)).toBe("missing");
  await expect(adapter.start(first.handle)).rejects.toMatchObject({ code: "sandbox_missing" });
  await expect(first.driver.tree()).rejects.toMatchObject({ code: "sandbox_stopped" });
  await adapter.destroy(first.handle);
  expect(await adapter.inspect(third.handle)).toBe("running");
});

test.runIf(hasPrograms("bwrap"))(
  "bubblewrap shows tools and mounts read-only, and hides the user's files and Handoff's",
  async () => {
    const user = scratchFolder();
    const home = join(user, "data/handoff");
    for (const file of [".ssh/key", ".cargo/credentials", ".local/share/keys", "data/shared", "data/handoff/ledger"]) {
      writeTool(join(user, file), "");
    }
    writeTool(join(user, "sdk/lib/real"), "echo sdk");
    writeTool(join(user, "sdk/bin/sdk"), 'exec "$(dirname "$0")/../lib/real"');
    for (const name of ["cargo", "local"]) writeTool(join(user, `.${name}/bin/${name}-tool`), `echo ${name}`);
    const PATH = [
      ...["sdk/bin", ".cargo/bin", ".local/bin", "bin", ""].map((name) => join(user, name)),
      process.env.PATH,
    ].join(":");
    const { adapter } = await local(
      { isolation: "bubblewrap", mounts: [join(user, "data")] },
      { home, env: { PATH, HOME: user } },
    );
    const { driver } = await sandboxIn(adapter);

    const script = [
      `sdk; cargo-tool; local-tool; cd ${user}; find . -type f | sort`,
      `for f in data/shared sdk/x /usr/x; do touch $f && echo wrote $f; done`,
      `test -s /etc/shadow && echo shadow; test -e /proc/${process.pid}/fd && echo service; grep CapEff /proc/self/status`,
    ].join("\n");
    expect((await driver.run(sh(script))).stdout.split("\n")).toEqual([
      ...["sdk", "cargo", "local", "./.cargo/bin/cargo-tool", "./.local/bin/local-tool", "./data/shared"],
      ...["./sdk/bin/sdk", "./sdk/lib/real", "CapEff:\t0000000000000000", ""],
    ]);
  },
);

test("without working bubblewrap, auto runs plain processes and says so, and what needs it is refused", async () => {
  const tools = scratchFolder();
  writeTool(join(tools, "bwrap"), "echo 'bwrap: No permissions to create a new namespace' >&2; exit 1");
  const context = () => ({ env: { PATH: `${tools}:${process.env.PATH}` } });
  const { adapter } = await local({}, context());
  expect([adapter.isolation, await adapter.check()]).toEqual(["none", expect.stringContaining("No permissions")]);
  expect((await (await sandboxIn(adapter)).driver.run(sh("echo works"))).stdout).toBe("works\n");
  for (const settings of [{ isolation: "bubblewrap" }, { network: false }, { isolation: "none", network: false }]) {
    const refusing = await local(settings, context());
    await expect(sandboxIn(refusing.adapter)).rejects.toBeInstanceOf(SandboxRefused);
    expect(readdirSync(refusing.home)).toEqual([]);
  }
});

test.runIf(hasPrograms("bwrap"))("with bubblewrap, a sandbox can be cut off from the network", async () => {
  const offline = (await local({ network: false })).adapter;
  expect((await (await sandboxIn(offline)).driver.run(sh("grep -c : /proc/net/dev"))).stdout).toBe("1\n");
});

test("another machine's sandbox is unreachable, and cannot be reported destroyed", async () => {
  const { handle } = await sandboxIn((await local({})).adapter);
  const { adapter } = await local({});
  expect(await adapter.inspect(handle)).toBe("unreachable");
  await expect(adapter.destroy(handle)).rejects.toMatchObject({ code: "sandbox_unreachable" });
  expect(existsSync(handle.path)).toBe(true);
});

test("Handoff's own folder cannot be attached, even by the machine's user", async () => {
  const outer = scratchFolder();
  const { adapter, home } = await local({}, { home: join(outer, "home") });
  const attach = (root) => adapter.attach("sb-1", { owner: "owner", root, create: true, grant: null });
  for (const root of [home, join(home, "store"), outer, "/", "relative"]) {
    await expect(attach(root)).rejects.toMatchObject({ code: "attach_forbidden" });
  }
  await adapter.detach(await attach(join(outer, "beside")));
});

test("an attached folder that is replaced by a link is not read", async () => {
  const [granted, other] = [scratchFolder(), scratchFolder()];
  const { adapter } = await local({});
  const root = join(granted, "project");
  const handle = await adapter.attach("sb-1", {
    owner: "owner",
    root,
    create: true,
    grant: { roots: [granted], labels: {} },
  });
  writeFileSync(join(other, "private"), "");
  rmSync(root, { recursive: true });
  symlinkSync(other, root);
  await expect(new Driver(adapter, handle).tree()).rejects.toMatchObject({ code: "workspace_missing" });
  await adapter.detach(handle);
  expect(readdirSync(other)).toEqual(["private"]);
});

test.each([
  ["ends without closing its adapter", "", { status: 0 }],
  ["is killed", 'process.kill(process.pid, "SIGKILL")', { signal: "SIGKILL" }],
])("an action runs on after a service that %s", async (_, last, ending) => {
  const { adapter, home } = await local({});
  const { handle, driver } = await sandboxIn(adapter);
  const operation = await driver.prepare();
  const action = sh(`${until("go")}; echo ran >> count; echo done`);
  const service = `
    const [{ openLocalAdapter }, { Driver }] = await Promise.all([
      import("${new URL("../../sandbox-adapters/local/adapter.ts", import.meta.url)}"),
      import("${new URL("./driver.ts", import.meta.url)}"),
    ]);
    const [home, handle, operation, action] = JSON.parse(process.argv[1]);
    const adapter = await openLocalAdapter({ isolation: "auto", network: true, mounts: [] }, { home, env: process.env });
    await new Driver(adapter, handle).launch(operation, action);
    ${last}`;
  const argv = [
    "--import",
    "tsx",
    "--input-type=module",
    "-e",
    service,
    JSON.stringify([home, handle, operation, action]),
  ];
  expect(spawnSync(process.execPath, argv, { timeout: 60_000 })).toMatchObject(ending);
  expect((await driver.launch(operation, action)).state).toBe("running");
  writeFileSync(join(handle.path, "go"), "");
  expect(await driver.follow(operation)).toMatchObject({ exit: { kind: "exited", code: 0 }, stdout: "done\n" });
  expect(await driver.read("count")).toBe("ran\n");
});

test("only so many idle runners are kept, and none after close", async () => {
  const { adapter } = await local({ isolation: "none" });
  const sandboxes = await Promise.all(Array.from({ length: 20 }, () => sandboxIn(adapter)));
  await Promise.all(sandboxes.map(({ driver }) => driver.tree()));
  const runners = () => sandboxes.flatMap(({ handle }) => processesWith(`handoff-runner ${handle.name}`)).length;
  await expect.poll(runners, { timeout: 30_000 }).toBe(16);
  await adapter.close();
  await expect.poll(runners, { timeout: 30_000 }).toBe(0);
});
