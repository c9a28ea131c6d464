import { hasCode } from "../../../common/errors.js";
import { type BinaryHunk, readBinaryHunk } from "./binary.js";
import { type Hunk, isHunkHeader, readHunks } from "./hunks.js";
import { isAbsent, nameIn, prefixOf, sameNamesIn, withoutPrefix, workspacePath } from "./patch-names.js";
import { PatchText, rejected, shown } from "./patch-text.js";

/** What a patch says about one file. */
export interface Section {
  /** `change` also creates a file if `mayCreate` is set. */
  action: "create" | "delete" | "change" | "rename" | "copy";
  /** They differ only for a rename or a copy. */
  source: string;
  path: string;
  /** A plain diff cannot tell an empty file from none. */
  mayCreate?: boolean;
  /** As git writes them, with the type: 0o100644, 0o100755 or 0o120000. */
  oldMode?: number;
  newMode?: number;
  hunks: Hunk[];
  binary?: BinaryHunk;
  /** Git's ids of the old and the new content. */
  ids: string[];
}

export interface Patch {
  /**
   * The ways to read its names, the likeliest first. `diff -u` does not say whether a name begins with a prefix
   * or which of two names is meant, so the others are for when the first names files that are not there.
   */
  readings: Section[][];
  savedWithCrlf: boolean;
}

/** A section whose names are still as written. A rename's and a copy's never have a prefix. */
type Written = Omit<Section, "source" | "path"> & { names: [old: string, fresh: string] };

const MAX_FILES = 20_000;
const GIT_HEADER =
  /^(---|\+\+\+|(?:old|new|deleted file|new file) mode|(?:copy|rename) (?:from|to)|(?:dis)?similarity index|index) (.*)\n/s;
const SUBMODULE = 0o160000;

/** Reads what `git diff`, `git format-patch` and `diff -u` print. Text between the files is passed over. */
export function parsePatch(bytes: Buffer): Patch {
  const text = new PatchText(bytes);
  const written: Written[] = [];
  for (let line = text.peek(); line !== ""; line = text.peek()) {
    if (line.startsWith("diff --git ") && GIT_HEADER.test(text.peek(1))) written.push(readGitSection(text));
    else if (line.startsWith("--- ") && text.peek(1).startsWith("+++ ")) written.push(readPlainSection(text));
    else if (isHunkHeader(line)) throw text.malformed("has no file's header before it, or follows a miscounted hunk");
    else if (/^Binary files .* differ\n/.test(line)) throw text.malformed(NO_BINARY_DATA);
    else text.take();
    if (written.length > MAX_FILES) throw rejected(`it has more than ${MAX_FILES} files; import them instead`);
  }
  if (written.length === 0) throw rejected("it is not a unified diff, such as git diff or diff -u prints");
  return { readings: readingsOf(written), savedWithCrlf: text.savedWithCrlf };
}

const NO_BINARY_DATA = "lacks the file's bytes; make the patch with git diff --binary";

