import { expect, test } from "vitest";
import { HandoffClient } from "../../../service/client/index.js";
import { startConsole } from "../console/console.js";
import { connectInProcess } from "./agent.js";

async function start() {
  const rig = await startConsole();
  const handoff = new HandoffClient({ url: rig.url, apiKey: (await rig.keyFor("agent")).key });
  await rig.sh("w", "printf 'a\\nb\\nc\\n' > short; seq 3000 > long; seq 9 > apart", { task: "other" });
  const connect = async () => {
    const agent = await connectInProcess(handoff);
    return {
      ...agent,
      hasResolve: async () => (await agent.client.listTools()).tools.some(({ name }) => name === "resolve"),
      /** Another task commits while the agent's call runs. */
      async overtaken(tool: string, input: Record<string, unknown>, rival: string) {
        const point = rig.pauseBefore("call:launch");
        const answer = agent.call(tool, input);
        await point.reached;
        await rig.sh("w", rival, { task: "other" });
        point.open();
        return answer;
      },
    };
  };
  return { ...rig, connect };
}

test("an agent sees the base and both sides, ends its conflict, and is told what the other changed", async () => {
  const { admin, connect, sh, files } = await start();
  await admin.workspaces.set("w", { merge: "lines", resolver: "submitter" });
  const { call, overtaken, hasResolve } = await connect();
  expect(await hasResolve()).toBe(true);
  const command = "sed -i '2s/.*/mine/' short long apart";
  const held = await overtaken("run", { command }, "sed -i '2s/.*/theirs/' short long; sed -i 's/8/theirs/' apart");
  expect(held).toMatchObject({ state: "held", resolvable: held.operation, next: expect.stringContaining("resolve") });

  const { operation } = held;
  const shown = await call("resolve", { operation });
  expect(shown).toMatchObject({ head: 2, total: 2, conflicts: [{ path: "long" }, { path: "short", byLine: false }] });
  expect(shown.text).toMatch(/operation\/long\n.*-2\n\+mine\n.*head\/long\n.*-2\n\+theirs\n/s);
  expect(shown.text).toMatch(/short: base\na\nb\nc\n.*yours\)\na\nmine\nc\n.*theirs\)\na\ntheirs\nc\n$/s);

  const choices = { long: "head", "/workspace/short": { content: "both\n" } };
  await sh("w", "echo later >> short", { task: "other" });
  expect(await call("resolve", { operation, choices, head: 2 })).toMatchObject({ error: { code: "head_moved" } });
  const { head } = await call("resolve", { operation });
  const done = await call("resolve", { operation, choices, head });
  expect(done).toMatchObject({ state: "completed", mergedByLine: ["apart"], isError: false });
  expect(await files("w")).toMatchObject({ short: "both\n", apart: "1\nmine\n3\n4\n5\n6\n7\ntheirs\n9\n" });
  const next = await call("run", { command: "true" });
  expect(next.incoming).toEqual(["Changed since this task's last turn: apart, long, short"]);
});

test("the tool comes with the setting, and a guarded path can only be given up", async () => {
  const { admin, connect, files } = await start();
  const { call, overtaken, hasResolve } = await connect();
  const held = await overtaken("write", { path: "new", content: "mine" }, "printf theirs > new");
  expect([held.next, await hasResolve()]).toEqual([expect.stringContaining("A person must decide"), false]);

  await admin.workspaces.set("w", { resolver: "submitter" });
  const behind = await call("run", { command: "cat new" });
  expect([behind.resolvable, await hasResolve()]).toEqual([held.operation, true]);
  const { operation } = held;
  expect(await call("resolve", { operation, choices: { new: "operation" } })).toMatchObject({
    error: { code: "forbidden" },
  });
  expect(await call("resolve", { operation, abandon: true })).toMatchObject({ state: "abandoned", isError: false });
  expect((await call("check", { operation: behind.operation })).text).toBe("stdout:\ntheirs");
  expect((await files("w")).new).toBe("theirs");
});
