import { posix } from "node:path";
import { leavesRoot, pointerOf, resolveFrom } from "../../../exporters/directory/ignore/repositories.js";
import { RuleFiles } from "../../../exporters/directory/ignore/rule-files.js";
import { MIB } from "../../../exporters/format/limits.js";
import { isWithin, joinPath, nameFromBytes } from "../../../exporters/format/names.js";
import { holdsGitCredential } from "./secrets.js";

/** Something about a repository that the push does not refuse, and that its user should know. */
export interface PushWarning {
  code: "repository_elsewhere" | "git_credentials" | "git_index_damaged";
  /** The file that causes it. */
  path: string;
  /** Names the path, the cause and the fix. It never quotes a credential. */
  message: string;
}

const MAX_CONFIG_BYTES = 16 * MIB;
const CONFIG_ANYWHERE = [".gitmodules", ".lfsconfig", ".gitconfig", ".git-credentials"];
const CONFIG_IN_GIT_FOLDER = ["config", "config.worktree", "credentials"];

/** Notes git's files as a scan meets them, and then says what is wrong with them. */
export class RepositoryWarnings {
  readonly #root: string;
  readonly #files: RuleFiles;
  readonly #workTrees = new Set<string>();
  readonly #gitFolders = new Set<string>();
  readonly #configs = new Set<string>();
  readonly #damaged = new Set<string>();

  constructor(root: string) {
    this.#root = nameFromBytes(Buffer.from(root));
    this.#files = new RuleFiles(root, { untouched: true });
  }

  readonly onFolder = (folder: string, names: readonly string[]): void => {
    if (names.includes(".git")) this.#workTrees.add(folder);
    const isGitFolder = names.includes("HEAD") && (names.includes("objects") || names.includes("commondir"));
    if (isGitFolder) this.#gitFolders.add(folder);
    const own = isGitFolder || posix.basename(folder) === ".git" ? CONFIG_IN_GIT_FOLDER : [];
    for (const name of [...CONFIG_ANYWHERE, ...own])
      if (names.includes(name)) this.#configs.add(joinPath(folder, name));
  };

  readonly onDamagedIndex = (workTree: string): void => {
    this.#damaged.add(workTree);
  };

  async list(): Promise<PushWarning[]> {
    const found: (PushWarning | undefined)[] = [];
    for (const workTree of this.#workTrees) found.push(await this.#gitFolderElsewhere(workTree));
    for (const gitFolder of this.#gitFolders) found.push(await this.#objectsElsewhere(gitFolder));
    for (const path of this.#configs) found.push(await this.#credentials(path));
    for (const workTree of this.#damaged) found.push(damagedIndex(workTree));
    return found.filter((warning) => warning !== undefined);
  }

  async #gitFolderElsewhere(workTree: string): Promise<PushWarning | undefined> {
    const path = joinPath(workTree, ".git");
    const link = this.#files.linkTarget(path);
    const target = link ? resolveFrom(workTree, link) : await pointerOf(this.#files.ofRepository, workTree);
    if (target === undefined || !leavesRoot(target)) return undefined;
    const isWorktree = /\/worktrees\/[^/]+$/.test(target);
    if (isWithin(posix.resolve(this.#root, target), this.#root)) {
      const fix = isWorktree
        ? "In each new sandbox, run `git worktree repair` with this worktree's path, from the main worktree"
        : "Make it a relative path";
      return elsewhere(
        path,
        `names its repository by a path that only this machine has, so git will fail there. ${fix}`,
      );
    }
    const [what, whole] = isWorktree
      ? ["belongs to a linked worktree", "the main worktree"]
      : target.includes("/modules/")
        ? ["belongs to a submodule", "the superproject"]
        : ["only points to its repository", "a folder that holds both"];
    return elsewhere(
      path,
      `${what}; the repository is at ${JSON.stringify(target)}, which is not pushed, so git will fail in a sandbox. ` +
        `Push ${whole}, or commit and push a \`git clone\` of this folder`,
    );
  }

  async #objectsElsewhere(gitFolder: string): Promise<PushWarning | undefined> {
    const objects = joinPath(gitFolder, "objects");
    const path = joinPath(objects, "info/alternates");
    const lines = (await this.#text(path)).split(/\r?\n/).filter((line) => line !== "" && !line.startsWith("#"));
    const lender = lines.map((line) => resolveFrom(objects, line.replace(/^"|"$/g, ""))).find(leavesRoot);
    if (lender === undefined) return undefined;
    return elsewhere(
      path,
      `borrows objects from ${JSON.stringify(lender)}, which a sandbox will not have, so git will miss history there. ` +
        "Run `git repack -a -d` to copy them in, delete this file only once that has succeeded, and push again",
    );
  }

  async #credentials(path: string): Promise<PushWarning | undefined> {
    if (!holdsGitCredential(await this.#text(path))) return undefined;
    const message =
      `${JSON.stringify(path)} holds a password or token, which a push stores for every reader of the workspace. ` +
      "Move it to a credential helper outside this folder, and revoke it if it has been pushed";
    return { code: "git_credentials", path, message };
  }

  async #text(path: string): Promise<string> {
    const bytes = await this.#files.ofRepository(path, MAX_CONFIG_BYTES);
    return bytes?.toString() ?? "";
  }
}

function elsewhere(path: string, rest: string): PushWarning {
  return { code: "repository_elsewhere", path, message: `${JSON.stringify(path)} ${rest}` };
}

function damagedIndex(workTree: string): PushWarning {
  const path = joinPath(workTree, ".git");
  const message =
    `the index of ${JSON.stringify(path)} cannot be read, so ignore rules also left out files that git tracks. ` +
    "Repair it until `git status` works, and push again";
  return { code: "git_index_damaged", path, message };
}
