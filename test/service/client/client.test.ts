import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { ApiError, HandoffError } from "../../../service/client/index.js";
import { tempFolder } from "../../support/cli.js";
import { flipByte, loseAnswer, onRoute, startWorld, type Wire } from "./world.js";

const refuseWith =
  (status: number): Wire =>
  async () =>
    Response.json({ title: "Busy", status, code: "busy", detail: "later" }, { status });

describe("resends", () => {
  test.each([
    ["a lost answer", loseAnswer],
    ["429", refuseWith(429)],
    ["503", refuseWith(503)],
    ["a gateway's 502", async () => new Response("<html>", { status: 502 })],
  ])("a submission survives %s and runs once", async (_, fault) => {
    const world = await startWorld();
    const counter = join(tempFolder(), "runs");
    const wire = onRoute(/operations$/, fault, 2);
    world.wire = wire;
    expect(await world.sh(`echo ran >> ${counter}`)).toMatchObject({ state: "completed" });
    expect(wire.left()).toBe(0);
    expect(readFileSync(counter, "utf8")).toBe("ran\n");
    expect((await world.client.operations.list()).items).toHaveLength(1);
  });

  test("a change with no key is not sent again after a lost answer, but is after a 429", async () => {
    const world = await startWorld();
    world.wire = onRoute(/keys$/, loseAnswer);
    await expect(world.client.keys.create({ role: "reader" })).rejects.toMatchObject({ code: "service_unreachable" });
    world.wire = onRoute(/keys$/, refuseWith(429));
    await world.client.keys.create({ role: "reader" });
    expect((await world.client.keys.list()).items).toHaveLength(2);
  });

  test("a tag is set again after a lost answer only if its version is a number", async () => {
    const world = await startWorld();
    await world.put("a", "1");
    world.wire = onRoute(/tags/, loseAnswer, 2);
    await expect(world.client.tags.set("w", "t")).rejects.toMatchObject({ code: "service_unreachable" });
    expect(await world.client.tags.set("w", "t", { version: 1 })).toMatchObject({ version: 1 });
  });

  test("a stream is not sent again, and bytes in memory are", async () => {
    const world = await startWorld();
    world.wire = onRoute(/files/, refuseWith(503), 2);
    const stream = ReadableStream.from([Buffer.from("x")]);
    await expect(world.client.files.upload("w", "a", stream)).rejects.toMatchObject({ status: 503 });
    expect(await world.put("a", "x")).toMatchObject({ state: "completed" });
  });
});

test("a refusal is an ApiError with the service's code, and a failed operation is no error", async () => {
  const { client, sh } = await startWorld();
  const error = await client.workspaces.get("nope").catch((thrown) => thrown);
  expect(error).toBeInstanceOf(ApiError);
  expect(error).toBeInstanceOf(HandoffError);
  expect(error).toMatchObject({ status: 404, code: "workspace_not_found" });
  expect(await sh("exit 7")).toMatchObject({ state: "failed", execution: { exitCode: 7 } });
});

test("names and paths stay inside their part of the URL", async () => {
  const { client, put, head } = await startWorld();
  await put("a b/?#%2f+é.txt", "odd");
  expect(await head()).toEqual({ "a b/?#%2f+é.txt": "odd" });
  await expect(client.files.read({ workspace: "w" }, "../../x")).rejects.toMatchObject({ code: "invalid_path" });
  await expect(async () => client.workspaces.delete("..")).rejects.toMatchObject({ code: "invalid_request" });
  await expect(client.workspaces.get("w/versions")).rejects.toMatchObject({ code: "invalid_request" });
});

test("a download with one wrong bit delivers nothing and leaves the old file", async () => {
  const world = await startWorld();
  await world.put("a", "new content");
  const folder = tempFolder({ a: "old" });
  const download = () => world.client.files.download({ workspace: "w" }, "a", join(folder, "a"));
  world.wire = onRoute(/files/, flipByte, 2);
  await expect(download()).rejects.toMatchObject({ code: "content_corrupt" });
  await expect(world.client.files.read({ workspace: "w" }, "a")).rejects.toMatchObject({ code: "content_corrupt" });
  expect(readdirSync(folder)).toEqual(["a"]);
  expect(readFileSync(join(folder, "a"), "utf8")).toBe("old");
  await download();
  expect(readFileSync(join(folder, "a"), "utf8")).toBe("new content");
});

test("a tar goes in and comes out", async () => {
  const { client } = await startWorld();
  const tar = execFileSync("tar", ["-cz", "-C", tempFolder({ "d/a": "1" }), "d"]);
  await client.operations.wait((await client.files.importTar("w", tar, { prefix: "in" })).id);
  const input = await buffer(await client.files.archive({ workspace: "w" }));
  expect(String(execFileSync("tar", ["-xO", "in/d/a"], { input }))).toBe("1");
});

test("a list gives one page when awaited and every item when iterated", async () => {
  const { client } = await startWorld();
  for (const name of "abcde") await client.workspaces.set(name);
  expect((await client.workspaces.list({ limit: 2 })).items).toHaveLength(2);
  const names = [];
  for await (const { name } of client.workspaces.list({ limit: 2 })) names.push(name);
  expect(names.sort().join("")).toBe("abcde");
});

test("following events gives each once across lost answers, and resumes from a cursor", async () => {
  const world = await startWorld();
  await world.put("a", "1");
  const seen = [];
  for await (const event of world.client.events.follow()) {
    seen.push(event);
    if (seen.length === 1) {
      world.wire = onRoute(/events/, loseAnswer, 2);
      await world.put("a", "2");
    }
    if (seen.filter(({ type }) => type === "operation.completed").length === 2) break;
  }
  expect(seen).toEqual((await world.client.events.page({ limit: seen.length })).items);
  expect((await world.client.events.follow({ cursor: seen[1].cursor }).next()).value).toEqual(seen[2]);
});

test("run stops at an approval, or waits through it with its log", async () => {
  const { client, approver } = await startWorld();
  const request = { kind: "exec" as const, command: ["echo", "héllo"], requireApproval: true };
  const waiting = await client.run("w", request, { idempotencyKey: "k" });
  expect(waiting.state).toBe("awaiting_approval");
  expect(await client.operations.wait(waiting.id, { until: "ended", timeoutSeconds: 0 })).toEqual(waiting);
  const log = [];
  const running = client.run("w", request, { idempotencyKey: "k", until: "ended", onLog: (chunk) => log.push(chunk) });
  await approver.operations.approve(waiting.id, { digest: waiting.operationDigest });
  expect(await running).toMatchObject({ id: waiting.id, state: "completed" });
  expect(log).toEqual([{ stream: "stdout", text: "héllo\n" }]);
});

test("quotas are set, met and removed, and usage is read", async () => {
  const { client } = await startWorld();
  const run = () => client.run("w", { kind: "revert", version: 0 });
  expect(await client.tenants.set("default", { maxQueued: 0 })).toMatchObject({ name: "default", maxQueued: 0 });
  await expect(run()).rejects.toMatchObject({ code: "quota_exceeded" });
  await client.tenants.set("default", { maxQueued: null });
  const { id } = await run();
  expect((await client.operations.list({ allTenants: true })).items).toMatchObject([{ id, tenant: "default" }]);
  const [{ to }] = (await client.tenants.usage()).items;
  expect((await client.tenants.usage({ to })).items).toMatchObject([{ tenant: "default", operations: 1 }]);
});
