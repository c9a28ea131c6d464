import { DEFAULT_REQUEST_TIMEOUT_MSEC } from "@modelcontextprotocol/sdk/shared/protocol.js";
import { ErrorCode } from "@modelcontextprotocol/sdk/types.js";
import { expect, test } from "vitest";
import { HandoffClient } from "../../../service/client/index.js";
import { TIMING } from "../../../service/mcp/call.js";
import { startConsole } from "../console/console.js";
import { gate } from "../operations/rig.js";
import { connectInProcess } from "./agent.js";

const TIMED_OUT = { code: ErrorCode.RequestTimeout };

/** A command that counts itself, and that does not start until `launch` opens. */
async function slowCommand() {
  const rig = await startConsole();
  const input = { command: rig.counted("echo done | tee f").command, waitSeconds: 120 };
  return { ...rig, input, launch: rig.pauseBefore("call:launch") };
}

/** A client whose requests stop at a gate, on their way back, if their method and address match. */
function stalling({ url, server }, pattern: RegExp) {
  const point = gate();
  const client = new HandoffClient({
    url,
    apiKey: server.firstKey,
    async fetch(address, init) {
      const response = await fetch(address, init);
      if (pattern.test(`${init.method} ${address}`)) await point.pass();
      return response;
    },
  });
  return { client, point };
}

test("a wait ends before the client's timeout, whatever waitSeconds asks, and sends progress", async () => {
  expect(TIMING.waitMs).toBeLessThan(TIMING.answerMs);
  expect(TIMING.answerMs).toBeLessThan(DEFAULT_REQUEST_TIMEOUT_MSEC);
  const { admin, input, launch, executions } = await slowCommand();
  const { call } = await connectInProcess(admin, { waitMs: 1000, progressMs: 100 });
  const updates = [];
  const { operation, next } = await call("run", input, { onprogress: (update) => updates.push(update) });
  expect(next).toContain("Call check");
  expect(updates.length).toBeGreaterThan(1);
  expect(updates.map(({ progress }) => progress)).toEqual(updates.map((_, at) => at + 1));
  expect(updates.at(-1).message).toContain(operation);
  expect(await call("check", { operation, waitSeconds: 3600 })).toMatchObject({ operation, next });
  launch.open();
  expect((await admin.operations.wait(operation)).state).toBe("completed");
  expect(executions()).toBe(1);
});

test("a client that times out sooner loses no command, and is told its id in the next answer", async () => {
  const { admin, input, launch } = await slowCommand();
  const { call } = await connectInProcess(admin);
  await Promise.all([expect(call("run", input, { timeout: 300 })).rejects.toMatchObject(TIMED_OUT), launch.reached]);
  launch.open();
  const [{ id }] = (await admin.operations.list()).items;
  expect((await admin.operations.wait(id)).state).toBe("completed");
  expect(await call("read", { path: "f" })).toMatchObject({ text: "done\n", unanswered: { operations: [id] } });
  expect((await call("list", {})).unanswered).toBeUndefined();
});

test("repeating a call that timed out continues it, and repeating an answered one runs again", async () => {
  const { admin, input, launch, executions } = await slowCommand();
  const { call } = await connectInProcess(admin);
  await expect(call("run", input, { timeout: 300 })).rejects.toMatchObject(TIMED_OUT);
  launch.open();
  expect(await call("run", input)).toMatchObject({ text: "stdout:\ndone\n", repeated: expect.any(String) });
  expect(executions()).toBe(1);
  await call("run", input);
  expect(executions()).toBe(2);
});

test("a service that is slow to take a submission gets it once", async () => {
  const rig = await slowCommand();
  const { client, point } = stalling(rig, /^POST .*operations$/);
  const { call } = await connectInProcess(client, { waitMs: 0, answerMs: 3000 });
  expect((await call("run", rig.input)).error).toMatchObject({ message: expect.stringContaining("this call again") });
  point.open();
  const { operation } = await call("run", rig.input);
  rig.launch.open();
  await rig.admin.operations.wait(operation);
  expect((await rig.admin.operations.list()).items).toMatchObject([{ id: operation, state: "completed" }]);
});

test("a slow log, check or recovery still answers with the id", async () => {
  const rig = await startConsole();
  const { id } = await rig.sh("w", "echo done | tee f");
  const { held } = await rig.lose("w");
  const answer = async (tool: string, operation: string, pattern: RegExp, timing: object) =>
    (await connectInProcess(stalling(rig, pattern).client, timing)).call(tool, { operation });
  expect(await answer("check", id, /logs/, { answerMs: 3000 })).toMatchObject({ operation: id, isError: false });
  expect(await answer("check", id, /check$/, { waitMs: 100 })).toMatchObject({
    availability: "unconfirmed",
    text: "stdout:\ndone\n",
  });
  expect(await answer("recover", held.id, /recover$/, { waitMs: 100 })).toMatchObject({ operation: held.id });
});

test("cancel stops a command that outlived its call", async () => {
  const { admin, event } = await startConsole();
  const { call } = await connectInProcess(admin);
  const { operation } = await call("run", { command: "sleep 600", waitSeconds: 0 });
  await event("operation.running");
  expect(await call("cancel", { operation })).toMatchObject({ state: "cancelled", isError: false });
});
