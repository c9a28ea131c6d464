import { describe, expect, onTestFinished, test } from "vitest";
import { startDaytona } from "../../fakes/daytona/index.js";
import { installCli, tempFolder } from "../../support/cli.js";
import { hasPrograms, isolations } from "../../support/servers.js";
import { operator, shortcuts, startService } from "../../support/service.js";
import { startRig } from "../operations/rig.js";
import { CARRY, carrying, INSTALL, NEVER_IDLE, OPEN, SHOW } from "./helpers.js";

async function start(settings: object = {}, config: object = {}) {
  const rig = await startRig({ config: { ...NEVER_IDLE, ...config } });
  const helpers = carrying(rig.service);
  await helpers.set(settings);
  return { ...rig, ...helpers };
}

test.each(isolations())("the next sandbox has what was carried, and no version does: %s", async (isolation) => {
  const carry = [...CARRY, "~/.config/", "~/go/*/mod", "!~/.config/gh/", "!.cache/"];
  const { turn, replace, files, copies, salvage, effects } = await start(
    { carry },
    { environments: { local: { ...OPEN, isolation } } },
  );
  const describing = String.raw`find node_modules app ~/.config ~/go ! -type d -printf '%p %m %l %s %Ts\n' -o -printf '%p %m\n' |
    grep -v 'gh\|[.]cache' | sed "s|$HOME|~|" | sort; cat node_modules/big ~/.gitconfig | cksum`;
  const first = await turn(`${INSTALL}; mkdir -p app/node_modules/empty node_modules/.cache ~/.config/gh ~/go/pkg/mod/m
    echo code > app/i.js; seq 900000 > node_modules/big; chmod 755 node_modules/a/i.js; ln -s a/i.js node_modules/bin
    echo odd > "node_modules/$(printf 'caf\\351')"; echo > ~/go/pkg/mod/m/f; chmod 555 ~/go/pkg/mod/m; chmod 700 ~/go
    touch -t 200101010000 node_modules/a/i.js; echo token > ~/.config/gh/hosts; echo > node_modules/.cache/c; echo > ~/other
    ${describing}`);
  expect(first.carried).toEqual({ state: "none", digest: null, storedAt: null, reason: null });
  await turn("true");
  expect([await copies(), effects.includes("call:scanCarried")]).toEqual([[], false]);

  await replace(first);
  const [{ digest, storedAt }] = await copies();
  const next = await turn(
    `${describing}; ls -d ~/other ~/.config/gh node_modules/.cache .handoff* ~/.handoff* 2>/dev/null; true`,
  );
  expect(next.stdout).toBe(first.stdout);
  expect(next.execution).toMatchObject({ sandboxFresh: true, carried: { state: "restored", digest, storedAt } });
  expect([await files("w"), await salvage()]).toEqual([{ "app/i.js": "code\n" }, []]);
  expect((await turn(SHOW, { task: "other" })).stdout).toBe("");

  await replace(next);
  expect(await copies()).toMatchObject([{ task: "main", digest, storedAt }]);
});

test("an idle sandbox is copied beside its turns, and a sudden loss goes back to that copy", async () => {
  const { turn, pauseBefore, event, service, copies } = await start({}, { limits: { carryIdleSeconds: 0 } });
  const storing = pauseBefore("write:carried.store");
  const first = await turn(INSTALL);
  await storing.reached;
  const later = pauseBefore("call:scanCarried");
  await turn("echo newer > node_modules/a/i.js");
  storing.open();
  await event("sandbox.carried");
  await later.reached;

  const row = await service.context.ledger.db.selectFrom("sandboxes").selectAll().executeTakeFirstOrThrow();
  await (await service.context.environments.adapter(row.definition)).destroy(row.handle);
  later.open();
  const next = await turn(SHOW);
  expect(next.execution.sandbox).not.toBe(first.execution.sandbox);
  expect([next.stdout, next.carried.digest]).toEqual(["package\nme\n", (await copies())[0].digest]);
});

