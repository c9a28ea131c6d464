import { expect, test, vi } from "vitest";
import { EMPTY_TREE } from "../../../exporters/format/tree.js";
import { RunnerClient, RunnerRefused } from "../../../sandbox-adapters/runner-client.js";

const WATCH = { operationId: "op", ticket: "t", offsets: { stdout: 0, stderr: 0 }, waitMs: 0 };
const log = { written: 0, kept: 0 };

function watchWith(call, signal = new AbortController().signal) {
  return new RunnerClient({ call }, { name: "sb" }, signal).call("watch", WATCH);
}

const answering = (header) => watchWith(async () => ({ header, body: Buffer.alloc(0) }));

function sealed(changes, logBytes = { stdout: 0, stderr: 0 }) {
  const ending = {
    exit: { kind: "exited", code: 0 },
    startedAt: 1,
    endedAt: 2,
    logs: { stdout: log, stderr: log },
    killed: [],
  };
  return {
    status: { state: "sealed", seal: { ...ending, tree: EMPTY_TREE, outputs: [], skipped: [], ...changes } },
    logBytes,
  };
}

test.each([
  ["no header", null],
  ["an exit without a code", sealed({ exit: { kind: "exited" } })],
  ["a malformed digest", sealed({ tree: { ...EMPTY_TREE, node: "../x" } })],
  ["an endless list", sealed({ killed: Array(101).fill({ pid: 1, command: "x" }) })],
  ["more log than body", sealed({}, { stdout: 1, stderr: 0 })],
  ["a malformed refusal", { error: { code: "<b>", message: "" } }],
])("a reply with %s leaves the outcome unknown", async (_, header) => {
  const error = await answering(header).catch((thrown) => thrown);
  expect([error.code, error instanceof RunnerRefused]).toEqual(["invalid_reply", false]);
});

test("text from a sandbox is cut short and made fit to store", async () => {
  const { reply } = await answering(sealed({ killed: [{ pid: 1, command: `a\0\uD800${"x".repeat(9999)}` }] }));
  expect(reply.status.seal.killed[0].command).toBe(`a\uFFFD\uFFFD${"x".repeat(4093)}`);
});

test("a refusal is told apart from a transport's error", async () => {
  const refusal = await answering({ error: { code: "fenced", message: "no" } }).catch((thrown) => thrown);
  expect([refusal.code, refusal instanceof RunnerRefused]).toEqual(["fenced", true]);
  const reset = new Error("reset");
  await expect(watchWith(() => Promise.reject(reset))).rejects.toBe(reset);
});

test("a transport that hangs is given up on, at the deadline or when the caller aborts", async () => {
  const hang = () => new Promise(() => {});
  const controller = new AbortController();
  const aborted = watchWith(hang, controller.signal);
  controller.abort(new Error("lease lost"));
  await expect(aborted).rejects.toThrow("lease lost");
  vi.useFakeTimers();
  const late = watchWith(hang);
  vi.runAllTimers();
  vi.useRealTimers();
  await expect(late).rejects.toMatchObject({ code: "sandbox_timeout" });
});
