import { expect, test } from "vitest";
import { installCli } from "../../support/cli.js";
import { startConsole } from "../console/console.js";
import { connect, connectInProcess } from "./agent.js";

const REFUSED = { isError: true, error: { code: "target_changed" }, next: expect.stringContaining("Read it again") };
const COMPLETED = { state: "completed" };

test("of two agents that read one file, the second to write is refused until it reads again", async () => {
  const cli = await installCli().serve();
  const stored = async () => (await cli.run(["cat", "d/f", "-w", "w"])).stdout;
  const [ada, bo] = await Promise.all(["ada", "bo"].map((task) => connect(cli, "-w", "w", "--task", task)));
  const { created } = await ada.call("write", { path: "d/f", content: "base\n" });
  const edit = (agent, content: string) => agent.call("write", { path: "d/f", content, overwrite: true });
  await ada.call("read", { path: "d/f" });
  await bo.call("read", { path: "./d//f" });

  const first = await edit(ada, "base\nada\n");
  expect([first.state, first.created]).toEqual(["completed", undefined]);
  expect(await edit(bo, "base\nbo\n")).toMatchObject(REFUSED);
  expect(await edit(bo, "base\nbo\n")).toMatchObject(REFUSED);
  expect(await stored()).toBe("base\nada\n");

  expect(await edit(bo, `${(await bo.call("read", { path: "d/f" })).text}bo\n`)).toMatchObject(COMPLETED);
  expect(await edit(bo, "base\nada\nbo\nagain\n")).toMatchObject(COMPLETED);
  expect(await edit(ada, "base\nada\nmore\n")).toMatchObject(REFUSED);
  expect(await stored()).toBe("base\nada\nbo\nagain\n");
  expect(created).toContain("Created workspace w");
});

test("only a read of the newest file, from its start, counts as having seen it", async () => {
  const { admin, upload } = await startConsole();
  const { call } = await connectInProcess(admin);
  const overwrite = (path: string, more = {}) => call("write", { path, content: "mine", overwrite: true, ...more });
  await upload("w", "f", "one");
  await call("read", { path: "f" });
  await upload("w", "f", "two", { overwrite: true });
  const rest = await call("read", { path: "f", offset: 1 });
  expect(rest.next).toContain("from offset 0");
  expect(await overwrite("f")).toMatchObject(REFUSED);
  await call("read", { path: "f" });
  await call("read", { path: "f", version: 1 });
  expect(await overwrite("f")).toMatchObject(COMPLETED);
  expect(await overwrite("f", { ifDigest: rest.digest })).toMatchObject(REFUSED);

  await call("read", { path: "new" });
  await upload("w", "new", "theirs");
  expect(await overwrite("new")).toMatchObject({ error: { code: "target_exists" } });
  expect(String(await admin.files.read({ workspace: "w" }, "new"))).toBe("theirs");

  await call("run", { command: "rm f" });
  expect(await overwrite("f")).toMatchObject(REFUSED);
  await call("read", { path: "f" });
  expect(await overwrite("f")).toMatchObject(COMPLETED);
});

test("a write that completes after its call has answered is remembered by check", async () => {
  const { admin, upload, pauseBefore } = await startConsole();
  const hasty = { waitMs: 0 };
  const { call } = await connectInProcess(admin, hasty);
  await upload("w", "f", "one");
  await call("read", { path: "f" });
  const launch = pauseBefore("call:launch");
  const { operation } = await call("write", { path: "f", content: "two", overwrite: true });
  launch.open();
  await admin.operations.wait(operation);
  expect(await call("check", { operation })).toMatchObject(COMPLETED);
  const next = await call("write", { path: "f", content: "three", overwrite: true });
  expect(await admin.operations.wait(next.operation)).toMatchObject(COMPLETED);
});

test("bytes that are not text are never shown as text without a warning", async () => {
  const { call } = await connectInProcess((await startConsole()).admin);
  expect((await call("run", { command: "printf 'caf\\351' | tee f" })).warning).toContain("base64");
  expect((await call("read", { path: "f" })).warning).toContain("not UTF-8");
  const exact = await call("read", { path: "f", encoding: "base64" });
  expect([exact.text, exact.warning]).toEqual(["Y2Fm6Q==", undefined]);
});
