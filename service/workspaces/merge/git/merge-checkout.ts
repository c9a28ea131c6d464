// Merges a `HEAD` with its index, which only make sense together and beside the files of their work tree.
import { posix } from "node:path";
import { stagedDigest } from "../../../../exporters/directory/ignore/git-index.js";
import { joinPath, nameToBytes, splitPath } from "../../../../exporters/format/names.js";
import { type Entry, sameContent, type TreeRef } from "../../../../exporters/format/tree.js";
import { eachSide, OWNERS, SIDES, type Side, type Sides } from "../sides.js";
import { isOn, settingOf } from "./config.js";
import { treeName, Unmergeable } from "./files.js";
import { signature } from "./history.js";
import { type Index, indexBytes, isOnlyIntended, readIndex, treesOf } from "./index-file.js";
import { mergeIndex } from "./merge-index.js";
import type { Merging } from "./merging.js";
import { short, writeObject } from "./objects.js";
import { refFile, targetOf } from "./refs.js";
import type { Repository } from "./repository.js";
import { WorkTree } from "./work-tree.js";

/** What git leaves beside `HEAD` while a command waits to be continued. */
const UNFINISHED = {
  MERGE_HEAD: "a merge",
  "rebase-merge": "a rebase",
  "rebase-apply": "a rebase or git am",
  CHERRY_PICK_HEAD: "a cherry-pick",
  REVERT_HEAD: "a revert",
  sequencer: "a cherry-pick or a revert",
  BISECT_LOG: "a bisection",
};

interface State {
  /** The ref that a commit would move: a branch, or the `HEAD` itself if it is detached. */
  branch: string;
  tip: string | undefined;
  index: Entry | undefined;
  unfinished: string | undefined;
}

/** `folder` is "" or that of a linked worktree. */
export async function mergeCheckout(merging: Merging, folder: string): Promise<void> {
  if (folder === "" && isOn(merging.sides.head.config, "core.bare")) return mergeBareHead(merging);
  const states = await eachSide(merging.sides, (repository) => stateOf(repository, folder));
  await new CheckoutMerge(merging, folder, states).run();
}

async function mergeBareHead({ files, sides, edits }: Merging): Promise<void> {
  const { base, operation, head } = await eachSide(sides, ({ refs }) => refs.get("HEAD"));
  if (operation === undefined || operation === base || operation === head) return;
  if (head !== base) throw new Unmergeable("they pointed its HEAD at different branches");
  edits.set("HEAD", refFile(files, operation));
}

async function stateOf(repository: Repository, folder: string): Promise<State> {
  const { name: branch, id: tip } = await repository.refs.resolve(joinPath(folder, "HEAD"));
  let unfinished: string | undefined;
  for (const [name, command] of Object.entries(UNFINISHED)) {
    if (await repository.entry(joinPath(folder, name))) unfinished ??= command;
  }
  return { branch, tip, index: await repository.entry(joinPath(folder, "index")), unfinished };
}

class CheckoutMerge {
  readonly #head: string;
  readonly #index: string;

  constructor(
    private readonly merging: Merging,
    private readonly folder: string,
    private readonly states: Sides<State>,
  ) {
    this.#head = joinPath(folder, "HEAD");
    this.#index = joinPath(folder, "index");
  }

