import { expect, test } from "vitest";
import { startConsole } from "../console/console.js";
import { connectInProcess } from "./agent.js";

async function start() {
  const rig = await startConsole();
  return { ...rig, ...(await connectInProcess(rig.admin)) };
}

test("a long output gives its head and its tail, and logs gives the rest from where the head stops", async () => {
  const { call } = await start();
  const { text, operation } = await call("run", { command: "seq 30000 | sed s/$/😀/ >&2" });
  const marker =
    /\n\[\d+ characters left out; for them, call logs with operation (\S+), stream (\w+) and offset (\d+)\]\n/;
  const [head, id, stream, from, tail] = text.slice("stderr:\n".length).split(marker);
  expect([id, tail.endsWith("\n30000😀\n")]).toEqual([operation, true]);
  let whole = head;
  for (let offset = Number(from); offset; ) {
    const piece = await call("logs", { operation, stream, offset });
    whole += piece.text;
    offset = piece.nextOffset;
  }
  expect(whole).toBe(Array.from({ length: 30_000 }, (_, at) => `${at + 1}😀\n`).join(""));
  expect((await call("logs", { operation, stream, find: "5000😀", offset: 50_000 })).text).toMatch(/^15000😀\n15001/);
  expect(await call("logs", { operation, find: "5000" })).toMatchObject({ found: false, characters: 0 });
});

test("a call behind a hold names it, and runs once the agent has recovered it", async () => {
  const { call, lose, admin } = await start();
  const { held, putBack } = await lose("w");
  const blocked = await call("run", { command: "echo after" });
  expect(blocked).toMatchObject({
    state: "queued",
    blockedBy: [{ operation: held.id, task: "main", hold: "artifact_lost", cause: held.hold.cause.message }],
    next: expect.stringContaining(`Call recover on ${held.id}`),
  });
  putBack();
  await call("recover", { operation: held.id });
  await admin.operations.wait(blocked.operation, { until: "ended" });
  expect((await call("check", { operation: blocked.operation })).text).toBe("stdout:\nafter\n");
});

test("a call behind an approval or a long command names it, and cancel clears the way", async () => {
  const { admin, event } = await startConsole();
  const { call } = await connectInProcess(admin);
  await admin.workspaces.set("w", { approval: { required: ["write"] } });
  const asked = await call("write", { path: "f", content: "x" });
  expect(asked.next).toContain(`handoff show ${asked.operation}`);
  const slow = await call("run", { command: "sleep 600" });
  expect(slow).toMatchObject({
    blockedBy: [{ operation: asked.operation, state: "awaiting_approval", request: "write f" }],
    next: expect.stringContaining("needs approval"),
  });
  expect(await call("cancel", { operation: asked.operation })).toMatchObject({ state: "cancelled", isError: false });

  await event("operation.running", { operation: slow.operation });
  const quick = await call("run", { command: "echo quick", waitSeconds: 0 });
  expect(quick).toMatchObject({
    blockedBy: [{ operation: slow.operation, state: "running" }],
    next: expect.stringContaining("or cancel it"),
  });
  await call("cancel", { operation: slow.operation });
  expect((await call("check", { operation: quick.operation })).text).toBe("stdout:\nquick\n");
});

test("an answer says when the sandbox is new, even if someone else used it first", async () => {
  const { call, admin, sandboxes } = await start();
  const replace = async () => admin.sandboxes.replace((await sandboxes())[0].id);
  const look = () => call("run", { command: "ls" });
  await admin.workspaces.set("w", { exclude: ["build/"] });
  await call("run", { command: "mkdir build; echo a > f" });
  const old = await look();
  expect([old.text, old.newSandbox]).toEqual(["stdout:\nbuild\nf\n", undefined]);
  await replace();
  expect((await call("edit", { path: "f", old: "a", new: "b" })).newSandbox).toMatch(
    /excluded files \(build\/\).*gone/,
  );
  await call("check", { operation: old.operation });
  expect((await look()).newSandbox).toBeUndefined();
  await replace();
  await admin.exec("w", "true");
  expect(await look()).toMatchObject({ text: "stdout:\nf\n", newSandbox: expect.any(String) });
});
