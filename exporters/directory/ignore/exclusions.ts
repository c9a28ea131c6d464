import ignore, { type Ignore } from "ignore";
import { nameFromBytes, splitPath } from "../../format/names.js";

function matcherOf(patterns: readonly (string | Ignore)[]): Ignore {
  // Without `allowRelativePaths` the library throws on names such as "...".
  return ignore({ ignorecase: false, allowRelativePaths: true }).add(patterns);
}

export type Excludes = (path: string, isFolder: boolean) => boolean;

/** A pattern with `.git` or `.git*` as one of its names, or one that goes on below a name such as `mirror.git`. */
const ABOUT_GIT = /(?:^|\/)\.git\**(?:\/|\s*$)|\.git\/\S/;
const IN_GIT_FOLDER = /(?:^|\/)\.git(?:\/|$)/;

/** Tests a path against gitignore patterns. What lies in an excluded folder is excluded. */
export function exclusionsOf(patterns: string[]): Excludes {
  if (patterns.length === 0) return () => false;
  const matcher = matcherOf(patterns);
  return (path, isFolder) => path !== "" && matcher.ignores(isFolder ? `${path}/` : path);
}

/** For a git folder and all in it, where `logs/` or `build/` would match reflogs and branches. */
export function exclusionsInRepository(patterns: string[]): Excludes {
  if (!patterns.some((pattern) => ABOUT_GIT.test(pattern))) return () => false;
  return exclusionsOf(patterns.filter((pattern) => pattern.startsWith("!") || ABOUT_GIT.test(pattern)));
}

/** Like `exclusionsOf`, but only a pattern about `.git` matches it or anything in it. */
export function exclusionsSparingGit(patterns: string[]): Excludes {
  const [outside, inside] = [exclusionsOf(patterns), exclusionsInRepository(patterns)];
  return (path, isFolder) => (IN_GIT_FOLDER.test(path) ? inside : outside)(path, isFolder);
}

interface Layer {
  /** How much of a path names the folder that these patterns start from. */
  prefixLength: number;
  matcher: Ignore;
}

/** The ignore files in force in one folder of a git work tree, nearest first. */
export class IgnoreFiles {
  readonly #layers: readonly Layer[];

  constructor(layers: readonly Layer[] = []) {
    this.#layers = layers;
  }

  /** Adds a file of patterns that start from `folder` and outrank the others. */
  with(folder: string, content: Buffer | undefined): IgnoreFiles {
    if (!content) return this;
    const lines = nameFromBytes(content)
      .replace(/^\uFEFF/, "")
      .split(/\r?\n/);
    const layer = { prefixLength: folder === "" ? 0 : folder.length + 1, matcher: matcherOf(lines) };
    return new IgnoreFiles([layer, ...this.#layers]);
  }

  ignores(path: string, isFolder: boolean): boolean {
    for (const { prefixLength, matcher } of this.#layers) {
      const { ignored, unignored } = matcher.test(path.slice(prefixLength) + (isFolder ? "/" : ""));
      if (ignored || unignored) return ignored;
    }
    return false;
  }

  /** The files in force inside a folder that they do not ignore. */
  inside(folder: string): IgnoreFiles {
    return new IgnoreFiles(
      this.#layers.map(({ prefixLength, matcher }) => {
        const relative = folder.slice(prefixLength);
        if (!matcher.ignores(`${relative}/`)) return { prefixLength, matcher };
        // A nearer file took the folder back, so this one must stop ignoring its content on the folder's account.
        return { prefixLength, matcher: matcherOf([matcher, `!/${"*/".repeat(splitPath(relative).length)}`]) };
      }),
    );
  }
}
