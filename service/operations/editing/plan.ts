import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { HandoffError } from "../../../common/errors.js";
import type { ContentReader } from "../../../exporters/content.js";
import { type Digest, sha256 } from "../../../exporters/format/digest.js";
import { MIB } from "../../../exporters/format/limits.js";
import { nameFromBytes, nameToBytes } from "../../../exporters/format/names.js";
import { digestOf, type Entry, type FileEntry, type TreeRef } from "../../../exporters/format/tree.js";
import { contentOf } from "../../../exporters/format/tree-diff.js";
import type { Action, FileChange } from "../../../sandbox-adapters/runner/protocol.js";
import type { TreeEditor } from "../../workspaces/tree-editor.js";
import type { Draft } from "../kinds/kind.js";

/** New content is worked out in memory, and travels to the sandbox in one frame. */
export const MAX_EDITED_BYTES = 64 * MIB;

/** What a path is to hold. */
export type Planned =
  | { type: "file"; mode: number; bytes: Buffer }
  /** The content of a stored file, which need not be read. */
  | { type: "copy"; mode: number; source: string; entry: FileEntry }
  | { type: "link"; target: string };

/** What an edit or a patch does to one particular tree. */
export interface Plan {
  changes: { path: string; before: Entry | undefined; after: Planned | undefined }[];
  /** Folders that the changes leave empty, and that go with them. Inner ones come first. */
  emptied: string[];
}

export function assertEditable(bytes: number, what: string): void {
  if (bytes <= MAX_EDITED_BYTES) return;
  const message = `${what} is over ${MAX_EDITED_BYTES / MIB} MiB, the most for an edit or a patch; change it with a command`;
  throw new HandoffError("limit_exceeded", message);
}

export async function bytesOf(reader: ContentReader, planned: Planned): Promise<Buffer> {
  if (planned.type === "file") return planned.bytes;
  if (planned.type === "link") return nameToBytes(planned.target);
  assertEditable(planned.entry.size, JSON.stringify(planned.source));
  return buffer(reader.readFile(planned.entry));
}

export function linkTo(target: Buffer): Planned {
  return { type: "link", target: nameFromBytes(target) };
}

export function digestOfPlanned(planned: Planned): Digest {
  if (planned.type === "copy") return planned.entry.digest;
  return planned.type === "file" ? sha256(planned.bytes) : digestOf({ ...planned, name: "", mtime: 0 });
}

export function actionOf({ changes, emptied }: Plan): { action: Action; body: Buffer } {
  const files = changes.map(({ path, before, after }): FileChange => {
    const expected = before ? { type: before.type, digest: digestOf(before) } : null;
    if (after?.type === "file") return { path, expected, put: { size: after.bytes.length, mode: after.mode } };
    if (after?.type === "copy") return { path, expected, put: { source: after.source, mode: after.mode } };
    return { path, expected, put: after ? { target: after.target } : null };
  });
  const body = Buffer.concat(changes.flatMap(({ after }) => (after?.type === "file" ? after.bytes : [])));
  return { action: { kind: "change", files, emptied }, body };
}

/** By path. Undefined removes one. */
type Entries = Map<string, Entry | undefined>;

/** The tree that the plan would leave, with its new content stored. */
export async function treeOf({ changes, emptied }: Plan, { editor, content, base }: Draft): Promise<TreeRef> {
  const staging = content.stage();
  const named = { name: "", mtime: editor.mtime };
  const removed = [...changes.filter(({ after }) => !after).map(({ path }) => path), ...emptied];
  const entries: Entries = new Map(removed.map((path) => [path, undefined]));
  for (const { path, after } of changes) {
    if (after?.type === "link") entries.set(path, { ...after, ...named });
    if (after?.type === "copy") entries.set(path, { ...after.entry, mode: after.mode, ...named });
    if (after?.type !== "file") continue;
    const file = await staging.addFile(Readable.from([after.bytes]));
    entries.set(path, { ...file, type: "file", mode: after.mode, ...named });
  }
  await staging.finish();
  return withEntries(editor, base, entries);
}

/** Like `TreeEditor.put` for many paths, but it encodes each folder once and not once for every path in it. */
async function withEntries(editor: TreeEditor, folder: TreeRef, changes: Entries): Promise<TreeRef> {
  const entries: Entries = new Map((await editor.reader.entries(folder)).map((entry) => [entry.name, entry]));
  const below = new Map<string, Entries>();
  for (const [path, entry] of changes) {
    const slash = path.indexOf("/");
    const name = slash === -1 ? path : path.slice(0, slash);
    if (slash === -1) entries.set(name, entry && { ...entry, name });
    else below.set(name, (below.get(name) ?? new Map()).set(path.slice(slash + 1), entry));
  }
  for (const [name, inner] of below) {
    const existing = entries.get(name);
    // What was in a folder that has gone needs no removing.
    if (existing?.type !== "folder" && [...inner.values()].every((entry) => !entry)) continue;
    const content = await withEntries(editor, contentOf(existing), inner);
    entries.set(name, existing?.type === "folder" ? { ...existing, ...content } : editor.newFolder(name, content));
  }
  return editor.tree([...entries.values()]);
}
