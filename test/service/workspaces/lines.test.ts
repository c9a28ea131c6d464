import { describe, expect, test } from "vitest";
import { mergeRequest, type OperationInput } from "../../../service/api/requests.js";
import type { Actor } from "../../../service/app/service.js";
import { hasPrograms } from "../../support/servers.js";
import { operator, shortcuts } from "../../support/service.js";
import { type Rig, startRig } from "../operations/rig.js";
import { text } from "./forks/world.js";
import { TOOLS } from "./real.js";

const agent: Actor = { ...operator, name: "bot", role: "agent" };
const sh = (script: string, more = {}): OperationInput => ({ kind: "exec", command: ["sh", "-c", script], ...more });
const replace = (line: number, word: string, path = "a") => `sed -i '${line}s/.*/${word}/' ${path};`;

async function start(settings: object, more = "") {
  const rig = await startRig();
  await rig.service.workspaces.put(operator, "w", settings);
  await rig.sh("w", `seq -f 'line %g' 12 > a; ${more}`);
  return rig;
}

/** Lets `rival` reach the head after `request` has started. */
async function overtaken(rig: Rig, request: OperationInput, rival: string, actor = operator) {
  const point = rig.pauseBefore("call:launch");
  const { id } = await shortcuts(rig.service, actor).submit("w", { task: "side", ...request });
  if (request.requireApproval) {
    const digest = (await rig.settle(id)).operationDigest;
    await rig.service.operations.approve({ ...operator, name: "ann" }, id, { digest });
  }
  await point.reached;
  await rig.sh("w", rival);
  point.open();
  return rig.settle(id);
}

const choose = async (rig: Rig, { id, hold }, choices: object, actor = operator, more = {}) =>
  rig.service.holds.merge(actor, id, mergeRequest.parse({ hold: hold.digest, choices, ...more }));

describe("with merge: lines", () => {
  test("changes to different lines merge, the record names the file, and the next turn has it", async () => {
    const rig = await start({ merge: "lines" });
    const done = await overtaken(rig, sh(`${replace(2, "ours")} chmod 755 a`), replace(9, "theirs"));
    expect(done.handoff.merge).toEqual({ head: 2, notes: [{ path: "a", rule: "lines", kept: "both" }] });
    await rig.sh("w", "test -x a && cp a copy", { task: "side" });
    const merged = text({ 2: "ours", 9: "theirs" });
    expect(await rig.files("w")).toEqual({ a: merged, copy: merged });
  });

  test("each of over a thousand merged files is named", async () => {
    const rig = await start(
      { merge: "lines" },
      "mkdir d; seq -f 'line %g' 12 | tee $(seq -f d/%g 550) | tee $(seq -f d/%g 551 1100) > a",
    );
    const done = await overtaken(rig, sh(replace(2, "ours", "d/*")), replace(9, "theirs", "d/*"));
    expect(done.handoff.merge.notes).toHaveLength(1100);
  });

  test("whatever cannot merge is a conflict with its reason, and no marker reaches the head", async () => {
    const copies = "mkdir scripts dist; for to in same modes scripts/run dist/out; do cp a $to; done";
    const large = "(cat a; head -c 17000000 /dev/zero | tr '\\0' x) > large";
    const rig = await start({ merge: "lines" }, `${copies}; ${large}; (cat a; printf '\\0') > binary`);
    const paths = "a binary large modes scripts/run dist/out";
    const request = sh(`${replace(2, "ours", `${paths} same`)} chmod 600 modes; echo 1 > added`, {
      approvalPaths: ["scripts"],
      outputs: [{ path: "dist" }],
    });
    const rival = `${replace(9, "theirs", paths)} ${replace(2, "theirs", "same")} chmod 755 modes; echo 2 > added`;
    const held = await overtaken(rig, request, rival);
    const reasons = Object.fromEntries(held.hold.conflicts.map(({ path, reason }) => [path, reason]));
    expect(reasons).toEqual({
      added: "both sides added it, differently",
      binary: expect.stringContaining("not text"),
      large: expect.stringContaining("too large"),
      modes: expect.stringContaining("permissions"),
      same: expect.stringContaining("the same lines"),
      scripts: expect.stringContaining("relied on"),
      "scripts/run": expect.stringContaining("a guarded path"),
      "dist/out": expect.stringContaining("a declared output"),
    });
    const byLine = Object.fromEntries(Object.keys(reasons).map((path) => [path, "lines"]));
    await expect(choose(rig, held, byLine)).rejects.toMatchObject({
      code: "unresolved_conflict",
      details: { conflicts: held.hold.conflicts },
    });
    expect((await rig.service.workspaces.get(operator, "w")).head).toBe(2);
  });

  test("the target of a write is guarded", async () => {
    const rig = await start({ merge: "lines" });
    const write = { kind: "write", path: "a", content: text({ 2: "ours" }), overwrite: true } as const;
    const held = await overtaken(rig, write, replace(9, "theirs"));
    expect(held.hold.conflicts).toEqual([{ path: "a", reason: expect.stringContaining("a guarded path") }]);
  });
});

