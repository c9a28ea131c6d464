import { describe, expect, test } from "vitest";
import { sha256 } from "../../../../exporters/format/digest.js";
import { hasPrograms } from "../../../support/servers.js";
import { diverge, FSCK, KEPT, merged, REACHABLE, STATUS } from "./rig.js";

const PARENTS = "git show -s --format=%s HEAD^1; git show -s --format=%s HEAD^2";
const LONG = "seq 20 > long; git add long; git commit -qm long";
const edit = (line: number, word: string) => `sed -i.old '${line}s/[0-9]*/${word}/' long; rm long.old`;
const commitEdit = (line: number, word: string) => `${edit(line, word)}; git commit -qam ${word}`;

describe.runIf(hasPrograms("git"))("commits on both sides to the checked-out branch", () => {
  test.each([
    ["loose objects and refs", "repository", ""],
    ["SHA-256", "repository --object-format=sha256", ""],
    ["a packed base", "repository; git gc -q", ""],
    ["packed sides", "repository", "git gc -q"],
    ["packed sides with SHA-256", "repository --object-format=sha256", "git gc -q"],
    ["an index of version 4", "repository; git update-index --index-version 4", ""],
    ["a detached HEAD", "repository; git checkout -q --detach", ""],
    ["no reflogs", "repository; git config core.logAllRefUpdates false; rm -r .git/logs", ""],
    ["names that sort around a slash", "repository; mkdir d d.e; commit d/f 1; commit d.e/f 1; commit d-é 1", ""],
    ["a sparse index", "repository; mkdir d; commit d/f 1; git sparse-checkout set --sparse-index e", ""],
    ["a sparse checkout", "repository; mkdir d; commit d/f 1; git sparse-checkout set e", ""],
    [
      "a shallow clone",
      'mkdir o; (cd o; repository; commit c 1); git clone -q --depth 1 "file://$PWD/o" s; rm -rf o; mv s/* s/.git .; rmdir s',
      "",
    ],
  ])("are joined as git joins them, with %s", async (_, base, then) => {
    const { sh, details } = await merged({
      base,
      head: `commit a head\n${then}`,
      operation: `commit b ours; commit new more\n${then}`,
    });
    expect(sh(`${STATUS}; ${KEPT}; ${PARENTS}`)).toBe("head, more");
    expect(sh("git rev-parse HEAD^{tree}")).toBe(sh("git merge-tree --write-tree HEAD^1 HEAD^2"));
    expect(details).toEqual([expect.stringContaining(`has the merge commit ${sh("git rev-parse --short=12 HEAD")}`)]);
    expect(sh(`commit a later; git gc -q --prune=now; ${FSCK}; ${STATUS}`)).toBe("");
  });

  test("are joined across deletions, renames, links and permissions", async () => {
    const { sh } = await merged({
      base: `repository; ${LONG}; mkdir d; commit d/f 1`,
      head: "git rm -q a; ln -s b link; chmod +x long; git add .; git commit -qm head",
      operation: `git mv d e; git rm -q --cached b; ${commitEdit(3, "ours")}`,
    });
    expect(sh(STATUS)).toBe("?? b");
    expect(sh("git rev-parse HEAD^{tree}")).toBe(sh("git merge-tree --write-tree HEAD^1 HEAD^2"));
  });

  test.each([
    ["as it is", ""],
    ["with the line endings that git stores", "commit .gitattributes 'long eol=crlf'; rm long; git checkout -q long"],
  ])("commit a file that was merged by line, %s", async (_, setUp) => {
    const { sh } = await merged({
      base: `repository; ${LONG}\n${setUp}`,
      head: commitEdit(2, "head"),
      operation: commitEdit(18, "ours"),
    });
    expect(sh(`${STATUS}; git show HEAD:long | grep -v '^[0-9]*$'`)).toBe("head, ours");
    expect(sh("git rev-parse HEAD^{tree}")).toBe(sh("git merge-tree --write-tree HEAD^1 HEAD^2"));
  });

  test("are joined where a filter stores LFS pointers", async () => {
    const pointer = `version https://git-lfs.github.com/spec/v1\noid sha256:${sha256("ours\n")}\nsize 5`;
    const filter = `echo '${pointer}' > .git/pointer`;
    const { sh } = await merged({
      base: `repository; ${filter}; git config filter.lfs.clean 'cat > /dev/null; cat .git/pointer'; commit .gitattributes 'big filter=lfs'`,
      head: "commit a head",
      operation: "commit big ours",
    });
    expect(sh(`${STATUS}; ${PARENTS}; git show HEAD:big | tail -1`)).toBe("head, ours, size 5");
  });

  test.each([
    ["operation", "ours"],
    ["head", "head"],
    [{ bytes: Buffer.from("given\n") }, "given"],
  ] as const)("commit what was chosen for a file in conflict: %j", async (choice, text) => {
    const merge = await diverge({ head: "commit a head", operation: "commit a ours" });
    expect((await merge()).conflicts).toMatchObject([{ path: "a" }]);
    const { sh, conflicts } = await merge({ choose: (path) => (path === "a" ? choice : undefined) });
    expect(conflicts).toEqual([]);
    expect(sh(`${FSCK}; ${STATUS}; ${PARENTS}; git show HEAD:a`)).toBe(`head, ours, ${text}`);
  });

  const AHEAD = "repository; git checkout -qb ahead; commit c one; commit d two; git checkout -q main";
  test.each([
    ["this operation", "ahead~", "ahead"],
    ["the head", "ahead", "ahead~"],
  ])("fast-forward where %s is further along one line", async (_, head, operation) => {
    const { sh } = await merged({
      base: AHEAD,
      head: `git merge -q --ff-only ${head}`,
      operation: `git merge -q --ff-only ${operation}`,
    });
    expect(sh(`${STATUS}; ${KEPT}; git log --format=%s`)).toBe("two, one, first");
  });

  test.each([
    ["amended", "echo ours > b; git commit -qa --amend -m ours", "ours"],
    ["undid", "git reset -q --hard HEAD~", "1"],
  ])("are joined where one side %s the last commit", async (_, operation, text) => {
    const { sh } = await merged({ base: "repository; commit b second", head: "commit a head", operation });
    expect(sh(`${STATUS}; git show HEAD:a HEAD:b`)).toBe(`head, ${text}`);
  });

  test("are joined where each is the first", async () => {
    const { sh } = await merged({ base: "git init -q", head: "commit a head", operation: "commit b ours" });
    expect(sh(`${STATUS}; ${PARENTS}; git ls-files`)).toBe("head, ours, a, b");
  });

  test("leave untracked files, and a change that the base had not committed, as they are", async () => {
    const { sh } = await merged({
      base: "repository; commit c 1; echo local > c",
      head: "commit a head; echo 1 > notes",
      operation: "commit b ours; echo 1 > scratch",
    });
    expect(sh(`${PARENTS}; ${STATUS}`)).toBe("head, ours,  M c, ?? notes, ?? scratch");
  });

  const INHERITED = `repository; ${LONG}; ${edit(2, "inherited")}; echo draft > draft`;
  test.each([
    ["git stash -q; commit a other", "2:inherited, draft,  M long"],
    [`git stash -q; ${commitEdit(15, "other")}`, "2:inherited, 15:other, draft,  M long"],
    ["rm draft; commit a other", "2:inherited, draft,  D draft"],
    ["echo more >> draft; commit a other", "2:inherited, draft,  M draft"],
    [commitEdit(15, "other"), "2:inherited, 15:other, draft"],
  ])("keep an inherited change that one side committed, where the other ran %s", async (other, expected) => {
    const committer = "git add -A; git commit -qm all";
    for (const sides of [
      { head: committer, operation: other },
      { head: other, operation: committer },
    ]) {
      const { sh, details } = await merged({ base: INHERITED, ...sides });
      expect(sh(`git show HEAD:long | grep -n '[a-z]'; git show HEAD:draft; ${STATUS}`)).toBe(expected);
      expect(details.some((detail) => detail.includes("uncommitted"))).toBe(!expected.endsWith(", draft"));
    }
  });

  test("keep a permission that one side set in the index alone", async () => {
    const { sh } = await merged({
      base: "repository; git config core.filemode false",
      head: "commit a head",
      operation: "git update-index --chmod=+x a; git commit -qm executable",
    });
    expect(sh(`git ls-tree HEAD a | cut -c1-6; git show HEAD:a; ${STATUS}`)).toBe("100755, head");
  });

  test.each([
    ["repository", "git rm -q --cached a; git commit -qm untrack"],
    ["repository; rm a", "git commit -qam remove"],
  ])("are a conflict where, after %s, one changed a file and the other ran %s", async (base, operation) => {
    const merge = await diverge({ base, head: "commit a head", operation });
    expect((await merge()).conflicts).toEqual([
      { path: ".git", reason: 'both sides changed this repository, and they staged "a" differently' },
    ]);
  });

  test("leave a reflog with no gap, that ends at the merge", async () => {
    const { sh } = await merged({ head: "commit a head", operation: "commit b ours" });
    for (const ref of ["HEAD", "main"]) {
      expect(sh(`git reflog --format=%gs ${ref}`)).toBe(
        "handoff: merge, commit: head, commit: ours, commit (initial): first",
      );
      expect(sh(`git show -s --format=%s ${ref}@{1} ${ref}@{3}`)).toBe("head, first");
    }
  });

  test("read no file that neither side touched, and little of a large pack", async () => {
    const { loaded } = await merged({
      base: `repository; echo untouched > c; head -c 13000000 /dev/urandom > big; git add .; git commit -qm big
        git -c pack.compression=0 gc -q`,
      head: "commit a head",
      operation: "commit b ours",
    });
    expect(loaded.map(String)).not.toContain("untouched\n");
    expect(Buffer.concat(loaded).length).toBeLessThan(5_000_000);
  });

  test.each([
    ["this operation", "commit a head", "commit b ours; echo more >> b", " M b"],
    ["this operation", "commit a head", "commit b ours; echo 1 > c; git add c", " M b, ?? c"],
    ["this operation", "commit a head", "commit b ours; echo 1 > c; git add -N c", " M b, ?? c"],
    ["the head", "commit a head; rm a", "commit b ours", " D a,  M b"],
    ["the head", "commit a head; chmod +x a", "commit b ours", " M a,  M b"],
    ["the head", "commit a head; echo 1 > c; git add c", "commit b ours", " M b, A  c"],
  ])("are not joined while %s has uncommitted work: %s / %s", async (who, head, operation, status) => {
    const { sh, details } = await merged({ head, operation });
    expect(sh(`git log -1 --format=%s; ${STATUS}; ${KEPT}`)).toBe(`head, ${status}, refs/handoff/heads/main ours`);
    expect(details).toEqual([
      `refs/heads/main was not merged, because ${who}'s copy has uncommitted work`,
      `this operation's refs/heads/main is kept as ${sh("git for-each-ref --format='%(refname)' refs/handoff")}`,
    ]);
  });
});

