import { rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { operationRequest } from "../../../service/api/requests.js";
import { stacks } from "../../support/servers.js";
import { operator, startService } from "../../support/service.js";
import { signIn } from "../console/console.js";
import { damage, filesHolding, noise, sha256, startApi, tarOf } from "../http/api.js";

const collect = (admin) => admin.ok("POST", "/maintenance/gc", { graceSeconds: 0 });
const versionsOf = async (admin) => (await admin.get("/workspaces/w/versions")).items.map(({ version }) => version);
const importing = (from, more = {}) => ({ kind: "import", from, ...more });

describe.each(stacks)("on the $name stack", ({ env }) => {
  test("a tag works wherever a version does, and moves only when asked to", async () => {
    const { admin } = await startApi({ env: await env() });
    await admin.put("a", "one");
    expect(await admin.ok("PUT", "/workspaces/w/tags/1.0", {})).toMatchObject({ version: 1, movedFrom: null });
    await admin.put("a", "two");
    expect((await admin.send("PUT", "/workspaces/w/tags/1.0", {})).json).toMatchObject({
      code: "tag_exists",
      version: 1,
    });
    await admin.ok("PUT", "/workspaces/w/tags/1.0", { version: 1 });

    expect(String(await admin.get("/workspaces/w/versions/1.0/files/a"))).toBe("one");
    expect((await admin.get("/workspaces/w/versions/head/diff?from=1.0")).items).toHaveLength(1);
    const { url } = await admin.ok("POST", "/links", { workspace: "w", version: "1.0", path: "a" });
    await admin.ok("POST", "/workspaces/w/forks", { name: "fork", version: "1.0" });
    expect((await admin.get("/workspaces/fork/tags")).items).toEqual([]);
    const merged = await admin.run({ kind: "merge", from: { workspace: "w", version: "1.0" } }, "fork");
    expect([merged.mergedFrom.version, await admin.read("a", "fork")]).toEqual([1, "one"]);
    const late = await admin.ok("PUT", "/workspaces/w/files/a?baseVersion=1.0&task=late&wait=60", "three");
    expect([late.baseVersion, late.hold.kind]).toEqual([1, "conflict"]);
    await admin.run({ kind: "revert", version: "1.0" });
    expect(await admin.read("a")).toBe("one");

    const moved = await admin.ok("PUT", "/workspaces/w/tags/1.0", { version: 2, move: true });
    expect([moved.version, moved.movedFrom, String(await admin.get(url))]).toEqual([2, 1, "one"]);
    await admin.ok("DELETE", "/workspaces/w/tags/1.0");
    expect((await admin.send("GET", "/workspaces/w/versions/1.0")).code).toBe("tag_not_found");
    const events = (await admin.get("/events")).items.filter(({ type }) => type.startsWith("tag."));
    expect(events.map(({ type, data }) => [type, data.version, data.movedFrom])).toEqual([
      ["tag.created", 1, null],
      ["tag.moved", 2, 1],
      ["tag.deleted", 2, null],
    ]);
    for (const name of ["head", "12", "a%20b"]) {
      expect((await admin.send("PUT", `/workspaces/w/tags/${name}`, {})).code, name).toBe("invalid_request");
    }
    expect((await admin.send("PUT", "/workspaces/w/tags/t", { version: 99 })).code).toBe("version_not_found");
  });

  test("retention keeps a version while a tag or an unexpired link names it", async () => {
    let ahead = 0;
    const { admin } = await startApi({ env: await env(), seams: { now: () => Date.now() + ahead } });
    await admin.ok("PUT", "/workspaces/w", { retention: { keepVersions: 1 } });
    for (const text of ["tagged", "linked", "neither", "head"]) await admin.put("a", text);
    await admin.ok("PUT", "/workspaces/w/tags/stable", { version: 1 });
    const link = (ttlSeconds: number) =>
      admin.ok("POST", "/links", { workspace: "w", version: 2, path: "a", ttlSeconds });
    const { url } = await link(7200);
    await link(600);
    ahead = 3_600_000;
    await collect(admin);
    expect(await versionsOf(admin)).toEqual([4, 2, 1]);
    expect(`${await admin.get(url)} ${await admin.get("/workspaces/w/versions/stable/files/a")}`).toBe("linked tagged");
    ahead = 7_300_000;
    await admin.ok("DELETE", "/workspaces/w/tags/stable");
    await collect(admin);
    expect(await versionsOf(admin)).toEqual([4]);
  });

  test("an import takes a folder, a file or a result, names its source, and uploads none of it", async () => {
    const { admin, as } = await startApi({ env: await env() });
    const large = noise(9_000_000);
    const made = await admin.put("dist/large", large, "lib");
    await admin.ok("PUT", "/workspaces/lib/tags/stable", {});
    await admin.put("dist/large", "newer", "lib");

    const folder = await admin.run(
      importing({ workspace: "lib", version: "stable", path: "dist" }, { prefix: "v/lib" }),
    );
    const source = { workspace: "lib", version: 1, tag: "stable", operation: made.id, path: "dist", type: "folder" };
    expect(folder).toMatchObject({ source, execution: { source } });
    expect(folder.handoff.bytesUploaded).toBeLessThan(2000);
    expect(sha256(await admin.get("/workspaces/w/versions/head/files/v/lib/large"))).toBe(sha256(large));

    const file = await admin.run(importing({ workspace: "lib", path: "dist/large" }));
    expect([file.source.digest, await admin.read("large")]).toEqual([sha256("newer"), "newer"]);
    const failed = await admin.submit({ kind: "exec", command: ["sh", "-c", "echo half > draft; false"] }, "lib");
    await admin.run(importing({ operation: failed.id, path: "draft" }));
    expect(await admin.read("draft")).toBe("half\n");

    const rival = await as("agent", { tenant: "rival" });
    for (const [caller, request, code] of [
      [rival, importing({ workspace: "lib" }), "workspace_not_found"],
      [rival, importing({ operation: made.id }), "operation_not_found"],
      [admin, importing({ workspace: "lib", path: "none" }), "path_not_found"],
      [admin, importing({ workspace: "lib", version: "none" }), "tag_not_found"],
      [admin, importing({ workspace: "lib", operation: made.id }), "invalid_request"],
      [admin, importing({ workspace: "lib" }, { tree: made.request.tree }), "invalid_request"],
      [admin, { kind: "import" }, "invalid_request"],
    ]) {
      expect((await caller.send("POST", "/workspaces/refused/operations", request)).code).toBe(code);
      expect((await caller.send("GET", "/workspaces/refused")).code).toBe("workspace_not_found");
    }
  });

  test("an import is of the tree that it named at first, though the tag moves and the source is deleted", async () => {
    const { admin, as } = await startApi({ env: await env() });
    const agent = await as("agent");
    await agent.put("a", "approved", "lib");
    await agent.ok("PUT", "/workspaces/lib/tags/stable", {});
    const request = importing({ workspace: "lib", version: "stable" }, { requireApproval: true });
    const submit = () => agent.ok("POST", "/workspaces/w/operations?wait=60", request, { "idempotency-key": "k" });
    const waiting = await submit();
    await agent.put("a", "swapped", "lib");
    await agent.ok("PUT", "/workspaces/lib/tags/stable", { move: true });
    expect((await admin.ok("DELETE", "/workspaces/lib")).importedBy).toEqual(["w"]);
    await collect(admin);
    expect((await submit()).id).toBe(waiting.id);
    expect((await admin.act(waiting, "approve", { digest: waiting.operationDigest })).json.state).toBe("completed");
    expect(await admin.read("a")).toBe("approved");
  });
});

test("an import says what is wrong with its source's path", () => {
  const { error } = operationRequest.safeParse(importing({ workspace: "lib", path: "/dist" }));
  expect(error.issues).toMatchObject([{ path: ["from"], message: expect.stringContaining('"/dist"') }]);
});

test("an import of a database brings its log, and no other file", async () => {
  const { admin } = await startApi();
  const script = "mkdir data; cd data; echo pages > app.db; echo rows > app.db-wal; echo > other";
  await admin.run({ kind: "exec", command: ["sh", "-c", script] }, "lib");
  await admin.run(importing({ workspace: "lib", path: "data/app.db" }));
  expect([await admin.read("app.db"), await admin.read("app.db-wal")]).toEqual(["pages\n", "rows\n"]);
  expect((await admin.send("GET", "/workspaces/w/versions/head/files/other")).code).toBe("path_not_found");
});

test("an import reads its bytes back, so damage in the source fails it", async () => {
  const { admin, service } = await startApi();
  const bytes = noise(5000);
  await admin.put("a", bytes, "lib");
  await damage(service, bytes, "corrupt");
  expect(await admin.submit(importing({ workspace: "lib" }))).toMatchObject({
    state: "failed",
    error: { code: "content_corrupt" },
  });
  expect((await admin.head()).head).toBe(0);
});

test("tags, sources and imported bytes outlast the source, gc and a rebuild; the rest of the source goes", async () => {
  const { admin, service, server, home, url } = await startApi();
  const secret = noise(3000).toString("hex");
  await admin.importTar(tarOf(`mkdir dist; echo built > dist/out`), "", "lib");
  await admin.put("private", Buffer.from(secret, "hex"), "lib");
  await admin.ok("PUT", "/workspaces/w", { retention: { keepVersions: 1 } });
  const { id, source } = await admin.run(importing({ workspace: "lib", path: "dist" }));
  await admin.ok("PUT", "/workspaces/w/tags/kept", { version: 0 });
  await admin.ok("PUT", "/workspaces/w/tags/gone", {});
  await admin.ok("DELETE", "/workspaces/w/tags/gone");
  const tag = await admin.ok("PUT", "/workspaces/w/tags/kept", { move: true });
  await admin.run({ kind: "revert", version: 0 });

  const visitor = await signIn(url, server.firstKey);
  const page = async (path: string) => (await visitor.get(path)).text.replace(/<.*?>/g, "");
  expect(await page("/workspaces/w")).toMatch(/Tags.*kept.*v1, moved from v0/);
  expect(await page("/workspaces/w/versions/kept/files")).toContain("out");
  expect(await page(`/operations/${id}`)).toMatch(/Source.*lib.*v2, dist.*/);
  const download = await visitor.get(`/operations/${id}/attestation`);
  expect(JSON.parse(download.text)).toEqual(await admin.get(`/operations/${id}/attestation`));

  expect(filesHolding(home, Buffer.from(secret, "hex"))).toHaveLength(1);
  await admin.ok("DELETE", "/workspaces/lib");
  await collect(admin);
  expect(filesHolding(home, Buffer.from(secret, "hex"))).toEqual([]);
  await server.close();
  await service.close();
  for (const suffix of ["", "-wal", "-shm"]) rmSync(join(home, `ledger.db${suffix}`), { force: true });

  const rebuilt = await startService({ env: { HANDOFF_HOME: home } });
  expect((await rebuilt.service.maintenance.rebuild()).problems).toEqual([]);
  await rebuilt.service.maintenance.gc({ dryRun: false, graceSeconds: 0 });
  expect((await rebuilt.service.tags.list(operator, "w", {})).items).toEqual([tag]);
  expect(await rebuilt.files("w", "kept")).toEqual({ out: "built\n" });
  expect(await rebuilt.settle(id)).toMatchObject({ source, execution: { source } });
});
