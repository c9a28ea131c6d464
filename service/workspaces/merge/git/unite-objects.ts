import { type Entry, sameContent } from "../../../../exporters/format/tree.js";
import { contentOf, diffTrees } from "../../../../exporters/format/tree-diff.js";
import { type Edits, type Files, Unmergeable } from "./files.js";
import { looseId } from "./objects.js";
import type { Pack } from "./packs.js";
import type { Repository } from "./repository.js";

/**
 * The edits that give `own` every object of `other`. What one side pruned, the other may since have used, so no object
 * goes. A file that one side's `git gc` removed goes only if all its objects are in files that stay.
 */
export async function uniteObjects(files: Files, base: Repository, own: Repository, other: Repository): Promise<Edits> {
  const alternates = "objects/info/alternates";
  if (!sameContent(await own.entry(alternates), await other.entry(alternates))) {
    throw new Unmergeable("the sides borrow objects from different repositories");
  }
  const [inBase, inOwn, inOther] = [await base.objects.packs(), await own.objects.packs(), await other.objects.packs()];
  const packs = new Map([...inOther, ...inOwn]);
  const staying = new Map([...packs].filter(([name]) => !inBase.has(name) || (inOwn.has(name) && inOther.has(name))));
  const isPacked = async (id: string): Promise<boolean> => {
    for (const pack of staying.values()) if (await pack.has(id)) return true;
    return false;
  };
  const staysLoose = async (id: string): Promise<boolean> => {
    const [was, ours, theirs] = await Promise.all([base, own, other].map(({ objects }) => objects.loose(id)));
    return Boolean(was ? ours && theirs : ours || theirs);
  };
  const isCovered = async (pack: Pack): Promise<boolean> => {
    for await (const id of pack.ids()) if (!(await isPacked(id)) && !(await staysLoose(id))) return false;
    return true;
  };
  for (const [name, pack] of packs) if (!staying.has(name) && !(await isCovered(pack))) staying.set(name, pack);

  const edits = await packEdits(files, own, other, new Set(staying.keys()));
  const folders = [contentOf(own.objects.folder), contentOf(other.objects.folder)] as const;
  for await (const changes of diffTrees(files.editor.reader, ...folders, { removedContent: true })) {
    for (const { path, before, after } of changes) {
      const id = looseId(path, own.format);
      if ((before && after) || !id) continue;
      const wasRepacked = (await base.objects.loose(id)) && (await isPacked(id));
      edits.set(`objects/${path}`, wasRepacked ? undefined : (before ?? after));
    }
  }
  return edits;
}

async function packEdits(files: Files, own: Repository, other: Repository, staying: Set<string>): Promise<Edits> {
  const edits: Edits = new Map();
  const filesOf = async (side: Repository): Promise<Entry[]> =>
    files.editor.entriesOf(await side.entry("objects/pack"));
  const packOf = ({ name }: Entry): string => name.replace(/\..*/s, "");
  const [ours, owned] = [await filesOf(own), await own.objects.packs()];
  const gone = ours.filter((entry) => owned.has(packOf(entry)) && !staying.has(packOf(entry)));
  const brought = (await filesOf(other)).filter((entry) => staying.has(packOf(entry)) && !owned.has(packOf(entry)));
  if (gone.length + brought.length === 0) return edits;
  // These list a set of packs, and git makes them again.
  const stale = ours.filter(({ name }) => name.startsWith("multi-pack-index"));
  for (const { name } of [...gone, ...stale]) edits.set(`objects/pack/${name}`, undefined);
  edits.set("objects/info/packs", undefined);
  // Git warns of a second bitmap.
  const hasBitmap = ours.some((entry) => entry.name.endsWith(".bitmap") && staying.has(packOf(entry)));
  for (const entry of brought) {
    if (!(hasBitmap && entry.name.endsWith(".bitmap"))) edits.set(`objects/pack/${entry.name}`, entry);
  }
  return edits;
}
