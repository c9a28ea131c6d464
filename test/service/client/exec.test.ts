import { expect, test } from "vitest";
import { startWorld } from "./world.js";

test("exec returns what a command printed, and keeps the files of one that fails", async () => {
  const { client, head } = await startWorld();
  const failed = await client.exec("w", "mkdir d; echo half > d/f; echo out; echo err >&2; exit 3");
  expect(failed).toMatchObject({ stdout: "out\n", stderr: "err\n", exitCode: 3, operation: { state: "failed" } });
  expect((await client.exec("w", "rm d/f; false", { onFailure: "salvage" })).exitCode).toBe(1);
  expect(await head()).toEqual({ "d/f": "half\n" });

  let streamed = "";
  const options = { cwd: "d", env: { A: "é" }, idempotencyKey: "once", onLog: ({ text }) => (streamed += text) };
  const loud = () => client.exec("w", ["sh", "-c", "cat f; yes $A | head -n 500000"], options);
  const { stdout, operation } = await loud();
  expect([stdout === `half\n${"é\n".repeat(500_000)}`, streamed === stdout]).toEqual([true, true]);
  const repeated = await loud();
  expect([repeated.operation.id, repeated.stdout === stdout]).toEqual([operation.id, true]);
});

test("a command that did not exit by itself has no exit code", async () => {
  const { client } = await startWorld();
  expect(await client.exec("w", "sleep 600", { timeoutSeconds: 0.2 })).toMatchObject({
    exitCode: null,
    operation: { error: { code: "timeout" } },
  });
  expect(await client.exec("w", "echo no", { requireApproval: true })).toMatchObject({
    stdout: "",
    exitCode: null,
    operation: { state: "awaiting_approval" },
  });
});