  async run(): Promise<void> {
    const { base, operation, head } = this.states;
    const moved = SIDES.filter(
      (side) => this.states[side].branch !== base.branch || this.states[side].tip !== base.tip,
    );
    await this.#assertFinished(moved);
    for (const side of moved) {
      const { tip } = this.states[side];
      if (tip) await this.merging.newObjects[side].assertComplete(tip, "HEAD");
    }

    const onOneBranch = operation.branch === head.branch;
    if (moved.length === 2 && !onOneBranch) this.merging.note(`${this.#head} stays on ${head.branch}`);
    if (moved.length === 2 && operation.tip !== head.tip) {
      const joined = onOneBranch && operation.tip && head.tip && (await this.#join(operation.tip, head.tip));
      return this.#point("head", joined || head.tip);
    }
    const mover = moved.at(-1) ?? "head";
    await this.#point(mover, this.states[mover].tip);
    const staged: Side[] = [];
    for (const side of SIDES) if (await this.#changedIndex(side)) staged.push(side);
    if (staged.length === 2 && !sameContent(operation.index, head.index)) {
      this.#writeIndex(await this.#mergeIndex(await this.#indexes(), await this.#workTreePath(), false));
    } else if (staged[0] === "operation") this.merging.edits.set(this.#index, operation.index);
  }

  /** A command that waits to be continued can be taken over only if the other side left this checkout alone. */
  async #assertFinished(moved: Side[]): Promise<void> {
    const { states } = this;
    const waiting = SIDES.find((side) => states[side].unfinished);
    if (!waiting) return;
    for (const side of SIDES) {
      const isStill = !moved.includes(side) && states[side].unfinished === states.base.unfinished;
      if (isStill && !(await this.#changedIndex(side))) return;
    }
    throw new Unmergeable(`${OWNERS[waiting]} copy is in the middle of ${states[waiting].unfinished}`);
  }

  /** `git status` rewrites the index without staging anything. */
  async #changedIndex(side: Side): Promise<boolean> {
    const { base, [side]: own } = this.states;
    if (sameContent(base.index, own.index)) return false;
    if (!base.index || !own.index) return true;
    const digestOn = async (of: keyof Sides<State>) => stagedDigest(await this.merging.sides[of].bytes(this.#index));
    const digest = await digestOn(side);
    return digest === undefined || digest !== (await digestOn("base"));
  }

  /** Takes one side's `HEAD`, with its branch at `tip`. */
  async #point(side: Side, tip: string | undefined): Promise<void> {
    const { files, sides, edits, tips, history, refs } = this.merging;
    const { base, operation, [side]: own } = this.states;
    tips.set(own.branch, tip).set(this.#head, tip);
    const value = await sides[side].refs.get(this.#head);
    const result = targetOf(value) ? value : tip;
    if (result && result !== (await sides.head.refs.get(this.#head))) edits.set(this.#head, refFile(files, result));
    // A commit on a detached `HEAD` has no other ref.
    const detached = operation.branch === this.#head && operation.tip !== base.tip ? operation.tip : undefined;
    if (detached && !(tip && (await history.contains(tip, detached)))) {
      this.merging.note(`${OWNERS.operation} ${this.#head} is kept as ${refs.keep("HEAD", detached)}`);
    }
  }

  /** The commit that holds both tips and matches the merged files, unless a side has uncommitted work. */
  async #join(ours: string, theirs: string): Promise<string | undefined> {
    const { files, sides, edits, history, joined } = this.merging;
    const { format } = sides.head;
    const { branch } = this.states.head;
    const path = await this.#workTreePath();
    if (path === undefined) {
      this.merging.note(`${branch} was not merged, because its work tree is not in the workspace`);
      return undefined;
    }
    const relation = await history.relation(theirs, ours);
    if (relation === "unrelated") await this.#assertNotReplaced();
    const indexes = await this.#indexes();
    const trees = { operation: treesOf(indexes.operation, format), head: treesOf(indexes.head, format) };
    for (const side of SIDES) {
      if (await this.#isCommitted(side, indexes, trees[side].root, path)) continue;
      this.merging.note(`${branch} was not merged, because ${OWNERS[side]} copy has uncommitted work`);
      return undefined;
    }

    const index = await this.#mergeIndex(indexes, path, true);
    const { root, trees: needed } = this.#writeIndex(index);
    let tip: string;
    if (relation === "behind" && root === trees.operation.root) {
      tip = ours;
      this.merging.note(`${branch} was fast-forwarded to ${short(tip)}`);
    } else if (relation === "ahead" && root === trees.head.root) tip = theirs;
    else {
      for (const [id, body] of needed) {
        if (!SIDES.some((side) => trees[side].trees.has(id))) writeObject(files, edits, format, { type: "tree", body });
      }
      const by = signature(files.editor.mtime);
      const message = `Merge ${short(ours)} into ${branch.replace(/^refs\/heads\//, "")}`;
      const text = `tree ${root}\nparent ${theirs}\nparent ${ours}\nauthor ${by}\ncommitter ${by}\n\n${message}\n`;
      tip = writeObject(files, edits, format, { type: "commit", body: nameToBytes(text) });
      history.add(tip, { tree: root, parents: [theirs, ours], time: files.editor.mtime / 1e6 });
      this.merging.note(`${branch} has the merge commit ${short(tip)}, of ${short(theirs)} and ${short(ours)}`);
    }
    joined.set(path, { operation: ours, head: theirs, tip });
    return tip;
  }

  async #assertNotReplaced(): Promise<void> {
    const { tip } = this.states.base;
    for (const side of SIDES) {
      if (!tip || (await this.merging.sides[side].objects.has(tip))) continue;
      throw new Unmergeable(`${OWNERS[side]} copy was replaced by one with an unrelated history`);
    }
  }

  async #isCommitted(side: Side, indexes: Sides<Index>, staged: string, path: string): Promise<boolean> {
    const { history, trees } = this.merging;
    const index = indexes[side];
    const commit = await history.commit(this.states[side].tip as string);
    if (!commit) throw new Unmergeable(`${OWNERS[side]} HEAD is not a commit`);
    if (commit.tree !== staged || [...index.values()].some(isOnlyIntended)) return false;
    const base = { index: indexes.base, workTree: await this.#workTree("base", trees.base, path) };
    return !(await (await this.#workTree(side, trees[side], path)).hasUnstaged(index, base));
  }

  #indexes(): Promise<Sides<Index>> {
    return eachSide(this.merging.sides, (repository) => readIndex(repository, this.#index));
  }

  async #mergeIndex(indexes: Sides<Index>, path: string | undefined, toCommit: boolean): Promise<Index> {
    const { files, sides, edits, trees, merged, joined } = this.merging;
    const workTreesAt = async (at: string) => ({
      base: await this.#workTree("base", trees.base, at),
      operation: await this.#workTree("operation", trees.operation, at),
      head: await this.#workTree("head", trees.head, at),
      merged: await this.#workTree("head", merged, at),
    });
    return mergeIndex({
      indexes,
      workTrees: path === undefined ? undefined : await workTreesAt(path),
      toCommit,
      joinedIn(submodule, tips) {
        const join = path === undefined ? undefined : joined.get(joinPath(path, submodule));
        return SIDES.every((side) => join?.[side] === tips[side]) ? join?.tip : undefined;
      },
      readBlob: async (side, id) => (await sides[side].objects.read(id))?.body,
      writeBlob: (body) => writeObject(files, edits, sides.head.format, { type: "blob", body }),
      note: this.merging.note,
    });
  }

  /** Returns its trees, whose making also proves that no path is both a file and a folder. */
  #writeIndex(index: Index): ReturnType<typeof treesOf> {
    const { files, sides, edits } = this.merging;
    edits.set(this.#index, files.editor.file("", indexBytes(index, sides.head.format)));
    return treesOf(index, sides.head.format);
  }

  async #workTree(side: keyof Sides<State>, tree: TreeRef, path: string): Promise<WorkTree> {
    const { files, sides } = this.merging;
    return new WorkTree(files, sides[side], await files.editor.reader.lookup(tree, path));
  }

  /** Where the checked-out files are in the workspace, if they are in it. */
  async #workTreePath(): Promise<string | undefined> {
    const { files, sides, path, merged } = this.merging;
    const named =
      this.folder === ""
        ? (settingOf(sides.head.config, "core.worktree") ?? (posix.basename(path) === ".git" ? ".." : undefined))
        : posix.dirname((await sides.head.text(`${this.folder}/gitdir`)).trim());
    if (named === undefined) return undefined;
    const names = splitPath(treeName(posix.isAbsolute(named) ? named.slice(1) : named));
    if (!posix.isAbsolute(named)) {
      const resolved = posix.join(path, this.folder, ...names);
      const folder = resolved === "." ? "" : resolved;
      return (await files.editor.reader.lookup(merged, folder))?.type === "folder" ? folder : undefined;
    }
    // A linked worktree is named by its path in some sandbox, of which only the end is in the workspace.
    for (let from = 0; this.folder !== "" && from < names.length; from++) {
      const folder = names.slice(from).join("/");
      const link = await files.editor.reader.lookup(merged, `${folder}/.git`);
      const text = link?.type === "file" ? (await files.range(link, 0, 4096)).toString("latin1") : "";
      if (treeName(text.trim()).endsWith(`/${joinPath(path, this.folder)}`)) return folder;
    }
    return undefined;
  }
}
