import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { installCli, tempFolder } from "../../support/cli.js";
import { signIn, startConsole } from "../console/console.js";
import { connectInProcess } from "../mcp/agent.js";
import { BIG_OUTPUT, BIG_TEXT } from "../operations/rig.js";

/** The CLI, an MCP client and the console, all on one service. */
async function waysIn() {
  const rig = await startConsole();
  const { key } = await rig.keyFor("operator");
  const visitor = await signIn(rig.url, key);
  return {
    rig,
    cli: installCli({ env: { HANDOFF_URL: rig.url, HANDOFF_API_KEY: key } }),
    call: (await connectInProcess(rig.admin)).call,
    page: async (path: string) => (await visitor.get(path)).text.replace(/<.*?>/g, ""),
  };
}

async function failToExport(rig) {
  rig.afterSeal(async () => {
    rig.state.storeDown = true;
  });
  const held = await rig.sh("w", BIG_OUTPUT);
  expect(held.hold.kind).toBe("export_failed");
  return held;
}

test("killed leftovers, what they were writing, and skipped entries are named", async () => {
  const { cli, call, page } = await waysIn();
  const script = "mkfifo pipe; exec 3> half.log; sleep 600 & exit 0";
  const { stderr } = await cli.run(["run", "-w", "w", "--", "sh", "-c", script]);
  expect(stderr).toMatch(/^Warning: killed 1 leftover process: .*sleep 600.*\(still writing half\.log\)$/m);
  expect(stderr).toMatch(/^Warning: skipped pipe \(\w+\)$/m);
  const operation = /Submitted (\S+)/.exec(stderr)[1];
  expect(await call("check", { operation })).toMatchObject({
    killed: [{ command: expect.stringContaining("sleep 600"), writing: ["half.log"] }],
    skipped: [{ path: "pipe" }],
  });
  expect(await page(`/operations/${operation}`)).toMatch(/Killed.*sleep 600.*still writing half\.log.*Skipped.*pipe/);
});

test("a log is downloaded from the console byte for byte", async () => {
  const rig = await startConsole();
  const { cookie } = await signIn(rig.url, rig.server.firstKey);
  const { id } = await rig.sh("w", "printf '\\0\\377\\233'");
  const response = await fetch(`${rig.url}/console/operations/${id}/log/stdout`, { headers: { cookie } });
  expect(Buffer.from(await response.arrayBuffer())).toEqual(Buffer.from([0, 0xff, 0x9b]));
});

test("a sandbox's expiry and its hold's deadline are shown", async () => {
  const { rig, cli, call, page } = await waysIn();
  const expiresAt = new Date(Date.now() + 50.5 * 3_600_000).toISOString();
  rig.intercept("adapter:create", async ({ deliver }) => ({ ...(await deliver()), expiresAt }));
  const { held } = await rig.lose("w");
  const { sandbox } = held.hold;
  for (const args of [["holds"], ["show", held.id], ["sandboxes", "list"], ["sandboxes", "show", sandbox]]) {
    expect((await cli.run(args)).stdout, args.join(" ")).toContain(expiresAt);
  }
  expect(await call("check", { operation: held.id })).toMatchObject({
    hold: { deadline: expiresAt },
    next: expect.stringContaining(expiresAt),
  });
  for (const path of ["", `/operations/${held.id}`, "/sandboxes", `/sandboxes/${sandbox}`]) {
    expect(await page(path), path).toMatch(/(destroys|expires)[\w ,]* in 2 d/);
  }
});

test("after abandon, the salvage is named with the command that fetches it", async () => {
  const { rig, cli, call, page } = await waysIn();
  const { id } = await failToExport(rig);
  const release = rig.pauseBefore("write:sandbox.mark");
  const abandoning = cli.run(["abandon", id]);
  await release.reached;
  expect((await cli.run(["show", id])).stdout).toMatch(/still to be stored.*handoff wait/s);
  expect(await page(`/operations/${id}`)).toContain("still to be stored");
  rig.state.storeDown = false;
  release.open();

  const [offered, salvage] = /handoff pull DIR --operation (\S+)/.exec((await abandoning).stdout);
  const folder = tempFolder();
  await cli.run(["pull", folder, "--operation", salvage]);
  expect(readFileSync(join(folder, "big"), "utf8") === BIG_TEXT).toBe(true);
  expect(await page(`/operations/${id}`)).toContain(offered);
  expect(await call("check", { operation: id })).toMatchObject({
    salvagedAs: { state: "stored", operation: salvage },
    next: expect.stringContaining(salvage),
  });
});

test("after abandon, it is said when there is no salvage", async () => {
  const { rig, cli, call, page } = await waysIn();
  const { id } = await failToExport(rig);
  rig.state.unreachable = true;
  const abandoning = cli.run(["abandon", id]);
  await rig.event("operation.abandoned");
  rig.state.storeDown = false;
  const { stdout } = await abandoning;
  for (const said of [stdout, await page(`/operations/${id}`), (await call("check", { operation: id })).next]) {
    expect(said).toContain("There is no salvage");
    expect(said).not.toContain("handoff pull");
  }
});

test("an approval is shown as stale, and no longer offered, once its target changes", async () => {
  const { rig, cli, call, page } = await waysIn();
  await rig.upload("w", "f", "one");
  const { id } = await rig.run("w", { kind: "delete", path: "f", task: "t", requireApproval: true });
  expect((await cli.run(["show", id])).stdout).toContain("handoff approve");
  expect(await page(`/operations/${id}`)).toMatch(/Approve(?!d)/);

  await rig.upload("w", "f", "two", { overwrite: true });
  const { stdout } = await cli.run(["show", id]);
  expect(stdout).toMatch(/^Stale .*changed/m);
  expect(stdout).not.toContain("handoff approve");
  expect((await cli.run(["operations"])).stdout).toContain("awaiting_approval, stale");
  expect((await call("check", { operation: id })).next).toContain("can no longer be approved");
  const shown = await page(`/operations/${id}`);
  expect(shown).toMatch(/This is stale: .*changed/);
  expect(shown).not.toMatch(/Approve(?!d)/);
  expect(await page("")).toMatch(/Approvals.*Stale.*Asked by/);
});
