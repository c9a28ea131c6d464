import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { hasPrograms } from "../../support/servers.js";
import { startService } from "../../support/service.js";
import { sh } from "../driver.js";
import { adapterFor, sandboxIn, scratchFolder } from "./fixtures.js";

/** A PATH that starts with a new folder under /tmp, which has this one tool. */
function pathWith(name, script) {
  const folder = join(scratchFolder("/tmp"), "tools");
  mkdirSync(folder);
  writeFileSync(join(folder, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return { folder, PATH: `${folder}:${process.env.PATH}` };
}

const failingBubblewrap = (said = "No permissions to create new namespace") =>
  pathWith("bwrap", `echo 'bwrap: ${said}' >&2; exit 1`).PATH;

/** Runs one request on a service of its own, with this PATH. */
async function turns() {
  const { env } = await startService({ worker: false });
  return async (PATH, work) => {
    const world = await startService({ env: { ...env, PATH } });
    return work(world).finally(() => world.service.close());
  };
}

test.each([
  ["setting up uid map: Permission denied", "That is how AppArmor refuses it"],
  ["loopback: Failed RTM_NEWADDR: Operation not permitted", "That is how AppArmor refuses it"],
  ["Creating new namespace failed: Operation not permitted", "Allow unprivileged user namespaces"],
])("when bubblewrap says %s, the warning and the refusal give the fix", async (said, cause) => {
  const env = { PATH: failingBubblewrap(said) };
  const open = async (isolation) => (await adapterFor({ adapter: "local", isolation }, { env })).adapter;
  const [warning] = await (await open("auto")).warnings();
  const refusal = await (await open("bubblewrap")).check().catch((error) => error);
  expect([warning.includes("no isolation"), refusal.code]).toEqual([true, "environment_invalid"]);
  for (const part of [said, cause, "apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"]) {
    expect([warning, refusal.message]).toEqual([expect.stringContaining(part), expect.stringContaining(part)]);
  }
});

describe.runIf(hasPrograms("bwrap"))("with bubblewrap installed", () => {
  test.each([
    ["has run a command", { kind: "exec", command: ["touch", "f"] }],
    ["has only had a file written", { kind: "write", path: "f", content: "" }],
  ])("a confined sandbox that %s runs nothing once bubblewrap fails", async (_, first) => {
    const turn = await turns();
    const outside = join(scratchFolder(), "outside");
    const touch = ({ sh }) => sh("w", `touch ${outside}; echo ran > f`);
    const made = await turn(process.env.PATH, ({ run }) => run("w", first));
    const refused = await turn(failingBubblewrap(), touch);
    expect(refused).toMatchObject({ state: "failed", effect: "none", error: { code: "isolation_failed" } });
    expect(refused.execution.isolation).toBe(null);

    const repaired = await turn(process.env.PATH, touch);
    expect(repaired.execution).toMatchObject({ isolation: "bubblewrap", sandbox: made.execution.sandbox, error: null });
    expect(existsSync(outside)).toBe(false);

    const replaced = await turn(failingBubblewrap(), async (world) => {
      await world.service.sandboxes.replace(world.operator, made.execution.sandbox, { seconds: 60 });
      return touch(world);
    });
    expect([replaced.state, replaced.execution.isolation, existsSync(outside)]).toEqual(["completed", "none", true]);
  });

  test("only an environment without isolation has a warning", async () => {
    const warnings = async (isolation) => (await adapterFor({ adapter: "local", isolation })).adapter.warnings();
    expect(await warnings("auto")).toEqual([]);
    expect(await warnings("none")).toEqual([expect.stringContaining('set "isolation": "bubblewrap"')]);
  });

  test("a sandbox that gains isolation says so, and keeps it", async () => {
    const turn = await turns();
    const where = async ({ sh, files }) => {
      const { execution } = await sh("w", "pwd > where");
      return [execution.isolation, (await files("w")).where === "/workspace\n", execution.error?.code];
    };
    expect(await turn(failingBubblewrap(), where)).toEqual(["none", false, undefined]);
    expect(await turn(process.env.PATH, where)).toEqual(["bubblewrap", true, undefined]);
    expect(await turn(failingBubblewrap(), where)).toEqual([null, true, "isolation_failed"]);
  });

  test("/tmp lasts when tools lie under it, and what an action leaves there redirects no mount", async () => {
    const { folder, PATH } = pathWith("tool", "echo tool");
    const { adapter } = await adapterFor({ adapter: "local", isolation: "bubblewrap" }, { env: { PATH } });
    const { driver } = await sandboxIn(adapter);
    await driver.run(sh("echo kept > /tmp/file"));
    expect((await driver.run(sh("cat /tmp/file; tool"))).stdout).toBe("kept\ntool\n");

    const [parent, elsewhere] = [join(folder, ".."), scratchFolder()];
    const linked = await driver.run(sh(`mv ${parent} /tmp/moved && ln -s ${elsewhere} ${parent}`));
    expect(linked.exit).toEqual({ kind: "exited", code: 0 });
    const after = await driver.run(sh("cat /tmp/file; tool; readlink /tmp/displaced-*"));
    expect([after.stdout, readdirSync(elsewhere)]).toEqual([`kept\ntool\n${elsewhere}\n`, []]);
  });

  test("/tmp itself on PATH does not put the host's in place of the sandbox's", async () => {
    const env = { PATH: `${process.env.PATH}:/tmp` };
    const { adapter } = await adapterFor({ adapter: "local", isolation: "bubblewrap" }, { env });
    const { driver } = await sandboxIn(adapter);
    await driver.run(sh("echo kept > /tmp/file"));
    expect((await driver.run(sh(`cat /tmp/file; ls -d ${scratchFolder("/tmp")}`))).stdout).toBe("kept\n");
  });
});
