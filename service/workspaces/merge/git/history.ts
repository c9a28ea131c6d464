import { Unmergeable } from "./files.js";
import { short } from "./objects.js";
import type { Repository } from "./repository.js";

interface Commit {
  tree: string;
  parents: string[];
  /** Seconds. It only orders a walk, so a wrong clock costs time and nothing else. */
  time: number;
}

/** What one tip is to another. */
export type Relation = "behind" | "ahead" | "diverged" | "unrelated";

/** Commits visited in one merge. Past it two tips count as diverged, which keeps both. */
const MAX_VISITS = 100_000;
const [FROM_FIRST, FROM_SECOND, BELOW_COMMON] = [1, 2, 4];

/** The commits of both sides. */
export class History {
  readonly #commits = new Map<string, Commit | undefined>();
  #visits = 0;

  /** `shallow` lists the commits whose parents neither side has. */
  constructor(
    private readonly sides: Repository[],
    private readonly shallow: string,
  ) {}

  /** Undefined for another type of object. */
  async commit(id: string): Promise<Commit | undefined> {
    if (!this.#commits.has(id)) this.#commits.set(id, await this.#read(id));
    return this.#commits.get(id);
  }

  /** Makes a commit known that the merge itself wrote. */
  add(id: string, commit: Commit): void {
    this.#commits.set(id, commit);
  }

  async contains(tip: string, id: string): Promise<boolean> {
    return tip === id || (await this.relation(id, tip)) === "behind";
  }

  /** Walks back from both, newest first, only as far as the commits that they share. */
  async relation(first: string, second: string): Promise<Relation> {
    const marks = new Map<string, number>();
    const queue: { id: string; commit: Commit }[] = [];
    const reach = async (id: string, mark: number): Promise<void> => {
      const had = marks.get(id) ?? 0;
      const commit = (had | mark) === had ? undefined : await this.commit(id);
      if (!commit) return;
      marks.set(id, had | mark);
      queue.splice(queue.findLastIndex((other) => other.commit.time >= commit.time) + 1, 0, { id, commit });
    };
    const isMarked = (id: string, mark: number): boolean => ((marks.get(id) ?? 0) & mark) === mark;
    await reach(first, FROM_FIRST);
    await reach(second, FROM_SECOND);
    if (queue.length < 2) return "diverged";
    let related = false;
    while (queue.some(({ id }) => !isMarked(id, BELOW_COMMON))) {
      if (++this.#visits > MAX_VISITS) return "diverged";
      const { id, commit } = queue.shift() as (typeof queue)[number];
      const isCommon = isMarked(id, FROM_FIRST | FROM_SECOND);
      if (isCommon && (id === first || id === second)) return id === first ? "behind" : "ahead";
      related ||= isCommon;
      for (const parent of commit.parents) await reach(parent, (marks.get(id) ?? 0) | (isCommon ? BELOW_COMMON : 0));
    }
    return related ? "diverged" : "unrelated";
  }

  async #read(id: string): Promise<Commit | undefined> {
    for (const { objects, format } of this.sides) {
      const object = await objects.read(id);
      if (!object) continue;
      if (object.type !== "commit") return undefined;
      const [header = ""] = object.body.toString("latin1").split("\n\n", 1);
      const [tree, ...parents] = [...header.matchAll(/^(?:tree|parent) (.*)$/gm)].map(([, named = ""]) => named);
      if (!tree || !header.startsWith("tree ") || ![tree, ...parents].every((named) => format.isId(named))) {
        throw new Unmergeable(`its commit ${short(id)} is damaged`);
      }
      const time = Number(/^committer [^>\n]*> (\d+)/m.exec(header)?.[1] ?? 0);
      return { tree, parents: this.shallow.includes(id) ? [] : parents, time };
    }
    throw new Unmergeable(`its commit ${short(id)} is missing, or is borrowed from another repository`);
  }
}

/** Who made a merge commit or a line of a reflog, and when. */
export function signature(microseconds: number): string {
  return `Handoff <handoff@localhost> ${Math.floor(microseconds / 1e6)} +0000`;
}
