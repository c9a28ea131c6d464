import { expect, test } from "vitest";
import { sh, WHOLE } from "./driver.js";

const START = { stdout: 0, stderr: 0 };
/** Moves a number from one file to another without a break, so only at one instant do they differ by at most 1. */
const WRITER =
  'i=0; while :; do i=$((i+1)); echo $i >> a; echo $i >> z; sleep 0.01; done & while read line; do echo "got $line $TOKEN"; done';

const start = (id: string, script: string) => ({
  ...sh(script),
  kind: "start",
  process: { id, name: id },
  tty: false,
  settleMs: 0,
});
const input = (name: string) => ({ kind: "input", name, close: false, waitMs: 60_000, maxOutputBytes: 1 << 20 });
const patiently = (read) => expect.poll(read, { timeout: 60_000, interval: 100 });

/** What every adapter must do for processes. `created()` gives `{ adapter, handle, driver }` for a new sandbox. */
export function processContract(created) {
  test("a process outlives its call and its connection, is paused for a scan, takes input, and stops", async () => {
    const { adapter, driver, keepsConnection } = await created();
    const started = await driver.run(start("pr_1", WRITER), { secrets: { TOKEN: "hunter2" } });
    expect(started.process).toEqual({ id: "pr_1", name: "pr_1" });
    if (!keepsConnection) await adapter.close();

    // The bytes are fetched after the process has gone on, so they can only come from the copy.
    const first = await driver.tree();
    const [a, z] = [await driver.read("a", first), await driver.read("z", first)];
    expect([0, 1]).toContain(a.split("\n").length - z.split("\n").length);
    await patiently(async () => (await driver.tree()).digest).not.toBe(first.digest);

    const { tree } = (await driver.call("scan", { scope: WHOLE, pauseMs: 600_000 })).reply;
    const typed = await driver.run(
      { ...input("pr_1"), waitMs: 0 },
      { expect: tree.digest, body: Buffer.from("one\n") },
    );
    expect(typed).toMatchObject({ exit: { code: 0 }, alongside: [{ id: "pr_1" }], killed: [] });
    const log = await driver.call("processLog", { id: "pr_1", offsets: START, waitMs: 60_000 });
    expect(String(log.body)).toBe("got one [redacted]\n");

    // Nobody comes back for this pause.
    const held = (await driver.call("scan", { scope: WHOLE, pauseMs: 200 })).reply.tree;
    const size = async () => (await driver.call("scan", { scope: WHOLE })).reply.tree.size;
    await expect.poll(size, { timeout: 60_000, interval: 1000 }).toBeGreaterThan(held.size);

    const reason = { code: "stop_requested", message: "a test stopped it" };
    expect((await driver.call("stop", { reason })).reply.processes).toMatchObject([
      { id: "pr_1", end: { stop: reason } },
    ]);
    expect((await driver.run(sh("cat"), { body: Buffer.from("piped") })).stdout).toBe("piped");
    expect((await driver.call("processes", { forget: ["pr_1"] })).reply.processes).toEqual([]);
  });

  test("stopping a sandbox ends its processes, even paused ones, and they are then lost", async () => {
    const { adapter, handle, driver } = await created();
    await driver.run(start("pr_1", WRITER));
    const { tree } = (await driver.call("scan", { scope: WHOLE, pauseMs: 600_000 })).reply;
    await adapter.stop(handle);
    await adapter.start(handle);
    expect((await driver.call("processes", {})).reply.processes).toMatchObject([{ end: { lost: true } }]);
    expect((await driver.run(sh("sleep 0.1"), { expect: tree.digest })).tree.digest).toBe(tree.digest);
  });
}
