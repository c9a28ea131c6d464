import { createCipheriv } from "node:crypto";
import { appendFileSync, copyFileSync, existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { MIB } from "../../exporters/format/limits.js";
import { bash, run } from "./processes.js";

const NODE_MODULES = fileURLToPath(new URL("../../node_modules", import.meta.url));
const FILES_PER_FOLDER = 50;
const FOLDERS_PER_FOLDER = 40;
const WORDS = ["const", "return", "value", "function", "import", "export", "index", "await", "length", "error"];

/** Prints one line that covers every name, link target and byte below the current folder. */
export const FINGERPRINT =
  "{ find . -type f -exec cksum {} + ; find . -type l -printf '%p %l\\n'; } | LC_ALL=C sort | cksum";

export interface Input {
  name: string;
  path: string;
  fingerprint: string;
}

export async function fingerprintOf(folder: string): Promise<string> {
  const [program, ...args] = bash(FINGERPRINT);
  return (await run(program, args, { cwd: folder })).stdout;
}

export function assertSame({ name, fingerprint }: Input, found: string): void {
  if (found !== fingerprint) throw new Error(`a copy of ${name} differs from the original`);
}

/** Bytes that do not compress, the same in every run. */
export function noise(seed: number): (length: number) => Buffer {
  const cipher = createCipheriv("aes-128-ctr", Buffer.alloc(16, seed), Buffer.alloc(16));
  return (length) => cipher.update(Buffer.alloc(length));
}

/** Sorted paths from `folder`. */
export function filesIn(folder: string): string[] {
  return readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => relative(folder, join(entry.parentPath, entry.name)))
    .sort();
}

function writeText(folder: string, file: number, next: (length: number) => Buffer): void {
  const words = [...next(1 + (file % 211))].map((byte) => `${WORDS[byte % WORDS.length]}${byte >> 4}`);
  writeFileSync(join(folder, `file-${file}.js`), `// ${file}\n${words.join(" ")}\n`);
}

/** Makes each input once, when it is first asked for. */
export class Inputs {
  readonly #made = new Map<string, Input>();

  constructor(private readonly folder: string) {}

  /** A copy, since some rows edit and rename it. */
  nodeModules(): Promise<Input> {
    return this.#make("node_modules", (path) => run("cp", ["-a", `${NODE_MODULES}/.`, path]));
  }

  /** A folder that holds `big.bin`. */
  bigFile(gibibytes: number): Promise<Input> {
    return this.#make(`${gibibytes} GiB`, (path) => {
      const next = noise(gibibytes);
      for (let part = 0; part < gibibytes * 256; part++) appendFileSync(join(path, "big.bin"), next(4 * MIB));
    });
  }

  /** Distinct text files of up to 2 KB, two folders deep. */
  generated(files: number): Promise<Input> {
    return this.#make(`${files.toLocaleString("en-US")} files`, (path) => {
      const next = noise(0);
      for (let file = 0; file < files; file++) {
        const leaf = Math.floor(file / FILES_PER_FOLDER);
        const folder = join(path, `package-${Math.floor(leaf / FOLDERS_PER_FOLDER)}`, `folder-${leaf}`);
        if (!existsSync(folder)) mkdirSync(folder, { recursive: true });
        writeText(folder, file, next);
      }
    });
  }

  /** The same files, spread as thinly as those of `node_modules`: 20,000 lie in 2,231 folders. */
  tiny(files: number): Promise<Input> {
    return this.#make(`${files.toLocaleString("en-US")} tiny files`, (path) => {
      const next = noise(0);
      for (let file = 0; file < files; file++) {
        const leaf = Math.floor(file / 10);
        const part = Math.floor(leaf / 10);
        const folder = join(path, `package-${part % 31}`, `part-${part}`, `folder-${leaf}`);
        if (!existsSync(folder)) mkdirSync(folder, { recursive: true });
        writeText(folder, file, next);
      }
    });
  }

  /** The first files of `node_modules`, in the order of their paths. */
  real(files: number): Promise<Input> {
    return this.#make(`${files.toLocaleString("en-US")} real files`, (path) => {
      // Without ignore files git sees all that Handoff does. Hidden folders hold caches, which differ between machines.
      const names = filesIn(NODE_MODULES).filter((name) => !name.startsWith(".") && !name.endsWith(".gitignore"));
      for (const name of names.slice(0, files)) {
        mkdirSync(dirname(join(path, name)), { recursive: true });
        copyFileSync(join(NODE_MODULES, name), join(path, name));
      }
    });
  }

  async #make(name: string, fill: (path: string) => unknown): Promise<Input> {
    if (!this.#made.has(name)) {
      const path = join(this.folder, name.replace(/\W/g, ""));
      mkdirSync(path, { recursive: true });
      await fill(path);
      this.#made.set(name, { name, path, fingerprint: await fingerprintOf(path) });
    }
    return this.#made.get(name) as Input;
  }
}
