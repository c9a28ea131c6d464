import type { Files } from "./provider.js";

/** A file whose changeable lines lie between lines that never change, so that its right merge is plain. */
export const NOTES = "notes";
export const NOTE_LINES = [2, 4, 6];
export const FIRST_NOTES = "one\n-a\ntwo\n-b\nthree\n-c\nfour\n";

/** Undefined if both sides changed one line, or a side has no such file. */
export function mergedByLine(...versions: (string | undefined)[]): string | undefined {
  if (versions.includes(undefined)) return undefined;
  const [base, ours, theirs] = versions.map((text) => text.split("\n"));
  const lines = base.map((line, at) => {
    if (ours[at] === line || ours[at] === theirs[at]) return theirs[at];
    return theirs[at] === line ? ours[at] : undefined;
  });
  return lines.includes(undefined) ? undefined : lines.join("\n");
}

/** What a workspace and its one fork have of each other, worked out apart from the service. */
export class Relatives {
  /** For each workspace, pairs of an own version and the other's version that it has from then on. */
  readonly #merges = new Map<string, [own: number, other: number][]>();

  constructor(private readonly history: (workspace: string) => Files[]) {}

  merged(workspace: string, version: number, other: number) {
    this.#merges.set(workspace, [...(this.#merges.get(workspace) ?? []), [version, other]]);
  }

  /** Undefined if merges have crossed, so that there are two. */
  baseOf(target: string, head: number, source: string, version: number): Files | undefined {
    const inSource = Math.min(version, this.#has(target, head));
    const inTarget = Math.min(head, this.#has(source, version));
    if (this.#has(source, inSource) >= inTarget) return this.history(source)[inSource];
    return this.#has(target, inTarget) >= inSource ? this.history(target)[inTarget] : undefined;
  }

  #has(workspace: string, version: number): number {
    return Math.max(0, ...(this.#merges.get(workspace) ?? []).map(([own, other]) => (own <= version ? other : 0)));
  }
}
