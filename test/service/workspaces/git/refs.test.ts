import { describe, expect, test } from "vitest";
import { hasPrograms } from "../../../support/servers.js";
import { diverge, FSCK, KEPT, merged, REACHABLE, STATUS } from "./rig.js";

const REFS = "git for-each-ref --format='%(refname:short) %(subject)' refs/heads refs/tags refs/remotes";
/** Moves a branch that is not checked out on by one commit. */
const on = (branch: string, subject: string, from = branch) =>
  `git update-ref refs/heads/${branch} $(git commit-tree -p ${from} -m ${subject} HEAD^{tree})`;
const stash = (word: string, year: number) =>
  `echo ${word} > a; (export GIT_COMMITTER_DATE=${year}-01-01T00:00:00Z; git stash -qm ${word})`;
const STASHES = "git stash list --format=%gs | cut -d' ' -f3";

describe.runIf(hasPrograms("git"))("refs", () => {
  const PACK = "git pack-refs --all";
  describe.each([
    ["loose", "", "", ""],
    ["packed in the base", PACK, "", ""],
    ["packed by the head", "", PACK, ""],
    ["packed by this operation", "", "", PACK],
    ["packed everywhere", PACK, PACK, PACK],
  ])("that are %s", (_, inBase, inHead, inOperation) => {
    test("merge one by one", async () => {
      const { sh } = await merged({
        base: `repository; for b in both gone moved revived spared line dir; do git branch $b; done; git tag old
          ${on("far", "near", "main")}; ${on("far", "far")}\n${inBase}`,
        head: `${on("both", "head")}; git branch -qD revived; ${on("spared", "spared")}; git branch -f line far~
          git tag -am head v1; git tag -am theirs v2; git branch clash\n${inHead}`,
        operation: `${on("both", "ours")}; git branch -qD gone spared dir; ${on("moved", "moved")}; git tag -d old
          ${on("revived", "revived")}; git branch -f line far; git tag -am ours v1; git tag -am mine v3
          ${on("clash/x", "clash", "main")}; git branch dir/x; git update-ref refs/remotes/o/main main
          git symbolic-ref refs/remotes/o/HEAD refs/remotes/o/main\n${inOperation}`,
      });
      expect(sh(REFS).split(", ")).toEqual([
        ...["both head", "clash first", "dir/x first", "far far", "line far", "main first", "moved moved"],
        ...["revived revived", "spared spared", expect.stringMatching(/^o(\/HEAD)? first$/), "o/main first"],
        ...["v1 head", "v2 theirs", "v3 mine"],
      ]);
      expect(sh(KEPT)).toBe(
        "refs/handoff/heads/both ours, refs/handoff/heads/clash/x clash, refs/handoff/tags/v1 ours",
      );
      expect(sh(`${STATUS}; git show-ref -d v3 | wc -l; git reflog exists refs/heads/gone || echo no log`)).toBe(
        "2, no log",
      );
    });
  });

  test("that came packed stay packed", async () => {
    const { sh } = await merged({
      head: "commit a head",
      operation: `seq 300 | sed 's|.*|create refs/tags/t& HEAD|' | git update-ref --stdin; ${PACK}`,
    });
    expect(sh("git tag | wc -l; ls .git/refs/tags")).toBe("300");
  });

  test("of a bare repository fast-forward or are kept", async () => {
    const push = (subject: string) => `cd bare; ${on("main", subject)}; git branch ${subject} main`;
    const merge = await diverge({
      base: "repository; git clone -q --bare . bare; rm -rf .git",
      head: push("head"),
      operation: push("ours"),
    });
    const { sh, conflicts } = await merge();
    expect(conflicts).toEqual([]);
    expect(sh(`cd bare; ${FSCK}; ${REFS}; ${KEPT}`)).toBe(
      "head head, main head, ours ours, refs/handoff/heads/main ours",
    );
  });

  test("in a long packed history are compared through its deltas", async () => {
    // Messages that are long and alike make git store commits as deltas.
    const chain = `for n in $(seq 30); do git commit -q --allow-empty -m "$n $(seq 300 | xargs)"; done`;
    for (const byOffset of [true, false]) {
      const { sh } = await merged({
        base: `repository; git branch line; ${chain}; git -c repack.useDeltaBaseOffset=${byOffset} repack -qadf
          test $(git verify-pack -v .git/objects/pack/*.idx | awk '$2 == "commit" && NF == 7' | wc -l) -gt 20`,
        head: "git branch -f line main~28",
        operation: "git branch -f line main",
      });
      expect(sh(`${KEPT}; git rev-list --count line`)).toBe("31");
    }
  });
});

