import { expect, test } from "vitest";
import { startWorld } from "../../operations/guards/world.js";

test("an agent deletes a fork that it made, unless it is in use or holds another key's work", async () => {
  const { agent, admin, approver, as, propose } = await startWorld();
  const other = await as("agent", { name: "other" });
  await agent.put("a", "1");
  const fork = (name: string, by = agent) => by.ok("POST", "/workspaces/w/forks", { name });
  const deleting = async (name: string, by = agent) => {
    const { code, status } = await by.send("DELETE", `/workspaces/${name}`);
    return code ?? status;
  };

  await fork("theirs", other);
  await fork("shared");
  await other.put("b", "1", "shared");
  await fork("reviewed");
  await approver.act(await agent.put("b", "1", "reviewed"), "review", { verdict: "decline" });
  await fork("tagged");
  await other.ok("PUT", "/workspaces/tagged/tags/keep", { version: 1 });
  for (const name of ["w", "theirs", "shared", "reviewed", "tagged"])
    expect(await deleting(name), name).toBe("forbidden");

  await fork("own");
  await agent.run({ kind: "exec", command: ["sh", "-c", "echo 1 > b"] }, "own");
  for (const [request, workspace] of [
    [{ kind: "revert", version: 0 }, "own"],
    [{ kind: "merge", from: { workspace: "own" } }, "w"],
  ] as const) {
    const open = await propose(request, workspace);
    expect(await deleting("own")).toBe("not_allowed");
    await agent.act(open, "cancel");
  }
  await agent.run({ kind: "merge", from: { workspace: "own" } });
  expect(await deleting("own", approver)).toBe("forbidden");
  expect(await agent.ok("DELETE", "/workspaces/own")).toMatchObject({ workspaces: ["own"], sandboxes: { length: 1 } });
  expect(await agent.read("b")).toBe("1\n");
  expect((await admin.get("/workspaces")).items.map(({ name }) => name)).toEqual([
    "reviewed",
    "shared",
    "tagged",
    "theirs",
    "w",
  ]);
});
