import { expect, test } from "vitest";
import { startSites, visitorOf } from "../previews/fixture.js";
import { connectInProcess } from "./agent.js";

test("an agent starts a server, reads its log once, previews it and stops it", async () => {
  const { client, portsOf } = await startSites();
  const { call } = await connectInProcess(client);
  const command = String.raw`printf '\033[32mgreen\033[0m\r\n'; exec node site.cjs 0`;
  expect(await call("start", { name: "web", command })).toMatchObject({ state: "completed", process: "web" });
  const [port] = await portsOf(await client.processes.find("w", "web"));
  expect(await call("start", { name: "web", command })).toMatchObject({
    isError: true,
    error: { code: "process_exists" },
  });

  const text = `stdout:\ngreen\nlistening on ${port}\n`;
  expect(await call("tail", { name: "web" })).toMatchObject({ state: "running", text });
  expect((await call("tail", { name: "web" })).text).toBe("");
  expect((await call("tail", { name: "web", all: true })).text).toBe(text);
  expect((await visitorOf((await call("preview", { name: "web" })).url).send()).json.port).toBe(port);

  // Another task's processes are not this agent's.
  await client.processes.start("w", "theirs", "sleep 600", { task: "other" });
  expect((await call("stop", { name: "theirs" })).error.code).toBe("process_not_found");
  expect((await call("ps", {})).processes).toMatchObject([{ process: "web", state: "running" }]);
  expect(await call("stop", { name: "web" })).toMatchObject({ isError: false, state: "stopped" });
  expect((await call("ps", {})).processes).toEqual([]);
});

test("an agent types into a shell, pipes to a command, and keeps what a command leaves running", async () => {
  const { call } = await connectInProcess((await startSites()).client);
  await call("start", { name: "shell", command: ["sh"] });
  await call("input", { name: "shell", content: "x=42\n" });
  expect((await call("input", { name: "shell", content: "echo $x\n", waitMs: 45_000 })).text).toBe("stdout:\n42\n");
  await call("input", { name: "shell", close: true, waitMs: 45_000 });
  expect((await call("input", { name: "shell", content: "\n" })).error.code).toBe("process_ended");

  const kept = await call("run", { command: "tr a-z A-Z; sleep 600 &", stdin: "loud", background: "keep" });
  expect(kept).toMatchObject({ text: "stdout:\nLOUD", process: expect.stringMatching(/^bg-/) });
});
