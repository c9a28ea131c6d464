import { fileURLToPath } from "node:url";
import { describe, expect, test } from "vitest";
import { hasPrograms } from "../../../support/servers.js";
import { operator } from "../../../support/service.js";
import { sized } from "../../../support/sizes.js";
import { startRig } from "../../operations/rig.js";
import { TOOLS } from "../real.js";
import { FSCK, KEPT, REACHABLE, STATUS } from "./rig.js";

const SOURCES = fileURLToPath(new URL("../../../../exporters", import.meta.url));

async function start(merge: string) {
  const rig = await startRig({ config: { workspaceDefaults: { merge } }, concurrency: 8 });
  const sh = async (workspace: string, script: string, task = "main") => {
    const operation = await rig.sh(workspace, TOOLS + script, { task });
    expect(operation, script).toMatchObject({ state: "completed" });
    return operation;
  };
  /** The lines that a script prints in a new sandbox, which has only what was stored. */
  const ask = async (workspace: string, script: string) => {
    const { id } = await sh(workspace, `{ ${script}\n} 2>&1`, `ask-${rig.effects.length}`);
    const { stdout } = await rig.service.operations.logs(operator, id, { stdout: 0, stderr: 0 });
    return stdout.split("\n").filter(Boolean);
  };
  return { ...rig, sh, ask };
}

const COMMITS = sized({ usual: 6, long: 20 });

describe.runIf(hasPrograms("git"))("agents that share a repository", () => {
  test(`make ${COMMITS} commits each, eight at once, and need no person`, { timeout: 600_000 }, async () => {
    const { sh, ask } = await start("lines");
    const tasks = ["a", "b", "c", "d", "e", "f", "g", "h"];
    await sh(
      "w",
      `git init -q; cp -R "${SOURCES}" src; printf '%s:\\n\\n\\n' ${tasks.join(" ")} > progress
      git add .; git commit -qm first; git gc -q`,
    );
    const subjects = ["first"];
    let merges = 0;
    const work = async (task: string) => {
      for (let turn = 1; turn <= COMMITS; turn++) {
        // Each has a file of its own and a line of a shared one, and one of them also repacks now and then.
        const script = `test -z "$(${STATUS})"; echo ${turn} >> src/${task}.txt
          sed 's/^${task}:.*/${task}: ${turn}/' progress > next; mv next progress
          git add .; git commit -qm ${task}${turn}; ${task === "a" && turn % 7 === 0 ? "git gc -q" : ""}`;
        const { handoff } = await sh("w", script, task);
        if (handoff.merge?.notes.some(({ detail }) => detail?.includes("merge commit"))) merges++;
        subjects.push(`${task}${turn}`);
      }
    };
    await Promise.all(tasks.map(work));

    expect(merges).toBeGreaterThan(COMMITS);
    expect(await ask("w", `${FSCK}; ${STATUS}; ${KEPT}`)).toEqual([]);
    expect((await ask("w", "git log --no-merges --format=%s")).toSorted()).toEqual(subjects.toSorted());
    expect(await ask("w", "git show HEAD:progress")).toEqual(tasks.map((task) => `${task}: ${COMMITS}`));
  });

  test("lose no commit to a choice, where the workspace merges by path", async () => {
    const { service, sh, ask, pauseBefore, run } = await start("paths");
    await sh("w", "repository");
    const started = pauseBefore("call:launch");
    const running = run("w", { kind: "exec", command: ["sh", "-c", `${TOOLS}commit b ours`], task: "side" });
    await started.reached;
    await sh("w", "commit a head");
    started.open();
    const { id, hold } = await running;
    const { handoff } = await service.holds.merge(operator, id, {
      hold: hold.digest,
      choices: { ".git": "operation" },
    });
    expect(handoff.merge.notes).toContainEqual({
      path: ".git",
      rule: "repository",
      kept: "both",
      detail: expect.stringMatching(/^the head's refs\/heads\/main is kept as refs\/handoff\/heads\/main\/\w{12}$/),
    });
    expect(await ask("w", `${FSCK}; ${REACHABLE}`)).toEqual(["first", "head", "ours"]);
  });

  test("merge their forks, in both directions and again", async () => {
    const { service, sh, ask, run } = await start("lines");
    await sh("w", "repository");
    await service.workspaces.fork(operator, "w", { name: "fork" });
    const merge = async (into: string, workspace: string) =>
      expect(await run(into, { kind: "merge", from: { workspace } })).toMatchObject({ state: "completed" });
    for (const [round, [into, from]] of [
      ["w", "fork"],
      ["w", "fork"],
      ["fork", "w"],
      ["w", "fork"],
    ].entries()) {
      await sh("w", `commit a w${round}`);
      await sh("fork", `commit b fork${round}`);
      await merge(into, from);
      expect(
        await ask(into, `${FSCK}; ${STATUS}; ${KEPT}; git show HEAD:a HEAD:b; git rev-list --count --no-merges HEAD`),
      ).toEqual([`w${round}`, `fork${round}`, `${3 + 2 * round}`]);
    }
  });

  test("merge forks that each took the other's earlier commit", async () => {
    const { service, sh, ask, run } = await start("lines");
    await sh("w", "repository");
    await service.workspaces.fork(operator, "w", { name: "fork" });
    const merge = async (into: string, from: { workspace: string; version?: number }) =>
      expect(await run(into, { kind: "merge", from })).toMatchObject({ state: "completed" });
    const { handoff } = await sh("w", "commit a w1");
    await sh("fork", "commit b fork1");
    await merge("w", { workspace: "fork" });
    await merge("fork", { workspace: "w", version: handoff.version });
    await sh("w", "commit a w2");
    await sh("fork", "commit b fork2");
    await merge("w", { workspace: "fork" });
    expect(await ask("w", `${FSCK}; ${STATUS}; ${KEPT}; git show HEAD:a HEAD:b`)).toEqual(["w2", "fork2"]);
    expect(await ask("w", REACHABLE)).toEqual(["first", "fork1", "fork2", "w1", "w2"]);
  });
});
