import fs from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tempFolder } from "../../support/cli.js";
import { seededBytes, snapshot, writeFiles } from "../../support/trees.js";
import { onRoute, startWorld } from "./world.js";

const completed = { operation: { state: "completed" } };

test("edit and push needs no flag, and never undoes newer work", async () => {
  const { client, put, head } = await startWorld();
  const folder = tempFolder({ mine: "1", theirs: "1" });
  await client.push(folder, "w");
  await put("theirs", "2");
  for (const mine of ["2", "3"]) {
    writeFiles(folder, { mine });
    expect(await client.push(folder, "w")).toMatchObject({ ...completed, modified: ["mine"] });
    expect(await head()).toEqual({ mine, theirs: "2" });
  }
  expect(fs.readdirSync(folder)).toEqual(["mine", "theirs"]);
  await client.push(folder, "w", { overwrite: true });
  expect(await head()).toEqual({ mine: "3", theirs: "1" });
});

test("a push replaces a repository's .git whole, so a ref that git has packed does not come back", async () => {
  const { client, head } = await startWorld();
  const folder = tempFolder({ ".git/HEAD": "main", ".git/refs/heads/main": "old", deleted: "1" });
  await client.push(folder, "w");
  for (const path of [".git/refs/heads/main", "deleted"]) fs.rmSync(join(folder, path));
  expect(await client.push(writeFiles(folder, { ".git/packed-refs": "new" }), "w")).toMatchObject({
    ...completed,
    removed: [".git/refs/heads/main"],
    leftBehind: ["deleted"],
  });
  expect(await head()).toEqual({ ".git/HEAD": "main", ".git/packed-refs": "new", deleted: "1" });

  await client.push(tempFolder({ ".git/hooks/pre-commit": "hook" }), "w", { overwrite: true });
  expect(await head()).toMatchObject({ ".git/HEAD": "main", ".git/hooks/pre-commit": "hook" });
});

test("a file changed on both sides is a conflict, and the push counts once it is merged", async () => {
  const { client, put, head } = await startWorld();
  const folder = tempFolder({ a: "1" });
  await client.push(folder, "w");
  await put("a", "theirs");
  const { operation } = await client.push(writeFiles(folder, { a: "mine" }), "w");
  expect(operation.hold?.kind).toBe("conflict");
  expect(await head()).toEqual({ a: "theirs" });
  await client.holds.merge(operation.id, { hold: operation.hold.digest, choices: { a: "operation" } });
  await client.operations.wait(operation.id, { until: "ended" });
  expect(await client.push(writeFiles(folder, { a: "mine again" }), "w")).toMatchObject(completed);
  expect(await head()).toEqual({ a: "mine again" });
});

test("a file that the folder never held is replaced only with overwrite, on a first push or a later one", async () => {
  const { client, put, head } = await startWorld();
  await put("a", "theirs");
  const first = await client.push(tempFolder({ a: "mine" }), "w");
  expect(first.operation).toMatchObject({ state: "failed", error: { code: "target_exists" } });
  const folder = tempFolder({ b: "mine" });
  expect(await client.push(folder, "w")).toMatchObject({ ...completed, leftBehind: [] });
  writeFiles(folder, { a: "mine" });
  await expect(client.push(folder, "w")).rejects.toMatchObject({ code: "target_exists" });
  expect(await head()).toEqual({ a: "theirs", b: "mine" });
  await client.push(folder, "w", { overwrite: true });
  expect(await head()).toEqual({ a: "mine", b: "mine" });
});

test("a deletion is reported and left, until replace removes it and nothing newer", async () => {
  const { client, put, head } = await startWorld();
  const folder = tempFolder({ a: "1", gone: "1" });
  await client.push(folder, "w");
  await put("newer", "1");
  fs.rmSync(join(folder, "gone"));
  expect(await client.push(folder, "w")).toMatchObject({ leftBehind: ["gone"] });
  expect(await head()).toEqual({ a: "1", gone: "1", newer: "1" });
  expect(await client.push(folder, "w", { replace: true })).toMatchObject({ removed: ["gone"], leftBehind: [] });
  expect(await head()).toEqual({ a: "1", newer: "1" });
});

test("a preview writes nothing, and names likely secrets", async () => {
  const world = await startWorld();
  const home = tempFolder();
  const folder = tempFolder({
    ".env": "k",
    ".env.example": "",
    ".gitignore": "id_rsa\n",
    "node_modules/x/test.pem": "k",
    "ssh/id_rsa": "k",
  });
  const client = world.clientWith(home);
  const stored = snapshot(join(world.home, "store"));
  expect((await client.previewPush(folder, "w")).likelySecrets).toEqual([".env", "ssh/id_rsa"]);
  expect((await client.previewPush(folder, "w", { gitignore: true })).likelySecrets).toEqual([".env"]);
  expect((await client.workspaces.list()).items).toEqual([]);
  expect(snapshot(join(world.home, "store"))).toEqual(stored);
  expect(fs.readdirSync(home)).toEqual([]);
});

