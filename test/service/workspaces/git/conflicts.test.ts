import { Readable } from "node:stream";
import { describe, expect, test } from "vitest";
import { HandoffError } from "../../../../common/errors.js";
import { mergeTrees } from "../../../../service/workspaces/merge/merge.js";
import { Dice } from "../../../simulation/dice.js";
import { hasPrograms } from "../../../support/servers.js";
import { diverge, FSCK, KEPT, merged, REACHABLE, STATUS } from "./rig.js";

const looseFile = (name: string) => `f=.git/objects/$(git rev-parse ${name} | sed 's|..|&/|'); chmod u+w $f`;
const STOPPED_MERGE = "git checkout -qb x HEAD~; commit b x; git checkout -q main; ! git merge -q x";

describe.runIf(hasPrograms("git"))("a damaged or odd repository", () => {
  test.each([
    [`${looseFile("HEAD")}; echo junk > $f`, /this operation's object \w+ is damaged/],
    [`${looseFile("HEAD:b")}; : > $f`, /this operation's object \w+ is damaged/],
    [`${looseFile("HEAD:a")}; g=$f; ${looseFile("HEAD:b")}; cp $g $f`, /this operation's object \w+ is damaged/],
    [`${looseFile("HEAD")}; rm $f`, /HEAD needs the missing object/],
    [`${looseFile("HEAD:b")}; rm $f`, /HEAD needs the missing object/],
    [`commit c 1; ${looseFile("HEAD~")}; rm $f`, /HEAD needs the missing object/],
    ["git gc -q; chmod u+w .git/objects/pack/*; truncate -s -9 .git/objects/pack/*.pack", /\.pack" is damaged/],
    ["git gc -q; chmod u+w .git/objects/pack/*; truncate -s 99 .git/objects/pack/*.idx", /the index of .* is damaged/],
    ["echo junk > .git/refs/heads/x", /"refs\/heads\/x" is damaged/],
    ["ln -s main .git/refs/heads/x", /"refs\/heads\/x" is a link/],
    ["echo junk > .git/packed-refs", /packed-refs is damaged/],
    ['echo "$(git rev-parse HEAD) refs/../../out" > .git/packed-refs', /packed-refs is damaged/],
    ["git branch x; echo 'ref: refs/heads/main' > .git/refs/heads/main", /leads in a circle/],
    ["git branch x; git rev-parse HEAD:b > id; mv id .git/refs/heads/main", /HEAD is not a commit/],
    ["rm .git/HEAD", /lacks the file HEAD/],
    ["echo junk >> .git/logs/HEAD", /"logs\/HEAD" is damaged/],
    ["truncate -s -1 .git/index", /"index" is damaged/],
    ["git update-index --split-index", /"index" is split/],
    ["echo '[oops' >> .git/config", /config is damaged at line/],
    ["printf '[extensions]\\nrefStorage = reftable\\n' >> .git/config", /refstorage = reftable.*does not read/],
    ["touch .git/index.lock", /"index.lock" shows that git was interrupted/],
    ["touch .git/refs/heads/main.lock", /main.lock" shows that git was interrupted/],
    ["echo /elsewhere > .git/objects/info/alternates", /borrow objects/],
    [STOPPED_MERGE, /in the middle of a merge/],
    ["git rebase -q --exec false HEAD~ || true", /in the middle of a rebase/],
    ["rm -rf .git; git init -q; git add .; git commit -qm anew", /unrelated history/],
    ["rm -rf .git; git init -q --object-format=sha256", /SHA-1 and another by SHA-256/],
    ["git config a.b ours", /they set "a.b" differently in its config/],
  ])("is a conflict with a reason, after %s", async (script, reason) => {
    const merge = await diverge({ head: "commit a head; git config a.b head", operation: `commit b ours; ${script}` });
    expect((await merge()).conflicts).toEqual([{ path: ".git", reason: expect.stringMatching(reason) }]);
    // The sound side can always be chosen, and the damage does not follow.
    const { sh, conflicts, details } = await merge({ choose: () => "head" });
    expect(conflicts).toEqual([]);
    expect(sh("git log -1 --format=%s")).toBe("head");
    expect(sh(`${FSCK} || true`)).toBe("");
    const isKept = /ours|anew/.test(sh(REACHABLE));
    expect(isKept || details.some((detail) => detail.includes("not kept"))).toBe(true);
  });

  test("in the middle of a merge is no conflict with a side that only made a tag", async () => {
    const { sh } = await merged({ head: "git tag v1", operation: `commit b ours; ${STOPPED_MERGE}` });
    expect(sh(`git tag; ${STATUS}; git merge --abort; ${STATUS}`)).toBe("v1, UU b");
  });

  test("never makes a merge or a choice throw, whichever bytes of it are wrong", async () => {
    const chain = `for n in 1 2 3 4; do git commit -q --allow-empty -m "$n $(seq 300 | xargs)"; done`;
    const { trees, stored, chunks } = await diverge({
      base: "repository; rm -r .git/hooks .git/info .git/description",
      head: "commit a head",
      operation: `${chain}; git tag -am v1 v1; git gc -q; commit b ours; echo 2 > b; git stash -q`,
    });
    const files = [];
    for await (const located of stored.reader.walk(trees.operation)) {
      if (located.entry.type === "file" && located.path.startsWith(".git/")) files.push(located);
    }
    const dice = new Dice(1);
    const reasons = new Set<string>();
    for (let round = 0; round < 400; round++) {
      const { path, entry } = dice.pick(dice.chance(0.4) ? files.filter(({ path }) => /pack-/.test(path)) : files);
      let bytes = Buffer.concat(chunks(entry));
      if (dice.chance(0.15)) bytes = bytes.subarray(0, dice.below(bytes.length));
      else for (let left = 3; left > 0; left--) bytes[dice.below(bytes.length)] = dice.below(256);
      const operation = await stored.put(trees.operation, path, stored.file("", bytes, entry.mode));
      const read = (file) => Readable.from(chunks(file));
      const rules = { cache: [], guarded: [], lines: true, read, load: async () => stored.nodes };
      const { conflicts } = await mergeTrees(stored, { ...trees, operation }, rules);
      for (const { reason } of conflicts) reasons.add(reason.replace(/[0-9a-f]{12,}|\d+/g, ""));
      const chosen = await mergeTrees(stored, { ...trees, operation }, { ...rules, choose: () => "head" });
      expect(chosen.conflicts).toEqual([]);
    }
    expect(reasons.size).toBeGreaterThan(6);
  });

  test("that the store has lost part of is a conflict, and a store that is down is not", async () => {
    const merge = await diverge({ head: "commit a head", operation: "commit b ours" });
    const failing = (code) => ({ load: () => Promise.reject(new HandoffError(code, "it is gone")) });
    expect((await merge(failing("content_missing"))).conflicts).toMatchObject([
      { reason: expect.stringContaining("it is gone") },
    ]);
    await expect(merge(failing("store_unavailable"))).rejects.toMatchObject({ code: "store_unavailable" });
  });
});

describe.runIf(hasPrograms("git"))("a choice of one side's repository", () => {
  const work = (file: string, word: string) => `commit ${file} ${word}; git tag -am ${word}-tag ${word}
    for n in 1 2; do echo ${word}$n > ${file}; git stash -qm ${word}$n; done
    git checkout -q --detach; commit ${file} ${word}-detached`;

  test.each([
    [false, "operation", "ours", "head"],
    [false, "head", "head", "ours"],
    [true, "operation", "ours", "head"],
  ] as const)("keeps the other's commits (by line: %s, choosing the %s)", async (lines, side, own, other) => {
    const { sh } = await merged(
      { base: "repository; git branch old", head: work("a", "head"), operation: `${work("b", "ours")}; git gc -q` },
      { lines, choose: () => side },
    );
    expect(sh("git log -1 --format=%s; git log -1 --format=%s main; git tag; git stash list | wc -l")).toBe(
      `${own}-detached, ${own}, ${own}, 2`,
    );
    expect(sh(`git gc -q --prune=now; ${FSCK}; ${KEPT} | sort`).split(", ").toSorted()).toEqual([
      `refs/handoff/HEAD ${other}-detached`,
      `refs/handoff/heads/main ${other}`,
      `refs/handoff/stash On main: ${other}1`,
      `refs/handoff/stash On main: ${other}2`,
      `refs/handoff/tags/${other} ${other}-tag`,
    ]);
  });

  test("keeps them in a submodule, and under a guarded folder", async () => {
    const inBoth = (word: string) => `cd app; commit ${word} ${word}; cd lib; commit ${word} ${word}`;
    const merge = await diverge({
      base: `mkdir -p app/lib; cd app; (cd lib; repository); git init -q; git submodule -q add ./lib lib
        git submodule -q absorbgitdirs; commit a first`,
      head: inBoth("head"),
      operation: inBoth("ours"),
    });
    expect((await merge({ guarded: ["app"] })).conflicts).toMatchObject([{ path: "app" }]);
    const { sh } = await merge({ guarded: ["app"], choose: () => "operation" });
    for (const folder of ["app", "app/lib"]) {
      expect(sh(`cd ${folder}; ${FSCK}; git log --format=%s; ${KEPT}`)).toBe(
        "ours, first, refs/handoff/heads/main head",
      );
    }
  });

  test("is needed by path, where the choice of lines merges it instead", async () => {
    const merge = await diverge({ head: "commit a head", operation: "commit b ours" });
    expect((await merge({ lines: false })).conflicts).toMatchObject([{ path: ".git" }]);
    const { sh } = await merge({ lines: false, choose: () => "lines" });
    expect(sh(`${FSCK}; ${STATUS}; git log --no-merges --format=%s | sort`)).toBe("first, head, ours");
  });
});