describe.runIf(hasPrograms("git"))("stashes", () => {
  test("of both sides are listed by age, less those that either dropped", async () => {
    const { sh } = await merged({
      base: `repository; ${stash("old", 2001)}; ${stash("dropped", 2002)}; ${stash("popped", 2003)}`,
      head: `git stash drop -q stash@{1}; ${stash("second", 2005)}`,
      operation: `git stash drop -q; ${stash("first", 2004)}; ${stash("third", 2006)}`,
    });
    expect(sh(`git gc -q --prune=now; ${STASHES}; ${KEPT}`)).toBe("third, second, first, old");
    expect(sh("git stash pop -q stash@{1}; cat a")).toBe("second");
  });

  test("end when each side dropped one of two", async () => {
    const { sh } = await merged({
      base: `repository; ${stash("one", 2001)}; ${stash("two", 2002)}`,
      head: "git stash drop -q stash@{0}",
      operation: "git stash drop -q stash@{1}",
    });
    expect(sh(`${STASHES}; ${REACHABLE}`)).toBe("first");
  });
});

describe.runIf(hasPrograms("git"))("objects", () => {
  const COUNTS = "git count-objects -v | grep -E '^(count|packs|garbage)' | xargs";

  test.each([
    ["loose", ""],
    ["packed", "git gc -q"],
  ])("that one side pruned and the other used are kept, if they were %s", async (_, pack) => {
    const { sh } = await merged({
      base: `repository; git checkout -qb old; commit a old; git checkout -q main\n${pack}`,
      head: "git branch -qD old; git reflog expire --expire=now --all; git gc -q --prune=now",
      operation: "git branch kept old",
    });
    expect(sh("git show kept:a")).toBe("old");
  });

  test.each([
    ["head", "operation"],
    ["operation", "head"],
  ])("that the %s repacked are not brought back", async (packer, other) => {
    const { sh } = await merged({
      base: "repository; git repack -qd; commit c 1; git repack -qd; git multi-pack-index write; commit d 1",
      head: "",
      operation: "",
      [packer]: "git gc -q",
      [other]: "commit b other",
    });
    expect(sh(COUNTS)).toBe("count: 3 packs: 1 garbage: 0");
  });

  test("survive where each side removed another of their two copies", async () => {
    await merged({
      base: "repository; git repack -qa",
      head: "git prune-packed",
      operation: "rm .git/objects/pack/*",
    });
  });
});

describe.runIf(hasPrograms("git"))("the rest of a git folder", () => {
  test("merges by key in the config, and by line elsewhere", async () => {
    const { sh } = await merged({
      base: "repository; git config a.gone 1; git config a.same 1; seq 5 > .git/info/exclude",
      head: `git remote add up /up; git config a.same 2; git config alias.x 'log "a;b" # c'; echo 6 >> .git/info/exclude`,
      operation: `git remote add Down /down; git config --add remote.Down.fetch more; git config --unset a.gone
        git config a.same 2; seq 0 5 > .git/info/exclude; mkdir -p .git/hooks; echo true > .git/hooks/pre-push`,
    });
    expect(sh("git config --local -l | grep -v ^core | sort -f").split(", ")).toEqual([
      "a.same=2",
      'alias.x=log "a;b" # c',
      ...["remote.Down.fetch=+refs/heads/*:refs/remotes/Down/*", "remote.Down.fetch=more", "remote.Down.url=/down"],
      ...["remote.up.fetch=+refs/heads/*:refs/remotes/up/*", "remote.up.url=/up"],
    ]);
    expect(sh("cat .git/info/exclude .git/hooks/pre-push | xargs")).toBe("0 1 2 3 4 5 6 true");
  });
});
