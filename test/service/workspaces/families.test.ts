import { describe, expect, test } from "vitest";
import { labelled, sha256 } from "../../../exporters/format/digest.js";
import { installCli, tempFolder } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { operator } from "../../support/service.js";
import { writeFiles } from "../../support/trees.js";
import { startRig } from "../operations/rig.js";
import { shell, TOOLS } from "./real.js";

/** Runs `setUp`, then two tasks from that one base. The head's commits first. */
async function diverge(setUp: string, head: string, ours: string) {
  const rig = await startRig();
  const sh = async (script: string) => {
    const operation = await rig.sh("w", TOOLS + script);
    expect(operation.state).toBe("completed");
    return operation;
  };
  await sh(setUp);
  const started = rig.pauseBefore("call:launch");
  const running = rig.sh("w", TOOLS + ours, { task: "side" });
  await started.reached;
  await sh(head);
  started.open();
  const operation = await running;
  return {
    rig,
    operation,
    sh,
    merge: (choices: object, head?: number) =>
      rig.service.holds.merge(operator, operation.id, { hold: operation.hold.digest, choices, head }),
    /** What a script prints in a copy of the head. */
    async atHead(script: string) {
      await sh(`answer=$(mktemp); copy=$(mktemp -d); cp -R . "$copy"; (cd "$copy"; ${script}) > "$answer"
        rm -rf "$copy"; mv "$answer" answer`);
      return (await rig.files("w")).answer.trim();
    },
  };
}

describe.runIf(hasPrograms("sqlite3"))("a SQLite database", () => {
  test.each([
    ["insert head", "insert_and_exit ours", "operation", "ok base ours"],
    ["insert head", "insert_and_exit ours", "head", "ok base head"],
    ["insert_and_exit head", "insert ours", "operation", "ok base ours"],
  ])("after %s and %s is one conflict, and the %s's side arrives whole", async (head, ours, side, rows) => {
    const { operation, merge, atHead } = await diverge("create", head, ours);
    expect(operation.hold.conflicts).toEqual([
      { path: "app.db", reason: "both sides changed this SQLite database, which merges as one unit" },
    ]);
    await expect(merge({ "app.db-wal": side })).rejects.toMatchObject({ code: "unresolved_conflict" });
    expect((await merge({ "app.db": side })).state).toBe("completed");
    expect(await atHead("rows")).toBe(rows);
  });

  test.each([
    ["leaves a -shm", "create", "rows -readonly; test -e app.db-shm", "ok base head"],
    ["empties the log into it", "create; insert_and_exit late", "rows; test ! -e app.db-wal", "ok base late head"],
  ])("is not changed by a reader that %s", async (_, setUp, reading, rows) => {
    const { operation, atHead } = await diverge(setUp, "insert_and_exit head", reading);
    expect(operation.handoff.merge.notes).toEqual([{ path: "app.db", rule: "database_read", kept: "head" }]);
    expect(await atHead("rows")).toBe(rows);
  });

  test("is changed by a writer that also empties the log into it", async () => {
    const { operation } = await diverge("create; insert_and_exit late", "insert_and_exit head", "insert ours");
    expect(operation.hold.conflicts).toMatchObject([{ path: "app.db" }]);
  });

  test("whose log alone has changed again is not overwritten by a choice", async () => {
    const { merge, sh, atHead } = await diverge("create", "insert head", "insert ours");
    await sh("insert_and_exit unseen");
    const refusal = { code: "head_moved", details: { paths: ["app.db"], head: 3 } };
    await expect(merge({ "app.db": "operation" })).rejects.toMatchObject(refusal);
    await expect(merge({ "app.db": "operation" }, 2)).rejects.toMatchObject(refusal);
    expect(await atHead("rows")).toBe("ok base head unseen");
    await sh("rows");
    expect((await merge({ "app.db": "operation" }, 3)).state).toBe("completed");
    expect(await atHead("rows")).toBe("ok base ours");
  });
});

