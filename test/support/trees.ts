import { createCipheriv, createHash } from "node:crypto";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";

// Nothing here uses the product's own scan, names or restore, so it can judge them.
// Names and link targets are latin1 text: one character for each byte.

const MIB = 1024 * 1024;

export type Model =
  | { type: "file"; mode: number; mtime: number; seed: number; size: number }
  | { type: "link"; mtime: number; target: string }
  | { type: "folder"; mode: number; mtime: number; content: ModelTree };
export type ModelTree = Map<string, Model>;

/** Incompressible, and the same for the same seed. A longer run starts with the shorter one. */
export function seededBytes(seed: number, size: number): Buffer {
  const key = createHash("md5").update(String(seed)).digest();
  return createCipheriv("aes-128-ctr", key, Buffer.alloc(16)).update(Buffer.alloc(size));
}

const utf8 = (text: string) => Buffer.from(text).toString("latin1");
const anyBytes = (maxLength: number) =>
  fc.uint8Array({ min: 1, minLength: 1, maxLength }).map((bytes) => Buffer.from(bytes).toString("latin1"));

const AWKWARD_NAMES = ["...", " ", "-rf", "a\\b", "a\nb", "*", "%2f", "__proto__", "x".repeat(255), "\xff".repeat(255)];
const UNICODE_NAMES = ["é", "e\u0301", "😀", "\uFFFD", "\uFFFDff", "\uFEFF", "\uFF5E"].map(utf8);

const arbitraryName = fc.oneof(
  { weight: 3, arbitrary: fc.constantFrom("a", "b", "A", "a.b", "a-", ".git") },
  fc.constantFrom(...AWKWARD_NAMES, ...UNICODE_NAMES),
  anyBytes(8).filter((name) => !name.includes("/") && name !== "." && name !== ".."),
);

// Microseconds, from 1906 to 2096.
const mtime = fc.oneof(
  fc.integer({ min: -2e15, max: 4e15 }),
  fc.integer({ min: 1.7e15, max: 1.701e15 }),
  fc.constantFrom(0, -1, 999_999, 499_162_500_000_000),
);

export interface TreeOptions {
  /** Include files around and over the 4 MiB chunk size. */
  large?: boolean;
  /** Include files and folders that their owner cannot read. */
  unreadable?: boolean;
}

function arbitraryModel(depth: number, options: TreeOptions): fc.Arbitrary<Model> {
  const modes = (...usual: number[]) =>
    options.unreadable ? fc.oneof(fc.constantFrom(0, ...usual), fc.nat(0o777)) : fc.constantFrom(...usual);
  const size = fc.oneof(
    { weight: 4, arbitrary: fc.constantFrom(0, 1, 100) },
    { weight: 12, arbitrary: fc.nat(5000) },
    { weight: options.large ? 1 : 0, arbitrary: fc.constantFrom(4 * MIB, 4 * MIB + 1, 8 * MIB, 9 * MIB) },
  );
  const file = fc.record({
    type: fc.constant("file" as const),
    mode: modes(0o644, 0o755, 0o444, 0o600, 0o777),
    mtime,
    seed: fc.nat(2),
    size,
  });
  const target = fc.oneof(fc.constantFrom("a", "..", ".", "../b", "/", "/no/such/place", "a//b/"), anyBytes(40));
  const link = fc.record({ type: fc.constant("link" as const), mtime, target });
  if (depth === 0) return fc.oneof({ weight: 3, arbitrary: file }, link);
  const folder = fc.record({
    type: fc.constant("folder" as const),
    mode: modes(0o755, 0o555, 0o700, 0o500),
    mtime,
    content: treeOf(depth - 1, options),
  });
  return fc.oneof({ weight: 3, arbitrary: file }, link, { weight: 3, arbitrary: folder });
}

function treeOf(depth: number, options: TreeOptions): fc.Arbitrary<ModelTree> {
  const named = fc.tuple(arbitraryName, arbitraryModel(depth, options));
  return fc.array(named, { maxLength: 5 }).map((entries) => new Map(entries));
}

export function arbitraryTree(options: TreeOptions = {}): fc.Arbitrary<ModelTree> {
  return treeOf(3, options);
}

