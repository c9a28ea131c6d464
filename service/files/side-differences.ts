import { hasCode } from "../../common/errors.js";
import type { Content } from "../../exporters/content.js";
import { FamilyFinder } from "../../exporters/directory/families/family-finder.js";
import { joinPath, splitPath } from "../../exporters/format/names.js";
import type { DiffEntry } from "../api/files.js";
import { isReliedOn } from "../api/merge-words.js";
import type { ConflictSides } from "../api/merges.js";
import { treePath } from "../api/requests.js";
import type { OpenConflicts } from "../app/service.js";
import { diffPage } from "./diff.js";

/** These say which commits a repository has. Its objects would tell a person nothing. */
const TELLING_IN_GIT = ["HEAD", "refs", "packed-refs", "config", "hooks", "index"];

/** Compares the two sides of conflicts, each with its whole family: a database may differ only in its log. */
export class SideComparer {
  readonly #finder: FamilyFinder;

  constructor(
    private readonly content: Content,
    private readonly open: OpenConflicts,
  ) {
    this.#finder = new FamilyFinder(open.contents.reader, Object.values(open.trees));
  }

  async compare(
    conflict: ConflictSides,
    limit: number,
  ): Promise<Pick<ConflictSides, "differences" | "moreDifferences">> {
    const { head: before, operation: after } = this.open.trees;
    const differences: DiffEntry[] = [];
    try {
      for (const path of await this.#pathsOf(conflict)) {
        const page = await diffPage(this.content, { before, after, path, limit, patch: true, gitAsOne: true });
        differences.push(...page.items);
        if (page.nextCursor || differences.length > limit) {
          return { differences: differences.slice(0, limit), moreDifferences: true };
        }
      }
    } catch (error) {
      if (!hasCode(error, "content_missing", "content_corrupt")) throw error;
      return {};
    }
    return { differences, moreDifferences: false };
  }

  async #pathsOf(conflict: ConflictSides): Promise<string[]> {
    const { path, paths, kind } = await this.#finder.unitOf(treePath(conflict.path));
    const types = [conflict.operation, conflict.head].map((side) => side?.entry.type);
    if (splitPath(path).at(-1) === ".git" && !types.includes("file")) {
      return TELLING_IN_GIT.map((name) => joinPath(path, name));
    }
    // What two ordinary folders hold merges by itself, so only their modes are in conflict.
    return !kind && !isReliedOn(conflict) && types.every((type) => type === "folder") ? [] : paths;
  }
}
