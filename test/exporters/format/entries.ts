import { sha256 } from "../../../exporters/format/digest.js";
import { type Entry, encodeNode, type FileEntry, type FolderEntry } from "../../../exporters/format/tree.js";
import { TreeReader } from "../../../exporters/format/tree-reader.js";

export function file(name: string, content = name): FileEntry {
  return { type: "file", name, mtime: 1, mode: 0o644, size: content.length, digest: sha256(content) };
}

export function link(name: string, target: string): Entry {
  return { type: "link", name, mtime: 1, target };
}

/** Builds folders in memory, with a reader that records each call to its loader. */
export function forest() {
  const nodes = new Map<string, Buffer>();
  const loads: string[][] = [];
  const reader = new TreeReader(async (wanted) => {
    loads.push(wanted);
    return nodes;
  });
  const folder = (name: string, ...entries: Entry[]): FolderEntry => {
    const { ref, bytes } = encodeNode(entries);
    nodes.set(ref.node, bytes);
    return { type: "folder", name, mtime: 1, mode: 0o755, ...ref };
  };
  return { nodes, loads, reader, folder };
}
