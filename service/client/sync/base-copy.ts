import { readFile } from "node:fs/promises";
import { type Digest, sha256, unlabelled } from "../../../exporters/format/digest.js";
import { chunksOf, decodeNode, EMPTY_TREE } from "../../../exporters/format/tree.js";
import type { Workspace } from "../../api/resources.js";
import { saveWhole } from "../save.js";
import { type Folder, whenAbsent } from "./folder.js";
import type { Base, Remote } from "./remote.js";

// Retention can remove the tree that a folder was last synced with. Without that tree a pull would take all that an
// earlier one wrote for local work, so its folder records and git indexes are kept here, outside the folder.
// The file is a row of parts, each after its length: which base it is, its root record, then the other objects.

const LENGTH_BYTES = 4;

export interface BaseCopy {
  /** The base, as JSON. */
  of: string;
  root: Digest;
  objects: Map<Digest, Buffer>;
}

/** A damaged copy only lacks objects, because each is known by the digest of what was read. */
export async function loadBaseCopy(file: string): Promise<BaseCopy | undefined> {
  const bytes = (await readFile(file).catch(whenAbsent)) ?? Buffer.alloc(0);
  const parts: Buffer[] = [];
  for (let at = 0; at + LENGTH_BYTES <= bytes.length; ) {
    const end = at + LENGTH_BYTES + bytes.readUInt32BE(at);
    parts.push(bytes.subarray(at + LENGTH_BYTES, end));
    at = end;
  }
  const [of, ...objects] = parts;
  if (!of || !objects[0]) return undefined;
  return { of: String(of), root: sha256(objects[0]), objects: new Map(objects.map((part) => [sha256(part), part])) };
}

/** Does nothing for a workspace that keeps all its history. */
export async function saveBaseCopy(folder: Folder, remote: Remote, workspace: Workspace, base: Base): Promise<void> {
  const found = workspace.settings.retention && (await remote.find(workspace.name, base));
  if (!found) return;
  const root = unlabelled(found.treeNode);
  async function* objects(): AsyncGenerator<Buffer> {
    yield Buffer.from(JSON.stringify(base));
    const seen = new Set([EMPTY_TREE.node]);
    const indexes = new Set<Digest>();
    for (let level = [root]; level.length > 0; ) {
      const unseen = [...new Set(level)].filter((node) => !seen.has(node));
      level = [];
      for (const [node, bytes] of await remote.objects(unseen)) {
        seen.add(node);
        yield bytes;
        const { entries } = decodeNode(node, bytes);
        const inRepository = entries.some(({ name }) => name === "HEAD");
        for (const entry of entries) {
          if (entry.type === "folder") level.push(entry.node);
          if (entry.type !== "file" || entry.name !== "index" || !inRepository) continue;
          for (const { digest } of chunksOf(entry)) indexes.add(digest);
        }
      }
    }
    yield* (await remote.objects([...indexes])).values();
  }
  async function* parts(): AsyncGenerator<Buffer> {
    for await (const bytes of objects()) {
      const length = Buffer.alloc(LENGTH_BYTES);
      length.writeUInt32BE(bytes.length);
      yield Buffer.concat([length, bytes]);
    }
  }
  await saveWhole(folder.baseCopyFile(workspace.id), parts());
}
