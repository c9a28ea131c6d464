import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { openLog } from "../../../service/app/log.js";
import { openMetrics } from "../../../service/app/metrics.js";

const linesOf = async (metrics) => (await metrics.render()).body.split("\n");

test("metrics show what was counted, and holds as they are now", async () => {
  let holds = [{ kind: "from_a_later_release", count: 2, oldestSeconds: 90 }];
  const metrics = await openMetrics(async () => ({ queueDepth: 3, holds }));
  metrics.step("export", 0.5);
  metrics.bytes("uploaded", 10);
  metrics.bytes("uploaded", 5);
  metrics.ended("exec", "completed");
  expect(await linesOf(metrics)).toEqual(
    expect.arrayContaining([
      'handoff_step_seconds_sum{step="export"} 0.5',
      'handoff_store_bytes_total{direction="uploaded"} 15',
      'handoff_operations_ended_total{kind="exec",state="completed"} 1',
      "handoff_queue_depth 3",
      'handoff_holds_open{kind="conflict"} 0',
      'handoff_holds_open{kind="from_a_later_release"} 2',
      'handoff_hold_oldest_seconds{kind="from_a_later_release"} 90',
    ]),
  );
  holds = [];
  expect((await metrics.render()).body).not.toContain("from_a_later_release");
});

test("in an outage, metrics keep their counters and claim nothing about holds", async () => {
  const metrics = await openMetrics(() => Promise.reject(new Error("the ledger is down")));
  const lines = await linesOf(metrics);
  expect(lines).toContain("handoff_sample_ok 0");
  expect(lines).toContain('handoff_store_bytes_total{direction="uploaded"} 0');
  expect(lines.join()).not.toContain("handoff_holds_open");
});

test("a log entry is one line of JSON on stderr, without an error's private fields", async () => {
  const script = `
    const log = await (await import("./service/app/log.ts")).openLog("warn");
    log.info({}, "too quiet");
    log.warn({ path: "a\\nb", error: Object.assign(new Error("refused"), { code: "E1", password: "hunter2" }) }, "oops");`;
  const args = ["--import", "tsx", "--input-type=module", "-e", script];
  const { stdout, stderr } = await promisify(execFile)(process.execPath, args);
  expect(stdout).toBe("");
  expect(JSON.parse(stderr)).toMatchObject({ level: "warn", msg: "oops", path: "a\nb", error: { code: "E1" } });
  expect(JSON.parse(stderr).error).not.toHaveProperty("password");
});

test("an unknown log level is refused", async () => {
  await expect(openLog("loud")).rejects.toMatchObject({ code: "invalid_config" });
});
