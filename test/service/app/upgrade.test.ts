import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { HandoffClient } from "../../../service/client/index.js";
import { installCli, launch, tempFolder, UNISOLATED } from "../../support/cli.js";
import { releasedDist } from "../../support/release.js";
import { stacks } from "../../support/servers.js";
import { until } from "./fixture.js";

const dist = await releasedDist("an upgrade");

describe.runIf(dist).each(stacks)("on the $name stack", ({ env }) => {
  test("the release's running command, open hold and pending approval carry on under this build", async () => {
    const cli = installCli({ env: await env(), config: UNISOLATED });
    const old = launch(process.execPath, [join(dist, "handoff.js"), "serve", "--port", "0", "--json"], cli);
    const { url, key } = JSON.parse(await old.printed("stdout", /^\{.*^\}/ms));
    const released = await import(join(dist, "client.js"));
    const before = new released.HandoffClient({ url, apiKey: key });
    const gates = tempFolder();
    const open = (name: string) => writeFileSync(join(gates, `open-${name}`), "");
    async function begin(task: string, path: string) {
      const waits = `while [ -d ${gates} ] && [ ! -e ${gates}/open-${task} ]; do sleep 0.02; done`;
      const script = `echo >> ${gates}/${task}; echo before; ${waits}; echo after; echo ${task} > ${path}`;
      const operation = await before.operations.submit("w", { kind: "exec", command: ["sh", "-c", script], task });
      await until(() => existsSync(join(gates, task)));
      return operation;
    }

    const contested = await begin("contested", "shared");
    await before.run("w", { kind: "write", path: "shared", content: "first\n" });
    open("contested");
    const { hold } = await before.operations.wait(contested.id);
    const note = { kind: "write", path: "note", content: "approved\n", task: "asking", requireApproval: true };
    const asked = await before.run("w", note);
    const running = await begin("running", "built");
    const approver = await before.keys.create({ role: "approver", name: "second" });
    old.child.kill("SIGTERM");
    await old.ended;

    const served = await cli.serve();
    const after = new HandoffClient({ url: served.url, apiKey: key });
    const states = [running, contested, asked].map(async ({ id }) => (await after.operations.get(id)).state);
    expect(await Promise.all(states)).toEqual(["running", "held", "awaiting_approval"]);
    open("running");
    await after.holds.merge(contested.id, { hold: hold.digest, choices: { shared: "operation" } });
    const approving = new HandoffClient({ url: served.url, apiKey: approver.key });
    await approving.operations.approve(asked.id, { digest: asked.operationDigest });
    for (const { id } of [running, contested, asked]) {
      expect(await after.operations.wait(id, { until: "ended" })).toMatchObject({ state: "completed" });
    }

    const logs = await cli.run(["logs", running.id], { env: { HANDOFF_URL: served.url, HANDOFF_API_KEY: key } });
    expect(logs.stdout).toBe("before\nafter\n");
    const next = await after.exec("w", "cat built shared note -", { task: "running", stdin: { content: "typed\n" } });
    expect(next.stdout).toBe("running\ncontested\napproved\ntyped\n");
    expect(["running", "contested"].map((task) => readFileSync(join(gates, task), "utf8"))).toEqual(["\n", "\n"]);
    expect((await after.environments.drain("local")).moved).toHaveLength(4);
    expect(await after.maintenance.scrub()).toMatchObject({ damagedPacks: [], damagedRecords: [], affected: [] });
  });
});
