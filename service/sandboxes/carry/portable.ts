import { buffer } from "node:stream/consumers";
import canonicalize from "canonicalize";
import { eachAhead } from "../../../common/concurrency.js";
import type { Content } from "../../../exporters/content.js";
import { type Digest, sha256 } from "../../../exporters/format/digest.js";
import type { FileEntry } from "../../../exporters/format/tree.js";
import type { SandboxRow } from "../../ledger/tables.js";
import { recipeOf } from "../environments.js";

const READS_AT_ONCE = 4;
/** Settings that change neither what can run in a sandbox nor what is in its home folder. */
const INCIDENTAL = new Set(["network", "inheritEnv", "resources", "setupTimeoutSeconds"]);
/** Libraries and objects, and the mark of a Python virtual environment, which names its interpreter. */
const NATIVE_NAME = /\.(?:node|so(?:\.\d+)*|dylib|dll|pyd|exe|a|o|rlib)$|^pyvenv\.cfg$/;
/** How ELF and Mach-O programs start, in hex. */
const NATIVE_STARTS = new Set(["7f454c46", "cffaedfe", "cefaedfe", "cafebabe"]);

/** Equal for two sandboxes if a copy made in one is whole in the other. */
export function originOf({ environment, definition }: Pick<SandboxRow, "environment" | "definition">): Digest {
  const recipe = Object.entries(recipeOf({ name: environment, definition }));
  return sha256(canonicalize(Object.fromEntries(recipe.filter(([key]) => !INCIDENTAL.has(key)))) as string);
}

export async function hasNativeCode(content: Content, files: FileEntry[]): Promise<boolean> {
  if (files.some(({ name }) => NATIVE_NAME.test(name))) return true;
  let found = false;
  const programs = files.filter(({ mode, size }) => mode & 0o111 && size >= 4);
  await eachAhead(programs, READS_AT_ONCE, async (file) => {
    if (found) return;
    const start = await buffer(content.readFile(file, { offset: 0, length: 4 }));
    if (NATIVE_STARTS.has(start.toString("hex"))) found = true;
  });
  return found;
}