describe("choices", () => {
  test("by default different lines conflict, and can be merged by line or given content", async () => {
    const rig = await start({}, "cp a b; cp a gone; chmod 755 b");
    const held = await overtaken(rig, sh(`${replace(2, "ours", "a b")} rm gone`), replace(9, "theirs", "a b gone"));
    const { conflicts } = await rig.service.holds.conflicts(operator, held.id);
    expect(conflicts.map(({ path, byLine }) => [path, byLine])).toEqual([
      ["a", true],
      ["b", true],
      ["gone", false],
    ]);
    const choices = { a: "lines", b: { content: "AP8=", encoding: "base64" }, gone: { content: "" } };
    await expect(choose(rig, held, { ...choices, other: { content: "x" } })).rejects.toMatchObject({
      code: "invalid_request",
    });

    await rig.sh("w", replace(12, "later", "a b"));
    await expect(choose(rig, held, choices)).rejects.toMatchObject({ code: "head_moved", details: { paths: ["b"] } });
    const done = await choose(rig, held, choices, operator, { head: 3 });
    expect(done.handoff.merge.notes).toEqual([
      { path: "a", rule: "lines", kept: "both" },
      { path: "b", rule: "chosen", kept: "given" },
      { path: "gone", rule: "chosen", kept: "given" },
    ]);
    expect(await rig.files("w")).toEqual({ a: text({ 2: "ours", 9: "theirs", 12: "later" }), b: "\0\xff", gone: "" });
    expect((await rig.sh("w", "test -x b")).state).toBe("completed");
  });

  test("a folder or a family takes no content", async () => {
    const rig = await start({}, "echo 1 > app.db; echo 1 > app.db-wal");
    const held = await overtaken(rig, sh("echo 2 > app.db; mkdir x"), "echo 3 > app.db-wal; echo 1 > x");
    await expect(choose(rig, held, { "app.db": { content: "" }, x: { content: "" } })).rejects.toMatchObject({
      code: "unresolved_conflict",
      details: { conflicts: [{ path: "app.db" }, { path: "x" }] },
    });
  });

  test("given content is refused to anyone where a write needs approval", async () => {
    const rig = await start({ approval: { required: ["write"] }, resolver: "submitter" });
    const held = await overtaken(rig, sh(replace(2, "ours")), replace(2, "theirs"), agent);
    for (const actor of [agent, operator]) {
      await expect(choose(rig, held, { a: { content: "" } }, actor)).rejects.toMatchObject({
        code: "approval_required",
      });
    }
    expect((await choose(rig, held, { a: "operation" }, agent)).state).toBe("completed");
  });
});