function readPlainSection(text: PatchText): Written {
  const [first, second] = [text.take().slice(4, -1), text.take().slice(4, -1)];
  if (!text.peek().startsWith("@@ -")) throw text.malformed("is not a hunk's header, such as @@ -1,3 +1,4 @@");
  const hunks = readHunks(text);
  const [old, fresh] = [nameIn(first), nameIn(second)];
  // Where one side has no name, only git's own prefixes can be told from a folder.
  if (old === "/dev/null") return { action: "create", names: [fresh.replace(/^b\//, "a/"), fresh], hunks, ids: [] };
  if (fresh === "/dev/null") return { action: "delete", names: [old, old.replace(/^a\//, "b/")], hunks, ids: [] };
  if (isAbsent(first)) return { action: "create", names: [old, fresh], hunks, ids: [] };
  if (isAbsent(second)) return { action: "delete", names: [old, fresh], hunks, ids: [] };
  const mayCreate = hunks.length === 1 && hunks[0]?.before.length === 0;
  return { action: "change", names: [old, fresh], mayCreate, hunks, ids: [] };
}

function readGitSection(text: PatchText): Written {
  const title = text.take().slice("diff --git ".length, -1);
  const headers = new Map<string | undefined, string>();
  // A second `---` belongs to the next file.
  while (GIT_HEADER.test(text.peek()) && !headers.has("+++")) {
    const [, name, value = ""] = GIT_HEADER.exec(text.take()) ?? [];
    headers.set(name, value);
  }
  const [, oldId = "", newId = "", sharedMode] = /^(\w+)\.\.(\w+)(?: (\d+))?/.exec(headers.get("index") ?? "") ?? [];
  const oldMode = modeOf(headers.get("old mode") ?? headers.get("deleted file mode") ?? sharedMode, title);
  const newMode = modeOf(headers.get("new mode") ?? headers.get("new file mode"), title);
  const hunks = readHunks(text);
  const isBinary = hunks.length === 0 && text.peek() === "GIT binary patch\n" && text.take() !== "";
  const binary = isBinary ? readBinaryHunk(text) : undefined;
  const section = { ...subjectOf(title, headers), oldMode, newMode, hunks, binary, ids: [oldId, newId] };
  const changesNothing = section.action === "change" && newMode === undefined && !binary && hunks.length === 0;
  if (changesNothing || (headers.has("+++") && hunks.length === 0)) {
    throw text.malformed(text.peek().startsWith("Binary files ") ? NO_BINARY_DATA : "comes where a hunk should");
  }
  return section;
}

function subjectOf(title: string, headers: Map<string | undefined, string>): Pick<Written, "action" | "names"> {
  for (const action of ["rename", "copy"] as const) {
    const [from, to] = [headers.get(`${action} from`), headers.get(`${action} to`)];
    if (from !== undefined && to !== undefined) return { action, names: [nameIn(from), nameIn(to)] };
  }
  const given = ["---", "+++"].map((side) => headers.get(side)).map((value) => value && nameIn(value));
  const [old, fresh] = given.map((name) => (name === "/dev/null" ? undefined : name));
  const [first = old ?? fresh, second = fresh ?? old] = old && fresh ? [] : (sameNamesIn(title) ?? []);
  if (!first || !second) throw rejected(`the file's name cannot be told from ${shown(`diff --git ${title}`)}`);
  if (headers.has("new file mode") || given[0] === "/dev/null") return { action: "create", names: [first, second] };
  if (headers.has("deleted file mode") || given[1] === "/dev/null") return { action: "delete", names: [first, second] };
  return { action: "change", names: [first, second] };
}

function modeOf(octal: string | undefined, title: string): number | undefined {
  if (octal === undefined) return undefined;
  const mode = Number.parseInt(octal, 8);
  if (mode === SUBMODULE) throw rejected(`${shown(title)} is a submodule, which only git can change`);
  if (!/^1[02]0[0-7]{3}\s*$/.test(octal)) throw rejected(`${shown(octal)} is not the mode of a file or a link`);
  return mode;
}

function readingsOf(written: Written[]): Section[][] {
  const read = (strip: (name: string) => string, choose: (old: string, fresh: string) => string): Section[] =>
    written.map(({ names: [old, fresh], ...section }) => {
      const moves = section.action === "rename" || section.action === "copy";
      const path = workspacePath(moves ? fresh : choose(strip(old), strip(fresh)));
      return { ...section, source: moves ? workspacePath(old) : path, path };
    });
  // Of "file" and "file.orig", whichever side each is on, the shorter is meant.
  const likelier = (old: string, fresh: string): string => (fresh.startsWith(old) ? old : fresh);
  const whole = (name: string): string => name;
  const prefixes = written
    .filter(({ action }) => action !== "rename" && action !== "copy")
    .map(({ names }) => names.map(prefixOf));
  // Prefixes tell the two sides apart, so a folder that both names begin with is likelier a real one.
  const strips = prefixes.some(([old, fresh]) => old !== fresh) ? [withoutPrefix, whole] : [whole, withoutPrefix];
  const hasGitPrefixes = prefixes.some(([old, fresh]) => old === "a/" && fresh === "b/");
  const withoutGitPrefix = (name: string): string => (/^[ab]?\//.test(name) ? withoutPrefix(name) : name);
  const readings = new Map<string, Section[]>();
  let refusal: unknown;
  for (const strip of hasGitPrefixes ? [withoutGitPrefix] : strips) {
    for (const choose of [likelier, whole]) {
      try {
        const sections = read(strip, choose);
        readings.set(JSON.stringify(sections.map(({ path }) => path)), sections);
      } catch (error) {
        if (!hasCode(error, "patch_rejected")) throw error;
        refusal ??= error;
      }
    }
  }
  if (readings.size === 0) throw refusal;
  return [...readings.values()];
}
