// Reads a folder store by docs/format.md alone. It must import nothing from the product.
import { ok, strictEqual } from "node:assert";
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { brotliDecompressSync } from "node:zlib";

const CHUNK_BYTES = 4 * 1024 * 1024;
const EMPTY_NODE = Buffer.from('{"format":1,"entries":[]}');
const hash = (bytes: Buffer | string) => createHash("sha256").update(bytes).digest("hex");

type Ref = { node: string; digest: string; size: number; count: number };
type Row = Record<string, unknown>;

function filesUnder(folder: string) {
  const entries = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  return entries.map((entry) => join(entry.parentPath, entry.name)).sort();
}

export function nameBytes(name: string) {
  const parts = name.split(/\uFFFD([0-9a-f]{2})/);
  return Buffer.concat(parts.map((part, at) => Buffer.from(part, at % 2 ? "hex" : "utf8")));
}

/** The state that the journal ends in. */
export function readJournal(store: string) {
  ok(JSON.parse(readFileSync(join(store, "handoff.json"), "utf8")).format <= 2);
  const records = filesUnder(join(store, "journal")).map((file) => {
    const bytes = readFileSync(file);
    strictEqual(hash(bytes.subarray(86, -1)), bytes.toString("ascii", 11, 75));
    const { record } = JSON.parse(bytes.toString());
    ok(record.format <= 2);
    const number = String(record.seq).padStart(15, "0");
    strictEqual(file, join(store, "journal", number.slice(0, 12), `${number}.json`));
    return record;
  });
  const facts = records.flatMap((record) => record.facts);
  const ofType = (type: string) => facts.filter((fact) => fact.type === type);
  const deleted = new Set(ofType("tombstone").flatMap((fact) => fact.workspaces.map(({ id }: Row) => id)));
  const accounted = new Set([...records.map(({ seq }) => seq), ...ofType("void").flatMap((fact) => fact.records)]);
  strictEqual(accounted.size, records.at(-1).seq);

  const workspaces = new Map<string, { tenant: string; name: string; versions: Map<number, Ref> }>();
  const operations = new Map<string, Row & { resultTree: Ref | null; logTree: Ref | null }>();
  const holds = new Map<string, string>();
  const resolved = new Set<string>();
  for (const fact of records.flatMap((record) => (deleted.has(record.workspaceId) ? [] : record.facts))) {
    const { type, workspace, version, operation, hold, resolution } = fact;
    if (type === "workspace")
      workspaces.set(workspace.id, { versions: new Map(), ...workspaces.get(workspace.id), ...workspace });
    if (type === "version") workspaces.get(version.workspaceId)?.versions.set(version.version, version.tree);
    if (type === "operation") operations.set(operation.id, { ...operations.get(operation.id), ...operation });
    if (type === "hold") holds.set(hash(hold.body), hold.operationId);
    if (type === "resolution") resolved.add(resolution.holdDigest);
    if (type !== "pruned") continue;
    for (const number of fact.versions) workspaces.get(fact.workspaceId)?.versions.delete(number);
    for (const id of fact.operations) Object.assign(operations.get(id) ?? {}, { pruned: 1 });
  }
  const openHolds = new Map([...holds].filter(([digest]) => !resolved.has(digest)));
  return { workspaces, operations, openHolds, factTypes: new Set(facts.map(({ type }) => type)) };
}

/** One tenant's trees. */
export function readContent(store: string, tenant: string) {
  const objects = new Map<string, Buffer>([[hash(EMPTY_NODE), EMPTY_NODE]]);
  for (const file of filesUnder(join(store, "packs", tenant))) {
    const pack = readFileSync(file);
    strictEqual(pack.toString("hex", 0, 5), "484f504b01");
    let position = 9 + pack.readUInt32BE(5);
    for (const block of JSON.parse(pack.toString("utf8", 9, position)).blocks) {
      const stored = pack.subarray(position, position + block.length);
      const raw = block.codec === "brotli" ? brotliDecompressSync(stored) : stored;
      strictEqual(raw.length, block.rawLength);
      for (const [digest, offset, size] of block.objects) objects.set(digest, raw.subarray(offset, offset + size));
      position += block.length;
    }
    strictEqual(position, pack.length);
  }
  const objectOf = (digest: string) => {
    const bytes = objects.get(digest);
    ok(bytes && hash(bytes) === digest);
    return bytes;
  };

  /** Checks every claim of a tree, and returns its entries and the bytes of its files by path. */
  return function readTree(ref: Ref, prefix = "", into = new Map<string, { entry: Row; bytes?: Buffer }>()) {
    const { entries } = JSON.parse(objectOf(ref.node).toString());
    let [text, size, count, previous] = ["folder\0", 0, entries.length, ""];
    for (const entry of entries) {
      ok(entry.name > previous);
      previous = entry.name;
      text += `${entry.type}\0${entry.name}\0${entry.type === "link" ? entry.target : `${entry.mode} ${entry.digest}`}\0`;
      size += entry.size ?? 0;
      count += entry.count ?? 0;
      into.set(prefix + entry.name, { entry });
      if (entry.type === "folder") readTree(entry, `${prefix}${entry.name}/`, into);
      if (entry.type !== "file") continue;
      const chunks: Buffer[] = (entry.size === 0 ? [] : (entry.chunks ?? [entry.digest])).map(objectOf);
      ok(chunks.slice(0, -1).every((chunk) => chunk.length === CHUNK_BYTES));
      const bytes = Buffer.concat(chunks);
      ok(bytes.length === entry.size && hash(bytes) === entry.digest);
      into.set(prefix + entry.name, { entry, bytes });
    }
    ok(hash(text) === ref.digest && size === ref.size && count === ref.count);
    return into;
  };
}