describe("with resolver: submitter", () => {
  const forbidden = { code: "forbidden" };

  test("an agent ends its own conflict, but only then and nobody else's", async () => {
    const rig = await start({});
    const held = await overtaken(rig, sh(replace(2, "ours")), replace(2, "theirs"), agent);
    const choices = { a: { content: text({ 2: "both" }) } };
    await expect(choose(rig, held, choices, agent)).rejects.toMatchObject(forbidden);
    await rig.service.workspaces.put(operator, "w", { resolver: "submitter" });
    const other = { ...agent, name: "other" };
    await expect(choose(rig, held, choices, other)).rejects.toMatchObject(forbidden);
    await expect(rig.service.holds.abandon(other, held.id, {})).rejects.toMatchObject(forbidden);

    expect((await choose(rig, held, choices, agent)).state).toBe("completed");
    expect((await rig.files("w")).a).toBe(text({ 2: "both" }));
    const [hold] = (await rig.service.holds.list(operator, { operation: held.id })).items;
    expect(hold.resolution).toMatchObject({ action: "merge", by: "bot" });
  });

  test.each([
    ["a write's target", { kind: "write", path: "a", content: "ours", overwrite: true }, "a"],
    ["what lies in approvalPaths", sh("echo ours > d/x", { approvalPaths: ["d"] }), "d/x"],
    ["the family of a guarded path", { kind: "delete", path: "app.db-wal" }, "app.db"],
  ])("it has no choice for %s, and can abandon", async (_, request, path) => {
    const rig = await start({ resolver: "submitter" }, "mkdir d; echo 1 | tee d/x app.db app.db-wal");
    const held = await overtaken(rig, request, `echo theirs > ${path}`, agent);
    for (const choice of ["operation", "head", "lines", { content: "" }]) {
      await expect(choose(rig, held, { [path]: choice }, agent)).rejects.toMatchObject(forbidden);
    }
    expect((await rig.service.holds.abandon(agent, held.id, {})).state).toBe("abandoned");
    expect((await rig.files("w"))[path]).toBe("theirs\n");
  });

  test("it cannot end what needed approval, or a hold of another kind", async () => {
    const rig = await start({ resolver: "submitter" });
    const held = await overtaken(rig, sh(replace(2, "ours"), { requireApproval: true }), replace(2, "theirs"), agent);
    await expect(choose(rig, held, { a: "operation" }, agent)).rejects.toMatchObject(forbidden);
    await expect(rig.service.holds.abandon(agent, held.id, {})).rejects.toMatchObject(forbidden);

    rig.afterSeal(async ({ adapter, handle }) => {
      await adapter.destroy(handle);
      throw new Error("the sandbox went away");
    });
    const lost = await shortcuts(rig.service, agent).sh("w", "echo 1 > b");
    expect(lost.hold.kind).toBe("outcome_unknown");
    await expect(rig.service.holds.abandon(agent, lost.id, {})).rejects.toMatchObject(forbidden);
  });
});

describe("a task's next turn", () => {
  test("is told what others changed, once, and nothing of its own", async () => {
    const rig = await start({ merge: "lines" }, "mkdir old; echo 1 > old/x");
    const first = await overtaken(rig, sh(`${replace(2, "ours")} echo 1 > own`), `${replace(9, "theirs")} rm -r old`);
    expect(first.incoming).toBeUndefined();
    await rig.sh("w", "mkdir -p new/deep; echo 1 > new/deep/x");
    const turn = (script: string) => rig.sh("w", script, { task: "side" });
    const told = await turn("echo 1 > rolled-back; false");
    expect(told.incoming).toEqual({ since: first.id, paths: ["a", "new/deep/x", "old"], morePaths: false, heads: [] });
    expect((await turn("true")).incoming).toBeUndefined();

    await rig.sh("w", "touch $(seq 101)");
    expect((await turn("true")).incoming).toMatchObject({ paths: { length: 100 }, morePaths: true });
  });

  test.runIf(hasPrograms("git"))("is told that HEAD moved, with loose or packed refs", async () => {
    const rig = await start({});
    const git = async (script: string, task = "main") => {
      const done = await rig.sh("w", `${TOOLS} ${script}; git rev-parse HEAD`, { task });
      const { stdout } = await rig.service.operations.logs(operator, done.id, { stdout: 0, stderr: 0 });
      return { incoming: done.incoming, commit: stdout.trim().split("\n").at(-1) };
    };
    const first = await git("repository", "side");
    const second = await git("commit b 2; git pack-refs --all");
    const ref = "refs/heads/main";
    expect((await git("true", "side")).incoming).toMatchObject({
      paths: ["b"],
      heads: [{ repository: ".", before: { ref, commit: first.commit }, after: { ref, commit: second.commit } }],
    });
    await git("git tag v1");
    expect((await git("true", "side")).incoming).toBeUndefined();
    await git("git checkout -q --detach");
    expect((await git("true", "side")).incoming.heads).toMatchObject([{ after: { ref: null, commit: second.commit } }]);
  });
});