test.runIf(hasPrograms("sqlite3"))(
  "a hold that lists a database's files one by one is ended by one side for them all",
  async () => {
    const { rig, operation, atHead } = await diverge("create", "insert_and_exit head", "insert_and_exit ours");
    // Format 1 was released with a merge that knew no families.
    const { db } = rig.service.context.ledger;
    const stored = await db.selectFrom("holds").select("body").executeTakeFirstOrThrow();
    const conflicts = ["app.db-shm", "app.db-wal"].map((path) => ({
      path,
      reason: "both sides added it, differently",
    }));
    const body = JSON.stringify({ ...JSON.parse(stored.body), conflicts });
    await db
      .updateTable("holds")
      .set({ body, digest: sha256(body) })
      .execute();
    const merge = (choices: object) =>
      rig.service.holds.merge(operator, operation.id, { hold: labelled(sha256(body)), choices });

    for (const choices of [{ "app.db-shm": "head" }, { "app.db": "head", "app.db-wal": "operation" }]) {
      const refusal = { code: "unresolved_conflict", details: { conflicts: [{ path: "app.db" }] } };
      await expect(merge(choices)).rejects.toMatchObject(refusal);
    }
    expect((await merge({ "app.db-shm": "head", "app.db-wal": "operation" })).state).toBe("completed");
    expect(await atHead("rows")).toBe("ok base ours");
  },
);

describe.runIf(hasPrograms("git"))("a repository", () => {
  test.each([
    ["the usual index", "repository"],
    ["an index of version 3", "repository; echo 1 > planned; git add -N planned"],
    [
      "an index of version 4",
      "repository; mkdir d; commit d/long-name 1; commit d/longer 1; git update-index --index-version 4",
    ],
    ["SHA-256", "repository --object-format=sha256"],
  ])("with %s yields to a commit after git status", async (_, setUp) => {
    const { operation, atHead } = await diverge(setUp, "commit a second", "refresh 2001");
    expect(operation.handoff.merge.notes).toEqual([{ path: ".git", rule: "git_index", kept: "head" }]);
    expect(await atHead("git fsck --no-dangling; git log -1 --format=%s")).toBe("second");
  });

  // None of these writes an object, so the index is all that changes in `.git`.
  test.each([
    ["cp b c; git add c", "A  c"],
    ["git rm -q --cached b", "D  b"],
    ["git update-index --chmod=+x b", "MM b"],
  ])("keeps what was staged by %s", async (staging, status) => {
    const { operation, merge, atHead } = await diverge("repository", "git branch other", staging);
    expect(operation.hold.conflicts).toMatchObject([{ path: ".git" }]);
    await merge({ ".git": "operation" });
    expect(await atHead("git status --porcelain -uno")).toBe(status);
  });

  test("yields to a commit after git status in a submodule", async () => {
    const setUp = `mkdir lib; (cd lib; repository); git init -q; git submodule -q add ./lib lib
      git submodule -q absorbgitdirs; commit a first`;
    const reading = "cd lib; touch -d 2001-01-01 b; git status";
    const { operation } = await diverge(setUp, "commit a second", reading);
    expect(operation.handoff.merge.notes).toEqual([{ path: ".git", rule: "git_index", kept: "head" }]);
  });

  test("that is bare does not lose the objects of one side's branch to the other's pruning", async () => {
    const { operation, merge, atHead } = await diverge(
      "repository; git branch old; git clone -q --bare . bare; git checkout -q old; commit a old; git push -q bare old; rm -rf .git",
      "git -C bare branch -qD old; git -C bare prune",
      "git -C bare branch kept old",
    );
    expect(operation.hold.conflicts).toMatchObject([{ path: "bare" }]);
    await merge({ bare: "operation" });
    expect(await atHead("git -C bare fsck; git -C bare show kept:a")).toBe("old");
  });
});

test("the command line refuses a choice over an unseen change, and its advice ends the conflict", async () => {
  const cli = installCli();
  const [mine, theirs, look] = [tempFolder({ f: "base" }), tempFolder(), tempFolder()];
  await cli.run(["push", mine, "-w", "w"]);
  await cli.run(["pull", theirs, "-w", "w"]);
  await cli.run(["push", writeFiles(theirs, { f: "theirs" }), "-w", "w"]);
  await cli.start(["push", writeFiles(mine, { f: "mine" }), "-w", "w", "--task", "side"]).ended;
  await cli.run(["push", writeFiles(theirs, { f: "newer" }), "-w", "w"]);
  const [{ operation }] = (await cli.json(["holds"])).items;
  const merge = ["merge", operation, "--choose", "f=operation"];

  const { stderr } = await cli.run(merge, { status: 1 });
  const [, see, again] = /\(handoff (.+?)\).*\((--head \d+)\)/s.exec(stderr);
  await cli.run(see.split(" ").map((word) => (word === "DIR" ? look : word)));
  expect(shell(look, "cat f")).toBe("newer");
  await cli.run([...merge, ...again.split(" ")]);
  await cli.run(["pull", look, "-w", "w"]);
  expect(shell(look, "cat f")).toBe("mine");
});
