import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { MIB } from "../../../exporters/format/limits.js";
import { HandoffClient } from "../../../service/client/client.js";
import { installCli, tempFolder } from "../../support/cli.js";
import { stacks } from "../../support/servers.js";
import { operator, startService } from "../../support/service.js";
import { startApi, tarOf } from "../http/api.js";
import { POLL } from "../lifecycle/world.js";

describe.each(stacks)("on the $name stack", ({ env }) => {
  test("a brief list is the whole list without its content", async () => {
    const { admin, url } = await startApi({ env: await env(), worker: false });
    const content = "x".repeat(3 * MIB);
    const requests = [
      { kind: "write", path: "a", content },
      { kind: "delete", path: "a" },
      { kind: "exec", command: ["cat"], stdin: { content } },
      { kind: "edit", path: "a", edits: [{ old: "x", new: content }] },
      { kind: "patch", patch: `--- /dev/null\n+++ b/b\n@@ -0,0 +1 @@\n+${content}\n` },
    ];
    for (const each of requests) await admin.ok("POST", "/workspaces/w/operations", each);
    const [whole, brief] = [await admin.send("GET", "/operations"), await admin.send("GET", "/operations?brief")];
    expect(whole.bytes.length).toBeGreaterThan(12 * MIB);
    expect(brief.bytes.length).toBeLessThan(10_000);
    const rest = ({ request, contentOmitted: _, ...others }) => ({ kind: request.kind, ...others });
    expect(brief.json.items.map(rest)).toEqual(whole.json.items.map(rest));
    expect(brief.json.items.map(({ contentOmitted }) => contentOmitted)).toEqual([true, true, true, undefined, true]);
    expect(await admin.all("/operations?brief&limit=2")).toEqual(brief.json.items);

    const cli = installCli({ env: { HANDOFF_URL: url, HANDOFF_API_KEY: admin.key } });
    expect((await cli.json(["operations", "--brief"])).items).toEqual(brief.json.items);
    expect((await cli.json(["operations"])).items[4].request.content).toHaveLength(content.length);
  });

  test("a hold stores 1,000 of its conflicts, lists them all while it is open, and `rest` covers them", async () => {
    const { admin, url, service } = await startApi({ env: await env() });
    const client = new HandoffClient({ url, apiKey: admin.key });
    const paths = Array.from({ length: 1005 }, (_, index) => `f${String(index).padStart(4, "0")}`);
    const put = async (names: string[], text: string, options = {}) => {
      const tar = tarOf(`for name in ${names.join(" ")}; do printf ${text} > $name; done`);
      return client.operations.wait((await client.files.importTar("w", tar, options)).id);
    };
    await put([...paths, "late"], "base");
    await put(paths, "head", { baseVersion: 1 });
    const { id, hold } = await put([...paths, "late"], "ours", { baseVersion: 1, task: "side" });
    await put(["late"], "unseen", { overwrite: true });

    const { body } = await service.context.ledger.db.selectFrom("holds").select("body").executeTakeFirstOrThrow();
    expect(JSON.parse(body).conflicts).toHaveLength(1000);
    expect(hold.conflicts.map(({ path }) => path)).toEqual(paths);
    const listed = async (brief: boolean) => {
      const operations = await client.operations.list({ state: "held", brief });
      const holds = [
        ...(await client.holds.list({ operation: id, brief })).items,
        ...operations.items.map((o) => o.hold),
      ];
      return holds.map(({ conflicts, conflictCount, head }) => `${conflicts.length} of ${conflictCount} with ${head}`);
    };
    expect(await listed(false)).toEqual(["1005 of 1005 with 2", "1005 of 1005 with 2"]);
    expect(await listed(true)).toEqual(["1000 of 1005 with 2", "1000 of 1005 with 2"]);

    const behind = await client.operations.submit("w", {
      kind: "revert",
      version: 0,
      task: "side",
      requireApproval: true,
    });
    const found = await client.operations.list({ blocked: true, workspaceContains: "W", taskContains: "IDE" });
    expect(found.items).toMatchObject([{ id: behind.id }]);
    await client.operations.cancel(behind.id);

    const request = { hold: hold.digest, choices: { f1004: "head" }, rest: "operation" } as const;
    await expect(client.holds.merge(id, request)).rejects.toMatchObject({
      problem: { code: "unresolved_conflict", conflicts: [{ path: "late" }] },
    });
    await client.holds.merge(id, { ...request, head: 3 });
    const read = async (path: string) => String(await client.files.read({ workspace: "w" }, path));
    expect(await Promise.all(["f1003", "f1004", "late"].map(read))).toEqual(["ours", "head", "ours"]);
    expect(await listed(false)).toEqual(["1000 of 1005 with 2"]);
  });

  test("no more setups run at once than the concurrency, and they hold up no other work", async () => {
    const folder = tempFolder();
    const script = `cd ${folder}; mkdir running || exit 1; echo >> begun; until [ -e open ]; do sleep 0.02; done; rmdir running`;
    const plain = { adapter: "local", isolation: "none" };
    const environments = { local: plain, prepared: { ...plain, setup: ["sh", "-c", script] } };
    const { service, submit, settle, sh } = await startService({
      env: await env(),
      config: { environments },
      concurrency: 1,
    });
    const asked = [];
    for (const task of ["a", "b", "c"]) {
      asked.push(await submit("w", { kind: "exec", command: ["true"], task, environment: "prepared" }));
    }
    await expect.poll(async () => (await service.sandboxes.list(operator, {})).items.length, POLL).toBe(3);
    await expect.poll(() => existsSync(join(folder, "begun")), POLL).toBe(true);
    expect((await sh("w", "true")).state).toBe("completed");
    expect(readFileSync(join(folder, "begun"), "utf8")).toBe("\n");
    writeFileSync(join(folder, "open"), "");
    for (const { id } of asked) expect((await settle(id)).state).toBe("completed");
  });
});

test("packs past a tenant's share wait unread, hold up no other tenant, and free their places when cut", async () => {
  const { admin, url } = await startApi({ config: { limits: { packUploads: 2 } } });
  const other = await admin.ok("POST", "/keys", { role: "agent", name: "other", tenant: "other" });
  const begin = (key: string, length: number) => {
    const headers = { authorization: `Bearer ${key}`, "content-length": length };
    const sent = request(`${url}/v1/packs`, { method: "POST", headers, agent: false }).on("error", () => {});
    onTestFinished(() => void sent.destroy());
    return sent;
  };
  const statusOf = async (sent) => (await once(sent.end("junk"), "response"))[0].statusCode;

  // No socket's buffers hold this much, so the service is reading it once it has been written.
  const stalled = begin(admin.key, 64 * MIB);
  await new Promise((written) => stalled.write(Buffer.alloc(48 * MIB), written));
  const cutWhileWaiting = begin(admin.key, 8);
  cutWhileWaiting.write("half");
  const order: string[] = [];
  const waiting = statusOf(begin(admin.key, 4)).finally(() => order.push("waiting"));
  const refusal = await statusOf(begin(other.key, 4));
  cutWhileWaiting.destroy();
  await admin.get("/whoami");
  order.push("cut");
  stalled.destroy();
  expect([await waiting, order]).toEqual([refusal, ["cut", "waiting"]]);
});