describe.runIf(hasPrograms("git"))("under a carried path", () => {
  test("outputs, targets and tracked files are in the version, and take nothing else with them", async () => {
    const { turn, run, replace, files, salvage } = await start({ carry: ["node_modules/", "target/"] });
    await turn(`${INSTALL}; echo tracked > node_modules/t; git init -q; git add node_modules/t`);
    await run("w", { kind: "write", path: "node_modules/a/patched.js", content: "patched\n" });
    const built = await turn("mkdir target; echo app > target/app; echo o > target/o", {
      outputs: [{ path: "target/app" }],
    });
    const stored = async () => Object.keys(await files("w")).filter((path) => !path.startsWith(".git/"));
    const listing = "find node_modules target -type f | sort | xargs";
    const all = "node_modules/a/i.js node_modules/a/patched.js node_modules/t target/app target/o\n";
    expect((await turn(listing)).stdout).toBe(all);
    expect((await stored()).sort()).toEqual(["node_modules/a/patched.js", "node_modules/t", "target/app"]);
    await replace(built);
    const fresh = await turn(listing);
    expect(fresh.stdout).toBe(all);

    await run("w", { kind: "revert", version: 1 });
    expect((await turn(listing)).stdout).toBe("node_modules/a/i.js node_modules/t target/o\n");
    await replace(fresh);
    expect((await turn(listing)).stdout).toBe("node_modules/a/i.js node_modules/t target/o\n");
    expect([await stored(), await salvage()]).toEqual([["node_modules/t"], []]);
  });
});

test("a carried repository keeps its history when one of its files is stored", async () => {
  const { turn, replace, service } = await start();
  const first = await turn(`${INSTALL}; mkdir node_modules/a/.git; echo history > node_modules/a/.git/HEAD`);
  await shortcuts(service).run("w", { kind: "write", path: "node_modules/a/fix.js", content: "fix\n" });
  await replace(first);
  expect((await turn("cd node_modules/a; cat fix.js i.js .git/HEAD")).stdout).toBe("fix\npackage\nhistory\n");
});

test("a copy yields to the version and to today's patterns", async () => {
  const { turn, replace, set, salvage, files } = await start({ carry: [...CARRY, "dist/"] });
  await replace(await turn(`${INSTALL}; mkdir -p dist gone/node_modules; echo > dist/a; echo > gone/node_modules/b`));
  await turn("rm -r gone; mkdir -p node_modules/a; echo stored > node_modules/a/i.js; echo > node_modules/x", {
    task: "other",
    outputs: [{ path: "node_modules/a/i.js" }],
  });
  await set({ carry: ["node_modules/"] });
  expect((await turn(`ls; ${SHOW}`)).stdout).toBe("node_modules\nstored\n");
  expect([await files("w"), await salvage()]).toEqual([{ "node_modules/a/i.js": "stored\n" }, []]);
});

test("setup runs after the copy is in place", async () => {
  const setup = ["sh", "-c", "[ -d node_modules ] || { mkdir node_modules; echo $$ > node_modules/by; }"];
  const { turn, replace } = await start({}, { environments: { local: { ...OPEN, setup } } });
  const first = await turn("cat node_modules/by");
  await replace(first);
  expect((await turn("cat node_modules/by")).stdout).toBe(first.stdout);
});

test("another environment gets neither home paths nor native code, unless the workspace says so", async () => {
  const environments = { local: OPEN, other: OPEN };
  const { turn, service, set } = await start({}, { environments });
  await turn(`${INSTALL}; mkdir -p addon/node_modules tool/node_modules; echo > addon/node_modules/x.node
    printf '\\177ELF..' > tool/node_modules/esbuild; echo > tool/node_modules/i.js; chmod +x */node_modules/* node_modules/a/*`);
  await service.workspaces.fork(operator, "w", { name: "anywhere" });
  await set({ carryAcrossEnvironments: true }, "anywhere");
  const script = `echo */node_modules; ${SHOW}`;
  const moved = await turn(script, { environment: "other" });
  expect(moved.stdout).toBe("*/node_modules\npackage\n");
  expect(moved.carried.state).toBe("partial");
  expect(moved.carried.reason).toMatch(
    /addon\/node_modules \(native code\), tool\/node_modules \(native code\), ~\/.gitconfig$/,
  );
  const allowed = await turn(script, { environment: "other" }, "anywhere");
  expect([allowed.stdout, allowed.carried.state]).toEqual([
    "addon/node_modules tool/node_modules\npackage\nme\n",
    "restored",
  ]);
});

test("a copy can be discarded with its sandbox, without one, or by carrying nothing", async () => {
  const { turn, replace, service, copies, set } = await start();
  await replace(await turn(INSTALL));
  await service.workspaces.fork(operator, "w", { name: "fork" });
  await replace(await turn("true"), { discardCarried: true });
  expect(await copies()).toEqual([]);
  expect(await turn(SHOW)).toMatchObject({ stdout: "", carried: { state: "none" } });

  await service.workspaces.fork(operator, "fork", { name: "last" });
  expect(await service.carried.discard(operator, "fork", "main")).toMatchObject({
    copy: { task: "main" },
    sandbox: null,
  });
  await expect(service.carried.discard(operator, "fork", "main")).rejects.toMatchObject({ code: "carried_not_found" });
  expect(await copies("last")).toHaveLength(1);
  await set({ carry: null }, "last");
  expect(await copies("last")).toEqual([]);
});