test("the workspace's exclusions and Handoff's own home stay out", async () => {
  const world = await startWorld();
  const folder = tempFolder({ a: "1", "b.log": "1", "[my] home/ledger": "1" });
  const client = world.clientWith(join(folder, "[my] home"));
  await client.workspaces.set("w", { exclude: ["*.log"] });
  await client.push(folder, "w");
  await client.push(folder, "w");
  expect(await world.head()).toEqual({ a: "1" });
  await expect(client.push(join(folder, "[my] home"), "w")).rejects.toMatchObject({ code: "invalid_path" });
  await expect(client.push(join(folder, "typo"), "w")).rejects.toMatchObject({ code: "invalid_path" });
});

test("a file that changes after the scan is scanned again, and one that never rests is refused", async () => {
  const world = await startWorld();
  const folder = tempFolder({ a: "edit 0" });
  let edits = 0;
  const edit = (_, proceed) => {
    writeFiles(folder, { a: `edit ${++edits}` });
    return proceed();
  };
  world.wire = onRoute(/objects\/missing/, edit, 2);
  await world.client.push(folder, "w");
  expect(await world.head()).toEqual({ a: "edit 2" });
  writeFiles(folder, { a: "restless" });
  world.wire = onRoute(/objects\/missing/, edit, 100);
  await expect(world.client.push(folder, "w")).rejects.toMatchObject({ code: "tree_changing" });
  expect(await world.head()).toEqual({ a: "edit 2" });
});

test("only the changed chunk of a large file is uploaded", async () => {
  const { client } = await startWorld();
  const folder = tempFolder({ big: seededBytes(1, 12 << 20) });
  await client.push(folder, "w");
  fs.appendFileSync(join(folder, "big"), "more");
  expect((await client.push(folder, "w")).bytesToUpload).toBeLessThan(1000);
});

test("a push heals what a check found missing", async () => {
  const { client, home, head } = await startWorld();
  const folder = tempFolder({ "d/a": "precious" });
  const { operation } = await client.push(folder, "w");
  const store = join(home, "store");
  for (const [path, { type }] of Object.entries(snapshot(store))) {
    if (type === "file" && fs.readFileSync(join(store, path), "latin1").startsWith("HOPK"))
      fs.rmSync(join(store, path));
  }
  expect((await client.operations.check(operation.id)).availability.status).toBe("missing");
  await client.maintenance.scrub();
  await client.push(folder, "w");
  expect(await head()).toEqual({ "d/a": "precious" });
});

test("a pruned base is named, and a workspace made anew is not mistaken for the old one", async () => {
  const { client, put, head } = await startWorld();
  const [pushed, folder] = [tempFolder({ a: "1" }), tempFolder()];
  await client.push(pushed, "w");
  await client.pull(folder, { workspace: "w" });
  await put("a", "2");
  await client.workspaces.set("w", { retention: { keepVersions: 1 } });
  await client.maintenance.gc();
  for (const stale of [pushed, folder])
    await expect(client.push(stale, "w")).rejects.toMatchObject({ code: "base_pruned" });
  await client.pull(pushed, { workspace: "w" }, { overwrite: true });
  expect(await client.push(pushed, "w")).toMatchObject(completed);
  await client.workspaces.delete("w");
  expect(await client.push(folder, "w")).toMatchObject(completed);
  expect(await head()).toEqual({ a: "1" });
});

test("a push repeated with its key is the same operation, and one of other files is refused", async () => {
  const { client, head } = await startWorld();
  const folder = tempFolder();
  for (const idempotencyKey of ["first", "second"]) {
    const { operation } = await client.push(writeFiles(folder, { a: idempotencyKey }), "w", { idempotencyKey });
    expect((await client.push(folder, "w", { idempotencyKey })).operation).toEqual(operation);
    await expect(client.push(writeFiles(folder, { a: "other" }), "w", { idempotencyKey })).rejects.toMatchObject({
      code: "idempotency_conflict",
    });
  }
  expect(await head()).toEqual({ a: "second" });
  expect((await client.operations.list()).items).toHaveLength(2);
});

test("a file does not replace a folder with content that this one never held", async () => {
  const { client, put, head } = await startWorld();
  await put("d/theirs", "1");
  const folder = tempFolder({ "d/mine": "1" });
  await client.push(folder, "w");
  fs.rmSync(join(folder, "d"), { recursive: true });
  await expect(client.push(writeFiles(folder, { d: "file" }), "w")).rejects.toMatchObject({ code: "target_exists" });
  expect(await head()).toEqual({ "d/mine": "1", "d/theirs": "1" });
  await client.push(folder, "w", { replace: true });
  expect(await head()).toEqual({ d: "file" });
});

test("a first push that lands later, unwatched, does not count newer files as seen", async () => {
  const world = await startWorld();
  const { client, approver, head } = world;
  const ahead = await client.run("w", { kind: "write", path: "theirs", content: "1", requireApproval: true });
  const folder = tempFolder({ mine: "1" });
  const interrupted = new AbortController();
  world.wire = onRoute(/^\/v1\/operations\//, async () => {
    interrupted.abort();
    throw interrupted.signal.reason;
  });
  await expect(client.push(folder, "w", { signal: interrupted.signal })).rejects.toMatchObject({ name: "AbortError" });
  await approver.operations.approve(ahead.id, { digest: ahead.operationDigest });
  await client.operations.wait((await client.operations.list()).items[0].id);
  await client.pull(folder, { workspace: "w" });
  expect(fs.readdirSync(folder)).toEqual(["mine", "theirs"]);
  expect(await head()).toEqual({ mine: "1", theirs: "1" });
});