/** A tree, and what it becomes after some additions, removals, replacements, renames, appends and chmods. */
export function arbitraryEdit(options: TreeOptions = {}): fc.Arbitrary<{ before: ModelTree; after: ModelTree }> {
  const edit = fc.record({
    kind: fc.constantFrom("add", "remove", "replace", "rename", "append", "chmod", "touch"),
    pick: fc.nat(),
    name: arbitraryName,
    model: arbitraryModel(1, options),
  });
  return fc.tuple(arbitraryTree(options), fc.array(edit, { minLength: 1, maxLength: 6 })).map(([before, edits]) => {
    const after = structuredClone(before);
    for (const { kind, pick, name, model } of structuredClone(edits)) {
      const places = placesIn(after);
      const [folder, picked] = places[pick % places.length] ?? [after, name];
      const old = folder.get(picked);
      if (kind === "remove" || kind === "rename") folder.delete(picked);
      if (kind === "add") (old?.type === "folder" ? old.content : folder).set(name, model);
      if (kind === "replace") folder.set(picked, model);
      if (kind === "rename" && old) folder.set(name, old);
      if (kind === "append" && old?.type === "file") old.size += 1 + (pick % 100);
      if (kind === "chmod" && old && old.type !== "link") old.mode ^= 0o210;
      if (kind === "touch" && old) old.mtime = model.mtime;
    }
    return { before, after };
  });
}

function placesIn(tree: ModelTree): [ModelTree, string][] {
  return [...tree].flatMap(([name, model]): [ModelTree, string][] => [
    [tree, name],
    ...(model.type === "folder" ? placesIn(model.content) : []),
  ]);
}

const under = (folder: string | Buffer, name: string) =>
  Buffer.concat([Buffer.from(folder), Buffer.from(`/${name}`, "latin1")]);

/** Writes a model into a folder that is empty or missing. */
export function writeTree(root: string | Buffer, tree: ModelTree): void {
  fs.mkdirSync(root, { recursive: true });
  for (const [name, model] of tree) {
    const path = under(root, name);
    if (model.type === "link") fs.symlinkSync(Buffer.from(model.target, "latin1"), path);
    else if (model.type === "file") fs.writeFileSync(path, seededBytes(model.seed, model.size));
    else writeTree(path, model.content);
    if (model.type !== "link") fs.chmodSync(path, model.mode);
    // As text, because Node reads a negative number as "now".
    fs.lutimesSync(path, 0, String(model.mtime / 1e6));
  }
}

/** Writes files by path, making their folders. A path that ends in "/" is a folder. */
export function writeFiles(root: string, files: Record<string, string | Buffer>): string {
  for (const [path, content] of Object.entries(files)) {
    fs.mkdirSync(join(root, path.endsWith("/") ? path : `${path}/..`), { recursive: true });
    if (!path.endsWith("/")) fs.writeFileSync(join(root, path), content);
  }
  return root;
}

export interface Snapped {
  type: "file" | "link" | "folder" | "other";
  mode?: number;
  sha256?: string;
  target?: string;
  /** Whole microseconds. */
  mtime?: number;
}

/** Everything under a folder, by path. It opens what its owner made unreadable, and puts the modes back. */
export function snapshot(root: string, { times = true } = {}): Record<string, Snapped> {
  const found = new Map<string, Snapped>();
  const visit = (folder: string | Buffer, prefix: string) => {
    for (const name of fs.readdirSync(folder, "latin1").sort()) {
      const path = under(folder, name);
      const stats = fs.lstatSync(path, { bigint: true });
      const mode = Number(stats.mode) & 0o777;
      const snapped: Snapped = { type: "other" };
      found.set(prefix + name, snapped);
      if (times) snapped.mtime = Number((stats.mtimeNs - (stats.mtimeNs < 0n ? 999n : 0n)) / 1000n);
      if (stats.isSymbolicLink()) {
        Object.assign(snapped, { type: "link", target: fs.readlinkSync(path, "latin1") });
      } else if (stats.isFile()) {
        const bytes = withBits(path, mode, 0o400, () => fs.readFileSync(path));
        Object.assign(snapped, { type: "file", mode, sha256: createHash("sha256").update(bytes).digest("hex") });
      } else if (stats.isDirectory()) {
        Object.assign(snapped, { type: "folder", mode });
        withBits(path, mode, 0o500, () => visit(path, `${prefix}${name}/`));
      }
    }
  };
  visit(root, "");
  return Object.fromEntries(found);
}

function withBits<T>(path: Buffer, mode: number, bits: number, work: () => T): T {
  if ((mode & bits) === bits || process.getuid?.() === 0) return work();
  fs.chmodSync(path, mode | bits);
  try {
    return work();
  } finally {
    fs.chmodSync(path, mode);
  }
}

/** Removes a folder, whatever the modes and names in it. */
export function wipe(path: string | Buffer): void {
  const stats = fs.lstatSync(path, { throwIfNoEntry: false });
  if (stats?.isDirectory()) {
    fs.chmodSync(path, 0o700);
    for (const name of fs.readdirSync(path, "latin1")) wipe(under(path, name));
    fs.rmdirSync(path);
  } else if (stats) {
    fs.unlinkSync(path);
  }
}

/** Runs `work` in a new folder and removes it afterwards. */
export async function withFolder<T>(work: (folder: string) => Promise<T>): Promise<T> {
  const folder = fs.mkdtempSync(join(tmpdir(), "handoff-tree-"));
  try {
    return await work(folder);
  } finally {
    wipe(folder);
  }
}