describe.runIf(hasPrograms("git"))("HEAD and the index", () => {
  test.each([
    ["a branch of its own", "git checkout -qb ours", ""],
    ["a detached HEAD", "git checkout -q --detach", "refs/handoff/HEAD ours"],
  ])("stay the head's where this operation committed on %s", async (_, move, kept) => {
    const { sh } = await merged({ head: "commit a head", operation: `${move}; commit b ours` });
    expect(sh(`git branch --show-current; ${STATUS}; ${REACHABLE}`)).toBe("main,  M b, first, head, ours");
    expect(sh(KEPT)).toBe(kept);
  });

  test("follow the one side that moved, with what the other staged", async () => {
    const { sh } = await merged({
      head: "echo 2 > c; git add c; git rm -q a",
      operation: "git checkout -qb ours; commit b ours",
    });
    expect(sh(`git branch --show-current; git log -1 --format=%s; ${STATUS}`)).toBe("ours, ours, D  a, A  c");
  });

  test("stage the merged file where both sides staged it", async () => {
    const { sh } = await merged({
      base: `repository; ${LONG}`,
      head: `${edit(2, "head")}; git add long`,
      operation: commitEdit(18, "ours"),
    });
    expect(sh(`${STATUS}; git diff --cached | grep '^+[a-z]'`)).toBe("M  long, +head");
  });

  test("are a conflict where something staged is in no file", async () => {
    const merge = await diverge({
      head: "echo head > a; git add a; echo 1 > a",
      operation: "echo ours > a; git add a",
    });
    expect((await merge()).conflicts).toEqual([
      { path: ".git", reason: 'both sides changed this repository, and they staged "a" differently' },
    ]);
  });

  test("forget the times of a file that is as new as its index, which could hide a change", async () => {
    const { sh } = await merged({
      head: "echo 1 > c; git add c",
      operation: `echo 2 > b; echo 2 > a; touch -d 2020-01-01T00:00:00Z a; touch -d 2021-01-01T00:00:00Z b
        git add a b; touch -d 2021-01-01T00:00:00Z .git/index`,
    });
    expect(sh("git ls-files --debug a b | grep mtime | xargs")).toBe("mtime: 1577836800:0 mtime: 0:0");
  });

  test("of a linked worktree merge by themselves", async () => {
    const { sh } = await merged({
      base: "repository; echo trees > .git/info/exclude; git worktree add -q trees/one",
      head: "commit a main; cd trees/one; commit a head",
      operation: "git worktree add -q trees/two; cd trees/one; commit b ours; cd ../two; commit c other",
    });
    expect(
      sh(`${STATUS}; ${KEPT}; cd trees/one; ${STATUS}; ${PARENTS}; cd ../two; ${STATUS}; git log -1 --format=%s`),
    ).toBe("head, ours, other");
  });

  test.each([
    ["a submodule", "git submodule -q absorbgitdirs"],
    ["a repository inside another", ""],
  ])("of %s are joined, and the outer commit records that", async (_, absorb) => {
    const inLib = (file: string, word: string) => `(cd lib; commit ${file} ${word}); git commit -qam ${word}`;
    const { sh } = await merged({
      base: `mkdir lib; (cd lib; repository); git init -q; git submodule -q add ./lib lib; commit a first\n${absorb}`,
      head: inLib("a", "head"),
      operation: inLib("b", "ours"),
    });
    expect(sh(`${STATUS}; ${PARENTS}; cd lib; ${FSCK}; ${PARENTS}`)).toBe("head, ours, head, ours");
  });
});