test("a discard wins against a copy that is being stored", async () => {
  const { turn, pauseBefore, service, copies, event } = await start({}, { limits: { carryIdleSeconds: 0 } });
  const [storing, done] = [pauseBefore("write:carried.store"), pauseBefore("write:carried.done")];
  await turn(INSTALL);
  await storing.reached;
  await service.carried.discard(operator, "w", "main");
  await event("sandbox.released");
  storing.open();
  await done.reached;
  done.open();
  expect(await copies()).toEqual([]);
});

test.runIf(hasPrograms("bwrap"))(
  "in a container, a copy of the home folder leaves out the workspace and the runner",
  async () => {
    const daytona = await startDaytona();
    onTestFinished(() => daytona.close());
    const setup = ["sh", "-c", "mkdir -p ~/.cache; echo > ~/.cache/setup"];
    const config = { ...NEVER_IDLE, environments: { remote: { ...daytona.environment, setup } } };
    const { service } = await startService({ config, env: daytona.env });
    const { set, turn, replace, copies } = carrying(service);
    await set({ carry: ["node_modules/", "~/.gitconfig", "~/.cache/", "~/*handoff*"] });
    await replace(await turn(`${INSTALL}; echo > source; echo cached > ~/.cache/a`));
    expect(await copies()).toMatchObject([{ files: 7 }]);
    expect((await turn(`${SHOW}; cat ~/.cache/a`)).stdout).toBe("package\nme\ncached\n");
  },
);

test("the command line sets, pushes around, lists, forks and discards carried paths", async () => {
  const cli = installCli({ env: { HOME: "/home/me" } });
  const handoff = async (...args: string[]) => (await cli.run(["-w", "w", ...args])).stdout;
  const set = ["workspaces", "set", "w", "--carry"];
  expect((await cli.run([...set, "/home/me/.gitconfig"], { status: 2 })).stderr).toContain("'~/.gitconfig'");
  expect((await cli.run([...set, "~/../x"], { status: 2 })).stderr).toContain("must not have . or ..");
  expect(await handoff(...set, "node_modules/", "--carry", "~/.gitconfig")).toContain("node_modules/  ~/.gitconfig");
  await handoff("push", tempFolder({ "a.js": "", "node_modules/b.js": "" }));
  expect(await handoff("ls", "-r")).not.toContain("node_modules");
  const { execution } = await cli.json(["run", "-w", "w", "--", "sh", "-c", INSTALL]);
  await handoff("fork", "copy");
  expect(await handoff("carried", "list")).toMatch(/\nmain .* 4 .* local +sha256:/);
  expect((await cli.run(["run", "-w", "copy", "--", "sh", "-c", SHOW])).stdout).toBe("package\nme\n");
  await handoff("sandboxes", "replace", execution.sandbox, "--discard-carried");
  expect((await cli.json(["carried", "list", "-w", "w"])).items).toEqual([]);
  expect((await cli.run(["carried", "discard", "-w", "copy"])).stdout).toContain("sha256:");
});

test("a result that was built from other sources is older than the ones that the next sandbox gets", async () => {
  const { turn, replace, sh, service } = await start({ carry: ["*.o"] });
  const make = "if [ ! a.o -nt a.c ]; then echo building; cp a.c a.o; fi; cat a.o";
  await replace(await turn("echo one > a.c; touch -t 200101010000 a.c; cp a.c a.o"));
  expect((await turn(make)).stdout).toBe("one\n");

  await replace(await sh("w", "echo broken > a.c; cp a.c a.o; exit 1"));
  expect((await turn(make)).stdout).toBe("building\none\n");

  await turn("echo two > a.c; cp a.c a.o");
  for (const name of ["earlier", "collected"]) await service.workspaces.fork(operator, "w", { name, version: 1 });
  expect((await turn(make, {}, "earlier")).stdout).toBe("building\none\n");
  await service.context.ledger.db
    .updateTable("carried")
    .set({ beside: { node: "0".repeat(64), digest: "0".repeat(64), size: 1, count: 1 } })
    .execute();
  const collected = await turn(make, {}, "collected");
  expect([collected.stdout, collected.carried.state]).toEqual(["building\none\n", "restored"]);
});
