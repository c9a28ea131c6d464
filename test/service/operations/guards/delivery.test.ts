import { describe, expect, test } from "vitest";
import { stacks } from "../../../support/servers.js";
import { writeFiles } from "../../../support/trees.js";
import { damage, noise, scratch, sha256 } from "../../http/api.js";
import { sh, startWorld } from "./world.js";

const REPORT = noise(50_000);
const historyOf = ({ state, effect, execution, handoff }) => ({ state, effect, execution, handoff });

describe.each(stacks)("checks and reviews on the $name stack", ({ env }) => {
  async function built() {
    const world = await startWorld({ env: await env() });
    const source = writeFiles(scratch(), { report: REPORT });
    const operation = await world.agent.run(
      world.counted(`cp ${source}/report report`, { outputs: [{ path: "report" }] }),
    );
    return { ...world, operation };
  }

  test("a renamed output keeps its receipt and its version, and each check says what the head has", async () => {
    const { agent, approver, operation, service } = await built();
    expect((await agent.act(operation, "check")).json.availability).toMatchObject({
      status: "available",
      by: "bot",
      store: service.context.store.location,
      tenant: "default",
      workspace: "w",
      version: 1,
      treeDigest: operation.handoff.treeDigest,
    });
    await agent.run({ kind: "move", source: "report", destination: "renamed" });
    const checked = (await approver.act(operation, "check")).json;
    expect(historyOf(checked)).toEqual(historyOf(operation));
    await agent.put("report", "other");
    await agent.act(operation, "check");
    const checks = await agent.all(`/operations/${operation.id}/checks?limit=2`);
    expect(checks.slice(0, 3).map(({ status, outputs }) => `${status} ${outputs[0].atHead}`)).toEqual([
      "available changed",
      "available absent",
      "available same",
    ]);
    for (const source of ["/workspaces/w/versions/1", `/operations/${operation.id}`]) {
      expect(sha256(await agent.get(`${source}/files/report`))).toBe(sha256(REPORT));
    }
  });

  test.each(["missing", "corrupt"])("a %s pack changes no receipt, serves no byte and reruns nothing", async (how) => {
    const { agent, approver, operation, service, runs } = await built();
    const { url } = await agent.ok("POST", "/links", { workspace: "w", path: "report" });
    await damage(service, REPORT, how);

    const checked = (await agent.act(operation, "check")).json;
    expect(checked.availability).toMatchObject({ status: how, outputs: [{ path: "report", status: how }] });
    expect([historyOf(checked), checked.hold]).toEqual([historyOf(operation), null]);
    const head = "/workspaces/w/versions/head";
    const downloads = [`${head}/files/report`, `${head}/archive`, `${head}/archive?gzip`, `${head}/diff?patch`, url];
    for (const path of downloads) expect((await agent.send("GET", path)).code, path).toBe(`content_${how}`);

    expect((await approver.act(operation, "review", { verdict: "accept" })).code).toBe(`content_${how}`);
    expect((await agent.act(operation, "recover")).code).toBe("not_held");
    expect((await approver.act(operation, "review", { verdict: "decline" })).json.review.verdict).toBe("decline");
    expect([runs(), (await agent.get("/operations")).items.length]).toEqual([1, 1]);
  });

  test("a review names the tree, checks before it accepts, is written once and changes nothing else", async () => {
    const { admin, agent, approver, operation, propose } = await built();
    const { treeDigest } = operation.handoff;
    const wrong = await approver.act(operation, "review", { verdict: "accept", treeDigest: sha256("other") });
    expect(wrong.code).toBe("digest_mismatch");
    const checks = async () => (await agent.all(`/operations/${operation.id}/checks?`)).map((check) => check.by);
    expect(await checks()).not.toContain("ann");

    const reviewed = (await approver.act(operation, "review", { verdict: "accept", treeDigest, note: "fine" })).json;
    expect(reviewed.review).toMatchObject({ verdict: "accept", treeDigest, by: "ann", note: "fine" });
    expect(await checks()).toContain("ann");
    expect((await admin.act(operation, "review", { verdict: "decline" })).code).toBe("already_reviewed");

    const salvaged = await agent.submit(sh("echo partial > a; false"));
    const racing = [
      approver.act(salvaged, "review", { verdict: "accept" }),
      admin.act(salvaged, "review", { verdict: "decline" }),
    ];
    expect((await Promise.all(racing)).map((answer) => answer.status).sort()).toEqual([200, 409]);
    expect(historyOf(await agent.get(`/operations/${salvaged.id}`))).toEqual(historyOf(salvaged));
    expect((await agent.head()).treeDigest).toBe(treeDigest);

    const unrun = await propose(sh("true"));
    expect((await approver.act(unrun, "review", { verdict: "accept" })).code).toBe("no_result");
    expect((await agent.act(unrun, "check")).code).toBe("no_result");
  });
});
